"""Feeds observations to the input tensors of an exported network."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.tasks.spaces import Observations


class Input(NamedTuple):
    name: str
    shape: tuple[int | None, ...]  # With the batch axis. None is a free length.
    dtype: Any


def recurrent(evidence: str) -> InputError:
    return InputError(
        f"the teacher seems to be recurrent: {evidence}. The controller has no memory, so only "
        "memoryless teachers are supported. Stack past observations in an environment wrapper"
    )


def feeding(
    run: Callable[[list[np.ndarray]], np.ndarray], inputs: Sequence[Input], space: Observations
) -> Callable[[np.ndarray], np.ndarray]:
    """From `run` on one array per input, makes a function of any number of observation rows."""
    readers = _readers(inputs, space)
    fixed_batch = inputs[0].shape[0] if inputs[0].shape else 1

    def run_batch(rows: np.ndarray) -> np.ndarray:
        return np.reshape(run([read(rows) for read in readers]), (len(rows), -1))

    def run_rows(rows: np.ndarray) -> np.ndarray:
        if not fixed_batch:
            return run_batch(rows)
        padded = np.resize(rows, (math.ceil(len(rows) / fixed_batch), fixed_batch, rows.shape[1]))
        return np.concatenate([run_batch(batch) for batch in padded])[: len(rows)]

    return run_rows


def _readers(inputs: Sequence[Input], space: Observations) -> list[Callable]:
    parts = space.parts
    if len(inputs) == 1:
        one_hot = space.size != _width(inputs[0]) == space.feature_count
        if one_hot:
            return [_reader(inputs[0], space.features, [space.feature_count])]
        shape = parts[0][2] if len(parts) == 1 else [space.size]
        return [_reader(inputs[0], lambda rows: rows, shape)]
    names = [tensor.name for tensor in inputs]
    if len(inputs) > len(parts):
        raise recurrent(f"it takes {names}, and the observation has {len(parts)} part(s)")
    if len(inputs) < len(parts):
        raise InputError(f"the teacher takes {names}, but the observation has {len(parts)} parts")
    named = [_part_named(name, parts) for name in names]
    ordered = [part for part in named if part] if all(named) else parts
    return [
        _reader(tensor, lambda rows, columns=columns: rows[:, columns], shape)
        for tensor, (_, columns, shape) in zip(inputs, ordered, strict=True)
    ]


def _part_named(name: str, parts: Sequence[Any]) -> Any:
    """The part whose keys end the input's name. The longest match wins."""

    def keys(part: Any) -> str:
        return "[/_.]".join(re.escape(str(key)) for key in part[0])

    matches = [part for part in parts if re.search(f"(^|[/_.]){keys(part)}$", name)]
    return max(matches, key=lambda part: len(keys(part)), default=None)


def _width(tensor: Input) -> int | None:
    return None if None in tensor.shape[1:] else math.prod(n or 1 for n in tensor.shape[1:])


def _reader(tensor: Input, columns: Callable, shape: Sequence[int]) -> Callable:
    width = _width(tensor)
    if width not in (None, math.prod(shape)):
        raise InputError(
            f"the teacher does not fit the observation space: its input {tensor.name!r} has "
            f"shape {list(tensor.shape)}, and a batch of observations has {['batch', *shape]}"
        )
    fed = [-1, *(shape if width is None else tensor.shape[1:])] if tensor.shape else []
    return lambda rows: columns(rows).reshape(fed).astype(tensor.dtype)
