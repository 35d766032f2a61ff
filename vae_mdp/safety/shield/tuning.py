"""Chooses which searches to run for a shield, and stops once one has found enough."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp.logic.memory import Memory
from vae_mdp.logic.properties import Property
from vae_mdp.safety.shield.cell_rule import CellRule
from vae_mdp.safety.shield.rule import Rule
from vae_mdp.safety.shield.searches import (
    EXPLORING_STEPS,
    MOST_NUMBERS,
    CellSearch,
    Search,
    SlopeSearch,
)
from vae_mdp.safety.shield.shielded import OVERRIDDEN, Shielded
from vae_mdp.safety.shield.trials import VALIDATION_STEPS, Candidate, Trials, return_floor
from vae_mdp.sampling.budget import StepBudget
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler

WATCHING_STEPS = 50_000
_WATCHED_EPISODES, _SHOWN_STEPS = 256, 4000
_MOST_NUMBERS_FOR_CELLS = 10  # With more in an observation, the slope is tried first.
# A memory must gain this share of the return, or leave at most this share of the failures.
_NOTABLE_RETURN, _NOTABLY_FEWER = 0.02, 0.75


class Tuned(NamedTuple):
    """The outcome of a search. `candidates` starts with the unshielded policy."""

    chosen: Candidate
    candidates: list[Candidate]
    floor: float
    explored: int  # Episodes.


class ShieldSearch:
    """The search for one policy's shield.

    Args:
        sampler: Plays the policy.
        prop: The requirement.
        episodes: The most that one search explores with. Its validation plays about twice as many.
        max_loss: The share of the return that a shield may cost.
        seed: The run's.

    Attributes:
        trials: The candidates.

    Raises:
        InputError: The episodes are too long for the budgets of steps.
    """

    def __init__(
        self, sampler: Sampler, prop: Property, episodes: int, max_loss: float, seed: int
    ) -> None:
        self._sampler, self._prop, self._explored, self._searches = sampler, prop, 0, 0
        self._random = np.random.default_rng([seed, Purpose.SHIELD_VALIDATION])
        self._exploring_seeds = episode_seeds(Purpose.EXPLORATION, seed, episodes)
        seeds = episode_seeds(Purpose.SHIELD_VALIDATION, seed, episodes // 4 + _WATCHED_EPISODES)
        self._watched_seeds = seeds[episodes // 4 :]
        self._expect(1)
        self.trials = Trials(sampler, prop, seeds[: episodes // 4], max_loss)
        self._watching = StepBudget(sampler, 2 * WATCHING_STEPS, "watching a shield")

    def run(self, may_remember: bool = True) -> Tuned:
        """Search with no memory, and then with one if the formula has use for it."""
        trials, chosen = self.trials, self._best_with(None)
        memory = Memory.of(self._prop) if may_remember else None
        if memory and (not trials.is_enough(chosen) or _earns_less(chosen, trials.unshielded)):
            other = self._best_with(memory)
            chosen = other if self._is_worth_a_memory(other, chosen) else chosen
        return Tuned(chosen, trials.candidates, trials.floor, self._explored)

    def watched(self, rule: Rule) -> tuple[int, float, np.ndarray, np.ndarray]:
        """Play a rule on episodes that had no part in choosing it.

        Returns:
            Their number, the share of their steps that it overrode, and for some of those steps
            the observations and whether it did.
        """
        policy, seeds = Shielded(self._sampler.policy, rule), self._watched_seeds
        share = min(WATCHING_STEPS, MOST_NUMBERS // policy.signature.observations.size)
        self._watching.left += self.trials.budget.left  # Room for episodes that might be long.
        parts = zip(*self._watching.map(_overrides, seeds, share, policy), strict=True)
        lengths, rows, overridden = map(np.concatenate, parts)
        shown = np.random.default_rng(0).permutation(len(rows))[:_SHOWN_STEPS]
        return len(lengths), float(overridden.mean()), rows[shown], overridden[shown]

    def _is_worth_a_memory(self, candidate: Candidate, forgetful: Candidate) -> bool:
        """A shield with no memory is simpler to deploy, so one with it must do notably better."""
        if self.trials.is_enough(forgetful):
            return self.trials.is_enough(candidate) and _earns_less(forgetful, candidate)
        is_safer = candidate.failed.mean() < _NOTABLY_FEWER * forgetful.failed.mean()
        return is_safer and not self.trials.is_too_costly(candidate)

    def _best_with(self, memory: Memory | None) -> Candidate:
        winners: list[Candidate] = []
        for kind in self._kinds(winners):
            if self._searches:
                self.trials.renew_budget()
            self._searches += 1
            self._expect(self._searches)
            seeds = self._exploring_seeds
            search = kind(self._sampler, self.trials, self._prop, memory, seeds, self._random)
            winners.append(search.run())
            self._explored += search.explored
            if self.trials.is_enough(winners[-1]):
                break
        return self.trials.ranked(winners)[0]

    def _kinds(self, winners: list[Candidate]) -> Iterator[type[Search]]:
        """The searches to try in turn, given the `winners` of those before."""
        signature = self._sampler.signature
        if not signature.actions.continuous:
            yield CellSearch
        elif signature.observations.size <= _MOST_NUMBERS_FOR_CELLS:
            yield from (CellSearch, SlopeSearch)
        else:
            yield SlopeSearch
            if isinstance(winners[0].rule.choice, CellRule):  # No correction did better.
                yield CellSearch

    def _expect(self, searches: int) -> None:
        episodes, steps = 2.7 * len(self._exploring_seeds), EXPLORING_STEPS + VALIDATION_STEPS
        self._sampler.progress.expect(int(searches * episodes), searches * steps)


def _earns_less(one: Candidate, other: Candidate) -> bool:
    return bool(one.returns.mean() < return_floor(other.returns.mean(), _NOTABLE_RETURN))


def _overrides(episodes: Episodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return episodes.lengths, episodes.observations[episodes.sources], episodes.extras[OVERRIDDEN]
