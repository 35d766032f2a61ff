"""Turns a Pmax, Pmin, Rmax or Rmin of the explored model into a policy that can be played.

A maximum over noisy counts favours the choices that were lucky in their few tries. So the model
only proposes policies, and episodes choose between them.
"""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.checking.engines import ScipyEngine
from vae_mdp.latent.checking.evaluation import Evaluator
from vae_mdp.latent.checking.optima import optimal_choices
from vae_mdp.latent.exploration import rounds
from vae_mdp.latent.exploration.explored import FEW, NO_CHOICE, Explored
from vae_mdp.latent.exploration.optimum import is_plain, shares_of
from vae_mdp.latent.exploration.steering import MASKED, Steered
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.logic import formulas
from vae_mdp.logic.paths import holds
from vae_mdp.logic.properties import Question
from vae_mdp.logic.quantities import Probability, Reward, paid
from vae_mdp.logic.signals import signal_names
from vae_mdp.policies.masks import masks_if_any
from vae_mdp.policies.policy import Decision, Inputs, Policy
from vae_mdp.sampling.budget import StepBudget
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.tasks.spaces import Observed

# A policy with no clock must trade safety for speed, so each of these gives a proposal.
_DISCOUNTS = (0.9, 0.97, 0.99, 0.997, 0.999, 0.9999, 1.0)
_FEWEST_TRIALS, _MOST_TRIALS = 32, 512


class OptimalPolicy:
    """The best policy that the explored model gave for one question. Pass it to `certify`.

    Attributes:
        predicted: Its value on the model, which is no guarantee.
    """

    def __init__(self, policy: Steered, predicted: float, is_masked: bool = False) -> None:
        self._policy, self.predicted, self._is_masked = policy, predicted, is_masked

    def __call__(
        self, observations: Any, proposed_actions: Any = None, masks: Any = None
    ) -> np.ndarray:
        """Choose an action for each observation.

        Args:
            observations: A batch in the observation space's structure.
            proposed_actions: What the run's policy would do. It is needed only if that policy has
                memory, or reads `info` or a mask.
            masks: One for each observation. They are needed only if the environment gives any.

        Returns:
            Actions [batch, ...], in the action space's shape and type.

        Raises:
            InputError: A batch is missing, has another shape, or holds a NaN or an infinity.
        """
        steered, space = self._policy, self._policy.signature.actions
        rows = steered.signature.observations.flatten(observations)
        if not np.isfinite(rows).all():
            raise InputError("the policy was given a NaN or infinite observation")
        observed, median = (
            Observed(steered.signature.observations, rows),
            np.full((len(rows), space.size), 0.5),
        )
        inputs = Inputs(observed, (), lambda: median, lambda: [] if masks is None else list(masks))
        if self._is_masked and masks_if_any(inputs, space) is None:
            raise InputError("this policy keeps to the environment's action masks: pass masks=")
        if proposed_actions is not None:
            proposed = Decision(space.checked(proposed_actions, len(rows)))
        elif steered.reactive:
            proposed = steered.policy.act(inputs, None)
        else:
            raise InputError(
                "the run's policy needs more than observations: pass proposed_actions="
            )
        return space.unflatten(steered.steer(inputs, proposed).actions)

    def _in_episodes(self) -> Policy | None:
        """What `certify` plays, if the observations alone are not enough to call this."""
        if self._policy.reactive and not self._is_masked:
            return None
        playing = copy.copy(self._policy)
        playing.reactive = False
        return playing


def trial_episodes(explored: Explored) -> int:
    """The most episodes that each proposal plays."""
    return int(np.clip(explored.episodes // 16, _FEWEST_TRIALS, _MOST_TRIALS))


def checked_subject(question: Question) -> Probability | Reward:
    """What a policy is to optimise. Refuses a question that has no such policy."""
    asked = question.subject
    if names := signal_names(asked):
        raise InputError(
            f'latent models do not know the signal "{names[0]}", so no policy can be planned for '
            f"{question.text.strip()}. Give the task an event for the comparison, and explore again"
        )
    if not (isinstance(asked, Probability | Reward) and asked.optimum and is_plain(asked)):
        raise InputError(
            f"{question.text.strip()} must be one Rmax or Rmin, or one Pmax or Pmin of a plain "
            "F, G or U"
        )
    return asked


def optimal_policy(
    explored: Explored, sampler: Sampler, coding: Coding, question: Question, seeds: Sequence[int]
) -> OptimalPolicy:
    """The model's favourite among the proposals that play within a standard error of the best.

    The proposals share a budget of steps like that of exploration.

    Args:
        explored: The model to plan on.
        sampler: Plays the policy that is followed where the model has no choice.
        coding: Gives the codes and the latent actions.
        question: A maximum or a minimum, of a plain F, G or U or of a reward.
        seeds: Each proposal plays the same ones, as far as its share of the budget goes.

    Raises:
        InputError: The question is of another kind, or the horizon is too long for the budget.
    """
    asked = checked_subject(question)
    tables, sign = _proposals(explored, question), 1 if asked.optimum == "max" else -1
    budget = StepBudget(sampler, rounds.MOST_STEPS, "trying policies", len(tables))
    job, policies, outcomes = functools.partial(_tried, asked), [], []
    is_masked = False
    for index, table in enumerate(tables):
        policy = Steered(sampler.task, sampler.policy, coding, (explored.cell_map, table))
        if not (parts := list(budget.map(job, seeds, budget.left / (len(tables) - index), policy))):
            break
        policies.append(policy)
        outcomes.append(np.concatenate([found for found, _ in parts]))
        is_masked = is_masked or any(masked for _, masked in parts)
        seeds = seeds[: len(outcomes[-1])]  # Only those that all have played are compared.
    scores = sign * np.array([each[: len(seeds)] for each in outcomes])
    behind = scores[scores.mean(axis=1).argmax()] - scores
    close = np.flatnonzero(behind.mean(axis=1) <= behind.std(axis=1) / np.sqrt(len(seeds)))
    values = [_value(asked, explored.mdp, tables[index][explored.cells]) for index in close]
    best = int(np.argmax(sign * np.array(values)))
    return OptimalPolicy(policies[close[best]], values[best], is_masked)


def _proposals(explored: Explored, question: Question) -> np.ndarray:
    """[proposals, cells] Optimal actions with and without the thin choices, and the policy's."""
    tables = [np.full(len(explored.cell_map.forest.leaves), NO_CHOICE)]
    for mdp in (explored.mdp, _without_thin_choices(explored)):
        for discount in _DISCOUNTS:
            leaking = dataclasses.replace(mdp, transitions=mdp.transitions * discount)
            tables.append(explored.by_cell(optimal_choices(question, leaking).actions[0]))
    return np.unique(tables, axis=0)


def _without_thin_choices(explored: Explored) -> LatentMdp:
    """The policy's own choices stay, so that no state loses all of its."""
    mdp = explored.mdp
    kept = np.flatnonzero((explored.counts >= FEW) | (mdp.policy > 0))
    by_choice = ("choices", "transitions", "rewards", "policy")
    return dataclasses.replace(mdp, **{name: getattr(mdp, name)[kept] for name in by_choice})


def _value(asked: Probability | Reward, mdp: LatentMdp, actions: np.ndarray) -> float:
    played = dataclasses.replace(mdp, policy=shares_of(mdp, actions))
    return Evaluator(played, ScipyEngine()).from_start(dataclasses.replace(asked, optimum=None))


def _tried(asked: Probability | Reward, episodes: Episodes) -> tuple[np.ndarray, bool]:
    return _outcomes(asked, episodes), bool(episodes.extras[MASKED].any())


def _outcomes(asked: Probability | Reward, episodes: Episodes) -> np.ndarray:
    """[episodes] What each real episode gives of the quantity."""
    paths, last = episodes.paths, episodes.lengths
    if isinstance(asked, Probability):
        return holds(asked.path, paths).astype(float)
    if asked.target is not None:
        columns = dict(zip(paths.names, paths.atoms.T, strict=True))
        last = episodes.steps_until(formulas.truth(asked.target, columns))
    counted = episodes.times < last.clip(max=asked.steps).repeat(episodes.lengths)
    rewards = asked.discount**episodes.times * paid(asked.structure, episodes.rewards)
    return episodes.totals(np.where(counted, rewards, 0))
