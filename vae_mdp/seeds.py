"""Episode seeds. Each purpose owns a range, so certification never meets a seed used before."""

import enum

import numpy as np

_RANGE_SIZE = 1 << 29


class Purpose(enum.IntEnum):
    TRAINING = 0
    VALIDATION = 1
    FITTING = 2
    EVALUATION = 3
    CERTIFICATION = 4


def episode_seeds(purpose: Purpose, run_seed: int, count: int, skip: int = 0) -> range:
    """`count` consecutive seeds below 2^32, after the first `skip` of this run and purpose."""
    offset = int(np.random.default_rng([run_seed, purpose]).integers(_RANGE_SIZE // 2))
    first = purpose * _RANGE_SIZE + offset + skip
    return range(first, first + count)
