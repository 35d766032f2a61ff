"""MuJoCo's legged robots with noisy motors. They need `mujoco`, and agents of rl-trained-agents."""

import functools
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import vae_mdp

AGENTS = {"Hopper": "ppo-Hopper-v3/Hopper-v3.zip", "Walker2d": "sac-Walker2d-v3/Walker2d-v3.zip"}
_JOINTS = ("thigh", "leg", "foot")
_PARTS = {
    "Hopper": ("angle", *_JOINTS),
    "Walker2d": ("angle", *(f"{side} {joint}" for side in ("right", "left") for joint in _JOINTS)),
}


class NoisyMotors(gymnasium.ActionWrapper):
    """Adds Gaussian noise to each action, from the environment's own seeded generator."""

    def __init__(self, robot: str, noise: float, render_mode: str | None = None) -> None:
        super().__init__(gymnasium.make(f"{robot}-v4", render_mode=render_mode))
        self.noise = noise

    def action(self, action: Any) -> np.ndarray:
        """The action that the motors take."""
        return np.clip(action + self.noise * self.np_random.normal(size=len(action)), -1, 1)


def task_of(robot: str, noise: float, threshold: float = 0.95) -> vae_mdp.Task:
    """The task of "Hopper" or "Walker2d", which must not fall."""
    speeds = [f"{part} speed" for part in ("forward", "upward", *_PARTS[robot])]
    return vae_mdp.Task(
        functools.partial(NoisyMotors, robot, noise),
        events={"fell": lambda step: step.terminated},
        reward_range=(-10, 15),
        return_range=(-500, 5000),
        properties=[f'P>={threshold} [G !"fell"]'],
        observation_names=["height", *_PARTS[robot], *speeds],
        name=f"{robot} with noise {noise}",
    )


def agent_of(robot: str, folder: str | Path) -> Path:
    """The robot's agent in a folder that is laid out as rl-trained-agents' is."""
    return Path(folder, AGENTS[robot])
