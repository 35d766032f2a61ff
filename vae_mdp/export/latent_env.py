"""The latent MDP as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.latent.codes import positions
from vae_mdp.latent.mdp import LatentMdp


class LatentEnv(gymnasium.Env):
    """Observations are state indices, and actions are latent actions.

    `info` has the state's code and labels, the policy's likeliest action, and a mask of the
    actions that the model knows there. In place of any other, the policy's is taken.

    Args:
        model: The MDP.
        actor: "controller" or "policy". That action is under this name, followed by "_action".
    """

    def __init__(self, model: LatentMdp, actor: str = "controller") -> None:
        self.observation_space = gymnasium.spaces.Discrete(model.size)
        self.action_space = gymnasium.spaces.Discrete(model.action_count)
        self.reward_range = model.signature.reward_range
        self._model, self._labels, self._ended = model, model.labels, model.ended
        self._stopped, self._actor = model.stopped, actor
        self._state, self._clock = 0, 0

    def reset(self, *, seed: int | None = None, **_: Any) -> tuple[int, dict[str, Any]]:
        """Draw a start state.

        Args:
            seed: Fixes this episode's random draws, and those of later ones.

        Returns:
            The state's index, and `info`.
        """
        super().reset(seed=seed)
        self._state = int(self.np_random.choice(self._model.size, p=self._model.start))
        self._clock = 0
        return self._state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take a latent action.

        Args:
            action: From 0 to the number of latent actions, less one.

        Returns:
            The next state's index, the mean reward, `terminated`, `truncated` and `info`.

        Raises:
            InputError: There is no such action.
        """
        model, reward = self._model, 0.0
        if not 0 <= int(action) < model.action_count:
            raise InputError(f"the action must be from 0 to {model.action_count - 1}, not {action}")
        choices = self._choices()
        choice = choices[int(action) if choices[int(action)] >= 0 else self._own_action(choices)]
        if choice >= 0:
            row, reward = model.transitions[[choice]], float(model.rewards[choice])
            self._state = int(self.np_random.choice(row.indices, p=row.data))
        self._clock += 1
        ended = bool(self._ended[self._state])
        is_over = bool(self._stopped[self._state]) or self._clock >= model.signature.horizon
        return self._state, reward, is_over and ended, is_over and not ended, self._info()

    def _choices(self) -> np.ndarray:
        count = self._model.action_count
        return positions(self._model.choices, self._state * count + np.arange(count))

    def _own_action(self, choices: np.ndarray) -> int:
        return int(np.where(choices >= 0, self._model.policy[choices], -1).argmax())

    def _info(self) -> dict[str, Any]:
        choices, names = self._choices(), self._model.signature.label_names
        return {
            "code": int(self._model.codes[self._state]),
            "labels": dict(zip(names, self._labels[self._state].tolist(), strict=True)),
            f"{self._actor}_action": self._own_action(choices),
            "action_mask": choices >= 0,
        }
