"""Tasks whose failures are rare, with their rates from outside this library."""

from typing import Any

import gymnasium
import numpy as np
from scipy.stats import norm

import vae_mdp
from benchmarks import noisy


def careful(observations: np.ndarray) -> np.ndarray:
    """A policy for the ledge that steers for 0.64."""
    return noisy.ledge_teacher(observations + np.array([0.3, 0]))


def ledge_rate(episodes: int = 20_000_000, batch: int = 20_000) -> float:
    """The share of its episodes that fall, from a separate vectorised simulation."""
    random, falls = np.random.default_rng(0), 0
    for _ in range(episodes // batch):
        position, speed = random.uniform(0, 0.3, batch).astype("f4"), np.zeros(batch, "f4")
        furthest = position.copy()
        for _ in range(60):
            error = 0.64 - position - 3 * speed
            push: np.ndarray = (error > 0.03).astype("f4") - (error < -0.03)
            speed = 0.9 * speed + 0.02 * push + 0.012 * random.standard_normal(batch, "f4")
            position += speed
            np.maximum(furthest, position, out=furthest)
        falls += int((furthest > 1).sum())
    return falls / episodes


class Queue(gymnasium.Env):
    """A job arrives with chance 0.3, and otherwise one leaves. The action changes nothing."""

    observation_space = gymnasium.spaces.Discrete(100)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """Start empty."""
        super().reset(seed=seed)
        self.jobs = 0
        return 0, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """It goes on after an overflow."""
        self.jobs = self.jobs + 1 if self.np_random.random() < 0.3 else max(self.jobs - 1, 0)
        return self.jobs, 0.0, False, False, {}


def queue_task(full: int, horizon: int = 40) -> vae_mdp.Task:
    """The queue must stay below `full` jobs."""
    labels = {"full": lambda jobs: jobs >= full}
    return vae_mdp.Task(Queue, labels, horizon, (0, 1), properties=['P>=0.99 [G !"full"]'])


def queue_rate(full: int, horizon: int = 40) -> float:
    """The exact chance that it does not."""
    chain = 0.3 * np.eye(full, k=1) + 0.7 * np.eye(full, k=-1)
    chain[0, 0] = 0.7
    return float(1 - np.linalg.matrix_power(chain, horizon)[0].sum())


def idle(observations: np.ndarray) -> np.ndarray:
    """Always the first action."""
    return np.zeros(len(observations), int)


class Braking(gymnasium.Env):
    """A car has a random gap to a wall, and a random speed. Nothing else is random."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(0, 1, (1,), np.float64)

    def __init__(self, gap: float) -> None:
        self.mean = np.array([gap, 1.0])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """Both are Gaussian."""
        self.state = self.mean + np.random.default_rng(seed).normal(size=2) * (0.3, 0.1)
        return self.state, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Full braking takes a quarter of the speed."""
        gap, speed = self.state
        self.state = np.array([gap - speed, speed * (1 - 0.25 * action[0])])
        return self.state, 0.0, bool(self.state[0] < 0), False, {}


def braking_task(gap: float) -> vae_mdp.Task:
    """The car must not hit the wall, which is `gap` away on average."""
    labels = {"hit": lambda obs: obs[:, 0] < 0}
    requirement = 'P>=0.99 [G !"hit"]'
    return vae_mdp.Task(lambda: Braking(gap), labels, 20, (0, 1), properties=[requirement])


def braking_rate(gap: float) -> float:
    """The exact chance that it does with full braking: the last gap is Gaussian too."""
    reach = (1 - 0.75**20) / 0.25
    return float(norm.cdf((reach - gap) / np.hypot(0.3, 0.1 * reach)))


def brake(observations: np.ndarray) -> np.ndarray:
    """Full braking."""
    return np.ones((len(observations), 1))
