"""Notices that code was edited between two processes, where a few replays might miss the change.

A difference calls for more replays. Counting too much as an edit so costs only time, except where
no seed fixes the episodes: there the work cannot be confirmed, and is refused.
"""

import hashlib
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from vae_mdp.sampling.generators import reachable
from vae_mdp.sampling.runner import Runner


def edition_of(runner: Runner) -> str:
    """A hash of the code that a runner plays, and of the real numbers that this code refers to.

    Whole numbers outside the code are left out, as they are mostly counters. So are the attributes
    of the built environment, which are its state.
    """
    task, built = runner.task, reachable(runner.environment, "")
    classes = [value for _, value in built if isinstance(value, type)]
    played = runner.policy.source, task.env, task.labels, task.events, task.signals
    parts = sorted(hashlib.sha256(part).digest() for part in (*_parts(played), *_parts(classes)))
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _parts(holder: Any) -> Iterator[bytes]:
    for _, value in reachable(holder, ""):
        if isinstance(value, types.FunctionType):
            yield _described(value.__code__).encode()
        elif isinstance(value, float | np.floating | np.ndarray):
            array = np.asarray(value)
            yield b"" if array.dtype == object else array.tobytes()


def _described(constant: Any) -> str:
    """A text that is the same in every process, wherever the code stands in its file."""
    if isinstance(constant, types.CodeType):
        return f"{constant.co_code!r}{constant.co_names}{[*map(_described, constant.co_consts)]}"
    return repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
