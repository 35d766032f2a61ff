"""Resets many seeds, which is cheap, and picks the starts that look worst (Uesato et al., 2019)."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.stats import rankdata

from vae_mdp._support.mlp import Mlp
from vae_mdp.latent.fitting import fitted_network, mean_and_scale
from vae_mdp.safety.search.splitting import systematic_sample

_PLAIN_SHARE = 0.4  # At worst, a wrong ranking leaves so much of the episodes' worth.
_UNUSUAL_HANDICAP = 4


def start_ranker(
    starts: np.ndarray, peaks: np.ndarray, random: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Learn which starts lead to danger.

    Args:
        starts: [episodes, features] The first observations of some episodes.
        peaks: [episodes] Their highest scores, which are infinite for a failure.
        random: Gives the network's first weights.

    Returns:
        A function from starts to [starts, 2]: the predicted peak, and how unusual each is.
    """
    mean, scale = mean_and_scale(starts)
    finite = peaks[np.isfinite(peaks)] if np.isfinite(peaks).any() else np.zeros(1)
    targets = peaks.clip(finite.min(), finite.max() + (finite.std() or 1))[:, None]
    network: Mlp | None = None
    if np.ptp(targets):
        network = fitted_network(starts, targets, random, updates=480, hidden=(32, 32))

    def ranker(rows: np.ndarray) -> np.ndarray:
        unusual = (((rows - mean) / scale) ** 2).sum(axis=1)
        return np.column_stack([network(rows) if network else unusual, unusual]).astype(np.float32)

    return ranker


def worst_starts(
    dangers: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample starts by their rank, with the weights of Horvitz and Thompson's unbiased estimate.

    The worst are all taken. Every later doubling of the rank gets as many, and no start is left
    without a fair chance.

    Args:
        dangers: [starts, 2] From a `start_ranker`, for independent starts.
        count: How many to pick. Fewer than there are.
        random: Picks them.

    Returns:
        Their indices, and the probability that each stands for.
    """
    predicted, unusual = rankdata(-dangers, "ordinal", axis=0).T
    order = np.argsort(np.minimum(predicted, _UNUSUAL_HANDICAP * unusual), kind="stable")
    size = len(order)

    def chances(certain: float) -> np.ndarray:
        return (certain / np.arange(1, size + 1)).clip(_PLAIN_SHARE * count / size, 1)

    found = chances(brentq(lambda certain: chances(certain).sum() - count, 0, size))
    picked = systematic_sample(found, random)
    return order[picked], 1 / (size * found[picked])
