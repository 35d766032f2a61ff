"""Gives an episode fresh randomness, and keeps the ties between its generators.

A wrapper's default_rng(seed) gives the very numbers of its environment's np_random, perhaps a few
draws later. With a new stream each they would be independent, which would be another task.
"""

import collections
import random
from typing import Any, NamedTuple

import numpy as np

from vae_mdp.sampling.generators import Generators, reseed, restore, states_of

_LONGEST_LAG = 64  # In draws. Generators that are further apart count as independent.


class _Turn(NamedTuple):
    """Where a generator left a stream: its path, the switch's key, and the numbers it missed."""

    leader: str
    key: tuple[int, ...]
    missed: list[int]


class Switcher:
    """Moves one episode's generators. One that trails another turns off where that one did.

    Args:
        generators: Those to move.
        drawing: The paths of those that reset(seed) sets and steps draw from. Only they have ties.
    """

    def __init__(self, generators: Generators, drawing: set[str]) -> None:
        kinds = np.random.Generator, np.random.RandomState, random.Random
        tied = {k: one for k, one in generators.items() if k in drawing and isinstance(one, kinds)}
        self._tied = tied if len(tied) > 1 else {}
        self._others = {path: one for path, one in generators.items() if path not in self._tied}
        self._turns = {path: collections.deque[_Turn]() for path in self._tied}

    def before_step(self, key: tuple[int, ...] | None) -> bool:
        """Switch to the randomness of any `key`. Returns whether the next step needs a call too."""
        self._follow()
        if key:
            reseed(self._others, *key)
            coming = {path: _coming(one) for path, one in self._tied.items()}
            for path, turns in self._turns.items():
                own = coming[path]
                leads = [(own.index(x[0]), other) for other, x in coming.items() if x[0] in own]
                leader = turns[-1].leader if turns else max(leads)[1]
                turns.append(_Turn(leader, key, coming[leader]))
            self._follow()
        return any(self._turns.values())

    def _follow(self) -> None:
        for path, turns in self._turns.items():
            generator = self._tied[path]
            while turns and turns[0].missed[0] not in (own := _coming(generator))[1:]:
                leader, key, missed = turns.popleft()
                if own[0] in missed:
                    reseed({leader: generator}, *key)
                    _drawn(generator, missed.index(own[0]))
                else:
                    reseed({path: generator}, *key)


def _coming(generator: Any) -> list[int]:
    """The next raw numbers, which are not used up."""
    before = states_of({"": generator})
    numbers = _drawn(generator, _LONGEST_LAG + 1)
    restore({"": generator}, before)
    return numbers


def _drawn(generator: Any, count: int) -> list[int]:
    if isinstance(generator, random.Random):
        return [generator.getrandbits(32) for _ in range(count)]
    return generator._bit_generator.random_raw(count).tolist()
