"""Episode seeds: fixed ones for training and models, and random ones for certificates."""

import enum
import itertools
import random
from collections.abc import Iterator

import numpy as np

_BAND_SIZE = 1 << 29
_BANDS = 4  # So that every seed fits a signed 32-bit integer.
_entropy: random.Random = random.SystemRandom()


class Purpose(enum.IntEnum):
    """What episodes are played for. Each purpose has its own seeds."""

    TRAINING = 0
    VALIDATION = 1
    FITTING = 2
    EVALUATION = 3
    FAILURE_SEARCH = 4
    REFINEMENT = 6
    EXPLORATION = 10
    SHIELD_VALIDATION = 5
    POLICY_TRIAL = 11
    PROVOKING = 14
    SEARCH = 15
    MONITOR = 17
    TUNING = 21
    SELECTION = 25


def episode_seeds(purpose: Purpose, run_seed: int, count: int) -> range:
    """`count` consecutive seeds, always the same for one purpose and one run's seed."""
    offset = int(np.random.default_rng([run_seed, purpose]).integers(_BAND_SIZE // 2))
    first = purpose % _BANDS * _BAND_SIZE + offset
    return range(first, first + count)


def training_seeds(run_seed: int, step: int = 0) -> Iterator[int]:
    """An endless stream, which starts elsewhere when training resumes from another step."""
    first = int(np.random.default_rng([run_seed, Purpose.TRAINING, step]).integers(_BAND_SIZE))
    return (seed % _BAND_SIZE for seed in itertools.count(first))


def fresh_key() -> str:
    """A key for `random_seeds`, from the operating system.

    Derived from a run's seed, it would repeat after a retraining, and users could tune against it.
    """
    return f"{_entropy.getrandbits(128):032x}"


def random_seeds(key: str, count: int) -> np.ndarray:
    """Seeds that are independent and uniform below 2^31. A key always gives the same ones.

    Consecutive seeds would not be independent where a seed picks from a sorted list of scenarios.
    """
    # NumPy promises never to change a bit generator's raw stream.
    return (np.random.PCG64(int(key, 16)).random_raw(count) >> np.uint64(33)).astype(np.int64)
