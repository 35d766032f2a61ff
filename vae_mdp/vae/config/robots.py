"""The default settings of tasks with many continuous actions, such as MuJoCo's robots."""

from typing import Any

from vae_mdp.latent.codes import CodeLayout
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.training import ACTION_ERROR_WEIGHT, MAX_LATENT_BITS, takes_affine

_LEAST_DIMENSIONS = 3
_FREE_BITS = 24


def robot_settings(signature: Signature) -> dict[str, Any]:
    """The defaults that differ if an action is three or more real numbers. Otherwise none do."""
    if not (signature.actions.continuous and signature.actions.size >= _LEAST_DIMENSIONS):
        return {}
    signature.check_networks_take_it()
    bits = CodeLayout(len(signature.label_names), _FREE_BITS).bits
    return {
        # Train the action that the controller takes, on the bits that it reads.
        "action_error_weight": ACTION_ERROR_WEIGHT,
        "action_weight": 2.0,
        "sample_bits": False,
        "indecision_weight": 0.0,
        "affine": takes_affine(signature),
        # A gait needs more room than a pendulum does.
        "latent_bits": min(bits, MAX_LATENT_BITS),
        "latent_actions": 4,
        "hidden_units": 128,
        "learning_rate": 5e-3,
        "steps": 50_000,
        "relabel": 0.8,
        "buffer_size": 400_000,
        # Episodes are long, and their steps are slow.
        "validations": 4,
        "validation_episodes": 24,
        "fitting_episodes": 300,
        "evaluation_episodes": 50,
    }
