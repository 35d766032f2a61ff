"""Values of the induced Markov chain, by backward induction over the steps that remain."""

import collections
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vae_mdp.latent.mdp import LatentMdp

MAX_TABLE_ENTRIES = 20_000_000


def returns(model: LatentMdp, discount: float) -> Iterator[np.ndarray]:
    """The expected discounted return of each state with 0, 1, 2, ... steps left."""
    values, rewards = np.zeros(model.size), model.chain_rewards
    while True:
        yield values
        values = rewards + discount * (model.chain @ values)


def reachability(
    model: LatentMdp, constraint: np.ndarray, target: np.ndarray, discount: float = 1.0
) -> Iterator[np.ndarray]:
    """E discount^(time to target) along `constraint`, with 0, 1, 2, ... steps left.

    The target wins where both hold. Undiscounted, this is the probability of C U T.
    """
    values = target * 1.0
    while True:
        yield values
        values = np.where(target, 1.0, constraint * discount * (model.chain @ values))


def with_steps_left(values: Iterator[np.ndarray], steps: int) -> np.ndarray:
    return collections.deque(itertools.islice(values, steps + 1), maxlen=1)[0]


def from_start(model: LatentMdp, values: Iterator[np.ndarray], steps: int) -> float:
    return float(model.start @ with_steps_left(values, steps))


@dataclass(frozen=True)
class ValueTable:
    """Vbar_t(z) for every clock value, to be held against real episodes."""

    by_steps_left: np.ndarray
    horizon: int

    @classmethod
    def of(cls, model: LatentMdp, values: Iterator[np.ndarray]) -> "ValueTable":
        """Past the size limit, the longest computed look-ahead stands in for longer ones."""
        rows = min(model.signature.horizon, MAX_TABLE_ENTRIES // model.size) + 1
        table = np.array(list(itertools.islice(values, rows)))
        # The extra column is the value 0 of an unseen state, whose index is -1.
        return cls(np.pad(table, [(0, 0), (0, 1)]), model.signature.horizon)

    def along(self, states: np.ndarray) -> np.ndarray:
        """The value of states[t] at time t."""
        left = np.minimum(self.horizon - np.arange(len(states)), len(self.by_steps_left) - 1)
        return self.by_steps_left[left, states]


def return_table(model: LatentMdp) -> ValueTable:
    return ValueTable.of(model, returns(model, model.signature.discount))
