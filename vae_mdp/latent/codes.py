"""A latent state is an integer. From the lowest bit: the labels, the end bit, the free bits."""

import numpy as np


def to_codes(bits: np.ndarray) -> np.ndarray:
    """Booleans [batch, bits] -> int64 [batch]."""
    return bits.astype(np.int64) @ (1 << np.arange(bits.shape[1]))


def to_bits(codes: np.ndarray, count: int) -> np.ndarray:
    """The lowest `count` bits, as booleans [batch, count]."""
    return (codes[:, None] >> np.arange(count)) & 1 == 1


def to_signs(codes: np.ndarray, count: int) -> np.ndarray:
    """The lowest `count` bits as -1 and 1, which is how the networks take them."""
    return 2.0 * to_bits(codes, count) - 1


def positions(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each key stands in `sorted_keys`, or -1."""
    found = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
    return np.where(sorted_keys[found] == keys, found, -1)
