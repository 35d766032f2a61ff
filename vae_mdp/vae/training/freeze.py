"""Turns trained weights into NumPy networks in the environment's units. No TensorFlow."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vae_mdp._support.mlp import IMPOSSIBLE, Mlp
from vae_mdp.errors import InputError
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.controller import LatentPolicy
from vae_mdp.vae.dynamics import AutoregressiveDynamics, Dynamics, IndependentDynamics
from vae_mdp.vae.model.batch import Units
from vae_mdp.vae.model.layout import GAIN, ParameterLayout
from vae_mdp.vae.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from vae_mdp.vae.training.selection import Candidate


def training_finished(folder: Path, config: Config) -> bool:
    """Whether a run folder holds a checkpoint that has had its last validation."""
    path = folder / CHECKPOINT_FILE
    return path.exists() and Checkpoint.load(path).validated_step == config.steps


def freeze_checkpoint(
    folder: Path, config: Config, signature: Signature
) -> tuple[LatentPolicy, Dynamics]:
    """Freeze the weights that a finished training kept.

    Args:
        folder: The run folder.
        config: The settings that it stores.
        signature: Its task's.

    Returns:
        The controller without its labels, and the VAE's transitions and rewards.

    Raises:
        InputError: If the checkpoint is missing, unfinished or from another run.
    """
    return freeze(*kept_networks(folder, config, signature), signature, config.greedy)


def kept_networks(
    folder: Path, config: Config, signature: Signature
) -> tuple[dict[str, Mlp], Units]:
    """Every network that a finished training kept, and the units that they work in."""
    path = folder / CHECKPOINT_FILE
    if not path.is_file():
        raise InputError(f"{path} is missing, and only it holds all the trained networks")
    state = Checkpoint.load(path)
    layout = ParameterLayout(config, signature, state.extra_networks)
    state.check_fits(layout, path)
    if state.validated_step != config.steps:
        raise InputError(f"training in {folder} has not finished: repeat its command to resume")
    return frozen_networks(layout, state.best), state.units


def frozen_networks(layout: ParameterLayout, candidate: Candidate) -> dict[str, Mlp]:
    """A candidate's networks. The gain is among them only if its action is affine."""
    networks = layout.frozen(candidate.parameters)
    return {name: networks[name] for name in networks if candidate.affine or name != GAIN}


def freeze(
    networks: Mapping[str, Mlp], units: Units, signature: Signature, greedy: bool
) -> tuple[LatentPolicy, Dynamics]:
    """Fold the units into the networks, and keep the means of their Gaussians."""
    count = networks["policy"].outputs
    policy = LatentPolicy(
        signature,
        networks["encoder"].standardizing(units.feature_mean, units.feature_scale),
        networks["policy"],
        None if signature.actions.discrete else _decoder(networks, signature),
        greedy,
        _gain(networks[GAIN], units, signature) if GAIN in networks else None,
    )
    reward = networks["reward"].means(count, units.reward_mean, units.reward_scale)
    if "label_transition" in networks and "bit_transition" in networks:
        transitions = networks["label_transition"], networks["bit_transition"]
        return policy, IndependentDynamics(reward, policy.layout, *transitions)
    transitions = networks["transition"], networks["autoregression"]
    return policy, AutoregressiveDynamics(reward, policy.layout, *transitions)


def _decoder(networks: Mapping[str, Mlp], signature: Signature) -> Mlp:
    """psi's means, or its logits with the choices that do not exist ruled out."""
    decoder, count, actions = (
        networks["action_decoder"],
        networks["policy"].outputs,
        signature.actions,
    )
    if actions.continuous:
        return decoder.means(count, *actions.centre_and_radius)
    (kernel, bias), exists = decoder.layers[-1], np.tile(actions.choices.ravel(), count)
    return decoder.with_last_layer(kernel, np.where(exists, bias, IMPOSSIBLE))


def _gain(network: Mlp, units: Units, signature: Signature) -> Mlp:
    """The gains of `actions.affine_shift`, for observations and actions in their own units."""
    copied, radius = signature.observations.copied_features, signature.actions.centre_and_radius[1]
    mean, scale = units.feature_mean[copied], units.feature_scale[copied] * np.sqrt(len(copied))
    last = np.vstack(network.layers[-1])  # The kernel, and the bias as one more row.
    last = last.reshape(len(last), len(radius), -1) * radius[:, None]
    last[..., :-1] /= scale
    last[..., -1] -= last[..., :-1] @ mean
    last = last.reshape(len(last), -1)
    return network.with_last_layer(last[:-1], last[-1])
