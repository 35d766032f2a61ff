"""Adaptive multilevel splitting (Cerou and Guyader, 2007), with weights.

It is an instance of the generalised scheme of Brehier et al. (2016), which is unbiased for any
score. That needs all ties at a level to be dropped together, and every decision to rest only on
what the episodes did until they first passed the level.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_LEAST_COPIES, _MOST_RETRIES = 4, 80
_SPARE_LEVELS = 3  # The budget is spread over so many more than are expected.


class Climb(NamedTuple):
    """An episode's states whose scores are higher than any before. A failure's is infinite.

    Attributes:
        seed: The episode's.
        steps: [states] Ascending. None comes after the verdict is settled.
        scores: [states] Ascending.
        marks: [states] A number to know each state again by.
    """

    seed: int
    steps: np.ndarray
    scores: np.ndarray
    marks: np.ndarray

    @property
    def peak(self) -> float:
        """The episode's highest score."""
        return self.scores[-1] if len(self.scores) else -np.inf

    def above(self, level: float) -> "Climb":
        """The part from where it first passed a level."""
        first = np.searchsorted(self.scores, level, side="right")
        return Climb(self.seed, self.steps[first:], self.scores[first:], self.marks[first:])


# Plays a copy of each episode, with fresh randomness from its climb's first state on.
PlayCopies = Callable[[Sequence[Climb]], list[Climb]]


def split(
    climbs: Sequence[Climb],
    weights: np.ndarray,
    play_copies: PlayCopies,
    budget: int,
    guess: float,
    random: np.random.Generator,
    persists: bool = False,
) -> np.ndarray:
    """Drop the lower half of the episodes, copy the others where they passed it, and repeat.

    Args:
        climbs: Independent episodes.
        weights: [episodes] The probability that each stands for.
        play_copies: Plays the copies.
        budget: The most copies to play.
        guess: Of the failure rate. It only decides how fast the budget is spent.
        random: Decides which episodes get a copy more than others.
        persists: Where none passes a level, try again for a while. That finds more, but is biased.

    Returns:
        The weight of each episode that fails. Their sum is an unbiased estimate of the rate.
    """
    failures, retries = list[float](), 0
    while True:
        peaks, total = np.array([climb.peak for climb in climbs]), weights.sum()
        count = int(budget / (max(np.log2(total / guess), 0) + _SPARE_LEVELS))
        level = _level(peaks, weights, kept=min(0.5, count / effective_count(weights)))
        if count < _LEAST_COPIES or level == np.inf or total < sum(failures):
            return np.array([*failures, *weights[peaks == np.inf]])
        retries = retries + count if level == peaks.max() else 0
        if persists and level > -np.inf and 0 < retries < count + _MOST_RETRIES:
            level, weights = np.nextafter(level, -np.inf), weights / 2
        survivors = random.permutation(np.flatnonzero(peaks > level))
        climbs, weights = [climbs[index].above(level) for index in survivors], weights[survivors]
        # One that passed the level by failing has nothing left to redraw.
        is_over = np.array([climb.scores[0] == np.inf for climb in climbs], bool)
        failures += weights[is_over].tolist()
        if is_over.all():
            return np.array(failures)
        climbs, weights = [climbs[index] for index in np.flatnonzero(~is_over)], weights[~is_over]
        parents = systematic_sample(weights / weights.sum() * count, random)
        weights = weights / (1 + np.bincount(parents, minlength=len(weights)))
        climbs = [*climbs, *play_copies([climbs[index] for index in parents])]
        weights, budget = np.append(weights, weights[parents]), budget - count


def effective_count(weights: np.ndarray) -> float:
    """How many equal weights would tell as much as these do (Kish's effective sample size)."""
    return float(weights.sum() ** 2 / (weights**2).sum()) if len(weights) else 0.0


def systematic_sample(expected: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Indices, each as often as is `expected` of it, rounded at random. Those sum to a whole."""
    bounds = np.cumsum(expected)
    points = random.random() + np.arange(round(bounds[-1]))
    return np.searchsorted(bounds, points, side="right").clip(max=len(expected) - 1)


def _level(peaks: np.ndarray, weights: np.ndarray, kept: float) -> float:
    """The least peak that no more than a share `kept` of the weight exceeds."""
    order = np.argsort(peaks)
    shares = np.cumsum(weights[order]) / weights.sum()
    return peaks[order[np.searchsorted(shares, 1 - kept - 1e-9)]]
