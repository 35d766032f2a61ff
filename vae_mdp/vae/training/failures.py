"""Finds the episodes in which the controller goes against a property, and what led up to that."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from vae_mdp.logic.formulas import Formula, Not
from vae_mdp.logic.paths import holds, settled_at
from vae_mdp.logic.properties import Property, Statistic, path_properties
from vae_mdp.policies.policy import Policy
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.loop import side_by_side
from vae_mdp.tasks.task import Task, signature_of
from vae_mdp.vae.controller import Controller
from vae_mdp.vae.training.driver import Steps, following_returns
from vae_mdp.vae.training.selection import Outcomes

_LEAD_UP_STEPS = 100
_CLEAR_MAJORITY = 0.75


@dataclasses.dataclass(frozen=True)
class Expectations:
    """The path formulas that every episode of the controller ought to satisfy."""

    task: Task
    formulas: tuple[Formula, ...]

    @classmethod
    def of(
        cls,
        task: Task,
        properties: Sequence[Property | Statistic],
        teacher: Policy,
        seeds: Sequence[int],
    ) -> "Expectations":
        """A threshold says which outcome is wanted. For P=?, it is the teacher's usual one.

        No single episode goes against a statistic, so those are left to the certificate.
        """
        decided = path_properties(properties)
        wanted = [p.path if p.desired else Not(p.path) for p in decided if p.requirement]
        if questions := [prop.path for prop in decided if not prop.requirement]:
            batches = [batch.paths_of(questions) for batch in side_by_side(task, teacher, seeds)]
            for outcome in (*questions, *map(Not, questions)):
                if np.concatenate([holds(outcome, b) for b in batches]).mean() >= _CLEAR_MAJORITY:
                    wanted.append(outcome)
        return cls(task, tuple(wanted))

    def failed(self, episodes: Episodes) -> np.ndarray:
        """Whether each episode goes against each formula: [episodes, formulas]."""
        paths = episodes.paths_of(self.formulas)
        verdicts = [~holds(formula, paths) for formula in self.formulas]
        return np.array(verdicts, bool).reshape(len(verdicts), len(episodes)).T

    def play(
        self, controller: Controller, seeds: Sequence[int], check: Callable[[], None] = lambda: None
    ) -> tuple[Outcomes, Episodes]:
        """How a controller does on these seeds, and its coded episodes.

        `check` is called after each batch of episodes, and may raise to stop.
        """
        parts, failed = [], []
        for batch in side_by_side(self.task, controller.act, seeds):
            check()
            parts.append(controller.policy.coded(batch))
            failed.append(self.failed(batch).sum(axis=1))
        episodes = Episodes.joined(parts)
        return Outcomes(episodes.returns, np.concatenate(failed), episodes.lengths), episodes

    def lead_ups(self, episodes: Episodes, teacher: Policy, random: np.random.Generator) -> Steps:
        """The last steps before each failure was settled, with the teacher's actions to imitate."""
        paths, chosen = episodes.paths_of(self.formulas), np.zeros(len(episodes.rewards), bool)
        for index, column in np.argwhere(self.failed(episodes)).tolist():
            first, lost = (
                episodes.first_steps[index],
                settled_at(self.formulas[column], paths[index]),
            )
            chosen[first + max(0, lost - _LEAD_UP_STEPS) : first + lost] = True
        last = np.isin(episodes.sources + 1, episodes.last_states)
        stops = (episodes.terminated | episodes.timed_out).repeat(episodes.lengths)
        terminal = (last & stops).astype(float)
        values = following_returns(
            episodes.rewards, terminal, last, signature_of(self.task).discount
        )
        sources, actions = episodes.sources[chosen], episodes.actions[chosen]
        rows = episodes.observations[sources]
        return Steps(
            observations=rows,
            actions=actions,
            target_actions=teacher.within_bounds(rows, random.random(actions.shape))
            if len(rows)
            else actions,
            rewards=episodes.rewards[chosen],
            successors=episodes.observations[sources + 1],
            terminal=terminal[chosen],
            successor_values=values[chosen],
        )
