"""Searches for a shield: explore, plan, and let validation episodes choose among the plans."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp.errors import InputError
from vae_mdp.latent.failures import failed
from vae_mdp.logic.properties import Property
from vae_mdp.safety import costs
from vae_mdp.safety.action_bins import ActionBins
from vae_mdp.safety.risk import RiskMeasure, rules_for
from vae_mdp.safety.rule import CERTAIN, OVERRIDDEN, Rule, Shielded
from vae_mdp.sampling.budget import StepBudget
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler

# The steps that are played to plan on, to choose among the plans, and to watch the chosen one.
EXPLORING_STEPS, VALIDATION_STEPS, WATCHING_STEPS = 1_000_000, 1_800_000, 100_000

TOLERANCES: tuple[float, ...] = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)
_NEARBY = (2.2, 1.5, 1, 0.7, 0.5, 0.3)
_NOISES = (0.05, 0.15, 0.3, 0.5)
_ROUNDS = 3
_FINALISTS, _MORE_LOOKS = 3, 5  # A finalist plays this many first looks' worth of further episodes.
_LOOKS = 2 + _ROUNDS * len(TOLERANCES) + (1 + _FINALISTS) * _MORE_LOOKS
_FEWEST_IN_A_LOOK, _EPISODES_FOR_BINS, _WATCHED_EPISODES, _SHOWN_STEPS = 4, 16, 256, 4000
_LOOK_AHEAD = 50  # Steps, for something to avoid.
_MOST_NUMBERS = 20_000_000  # Of the observations, and of the risks, that planning holds.


class Candidate(NamedTuple):
    """A rule, and what the policy did behind it in the first validation episodes: [episodes]."""

    rule: Rule
    failed: np.ndarray
    returns: np.ndarray
    overrides: np.ndarray
    steps: np.ndarray


class Tuned(NamedTuple):
    """The outcome of a search. `candidates` starts with the unshielded policy."""

    chosen: Candidate
    candidates: list[Candidate]
    floor: float
    explored: int  # Episodes.


def return_floor(unshielded: float, max_loss: float) -> float:
    """The least mean return that loses no more than this share of the unshielded one's size."""
    return unshielded - max_loss * abs(unshielded)


class ShieldSearch:
    """The search for one policy's shield.

    Args:
        sampler: Plays the policy.
        prop: The requirement.
        episodes: The most to explore with. Validation plays about twice as many.
        max_loss: The share of the return that a shield may cost.
        seed: The run's.

    Raises:
        InputError: The episodes are too long for the budgets of steps.
    """

    def __init__(
        self, sampler: Sampler, prop: Property, episodes: int, max_loss: float, seed: int
    ) -> None:
        self.prop, self.seed, self._sampler, self._max_loss = prop, seed, sampler, max_loss
        self._validating = StepBudget(sampler, VALIDATION_STEPS, "choosing a shield", 12)
        self._exploring_seeds = episode_seeds(Purpose.EXPLORATION, seed, episodes)
        seeds = episode_seeds(Purpose.SHIELD_VALIDATION, seed, episodes // 4 + _WATCHED_EPISODES)
        self._seeds, self._watched_seeds = seeds[: episodes // 4], seeds[episodes // 4 :]
        self._first_look, self._looks_left = episodes // 24, _LOOKS - 1
        looks = (1 + _ROUNDS * len(TOLERANCES) - (1 + _FINALISTS)) * self._first_look
        validating = _EPISODES_FOR_BINS + looks + (1 + _FINALISTS) * len(self._seeds)
        steps = EXPLORING_STEPS + VALIDATION_STEPS + WATCHING_STEPS
        sampler.progress.expect(episodes + validating + _WATCHED_EPISODES, steps)
        self._failed = self._validated = 0
        self.bins, self.episodes_in_a_look = self._pilot()
        self._exploring = StepBudget(sampler, EXPLORING_STEPS, "exploring for a shield", _ROUNDS)
        self._watching = StepBudget(sampler, WATCHING_STEPS, "watching a shield")

    def run(self) -> Tuned:
        """Each round explores around the best shield so far, where its mistakes are."""
        candidates = [unshielded := self._looked_at(Rule.passing_all(self.bins))]
        random = np.random.default_rng([self.seed, Purpose.SHIELD_VALIDATION])
        measure = RiskMeasure(1 - 1 / _LOOK_AHEAD, waiting_costs=False)
        if costs.seeks_target(self.prop):
            ahead = max(_LOOK_AHEAD, 2 * float(np.median(unshielded.steps)))
            measure = RiskMeasure(1 - 1 / ahead, waiting_costs=True)
        # Blind to later overrides, a shield may block the way for ever. Counting them, it may keep
        # away from all that needs one. So both are tried, and then the better one more finely.
        both = [measure, measure._replace(override_costs=True)]
        measures: dict[Rule, RiskMeasure] = {}
        parts, explored = list[Episodes](), 0
        for number in range(_ROUNDS):
            best = self._ranked(candidates)[0].rule
            explored += self._explore(best, number, parts)
            measure, tolerances = both[number % len(both)], TOLERANCES
            if number >= len(both) and best in measures:
                measure = measures[best]
                tolerances = tuple(best.tolerance / CERTAIN * factor for factor in _NEARBY)
            if parts:
                parts = [Episodes.joined(parts)]
                rules = self.propose(parts[0], measure, tolerances, random)
                measures |= dict.fromkeys(rules, measure)
                candidates += [one for one in map(self._looked_at, rules) if len(one.failed)]
        return self._concluded(candidates, explored)

    def propose(
        self,
        episodes: Episodes,
        measure: RiskMeasure,
        tolerances: Sequence[float],
        random: np.random.Generator,
    ) -> list[Rule]:
        """Plan on the episodes so far: one rule for each tolerance."""
        return rules_for(episodes, self.bins, measure, tolerances, random, self._sampler.memo)

    def watched(self, rule: Rule) -> tuple[int, float, np.ndarray, np.ndarray]:
        """Play a rule on episodes that had no part in choosing it.

        Returns:
            Their number, the share of their steps that it overrode, and for some of those steps
            the observations and whether it did.
        """
        policy, seeds = Shielded(self._sampler.policy, rule), self._watched_seeds
        share = min(WATCHING_STEPS, _MOST_NUMBERS // policy.signature.observations.size)
        self._watching.left += self._validating.left  # Room for episodes that might be long.
        parts = zip(*self._watching.map(_overrides, seeds, share, policy), strict=True)
        lengths, rows, overridden = map(np.concatenate, parts)
        shown = np.random.default_rng(0).permutation(len(rows))[:_SHOWN_STEPS]
        return len(lengths), float(overridden.mean()), rows[shown], overridden[shown]

    def _pilot(self) -> tuple[ActionBins, int]:
        """The actions that the shield may put in, and how many episodes a first look can hold."""
        share, seeds = self._validating.left / _LOOKS, self._seeds[:_EPISODES_FOR_BINS]
        parts = list(self._validating.map(lambda some: (some.lengths, some.actions), seeds, share))
        lengths, taken = map(np.concatenate, zip(*parts, strict=True))
        if lengths.mean() * _FEWEST_IN_A_LOOK > share:
            raise InputError(
                f"choosing a shield plays at most {VALIDATION_STEPS:,} steps, which cannot hold "
                f"the {_LOOKS * _FEWEST_IN_A_LOOK} episodes that it needs if they last "
                f"{lengths.mean():,.0f} steps: give the task a lower horizon"
            )
        return ActionBins.of(self._sampler.signature.actions, taken), int(share / lengths.mean())

    def _explore(self, rule: Rule, number: int, parts: list[Episodes]) -> int:
        """Add one round's episodes, with several shares of random actions. Returns how many."""
        width = max(self._sampler.signature.observations.size, len(self.bins.actions))
        room, played = _MOST_NUMBERS // width - sum(len(part.rewards) for part in parts), 0
        groups = np.array_split(self._exploring_seeds, _ROUNDS * len(_NOISES))
        for index, noise in enumerate(_NOISES, number * len(_NOISES)):
            share = max(1, int(min(self._exploring.left, room)) // (len(groups) - index))
            job = functools.partial(_undecided, self.prop, share)
            policy = Shielded(self._sampler.policy, rule, noise)
            for count, part in self._exploring.map(job, groups[index].tolist(), share, policy):
                played += count
                if len(part) and room > 0:
                    parts.append(part[part.first_steps < room])
                    room -= len(part.rewards)
        return played

    def _looked_at(self, rule: Rule) -> Candidate:
        return self._extended(Candidate(rule, *np.empty((4, 0))), self._first_look, 1)

    def _extended(self, candidate: Candidate, episodes: int, looks: int) -> Candidate:
        """Play on, to this many episodes or until these looks' share of the steps is spent."""
        share = self._validating.left * looks / self._looks_left
        self._looks_left -= looks
        seeds = self._seeds[len(candidate.failed) : episodes]
        policy = Shielded(self._sampler.policy, candidate.rule)
        scores = [np.array(candidate[1:])]
        for score in self._validating.map(
            functools.partial(_score, self.prop), seeds, share, policy
        ):
            scores.append(score)
            self._failed += int(score[0].sum())
            self._validated += score.shape[1]
            self._sampler.progress.say(f"{self._failed:,} of {self._validated:,} trials failed")
        return Candidate(candidate.rule, *np.hstack(scores))

    def _concluded(self, candidates: list[Candidate], explored: int) -> Tuned:
        """Play the best few, and the unshielded policy, on more episodes, and choose among them."""
        best = [one for one in self._ranked(candidates) if one is not candidates[0]][:_FINALISTS]
        finalists = [
            self._extended(one, len(self._seeds), _MORE_LOOKS) for one in (candidates[0], *best)
        ]
        longer = {one.rule: one for one in finalists}
        floor = return_floor(finalists[0].returns.mean(), self._max_loss)
        every = [longer.get(one.rule, one) for one in candidates]
        return Tuned(self._ranked(finalists)[0], every, float(floor), explored)

    def _ranked(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those above the first one's floor first. Then by failures, and then by overrides."""
        base = candidates[0].returns

        def rank(candidate: Candidate) -> tuple[bool, float, float]:
            """The floor must be cleared by a standard error, to hold on fresh episodes too."""
            gains = candidate.returns[: len(base)] - base[: len(candidate.returns)]
            cautious = base.mean() + gains.mean() - gains.std() / np.sqrt(len(gains))
            too_costly = cautious < return_floor(base.mean(), self._max_loss)
            return too_costly, candidate.failed.mean(), candidate.overrides.mean()

        return sorted(candidates, key=rank)


def _score(prop: Property, episodes: Episodes) -> np.ndarray:
    """The columns of a `Candidate`."""
    overrides = episodes.totals(episodes.extras[OVERRIDDEN].astype(int))
    return np.stack([failed(prop, episodes), episodes.returns, overrides, episodes.lengths])


def _undecided(prop: Property, most_steps: int, episodes: Episodes) -> tuple[int, Episodes]:
    return len(episodes), costs.while_undecided(prop, episodes, most_steps)


def _overrides(episodes: Episodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return episodes.lengths, episodes.observations[episodes.sources], episodes.extras[OVERRIDDEN]
