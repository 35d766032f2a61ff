"""Actions as flat rows, described without gym so that they can be stored."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.tasks import checksums, spaces
from vae_mdp.tasks.spaces import Keys, Spec, describe_space, kind_of, size_of

MAX_ACTION_NUMBERS = 65_536
# What the networks take.
MAX_DISCRETE_ACTIONS = 256
MAX_ACTION_DIMENSIONS = 64
MAX_FACTORED_CHOICES = 1024

_MISFIT = "the policy does not fit the action space:"
_LARGEST = spaces.LARGEST_EXACT_INTEGER - 1


@dataclass(frozen=True)
class Actions:
    """Actions as float64 rows in the environment's units. A discrete action has one column."""

    spec: Spec

    @staticmethod
    def of(space: Any) -> "Actions":
        """Describe any gym or Gymnasium action space. An unknown kind holds any objects."""
        actions = Actions.from_spec(_described(space, depth=0))
        if not 0 < actions.size <= MAX_ACTION_NUMBERS:
            raise InputError(
                f"an action has {actions.size:,} numbers, and 1 to {MAX_ACTION_NUMBERS:,} are "
                "supported"
            )
        return actions

    @staticmethod
    def from_spec(spec: Spec) -> "Actions":
        """The actions that `spec` describes."""
        return (ObjectActions if "parts" in spec or spaces.is_opaque(spec) else Actions)(spec)

    @property
    def beyond_networks(self) -> str | None:
        """Why this library's networks cannot take these actions, if they cannot."""
        if self.discrete and self.count > MAX_DISCRETE_ACTIONS:
            return f"{self.count:,} actions are past the limit of {MAX_DISCRETE_ACTIONS}"
        if self.size > MAX_ACTION_DIMENSIONS:
            return f"{self.size:,} action dimensions are past the limit of {MAX_ACTION_DIMENSIONS}"
        if self.factored and self.size * (most := max(self.spec["counts"])) > MAX_FACTORED_CHOICES:
            return (
                f"an action of {self.size} by {most:,} choices is past the limit of "
                f"{MAX_FACTORED_CHOICES:,} in all"
            )
        if not np.isfinite(self.bounds).all():
            return "the action space is unbounded"
        return None

    @property
    def discrete(self) -> bool:
        """Whether an action is one choice among `count`."""
        return "count" in self.spec

    @property
    def factored(self) -> bool:
        """Whether an action is several choices at once: MultiDiscrete, MultiBinary or integers."""
        return "counts" in self.spec

    @property
    def continuous(self) -> bool:
        """Whether an action is a vector of real numbers."""
        return "low" in self.spec

    @property
    def count(self) -> int:
        """The number of discrete actions."""
        return self.spec["count"]

    @property
    def start(self) -> int:
        """The first discrete action."""
        return self.spec["start"]

    @functools.cached_property
    def size(self) -> int:
        """The length of a row."""
        return size_of(self.spec)

    @functools.cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest value of each column."""
        if self.discrete:
            return np.array([self.start]), np.array([self.start + self.count - 1])
        if self.factored:
            starts = np.array(self.spec["starts"])
            return starts, starts + self.spec["counts"] - 1
        low, high = (np.array(self.spec[end], np.float64) for end in ("low", "high"))
        return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)

    @functools.cached_property
    def choices(self) -> np.ndarray:
        """For factored actions, [size, most choices]: whether each column has each choice."""
        counts = np.array(self.spec["counts"])
        return np.arange(counts.max()) < counts[:, None]

    @functools.cached_property
    def real(self) -> np.ndarray:
        """For each column, whether it is a real number, which rounding may change."""
        return np.full(self.size, self.continuous)

    @functools.cached_property
    def shown(self) -> np.ndarray:
        """For each column, whether it is one of the action's numbers, and no checksum."""
        return np.ones(self.size, bool)

    @property
    def centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        """The affine map from [-1, 1] to each column's bounds. It leaves an unbounded one alone."""
        low, high = np.where(np.isfinite(self.bounds).all(axis=0), self.bounds, [[-1], [1]])
        return (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)

    def normalize(self, rows: np.ndarray) -> np.ndarray:
        """What the networks see: an index from 0, or values in [-1, 1]."""
        centre, radius = (self.start, 1) if self.discrete else self.centre_and_radius
        return (rows - centre) / radius

    def from_uniform(self, uniforms: np.ndarray) -> np.ndarray:
        """Numbers [batch, size] in [0, 1) -> uniformly random actions."""
        low, high = self.bounds
        if self.continuous:
            return low + uniforms * (high - low)
        return low + np.floor(uniforms * (high - low + 1))

    def typed(self, rows: np.ndarray) -> np.ndarray:
        """Action rows in the space's own type."""
        return rows.astype(self.spec["dtype"])

    def clipped(self, rows: np.ndarray) -> np.ndarray:
        """Action rows moved into the bounds, in the space's own type."""
        return self.typed(rows.clip(*self.bounds))

    def check_is_array(self) -> None:
        """Refuse actions that are not one array of numbers, as a network's are."""

    def out_of_bounds(self, rows: np.ndarray) -> np.ndarray:
        """For each row, whether clipping would change it."""
        return (self.typed(rows) != self.clipped(rows)).any(axis=1)

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """Action rows as episodes record them."""
        return rows[:, : self.size].astype(np.float64)

    def checked(self, returned: Any, count: int) -> np.ndarray:
        """What a user's policy returned, as rows. Real numbers keep their values and their type.

        Args:
            returned: A batch of actions.
            count: The number of observations that they answer.

        Raises:
            InputError: They have another shape, hold a NaN, or are no choices of the space.
        """
        try:
            actions = np.asarray(returned)
            actions = actions if actions.dtype.kind == "f" else actions.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{_MISFIT} it must return one array, not {returned!r:.100}"
            ) from error
        if actions.shape[:1] != (count,) or actions.size != count * self.size:
            raise InputError(
                f"{_MISFIT} for a batch of {count} observations it returned shape {actions.shape}, "
                f"not {(count, *self.spec['shape'])}. If it takes one observation at a time, or "
                "remembers earlier ones, give it as a vae_mdp.Agent"
            )
        rows, (low, high) = actions.reshape(count, self.size).copy(), self.bounds
        if np.count_nonzero(np.isfinite(rows)) < rows.size:
            raise InputError("the policy returned a NaN or infinite action")
        if self.continuous:
            return rows
        if np.count_nonzero(invalid := np.rint(np.minimum(np.maximum(rows, low), high)) != rows):
            row, column = np.argwhere(invalid)[0]
            raise InputError(
                f"{_MISFIT} {rows[row, column]:g} is not an integer "
                f"from {low[column]} to {high[column]}"
            )
        return rows

    def checked_each(self, actions: Sequence[Any]) -> np.ndarray:
        """Like `checked`, for actions that were given one by one."""
        return self.checked(actions, len(actions))

    def one_by_one(self, rows: np.ndarray) -> Sequence[Any]:
        """Each row's action, as its environment gets it."""
        batch = self.as_given(rows)
        return batch.tolist() if self.discrete else batch

    def as_given(self, rows: np.ndarray) -> Any:
        """Action rows as a fresh batch in the space's shape. Real numbers keep their type."""
        return (
            rows.reshape(-1, *self.spec["shape"]).copy()
            if self.continuous
            else self.unflatten(rows)
        )

    def unflatten(self, rows: np.ndarray) -> np.ndarray:
        """Action rows as a fresh batch in the space's shape and type."""
        return rows.astype(self.spec["dtype"]).reshape(len(rows), *self.spec["shape"])


class ObjectActions(Actions):
    """Actions that are not one array: a Dict, a Tuple, a text, or any other object.

    Numbers cannot bring such an action back as it was given. So a policy's rows have the type
    `object`, and hold the action itself after its `size` numbers. A text's number is its checksum.
    In a team's Dict, an agent that is absent has no action, and its numbers are 0.
    """

    @functools.cached_property
    def _leaves(self) -> list[tuple[Keys, Actions | None]]:
        """Each part's keys, and its actions if it is an array."""
        found = spaces.leaves_of(self.spec)
        return [(path, None if spaces.is_opaque(leaf) else Actions(leaf)) for path, leaf in found]

    @functools.cached_property
    def _columns(self) -> list[slice]:
        ends = np.cumsum([0, *(part.size if part else 2 for _, part in self._leaves)]).tolist()
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    @functools.cached_property
    def size(self) -> int:
        """How many numbers stand for an action."""
        return sum(part.size if part else 2 for _, part in self._leaves)

    @property
    def beyond_networks(self) -> str:
        """Why this library's networks cannot take these actions."""
        if "team" in self.spec:
            return "it has a team of agents"
        kind = self.spec.get("kind", "Dict" if "keys" in self.spec else "Tuple")
        return f"actions of the space {kind} are not one array of numbers"

    def check_is_array(self) -> None:
        """Raise InputError: a network's actions are one array of numbers, and these are not."""
        raise InputError(
            f"{self.beyond_networks}. vae_mdp.certify takes them from a function or an Agent"
        )

    @functools.cached_property
    def real(self) -> np.ndarray:
        """For each column, whether it is a real number, which rounding may change."""
        return np.concatenate([part.real if part else [False, True] for _, part in self._leaves])

    @functools.cached_property
    def shown(self) -> np.ndarray:
        """For each column, whether it is one of the action's numbers, and no checksum."""
        return np.concatenate([part.shown if part else [False, False] for _, part in self._leaves])

    def checked(self, returned: Any, count: int) -> np.ndarray:
        """A batch in the space's structure, as rows. For a Dict, a list of actions will also do."""
        if "keys" in self.spec and isinstance(returned, list) and len(returned) == count:
            return self.checked_each(returned)
        self._check_form(returned, self.spec, "a batch")
        numbers, parts = np.zeros((count, self.size)), []
        for (path, part), columns in zip(self._leaves, self._columns, strict=True):
            batch = self._part(returned, path)
            if batch is None and self.spec.get("team"):
                parts.append([None] * count)
            elif part:
                numbers[:, columns] = rows = part.checked(batch, count)
                parts.append(list(part.one_by_one(rows)))
            elif isinstance(batch, list | tuple | np.ndarray) and len(batch) == count:
                if isinstance(batch, np.ndarray) and batch.ndim == 1:
                    batch = batch.tolist()  # NumPy's strings become Python's.
                parts.append(list(spaces.objects(batch)))
                numbers[:, columns] = [checksums.of_object(one) for one in parts[-1]]
            else:
                raise InputError(f"{_MISFIT} it must return a list of {count}, not {batch!r:.100}")
        each = (spaces.assembled(self.spec, iter(one)) for one in zip(*parts, strict=True))
        return self.rows_of(numbers, each)

    def checked_each(self, actions: Sequence[Any]) -> np.ndarray:
        """Actions that were given one by one, as rows that hold an exact copy of each."""
        for action in actions:
            self._check_form(action, self.spec, "an action")
        numbers = np.zeros((len(actions), self.size))
        for (path, part), columns in zip(self._leaves, self._columns, strict=True):
            if given := self._given(actions, path):
                values = list(given.values())
                numbers[list(given), columns] = (
                    part.checked_each(values) if part else [*map(checksums.of_object, values)]
                )
        return self.rows_of(numbers, spaces.objects(actions))

    def rows_of(self, numbers: np.ndarray, actions: Iterable[Any]) -> np.ndarray:
        """Rows from actions that are known to fit, and their numbers."""
        rows = np.empty((len(numbers), self.size + 1), object)
        rows[:, :-1], rows[:, -1] = numbers, np.fromiter(actions, object)
        return rows

    def one_by_one(self, rows: np.ndarray) -> Sequence[Any]:
        """A copy of each row's action, which its environment may change."""
        return list(spaces.objects(rows[:, -1]))

    def as_given(self, rows: np.ndarray) -> Any:
        """Action rows as a fresh batch in the space's structure."""
        numbers, parts = self.numbers(rows), []
        for (path, part), columns in zip(self._leaves, self._columns, strict=True):
            given = self._given(rows[:, -1], path)
            if not part:
                parts.append(spaces.objects(map(given.get, range(len(rows)))))
            elif part.continuous:
                types = {np.asarray(value).dtype for value in given.values()}
                parts.append(part.as_given(numbers[:, columns].astype(np.result_type("e", *types))))
            else:
                parts.append(part.as_given(numbers[:, columns]))
        return spaces.assembled(self.spec, iter(parts))

    def clipped(self, rows: np.ndarray) -> np.ndarray:
        """The rows with each real part moved into its bounds, in that part's own type."""
        numbers, parts = self.numbers(rows), []
        for (path, part), columns in zip(self._leaves, self._columns, strict=True):
            given = self._given(rows[:, -1], path)
            if part and part.continuous and given:
                numbers[list(given), columns] = moved = part.clipped(numbers[list(given), columns])
                given = dict(zip(given, part.one_by_one(moved), strict=True))
            parts.append(map(given.get, range(len(rows))))
        each = (spaces.assembled(self.spec, iter(one)) for one in zip(*parts, strict=True))
        return self.rows_of(numbers, each)

    def out_of_bounds(self, rows: np.ndarray) -> np.ndarray:
        """For each row, whether clipping would change it."""
        numbers, outside = self.numbers(rows), np.zeros(len(rows), bool)
        for (path, part), columns in zip(self._leaves, self._columns, strict=True):
            if part and part.continuous:
                for index in np.flatnonzero(part.out_of_bounds(numbers[:, columns])):
                    outside[index] |= self._part(rows[index, -1], path) is not None
        return outside

    def _given(self, actions: Iterable[Any], path: Keys) -> dict[int, Any]:
        """One part of each action, by position. An absent agent's is left out."""
        parts = enumerate(self._part(action, path) for action in actions)
        return {index: one for index, one in parts if one is not None or "team" not in self.spec}

    @staticmethod
    def _part(action: Any, path: Keys) -> Any:
        for key in path:
            if action is not None:
                action = action.get(key) if isinstance(action, Mapping) else action[key]
        return action

    def _check_form(self, value: Any, spec: Spec, what: str) -> None:
        """Refuse a value whose dicts and tuples are not the space's."""
        if "keys" in spec:
            keys, form = spec["keys"], f"a dict with the keys {spec['keys']}"
            fits = isinstance(value, Mapping) and value.keys() <= set(keys)
            fits = fits and ("team" in spec or len(value) == len(keys))
        elif "parts" in spec:
            keys, form = range(len(spec["parts"])), f"a tuple of {len(spec['parts'])} parts"
            is_listed = isinstance(value, tuple | list) or (what == "an action" and np.ndim(value))
            fits = bool(is_listed) and len(value) == len(keys)
        else:
            return
        if not fits:
            raise InputError(f"{_MISFIT} it must return {what} as {form}, not {value!r:.100}")
        for key, part in zip(keys, spec["parts"], strict=True):
            if (inner := self._part(value, (key,))) is not None or "team" not in spec:
                self._check_form(inner, part, what)


def _described(space: Any, depth: int) -> Spec:
    """An action space as plain data. An infinite bound is None, which JSON can hold."""
    kind, spec = kind_of(space), describe_space(space, depth)
    if kind in ("Dict", "Tuple"):
        parts = space.spaces.values() if kind == "Dict" else space.spaces
        return {**spec, "parts": [_described(part, depth + 1) for part in parts]}
    if kind == "MultiBinary":
        return {**spec, "counts": [2] * size_of(spec), "starts": [0] * size_of(spec)}
    if kind == "Box":
        low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
        if space.dtype.kind == "f":
            low, high = ([x if math.isfinite(x) else None for x in end] for end in (low, high))
            return {**spec, "low": low, "high": high}
        starts = [max(int(least), -_LARGEST) for least in low]
        counts = [min(int(most), _LARGEST) - at + 1 for at, most in zip(starts, high, strict=True)]
        return {**spec, "counts": counts, "starts": starts}
    if not spaces.fits_floats(spec) and kind:
        raise InputError(f"the action space {space} has integers of 2^53 or more, past the limit")
    if kind == "Discrete":
        return {"shape": [], "dtype": "int64", "count": int(space.n), "start": spec["starts"][0]}
    return spec
