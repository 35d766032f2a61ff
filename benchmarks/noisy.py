"""Small noisy tasks whose teachers are quick and sometimes fail."""

from typing import Any

import gymnasium
import numpy as np

import vae_mdp


class Ledge(gymnasium.Env):
    """A cart in gusts earns more the nearer it is to a ledge at 1. It brakes, coasts or pushes."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """Start at rest, far from the ledge."""
        super().reset(seed=seed)
        self.position, self.speed = self.np_random.uniform(0, 0.3), 0.0
        return np.array([self.position, self.speed]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Falling ends the episode."""
        self.speed = 0.9 * self.speed + 0.02 * (int(action) - 1) + 0.012 * self.np_random.normal()
        self.position += self.speed
        fell = bool(self.position > 1)
        reward = 0.0 if fell else max(self.position, 0.0)
        return np.array([self.position, self.speed]), reward, fell, False, {}


def ledge_teacher(observations: np.ndarray) -> np.ndarray:
    """Steers for 0.94, and minds its speed too little."""
    error = 0.94 - observations[:, 0] - 3 * observations[:, 1]
    return 1 + (error > 0.03).astype(int) - (error < -0.03)


class Pond(gymnasium.Env):
    """A puck with momentum crosses from x = -1 to x = 1 in gusts, past a pond at the origin."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """Start at rest on the left."""
        super().reset(seed=seed)
        self.state = np.array([-1, self.np_random.uniform(0.1, 0.7), 0, 0])
        return self.state, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Arriving pays 100, and each step costs 1. The pond does not stop the puck."""
        speed = 0.8 * self.state[2:] + 0.015 * action + 0.007 * self.np_random.normal(size=2)
        self.state = np.concatenate([self.state[:2] + speed, speed])
        arrived = bool(self.state[0] > 1)
        return self.state, 100.0 * arrived - 1, arrived, False, {}


def pond_teacher(observations: np.ndarray) -> np.ndarray:
    """Heads right along y = 0.36, which is close to the pond."""
    sideways = 2 * (0.36 - observations[:, 1]) - 5 * observations[:, 3]
    return np.column_stack([np.ones(len(sideways)), sideways.clip(-1, 1)])


ledge = vae_mdp.Task(
    Ledge,
    labels={"fell": lambda obs: obs[:, 0] > 1},
    horizon=60,
    reward_range=(0, 1),
    properties=['P>=0.99 [G !"fell"]'],
    observation_names=["position", "speed"],
)
pond = vae_mdp.Task(
    Pond,
    labels={"wet": lambda obs: np.hypot(obs[:, 0], obs[:, 1]) < 0.3},
    horizon=60,
    reward_range=(-1, 99),
    return_range=(-60, 100),
    properties=['P>=0.99 [G !"wet"]'],
    observation_names=["x", "y", "x speed", "y speed"],
)


class Courier(gymnasium.Env):
    """Work at place 5 pays 1, and any other place 0.85. A call shows only in `info`.

    Moves fail one time in twenty. No call comes in the last 12 of its 60 steps.
    """

    observation_space, action_space = gymnasium.spaces.Discrete(6), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """Start at work."""
        super().reset(seed=seed)
        self.place, self.steps = 5, 0
        return self.place, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Go down, stay, or go up."""
        slip, ring = self.np_random.random(2)
        if slip > 0.05:
            self.place = min(max(self.place + int(action) - 1, 0), 5)
        self.steps += 1
        info = {"call": ring < 0.03 and self.steps <= 48}
        return self.place, 1.0 if self.place == 5 else 0.85, False, False, info


def courier_teacher(observations: np.ndarray) -> np.ndarray:
    """Heads for work, and ignores all calls."""
    return np.full(len(observations), 2)


courier = vae_mdp.Task(
    Courier,
    labels={"home": lambda obs: obs == 0},
    events={"call": lambda step: step.info["call"]},
    horizon=60,
    reward_range=(0, 1),
    properties=['P>=0.95 [G ("call" => F<=10 "home")]'],
)
