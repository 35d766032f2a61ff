"""A Gymnasium environment behind a shield."""

import functools
from typing import Any

import gymnasium
import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.policies.masks import masks_if_any, masks_of
from vae_mdp.policies.policy import Inputs, Latest
from vae_mdp.safety.shield.rule import Masking, Rule, checked_actions
from vae_mdp.safety.shield.shielded import AtomReader
from vae_mdp.tasks.actions import Actions
from vae_mdp.tasks.environments import Environment, Outcome
from vae_mdp.tasks.events import InfoKeys, Step
from vae_mdp.tasks.signature import REWARD, Signature
from vae_mdp.tasks.spaces import Observations
from vae_mdp.tasks.task import Task, signal_values, signature_of, truths


class ShieldedEnv(gymnasium.Wrapper):
    """Passes each action through a shield. `info` gets "shield_overrode" and "shield_action".

    Args:
        env: One environment.
        rule: The shield's.
        signature: That of the task which it was made for.
        task: Its labels, events and signals give the atoms, if the rule's memory reads any.
        clip_actions: The certificate's, whose environment got the actions clipped.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        rule: Rule,
        signature: Signature,
        task: Task | None,
        clip_actions: bool,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"a shield wraps one Gymnasium environment, not {type(env).__name__}")
        spaces = Observations.of(env.observation_space), Actions.of(env.action_space)
        if spaces != (signature.observations, signature.actions):
            raise InputError("the shield was made for other spaces than this environment's")
        super().__init__(env)
        self._rule, self._signature, self._task = rule, signature, task
        self._read = AtomReader(rule, signature_of(task)) if task else None
        self._state: np.ndarray | None = None
        self._clips = clip_actions

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Start an episode, as the environment does."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._seen, self._info = self._signature.observations.observed([observation]), info
        self._state, self._truths = np.zeros((1, 2), int), self._atoms(None)
        if self._rule.masked == Masking.ALWAYS:  # They may be in a wrapper outside this one.
            masks_of(self._inputs(), self._signature.actions, "this shield")
        return observation, info

    def step(self, action: Any) -> Any:
        """Take the action, or the one that the shield puts in its place."""
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        space, seen = self._signature.actions, self._seen
        proposed = checked_actions(space, [action], 1)
        masks = masks_if_any(self._inputs(), space) if self._rule.masked else None
        rows, overridden, self._state = self._rule.decide(
            space, seen.rows, proposed, masks, self._state, self._truths
        )
        rows = space.clipped(rows) if self._clips else space.typed(rows)
        taken = space.one_by_one(rows)[0]
        *results, returned = self.env.step(taken)
        observation, reward, *cost, terminated, truncated = results  # Safety-Gymnasium has a cost.
        info = {**returned, "cost": cost[0]} if cost else returned
        self._seen, self._info = self._signature.observations.observed([observation]), info
        stopped, ended = np.array([[terminated], [terminated or truncated]], bool)
        outcome = Outcome(self._seen, np.array(reward, float).reshape(1), stopped, ended, [info])
        self._truths = self._atoms(functools.partial(Step, space, seen, rows, outcome, InfoKeys()))
        if ended[0] and self._rule.memory:  # An automatic reset further in would go unnoticed.
            self._state = None
        added = {"shield_overrode": bool(overridden[0]), "shield_action": taken}
        return *results, {**returned, **added}

    def _inputs(self) -> Inputs:
        return Inputs(self._seen, [self._info], np.ndarray, self._inner.action_masks)

    @functools.cached_property
    def _inner(self) -> Environment:
        inner = Environment(lambda: self.env)
        inner.when = "behind a shield"
        return inner

    def _atoms(self, step: Any) -> np.ndarray:
        """Those of the latest state, given the step that led to it, if any did."""
        if not (self._task and self._read):
            return np.zeros((1, 0), bool)
        task, labels = self._task, truths("label", self._task.labels, self._seen.for_labels, 1)
        if step is None:
            return self._read(Latest(labels, np.zeros((1, len(task.events)), bool), {}))
        signals = dict(zip(task.signals, signal_values(task, step, 1).T, strict=True))
        events = truths("event", task.events, step, 1)
        return self._read(Latest(labels, events, {**signals, REWARD: step().reward}))
