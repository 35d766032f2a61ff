"""An episode as the latent model sees it."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from vae_mdp.latent.controller import Controller
from vae_mdp.tasks.episodes import Episode


class Trace(NamedTuple):
    codes: np.ndarray  # [T + 1]
    actions: np.ndarray  # [T] latent actions
    rewards: np.ndarray  # [T]


def trace_of(controller: Controller, episode: Episode) -> Trace:
    codes = controller.encode(episode.observations)
    actions = controller.policy.choose(codes[:-1], episode.uniforms[:, 0])
    if episode.terminal:
        end_bit = 1 << len(controller.policy.signature.label_names)
        codes[-1] = codes[-1] % end_bit + end_bit
    return Trace(codes, actions, episode.rewards)


def returns_to_go(rewards: np.ndarray, discount: float) -> np.ndarray:
    """G_t for each step t."""
    return lfilter([1], [1, -discount], rewards[::-1])[::-1]
