"""Observations as flat rows, described without gym so that they can be stored."""

import contextlib
import copy
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.tasks import checksums

MAX_FEATURES = 4096  # What the networks take, and the most numbers that a row holds.
MAX_NESTING = 16
LARGEST_EXACT_INTEGER = 2**53
_MOST_ONE_HOT = 1 << 16
_NOTHING: Any = contextlib.nullcontext()

Spec = dict[str, Any]
Keys = tuple[Any, ...]  # Those that lead to one part of a Dict or a Tuple.


@dataclass(frozen=True)
class Observations:
    """Converts between a space's own structure and float64 rows, one column per number.

    A part that is too large for a row, or is not numbers, is *bulky*. It travels beside the rows,
    in `Observed`, for one step. The rows end in checksums of it, by which replays are compared.
    """

    spec: Spec
    # The declared (low, high) of each Box, by its keys. A run does not store them.
    box_bounds: dict[Keys, Any] = field(default_factory=dict, compare=False, repr=False)
    # The class names of the environment's layers, which tell what was done to them already.
    wrappers: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    @classmethod
    def of(cls, space: Any) -> "Observations":
        """Describe any gym or Gymnasium observation space. An unknown kind holds any objects."""
        layout = cls(describe_space(space, depth=0))
        if not layout.size:
            raise InputError(f"the observation space {space} holds nothing")
        parts = {path: part_at(space, path) for path, _ in layout.leaves}
        bounds = {path: (p.low, p.high) for path, p in parts.items() if kind_of(p) == "Box"}
        return cls(layout.spec, bounds)

    @functools.cached_property
    def leaves(self) -> list[tuple[Keys, Spec]]:
        """The keys and the description of each array in the structure."""
        return list(leaves_of(self.spec))

    @functools.cached_property
    def bulky(self) -> dict[Keys, Spec]:
        """The parts that rows leave out: those that no float holds, and then the largest."""
        numeric = {path: size_of(leaf) for path, leaf in self.leaves if fits_floats(leaf)}
        while sum(numeric.values()) > MAX_FEATURES:
            del numeric[max(numeric, key=numeric.__getitem__)]
        return {path: leaf for path, leaf in self.leaves if path not in numeric}

    @functools.cached_property
    def _in_rows(self) -> list[tuple[Keys, Spec]]:
        return [(path, leaf) for path, leaf in self.leaves if path not in self.bulky]

    @functools.cached_property
    def numbers(self) -> int:
        """How many columns of a row are observed numbers. Any after them are checksums."""
        return sum(size_of(leaf) for _, leaf in self._in_rows)

    @functools.cached_property
    def size(self) -> int:
        """The length of a row."""
        return len(self.exact)

    @functools.cached_property
    def exact(self) -> np.ndarray:
        """For each column, whether it is a choice or a digest, which rounding cannot change."""
        exact = ["counts" in leaf for _, leaf in self._in_rows for _ in range(size_of(leaf))]
        for leaf in self.bulky.values():
            if is_opaque(leaf):
                exact += [True, False]
            else:
                exact += [False] * checksums.SUMS if _is_real(leaf) else [True]
        return np.array(exact, bool)

    @property
    def beyond_networks(self) -> str | None:
        """Why this library's networks cannot take these observations, if they cannot."""
        for _, leaf in self.leaves:
            if is_opaque(leaf):
                return f"observations of the space {leaf['kind']} are not numbers"
            if leaf["dtype"] == "uint8" and len(leaf["shape"]) >= 2 and "counts" not in leaf:
                return f"the observation is an image or a board of bytes, {tuple(leaf['shape'])}"
        if self.feature_count > MAX_FEATURES or self.bulky:
            return (
                f"the observation has {self.feature_count:,} features (a discrete value counts "
                f"once per category), and the limit is {MAX_FEATURES:,} that floats can hold"
            )
        return None

    @property
    def parts(self) -> list[tuple[Keys, slice, list[int]]]:
        """The keys, columns and shape of each array in the structure."""
        self._check_rows_suffice()
        ends = itertools.accumulate(size_of(leaf) for _, leaf in self.leaves)
        pairs = zip(self.leaves, ends, strict=True)
        return [
            (path, slice(end - size_of(leaf), end), leaf["shape"]) for (path, leaf), end in pairs
        ]

    @property
    def column_names(self) -> list[str]:
        """Each of the `numbers` as a user would index it, such as obs[goal][0]."""
        return [
            "obs" + "".join(f"[{key}]" for key in (*path, *index))
            for path, leaf in self._in_rows
            for index in np.ndindex(*leaf["shape"])
        ]

    def observed(self, observations: Sequence[Any]) -> "Observed":
        """Copy observations that environments returned one by one, who may reuse their arrays."""
        columns = [_stacked(_each(observations, path), leaf) for path, leaf in self._in_rows]
        bulk = {path: _held(_each(observations, path), leaf) for path, leaf in self.bulky.items()}
        return Observed(self, finite(self._joined(columns, bulk)), observations, bulk)

    def observed_batch(self, batch: Any) -> "Observed":
        """Copy a batch in the space's structure. It is not checked for NaNs."""
        columns = []
        for path, leaf in self._in_rows:
            part = _as_floats(part_at(batch, path), leaf)
            if part.ndim == 0 or list(part.shape[1:]) != leaf["shape"]:
                expected = ", ".join(map(str, ["batch", *leaf["shape"]]))
                raise InputError(f"expected observations of shape ({expected}), got {part.shape}")
            columns.append(part.reshape(len(part), size_of(leaf)))
        bulk = {path: _held(part_at(batch, path), leaf) for path, leaf in self.bulky.items()}
        return Observed(self, self._joined(columns, bulk), None, bulk)

    def stack(self, observations: Sequence[Any]) -> np.ndarray:
        """Copy observations, as environments return them one by one, into rows [batch, size]."""
        return self.observed(observations).rows

    def flatten(self, batch: Any) -> np.ndarray:
        """A batch in the space's structure -> [batch, size]."""
        return self.observed_batch(batch).rows

    def unflatten(self, rows: np.ndarray) -> Any:
        """Rows [batch, size] as a fresh batch for a policy, in the space's structure and types."""
        return Observed(self, rows).for_policies()

    def as_returned(self, rows: np.ndarray) -> Any:
        """The same for labels and events. A part stays float64 if its type would change a value."""
        return Observed(self, rows).for_labels()

    def as_declared(self, rows: np.ndarray) -> Any:
        """The same, always cast to the space's types."""
        return Observed(self, rows).rebuilt(np.ndarray.astype)

    def _joined(self, columns: list[np.ndarray], bulk: Mapping[Keys, np.ndarray]) -> np.ndarray:
        for path, values in bulk.items():
            if is_opaque(leaf := self.bulky[path]):
                columns.append(np.array([checksums.of_object(one) for one in values]))
            elif _is_real(leaf):
                columns.append(checksums.sums(values))
            elif values.dtype == leaf["dtype"]:
                columns.append(checksums.digests(values))
            else:  # One observation's digest must not depend on the others in its batch.
                each = finite(values)[:, None]
                columns.append(checksums.digests(_unchanged(one, leaf["dtype"]) for one in each))
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)

    def _check_rows_suffice(self, most_features: float = math.inf) -> None:
        if self.bulky or self.feature_count > most_features:
            raise InputError(
                f"this needs the observation as one short row of numbers, but "
                f"{self.beyond_networks}. vae_mdp.certify takes it with a function, an Agent or a "
                "live model as the policy"
            )

    @functools.cached_property
    def feature_map(self) -> tuple[np.ndarray, np.ndarray]:
        """Per feature, its column and the category that it tests for (NaN copies the column)."""
        self._check_rows_suffice(_MOST_ONE_HOT)
        categories: list[Any] = []
        for _, leaf in self.leaves:
            if "counts" in leaf:
                ranges = zip(leaf["starts"], leaf["counts"], strict=True)
                categories += [np.arange(start, start + count) for start, count in ranges]
            else:
                categories += [[np.nan]] * size_of(leaf)
        columns = np.repeat(np.arange(self.size), [len(values) for values in categories])
        return columns, np.concatenate(categories).astype(np.float64)

    @functools.cached_property
    def copied_features(self) -> np.ndarray:
        """The indices of the features that copy a column, and so are not one-hot."""
        return np.flatnonzero(np.isnan(self.feature_map[1]))

    @functools.cached_property
    def _all_continuous(self) -> bool:
        return not any("counts" in leaf for _, leaf in self.leaves)

    @functools.cached_property
    def feature_count(self) -> int:
        """The length of the networks' input."""
        return sum(sum(leaf.get("counts", [size_of(leaf)])) for _, leaf in self.leaves)

    def features(self, rows: np.ndarray) -> np.ndarray:
        """The networks' input: numbers as they are, and discrete values one-hot."""
        if self._all_continuous:
            return rows
        columns, categories = self.feature_map
        picked = rows[:, columns]
        return np.where(np.isnan(categories), picked, picked == categories)


class Observed(NamedTuple):
    """The latest observations of some episodes.

    Attributes:
        space: Their space.
        rows: [batch, size]
        returned: Each one as its environment returned it, if they came one by one.
        bulk: A batch of each of the space's bulky parts, by its keys.
    """

    space: Observations
    rows: np.ndarray
    returned: Sequence[Any] | None = None
    bulk: Mapping[Keys, np.ndarray] = {}

    def for_labels(self) -> Any:
        """A fresh batch in the space's structure, with the very values that were returned."""
        return self.rebuilt(_unchanged)

    def for_policies(self) -> Any:
        """A fresh batch in the space's structure, in float32 where that is declared."""
        return self.rebuilt(_for_policies)

    def one_by_one(self) -> Sequence[Any]:
        """Each observation in its own form."""
        if self.returned is not None:
            return self.returned
        parts = list(self._parts(_unchanged))
        return [
            assembled(self.space.spec, (part[index] for part in parts))
            for index in range(len(self.rows))
        ]

    def take(self, indices: np.ndarray) -> "Observed":
        """The observations at these positions."""
        returned = self.returned and [self.returned[index] for index in indices.tolist()]
        bulk = {path: values[indices] for path, values in self.bulk.items()}
        return Observed(self.space, self.rows[indices], returned, bulk)

    def replacing(self, index: int, one: "Observed") -> "Observed":
        """These observations with `one` at a position. They must not be used afterwards."""
        self.rows[index], bulk = one.rows[0], dict(self.bulk)
        for path, values in one.bulk.items():
            bulk[path] = bulk[path].astype(np.result_type(bulk[path], values), copy=False)
            bulk[path][index] = values[0]
        return Observed(self.space, self.rows, None, bulk)

    def rebuilt(self, cast: Callable[[np.ndarray, str], np.ndarray]) -> Any:
        """A fresh batch in the space's structure. `cast` copies an array, given its type."""
        spec, rows = self.space.spec, self.rows
        if "shape" in spec and not self.space.bulky:
            return cast(rows, spec["dtype"]).reshape(len(rows), *spec["shape"])
        return assembled(spec, self._parts(cast))

    def _parts(self, cast: Callable[[np.ndarray, str], np.ndarray]) -> Iterator[np.ndarray]:
        if not self.bulk:
            self.space._check_rows_suffice()
        taken = 0
        for path, leaf in self.space.leaves:
            if is_opaque(leaf):
                yield objects(self.bulk[path])
            elif path in self.bulk:
                yield cast(self.bulk[path], leaf["dtype"])
            else:
                first, taken = taken, taken + size_of(leaf)
                values = cast(self.rows[:, first:taken], leaf["dtype"])
                yield values.reshape(len(values), *leaf["shape"])


def kind_of(space: Any) -> str:
    """A space's kind. gym and Gymnasium name their spaces alike, so neither is imported."""
    known = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict")
    return next((c.__name__ for c in type(space).__mro__ if c.__name__ in known), "")


def array_spec(space: Any) -> Spec:
    """The shape and type of a space of arrays."""
    return {"shape": [int(length) for length in space.shape], "dtype": np.dtype(space.dtype).name}


def describe_space(space: Any, depth: int) -> Spec:
    """A space as plain data. `depth` counts the spaces around it."""
    if depth > MAX_NESTING:
        raise InputError(f"a space is nested more than {MAX_NESTING} deep")
    kind = kind_of(space)
    if kind == "Tuple":
        return {"parts": [describe_space(part, depth + 1) for part in space.spaces]}
    if kind == "Dict":
        parts = [describe_space(part, depth + 1) for part in space.spaces.values()]
        team = {"team": True} if getattr(space, "is_team", False) else {}
        return {"keys": list(space.spaces), "parts": parts, **team}
    if kind in ("Discrete", "MultiDiscrete"):
        counts = np.ravel(space.n if kind == "Discrete" else space.nvec)
        starts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), counts.shape)
        return {**array_spec(space), "counts": counts.tolist(), "starts": starts.tolist()}
    if kind in ("Box", "MultiBinary"):
        return array_spec(space)
    return {"shape": [], "dtype": "object", "kind": type(space).__name__}


def is_opaque(leaf: Spec) -> bool:
    """Whether a part holds text or other objects, and not an array of numbers."""
    return "kind" in leaf


def size_of(leaf: Spec) -> int:
    """How many numbers one array of a space holds."""
    return math.prod(leaf["shape"])


def part_at(structure: Any, path: Keys) -> Any:
    """One part of an observation, of a batch of them, or of their space."""
    try:
        return functools.reduce(lambda part, key: part[key], path, structure)
    except (LookupError, TypeError) as error:
        raise InputError(f"the observation has no part {list(path)}, as its space has") from error


def leaves_of(spec: Spec, path: Keys = ()) -> Iterator[tuple[Keys, Spec]]:
    """The keys and the description of each part that is no Dict or Tuple."""
    if "shape" in spec:
        yield path, spec
        return
    for key, part in zip(spec.get("keys", range(len(spec["parts"]))), spec["parts"], strict=True):
        yield from leaves_of(part, (*path, key))


def assembled(spec: Spec, values: Iterator[Any]) -> Any:
    """The space's structure, with one of `values` for each of its leaves in turn."""
    if "shape" in spec:
        return next(values)
    built = [assembled(part, values) for part in spec["parts"]]
    return dict(zip(spec["keys"], built, strict=True)) if "keys" in spec else tuple(built)


def objects(values: Iterable[Any]) -> np.ndarray:
    """Copies of any values, as an array of objects [batch]."""
    try:
        return np.fromiter(map(copy.deepcopy, values), object)
    except (TypeError, copy.Error) as error:
        raise InputError(f"an observation or an action cannot be copied: {error}") from error


def _each(observations: Sequence[Any], path: Keys) -> Sequence[Any]:
    return [part_at(one, path) for one in observations] if path else observations


def fits_floats(leaf: Spec) -> bool:
    """Whether a part is numbers, with no choice that float64 would round."""
    ranges = zip(leaf.get("starts", ()), leaf.get("counts", ()), strict=True)
    largest = max((max(-start, start + count - 1) for start, count in ranges), default=0)
    return not is_opaque(leaf) and largest < LARGEST_EXACT_INTEGER


def _is_real(leaf: Spec) -> bool:
    return leaf["dtype"].startswith("float")


def _held(parts: Sequence[Any], leaf: Spec) -> np.ndarray:
    """A copy of the same bulky part of some observations, in its own type if that is exact."""
    if is_opaque(leaf):
        return objects(parts)
    with contextlib.suppress(TypeError, ValueError):  # Looking at them one by one finds the cause.
        values = np.array(parts)
        if list(values.shape[1:]) == leaf["shape"] and values.dtype.kind in "biuf":
            return values if values.dtype == leaf["dtype"] else _unchanged(values, leaf["dtype"])
    rows = np.array([_one_row(part, leaf) for part in parts])
    return _unchanged(rows.reshape(len(rows), *leaf["shape"]), leaf["dtype"])


def _unchanged(values: np.ndarray, dtype: str) -> np.ndarray:
    # This runs several times a step, where np.errstate and .all() would take most of the time.
    is_quiet = dtype in ("float32", "float64")
    with _NOTHING if is_quiet else np.errstate(over="ignore", invalid="ignore"):
        cast = values.astype(dtype)
    is_exact = cast.dtype == values.dtype or not np.count_nonzero(cast != values)
    return cast if is_exact else values.copy()


def _for_policies(values: np.ndarray, dtype: str) -> np.ndarray:
    """Round to float32 where it is declared, as networks expect, but never to an integer."""
    return values.astype(dtype) if dtype == "float32" else _unchanged(values, dtype)


def _as_floats(values: Any, leaf: Spec) -> np.ndarray:
    floats = np.array(values, np.float64)
    if leaf["dtype"].endswith("int64") and (abs(floats) >= LARGEST_EXACT_INTEGER).any():
        raise InputError("an observation has an integer of 2^53 or more, which would be rounded")
    return floats


def _stacked(parts: Sequence[Any], leaf: Spec) -> np.ndarray:
    """The same part of several observations, as rows."""
    try:
        stacked = _as_floats(parts, leaf)
        if list(stacked.shape[1:]) == leaf["shape"]:
            return stacked.reshape(len(parts), -1)
    except (TypeError, ValueError):
        pass  # Looking at the parts one by one finds the cause.
    return np.array([_one_row(part, leaf) for part in parts])


def _one_row(part: Any, leaf: Spec) -> np.ndarray:
    try:
        shape, declared = np.array(part, np.float64).shape, tuple(leaf["shape"])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the environment returned an observation that is not an array: {part!r:.100}"
        ) from error
    if shape != declared:
        problem = f"the environment returned an observation of shape {shape}, not {declared}"
        if [n for n in shape if n != 1] != [n for n in declared if n != 1]:
            raise InputError(f"{problem} as its observation space says")
        warnings.warn(f"{problem}. Labels and policies get the declared shape", stacklevel=1)
    return _as_floats(part, leaf).ravel()


def finite(rows: np.ndarray) -> np.ndarray:
    """Observation rows from an environment, refused if they hold a NaN or an infinity."""
    if np.count_nonzero(np.isfinite(rows)) < rows.size:
        raise InputError("the environment returned a NaN or infinite observation")
    return rows
