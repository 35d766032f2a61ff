"""Turns a parameter vector into NumPy networks that work in the environment's units."""

import numpy as np

from vae_mdp.latent.controller import LatentPolicy
from vae_mdp.latent.dynamics import Dynamics
from vae_mdp.model.networks import Layout
from vae_mdp.tasks.task import Signature
from vae_mdp.training.packing import Units


def freeze(
    layout: Layout, parameters: np.ndarray, units: Units, signature: Signature, greedy: bool
) -> tuple[LatentPolicy, Dynamics]:
    networks = layout.frozen(parameters)
    count = networks["policy"].outputs
    decoder = networks.get("action_decoder")
    policy = LatentPolicy(
        signature,
        networks["encoder"].standardizing(units.feature_mean, units.feature_scale),
        networks["policy"],
        decoder and decoder.means(count, *signature.actions.centre_and_radius),
        greedy,
    )
    reward = networks["reward"].means(count, units.reward_mean, units.reward_scale)
    return policy, Dynamics(networks["label_transition"], networks["bit_transition"], reward)
