"""The two searches for a shield, by cells and down the slope. Both explore around their best."""

import functools
from collections.abc import Sequence

import numpy as np

from vae_mdp._support.storage import Arrays
from vae_mdp.logic.memory import Memory
from vae_mdp.logic.properties import Property
from vae_mdp.safety.shield import costs, slope
from vae_mdp.safety.shield.cell_rule import CERTAIN, CellRule
from vae_mdp.safety.shield.correction import Correction
from vae_mdp.safety.shield.costs import LOST, WON, RiskMeasure
from vae_mdp.safety.shield.planning import rules_for
from vae_mdp.safety.shield.rule import Rule
from vae_mdp.safety.shield.shielded import Exploring, Pushing
from vae_mdp.safety.shield.trials import Candidate, Trials
from vae_mdp.sampling.budget import StepBudget
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler

EXPLORING_STEPS = 1_000_000
MOST_NUMBERS = 20_000_000  # Of the observations, and of the risks, that planning holds.
ROUNDS, _PARTS = 3, 4  # Each round explores in so many parts, with other noise.

TOLERANCES: tuple[float, ...] = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)
_NEARBY, _TIGHTER = (2.2, 1.5, 1, 0.7, 0.5, 0.3), (1, 0.7, 0.5, 0.35, 0.25, 0.15)
_CELLS_LONGER = 5  # The further looks at a finalist.
_ROOM_TO_RETRY = 4  # Six first looks and three finalists, in units of a finalist's steps.
# Shares of random actions, and the steps that each is held for. Meeting a deadline can take a
# course that the policy never goes, which single random actions would not find.
_NOISES = ((0.05, 1), (0.15, 1), (0.3, 1), (0.5, 1))
_NOISES_WITH_MEMORY = ((0.1, 1), (0.3, 1), (0.3, 3), (0.6, 5))

_FIRST_NOISE, _LONGEST_HOLD = 0.15, 10
_TELLING_CHANGE = 0.3  # Noise grows until it changes the share of failing episodes by this much.
_LONGER = 3  # The further looks at a correction that is promising.
_Variants = tuple[tuple[float, float], ...]
# Gains on a correction, each with the share of steps that it is to leave alone.
_WEAKER: _Variants = ((0.5, 0.0), (0.25, 0.0), (0.7, 0.7), (1.0, 0.9))
_STRONGER: _Variants = ((1.5, 0.0), (2.5, 0.0))
_RARER: _Variants = ((1.5, 0.7), (1.5, 0.9))


class Search:
    """What both searches have.

    Args:
        sampler: Plays the policy.
        trials: Judges the candidates.
        prop: The requirement.
        memory: What the shield remembers, if anything.
        seeds: The most episodes to explore with.
        random: For the models.

    Attributes:
        explored: The episodes that it has explored with.
    """

    def __init__(
        self,
        sampler: Sampler,
        trials: Trials,
        prop: Property,
        memory: Memory | None,
        seeds: Sequence[int],
        random: np.random.Generator,
    ) -> None:
        self._sampler, self._trials, self._random = sampler, trials, random
        self.prop, self._memory, self.explored = prop, memory, 0
        self._budget = StepBudget(sampler, EXPLORING_STEPS, "exploring for a shield", ROUNDS)
        self._groups = np.array_split(seeds, ROUNDS * _PARTS)
        self._length = float(np.median(trials.unshielded.steps))

    def run(self) -> Candidate:
        """The best shield that it finds, which may be none at all."""
        raise NotImplementedError

    def propose(
        self, episodes: Episodes, measure: RiskMeasure, tolerances: Sequence[float]
    ) -> list[Rule]:
        """Plan on some episodes: one rule of cells for each tolerance."""
        bins, memo = self._trials.bins, self._sampler.memo
        return list(
            map(self._rule, rules_for(episodes, bins, measure, tolerances, self._random, memo))
        )

    def _measure(self, ahead: float) -> RiskMeasure:
        """Something to avoid is seen about so many steps `ahead`."""
        if not costs.seeks_target(self.prop):
            return RiskMeasure(1 - 1 / ahead)
        if self._memory:  # It knows the time left, so it need not hurry while there is plenty.
            return RiskMeasure(1 - 1 / max(ahead, 10 * self._length))
        return RiskMeasure(1 - 1 / max(ahead, 2 * self._length), waiting_costs=True)

    def _rule(self, choice: CellRule | Correction) -> Rule:
        return Rule(choice, self._trials.masked, self._memory, self.prop.text)

    def _explore(
        self, policy: Exploring, part: int, held: list[Episodes], parts_to_come: int
    ) -> None:
        """Play one part's episodes, and add them to those `held`, as far as there is room."""
        width = max(self._sampler.signature.observations.size, len(self._trials.bins.actions))
        room = MOST_NUMBERS // width - sum(len(one.rewards) for one in held)
        share = max(
            1, int(min(self._budget.left / (len(self._groups) - part), room / parts_to_come))
        )
        job = functools.partial(_undecided, self.prop, self._memory, share)
        for count, episodes in self._budget.map(job, self._groups[part].tolist(), share, policy):
            self.explored += count
            if len(episodes) and room > 0:
                held.append(episodes[episodes.first_steps < room])
                room -= len(episodes.rewards)


class CellSearch(Search):
    """Plans on cells, with all the episodes so far."""

    def run(self) -> Candidate:
        """Each round explores around the best shield so far, where its mistakes are."""
        trials, measure = self._trials, self._measure(50)
        # Blind to later overrides, a shield may block the way for ever. Counting them, it may keep
        # away from all that needs one. So both are tried, and then the better one more finely.
        both = [measure, measure._replace(override_costs=True)]
        measures: dict[Rule, RiskMeasure] = {}
        held, found = list[Episodes](), list[Candidate]()
        for number in range(ROUNDS):
            best = trials.ranked([trials.unshielded, *found])[0].rule
            self._explore_around(best if best in measures else self._rule_of_none(), number, held)
            measure, tolerances = both[number % len(both)], TOLERANCES
            if number >= len(both) and best in measures:
                measure, tolerances = measures[best], _around(best, _NEARBY)
            if held:
                held = [Episodes.joined(held)]
                rules = self.propose(held[0], measure, tolerances)
                measures |= dict.fromkeys(rules, measure)
                found += trials.look_at(*rules)
        winner = trials.final(found, _CELLS_LONGER)
        has_room = trials.budget.left > _ROOM_TO_RETRY * winner.steps.sum()
        if trials.is_safe(winner) or winner.rule not in measures or not has_room:
            return winner
        # The second round chose a kind on few episodes, and the other may go further.
        other = both[1 - both.index(measures[winner.rule])]
        rules = self.propose(held[0], other, _around(winner.rule, _TIGHTER))
        trials.share_out(len(rules), _CELLS_LONGER)
        return trials.final([winner, *trials.look_at(*rules)], _CELLS_LONGER)

    def _rule_of_none(self) -> Rule:
        return Rule(CellRule.passing_all(self._trials.bins), self._trials.masked)

    def _explore_around(self, rule: Rule, number: int, held: list[Episodes]) -> None:
        noises = _NOISES_WITH_MEMORY if self._memory else _NOISES
        for part, (noise, hold) in enumerate(noises, number * _PARTS):
            own, bins = self._sampler.policy, self._trials.bins
            policy = Exploring(own, rule, bins=bins, noise=noise, hold=hold)
            self._explore(policy, part, held, len(self._groups) - part)


class SlopeSearch(Search):
    """Corrects continuous actions down the slope of the risk, and refits around the result."""

    def run(self) -> Candidate:
        """It stops early once a correction is safe. Cells get one try, on the first episodes."""
        trials, found = self._trials, list[Candidate]()
        measure = self._measure(np.clip(self._length / 4, 10, 100))
        hold = int(np.clip(self._length // 15, 1, _LONGEST_HOLD))
        latest, correction, noise, rows = trials.unshielded, None, _FIRST_NOISE, np.empty(0)
        for number in range(ROUNDS):
            held, noise = self._pushed_around(latest, number, noise, hold)
            if not held:
                continue
            episodes = Episodes.joined(held)
            held.clear()
            if not number:
                found += trials.look_at(*self.propose(episodes, measure, TOLERANCES[2:3]))
            if not (stepped := self._improved(correction, episodes, measure, hold, noise)):
                continue
            rows = self._random.permutation(episodes.observations)[:20_000]
            if not (tried := trials.look_at(self._rule(stepped))):
                break
            latest, correction = tried[0], stepped
            if trials.is_safe(latest):  # A first look is too short to stop on.
                latest = trials.look_longer(latest, _LONGER)
            found.append(latest)
            if trials.is_safe(latest):  # If it costs too much, going further would not mend that.
                break
        corrections = [one for one in found if isinstance(one.rule.choice, Correction)]
        if corrections:
            trials.look_longer(trials.unshielded, _LONGER)  # The floor decides which to try.
            # Of equals the later has seen more episodes.
            best = min(corrections[::-1], key=lambda x: (trials.is_too_costly(x), x.failed.mean()))
            found += trials.look_at(*self._variants(best, rows))
        return trials.final(found, _LONGER)

    def _pushed_around(
        self, shield: Candidate, number: int, noise: float, hold: int
    ) -> tuple[list[Episodes], float]:
        """One round's episodes, and the noise that it came to."""
        held: list[Episodes] = []
        for index in range(_PARTS):
            own, bins, earlier = self._sampler.policy, self._trials.bins, len(held)
            policy = Pushing(own, shield.rule, bins=bins, noise=noise, hold=hold)
            self._explore(policy, number * _PARTS + index, held, _PARTS - index)
            failures = [self._are_failures(part) for part in held[earlier:]]
            share = np.concatenate(failures).mean() if failures else shield.failed.mean()
            if abs(share - shield.failed.mean()) < _TELLING_CHANGE and index + 1 < _PARTS:
                noise = min(1.4 * noise, 1.0)
        return held, noise

    def _are_failures(self, episodes: Episodes) -> np.ndarray:
        lost, won = (episodes.extras[mark][episodes.last_steps] for mark in (LOST, WON))
        return ~won if costs.seeks_target(self.prop) else lost

    def _improved(
        self,
        previous: Correction | None,
        episodes: Episodes,
        measure: RiskMeasure,
        hold: int,
        noise: float,
    ) -> Correction | None:
        def fitted() -> Arrays | None:
            # The slope was measured over about the noise's distance, and holds no further.
            found = slope.improved(previous, episodes, measure, hold, noise, self._random)
            return found.to_arrays() if found else None

        arrays = self._sampler.memo.step("slope", fitted, self._random)
        return Correction.from_arrays(arrays) if arrays else None

    def _variants(self, best: Candidate, rows: np.ndarray) -> list[Rule]:
        """Weaker ones if it costs too much, stronger if it does too little, or else rarer ones."""
        correction, variants = best.rule.choice, _STRONGER
        if self._trials.is_too_costly(best):
            variants = _WEAKER
        elif self._trials.is_enough(best):
            variants = _RARER
        assert isinstance(correction, Correction)
        lengths = np.linalg.norm(correction.network(rows), axis=1)
        return [
            self._rule(correction.scaled(gain, np.quantile(lengths, spared) if spared else 0.0))
            for gain, spared in variants
        ]


def _around(rule: Rule, factors: Sequence[float]) -> tuple[float, ...]:
    return tuple(rule.choice.tolerance / CERTAIN * factor for factor in factors)


def _undecided(
    prop: Property, memory: Memory | None, most_steps: int, episodes: Episodes
) -> tuple[int, Episodes]:
    return len(episodes), costs.while_undecided(prop, memory, episodes, most_steps)
