"""Finds the way down the slope of the risk, in the space of actions.

This is a policy gradient with generalised advantage estimation (Schulman et al., 2016). Random
pushes are added to the actions, and each is held against how the risk of the real states that
followed it changed. The risk network's own gradient would not do: it also follows what merely goes
with failing, and what the policy corrects by itself within a few steps.
"""

import functools
from collections.abc import Sequence

import numpy as np

from vae_mdp._support.mlp import Mlp
from vae_mdp.latent.fitting import fitted_network
from vae_mdp.safety.shield.correction import Correction
from vae_mdp.safety.shield.costs import RiskMeasure
from vae_mdp.safety.shield.shielded import PUSH
from vae_mdp.sampling.episodes import Episodes

_NETWORKS_BY_SWEEP, _TRACE = (1, 1, 2), 0.9
_HOLDS_AHEAD = 2.5  # A push is judged by about so many times the steps that it is held for.
_FOLDS, _HELD_OUT_ONE_IN = 3, 6
_MOST_IMITATED, _ROWS_AT_ONCE = 100_000, 50_000


def improved(
    previous: Correction | None,
    episodes: Episodes,
    measure: RiskMeasure,
    hold: int,
    size: float,
    random: np.random.Generator,
) -> Correction | None:
    """One step of policy improvement: the previous pushes, and further ones down the slope.

    Args:
        previous: The correction that the episodes were played behind, if any.
        episodes: Those of `costs.while_undecided`, played by `Pushing`.
        measure: What counts as risk.
        hold: The steps that each push was held for.
        size: The root mean square length of the further pushes.
        random: Gives the networks' first weights, and their rows.

    Returns:
        The new correction, or None if nothing in the episodes had a cost.
    """
    if not measure.costs(episodes).any():
        return None
    rows = episodes.observations[episodes.sources]
    advantages = _advantages(episodes, measure, 1 - 1 / (_HOLDS_AHEAD * hold), random)
    slopes = _slopes(episodes, advantages, hold, random)
    some = rows[random.permutation(len(rows))[:_MOST_IMITATED]]
    downhill = -_mean(slopes, some)
    pushes = size * downhill / np.sqrt((downhill**2).sum(axis=1).mean() + 1e-300)
    if previous:
        pushes += previous.network(some)
    return Correction(fitted_network(some, pushes, random, _updates(len(some), 40, 2400)))


def _advantages(
    episodes: Episodes, measure: RiskMeasure, trace: float, random: np.random.Generator
) -> np.ndarray:
    """[steps] How much the risk rose after each step, beyond what was expected before it."""
    costs, discounts = measure.costs(episodes), measure.discounts(episodes)
    rows, updates = episodes.observations[episodes.sources], _updates(len(costs), 100, 1800)
    targets = episodes.summed_ahead(costs, discounts)
    for count in _NETWORKS_BY_SWEEP:  # Fitted TD(lambda).
        networks = [fitted_network(rows, targets[:, None], random, updates) for _ in range(count)]
        risks = _mean(networks, episodes.observations)[:, 0]
        surprises = costs + discounts * risks[episodes.sources + 1] - risks[episodes.sources]
        targets = risks[episodes.sources] + episodes.summed_ahead(surprises, _TRACE * discounts)
    return episodes.summed_ahead(surprises, trace)


def _slopes(
    episodes: Episodes, advantages: np.ndarray, hold: int, random: np.random.Generator
) -> list[Mlp]:
    """Networks for the mean of push times advantage, which is the slope by Stein's lemma."""
    steps = np.flatnonzero(episodes.times % hold < max(1, hold // 2))  # The push lasts on.
    rows = episodes.observations[episodes.sources[steps]]
    targets = episodes.extras[PUSH][steps] * (advantages[steps] - advantages.mean())[:, None]
    folds = np.arange(len(episodes)).repeat(episodes.lengths)[steps] % _HELD_OUT_ONE_IN
    networks, updates = [], _updates(len(steps), 50, 900)
    for fold in range(_FOLDS):
        # Nearly all of a target is noise, so held-out episodes say when to stop fitting it.
        held = (folds == fold) & (len(episodes) > _FOLDS)
        loss = functools.partial(_squared_error, rows[held], targets[held]) if held.any() else None
        networks.append(fitted_network(rows[~held], targets[~held], random, updates, loss=loss))
    return networks


def _squared_error(rows: np.ndarray, targets: np.ndarray, network: Mlp) -> float:
    return float(((network(rows) - targets) ** 2).mean())


def _mean(networks: Sequence[Mlp], rows: np.ndarray) -> np.ndarray:
    blocks = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
    return np.vstack([np.mean([one(block) for one in networks], axis=0) for block in blocks])


def _updates(rows: int, rows_for_one: int, most: int) -> int:
    return int(np.clip(rows // rows_for_one, most // 6, most))
