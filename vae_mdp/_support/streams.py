"""Names the streams of random numbers that one seed gives rise to."""

import enum

import numpy as np


class Stream(enum.IntEnum):
    """What a stream is drawn for. Stored runs and episodes depend on these numbers."""

    ACTOR = 1  # A policy's own draws within an episode, apart from the environment's.
    BUFFER = 2  # Which items the local buffer samples.
    GROUPING = 3  # Which transitions share an item of the buffer.
    INITIAL_WEIGHTS = 4
    LATENT_NOISE = 5  # The noise of relaxed latent states and actions.
    BEHAVIOUR = 6  # Who acts while transitions are collected.
    OBJECTIVE = 7  # What an objective draws for itself.
    TEACHER = 8  # A sampling teacher's draws while transitions are collected.
    FAILURES = 9  # Which steps before the controller's failures are learnt from.
    NOISE = 10  # Which of a policy's actions are replaced by random ones, to explore.
    UNMASKING = 31  # Which allowed action is explored in place of one that a mask forbids.
    TUNING = 21  # Which settings a search tries.

    def generator(self, seed: int, *position: int) -> np.random.Generator:
        """This stream of `seed`. Each `position`, such as a training step, starts it afresh."""
        return np.random.default_rng([seed, self.value, *position])
