"""The protocol of a replay buffer, whose items are float32 vectors of one length."""

from typing import NamedTuple, Protocol

import numpy as np

from vae_mdp.errors import RunError


class Sample(NamedTuple):
    keys: np.ndarray  # [items]
    probabilities: np.ndarray  # [items]: priority^exponent over the buffer's total.
    items: np.ndarray  # [items, length]


class Buffer(Protocol):
    """Keeps the most recent items, and draws a fixed number of them with replacement."""

    def insert(self, items: np.ndarray, priority: float) -> None: ...

    def sample(self) -> Sample: ...

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Keys that have since been evicted are ignored."""

    def close(self) -> None: ...


def empty_buffer() -> RunError:
    return RunError("the replay buffer is empty, so nothing can be sampled")
