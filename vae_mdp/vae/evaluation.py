"""Counts the controller's latent models, and measures it and them on held-out episodes."""

import functools
from typing import Any

import numpy as np

from vae_mdp.latent.counted_model import coded_with_regions, gathered
from vae_mdp.latent.counting import count_codes
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.latent.models import LatentModels
from vae_mdp.latent.samples import Samples, most_samples
from vae_mdp.policies.policy import Policy, RowPolicy
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.loop import side_by_side
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.sampling.trial import returns_of
from vae_mdp.vae import quality
from vae_mdp.vae.controller import Controller, LatentPolicy
from vae_mdp.vae.dynamics import Dynamics, network_model

_RANDOM_EPISODES = 100


def fit(
    sampler: Sampler, policy: LatentPolicy, dynamics: Dynamics, seeds: range
) -> tuple[LatentModels, Episodes]:
    """Play the controller on these seeds, and return its models with the coded episodes."""
    episodes, regions = gathered(sampler.map(functools.partial(coded_with_regions, policy), seeds))
    counted = count_codes(episodes, policy.action_count)
    network, mass_cut = network_model(dynamics, policy, counted, regions.visits)
    return LatentModels(counted, network, mass_cut, regions), episodes


def visited(controller: Controller, seeds: range) -> tuple[np.ndarray, np.ndarray]:
    """Observation rows from the controller's episodes, the last of each too, with their codes."""
    random, rows, codes = np.random.default_rng(0), [], []
    for episodes in side_by_side(controller.task, controller.act, seeds):
        count = most_samples(episodes.observations.shape[1]) * len(episodes) // len(seeds)
        kept = np.union1d(random.permutation(episodes.sources)[:count], episodes.last_states)
        rows.append(episodes.observations[kept])
        codes.append(controller.policy.states_of(episodes)[kept])
    return np.concatenate(rows), np.concatenate(codes)


def evaluate(
    controller: Controller,
    teacher: Policy,
    dynamics: Dynamics,
    models: LatentModels,
    fitting: Episodes,
    seeds: range,
) -> tuple[dict[str, Any], Samples]:
    """Play held-out episodes, and return the figures of training.json with some of their steps."""
    task, model, random = controller.task, models.count, RowPolicy.uniform(teacher.signature)
    held_out, samples = _held_out(controller, model, seeds)
    figures = {
        "returns": {
            "controller": held_out.returns.tolist(),
            "teacher": returns_of(task, teacher, seeds).tolist(),
            "random": returns_of(task, random, seeds[:_RANDOM_EPISODES]).tolist(),
        },
        "latent_states": model.size,
        "network_mass_cut": models.mass_cut,
        **quality.transition_quality(dynamics, model, fitting, held_out),
        "value_error": quality.value_errors(model, fitting, held_out),
    }
    return figures, samples


def _held_out(controller: Controller, model: LatentMdp, seeds: range) -> tuple[Episodes, Samples]:
    """Coded episodes, and an equal number of random steps from each."""
    parts, samples = [], []
    for episodes in side_by_side(controller.task, controller.act, seeds):
        parts.append(controller.policy.coded(episodes))
        samples.append(Samples.of(controller.policy, model, len(seeds), episodes))
    return Episodes.joined(parts), Samples.joined(samples)
