"""Trains a VAE-MDP on episodes that were played already, for its encoder alone.

No controller acts here. So the policy may have memory or masks, and no more steps are played.
"""

import functools

import numpy as np
from tqdm.auto import tqdm

from vae_mdp._support.mlp import Mlp
from vae_mdp._support.streams import Stream
from vae_mdp.latent.risk_coding import RiskCoding
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.memo import Memo
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.model.risk_decoding import RiskDecoding
from vae_mdp.vae.training.checkpoint import Weights
from vae_mdp.vae.training.driver import Steps
from vae_mdp.vae.training.learner import Learner
from vae_mdp.vae.training.packing import measure_units, pack_labelled, updates_per_round

_UPDATES_PER_ENTRY = 1000
_MOST_NUMBERS = 10_000_000


def trained_encoder(coding: RiskCoding, episodes: Episodes, config: Config, memo: Memo) -> Mlp:
    """Learn bits that decode the observation, the reward, the action and the risks' levels.

    Args:
        coding: Its networks give the levels. With none, the objective is the plain ELBO.
        episodes: Each level that they show is learnt from equally often.
        config: The resolved settings, for the coding's signature.
        memo: Keeps the weights now and then, so that training goes on after a kill.

    Returns:
        A network of the coding's features, whose signs are the bits.

    Raises:
        RunError: The loss became NaN or infinite.
    """
    signature, rows, values = coding.signature, coding.seen(episodes), episodes.returns_to_go
    next_values = np.append(values[1:], 0)
    next_values[episodes.last_steps] = 0
    stops = np.zeros(len(values), bool)
    stops[episodes.last_steps] = episodes.terminated | episodes.timed_out
    actions, sources = episodes.actions.clip(*signature.actions.bounds), episodes.sources

    def steps_at(at: np.ndarray) -> Steps:
        taken = actions[at], actions[at], episodes.rewards[at]
        return Steps(rows[sources[at]], *taken, rows[sources[at] + 1], stops[at], next_values[at])

    block = _MOST_NUMBERS // max(signature.observations.feature_count, 100)
    spaced = np.arange(len(values))[:: 1 + len(values) // block]
    units = measure_units(signature, steps_at(spaced), config.standardize)
    mean, scale = units.feature_mean, units.feature_scale
    levels = [network.standardizing(-mean / scale, 1 / scale) for network in coding.networks]
    learner = Learner(config, signature, RiskDecoding(levels) if levels else None)
    parts = np.array_split(sources, 1 + len(sources) // block)
    codes = np.concatenate([coding.encode(rows[at], episodes.labels[at]) for at in parts])
    _, kinds, counts = np.unique(
        codes >> coding.layout.hard_bits, return_inverse=True, return_counts=True
    )
    chances = 1 / (counts[kinds] * len(counts))
    shape = updates_per_round(signature, config), config.batch_size

    def advanced(weights: Weights, first: int, stop: int) -> Weights:
        for step in range(first, stop, shape[0]):
            random = Stream.BUFFER.generator(config.seed, step)
            at = random.choice(len(chances), np.prod(shape), p=chances)
            labels = episodes.labels[sources[at]], episodes.labels[sources[at] + 1]
            batches = pack_labelled(signature, steps_at(at), *labels, units).reshape(*shape, -1)
            count, importance = min(shape[0], stop - step), np.ones(shape, np.float32)
            weights, _ = learner.update(weights, batches, importance, step, count)
        return weights

    assert config.steps, "resolve the config first"
    weights = learner.initial_weights()
    with tqdm(total=config.steps, desc="Training", mininterval=1) as bar:
        for first in range(0, config.steps, _UPDATES_PER_ENTRY):
            stop = min(first + _UPDATES_PER_ENTRY, config.steps)
            weights = Weights(
                *memo.step("weights", functools.partial(advanced, weights, first, stop))
            )
            bar.update(stop - first)
    return learner.layout.frozen(weights.parameters)["encoder"].standardizing(mean, scale)
