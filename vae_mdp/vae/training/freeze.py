"""Turns trained weights into NumPy networks in the environment's units. No TensorFlow."""

from collections.abc import Mapping
from pathlib import Path

from vae_mdp._support.mlp import Mlp
from vae_mdp.errors import InputError
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.controller import LatentPolicy
from vae_mdp.vae.dynamics import AutoregressiveDynamics, Dynamics, IndependentDynamics
from vae_mdp.vae.model.batch import Units
from vae_mdp.vae.model.layout import ParameterLayout
from vae_mdp.vae.training.checkpoint import CHECKPOINT_FILE, Checkpoint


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
    return layout.frozen(state.best_parameters), state.units


def freeze(
    networks: Mapping[str, Mlp], units: Units, signature: Signature, greedy: bool
) -> tuple[LatentPolicy, Dynamics]:
    """Fold the units into the networks, and keep the means of their Gaussians."""
    count = networks["policy"].outputs
    decoder = None if signature.actions.discrete else networks["action_decoder"]
    policy = LatentPolicy(
        signature,
        networks["encoder"].standardizing(units.feature_mean, units.feature_scale),
        networks["policy"],
        decoder and decoder.means(count, *signature.actions.centre_and_radius),
        greedy,
    )
    reward = networks["reward"].means(count, units.reward_mean, units.reward_scale)
    if "label_transition" in networks and "bit_transition" in networks:
        transitions = networks["label_transition"], networks["bit_transition"]
        return policy, IndependentDynamics(reward, policy.layout, *transitions)
    transitions = networks["transition"], networks["autoregression"]
    return policy, AutoregressiveDynamics(reward, policy.layout, *transitions)
