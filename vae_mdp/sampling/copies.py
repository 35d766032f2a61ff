"""Seeds of episodes that follow another up to some step, and have fresh randomness from there.

Simulators do not survive being cloned in mid-episode, so a copy is played from its start.
"""

import re
from typing import Any

from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError

Switch = tuple[int, int]  # A step, and a positive number that names the randomness from there on.

_WRITTEN = re.compile(r"[0-9]{1,10}(\+[0-9]{1,10}:[1-9][0-9]{0,9})+")


class Copy(int):
    """A seed with `switches`: before each one's step, the generators move to other streams.

    It is written as 7+12:340+30:815, so that it cannot be mistaken for the seed 7.
    """

    switches: tuple[Switch, ...]

    def __str__(self) -> str:
        return "+".join([str(int(self)), *(f"{step}:{number}" for step, number in self.switches)])

    __repr__ = __str__


def branched(seed: int, step: int, number: int) -> Copy:
    """The episode that is this seed's for `step` steps, and then has the randomness `number`."""
    copy = Copy(seed)
    copy.switches = (*(one for one in switches_of(seed) if one[0] < step), (step, number))
    return copy


def switches_of(seed: int) -> tuple[Switch, ...]:
    """Those of a `Copy`. A plain seed has none."""
    return seed.switches if isinstance(seed, Copy) else ()


def as_seed(seed: Any) -> int:
    """A `Copy` as it is, and any other integer as Python's."""
    return seed if isinstance(seed, Copy) else int(seed)


def written(seed: Any) -> int | str:
    """A seed as users get it: a number, or the text of a `Copy`."""
    return str(seed) if isinstance(seed, Copy) else int(seed)


def checked_seed(given: Any) -> int:
    """The inverse of `written`.

    Raises:
        InputError: It is no seed.
    """
    if not isinstance(given, str):
        return checked("seed", given, int, "[0, 4294967295]")
    if _WRITTEN.fullmatch(given):
        first, *switches = given.split("+")
        seed = checked_seed(int(first))
        for switch in switches:
            seed = branched(seed, *map(int, switch.split(":")))
        if str(seed) == given:  # Or else its steps do not ascend.
            return seed
    raise InputError(
        f"seed must be of type int, or a search's text such as '7+12:340', not {given!r:.60}"
    )
