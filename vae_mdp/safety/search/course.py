"""The course of a search: pilots find a score that leads to failures, and repeats estimate.

All that a repeat does is fixed before it starts, and so is their number. So their mean is unbiased.
"""

import contextlib
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from vae_mdp.pac.claims import Example
from vae_mdp.safety.search.player import Outcome, Player, are_alike
from vae_mdp.safety.search.scores import FORESIGHT, Features, Score
from vae_mdp.safety.search.splitting import Climb, effective_count, split
from vae_mdp.safety.search.starts import start_ranker, worst_starts
from vae_mdp.sampling.copies import branched, switches_of
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.runner import DisagreementError
from vae_mdp.sampling.sampler import Sampler

KEPT_FAILURES, _KEPT_BY_REPEAT, _KEPT_NUMBERS = 10, 3, 2_000_000
_UNKNOWN_RATE = 1e-7
_TELLING_FAILURES = 4  # A score that leads to so many of about equal weight is a good one.
_FAILURES_TO_FIT = 8
_FIRST_PROBES, _LEAST_BUDGET, _LEAST_RANKED = 8, 8, 32
_MOST_STARTS, _STARTS_BESIDE_SPLITTING, _WANTED_FAILURES = 5_000_000, 10, 50
_SEEDS = 2**31


class FailureSearch:
    """Searches for a requirement's failures.

    Args:
        sampler: That of the player.
        player: Plays the episodes.
        features: What scores are made of.
        budget: The most that the player's count of episodes may reach.
        random: The source of all seeds and choices.
        describe: Turns an episode into plain data.

    Attributes:
        redraws: Whether fresh randomness after the reset was seen to change an episode.
        estimates: Of the failure rate, one from each repeat.
        piloting: The episodes that were played before those.
        found: How many episodes failed, and `first_found`, how many had been played by the first.
        failures: Some of them, played again in the plain loop, each with the step of its failure.
    """

    def __init__(
        self,
        sampler: Sampler,
        player: Player,
        features: Features,
        budget: int,
        random: np.random.Generator,
        describe: Callable[[Episodes], Example],
    ) -> None:
        self._sampler, self._player, self._features = sampler, player, features
        self._budget, self._random, self._describe = budget - KEPT_FAILURES, random, describe
        self.redraws, self.piloting, self.found = False, 0, 0
        self.first_found: int | None = None
        self.estimates: list[float] = []
        self.failures: list[tuple[Example, int]] = []
        self._outcomes: list[Outcome] = []
        self._unconfirmed: list[int] = []
        self._kept_roots: set[int] = set()
        self._telling: list[float] = []  # The estimates of pilots and repeats with a good score.
        self._trusted: int | None = None  # The column of a risk that is such a score.
        self._fails_plainly = False
        self._best: Score | None = None  # That of the pilot which found the most failures.
        self._most_found = 0

    def run(self, known_failures: Sequence[int]) -> None:
        """Search. `known_failures` are seeds that failed among the episodes played before."""
        self._unconfirmed, self.found = list(known_failures), len(known_failures)
        self._fails_plainly = bool(known_failures)
        self.first_found = self._player.played if known_failures else None
        before = self._player.played
        self._probe()
        self._sampler.progress.say("pilots")
        self._pilot()
        self.piloting = self._player.played - before
        count = int(np.clip(self._left // 1800, 3 if self._left > 1500 else 2, 10))
        while (remaining := count - len(self.estimates)) and self._left >= _LEAST_BUDGET:
            self._sampler.progress.say(f"repeat {len(self.estimates) + 1} of {count}")
            budget = max(self._left // remaining, _LEAST_BUDGET)
            plain = self._plain_share(budget)
            if (weights := self._repeat(self._refitted(), budget, plain)) is not None:
                self.estimates.append(min(float(weights.sum()), 1.0))
        with contextlib.suppress(DisagreementError):
            self._keep(KEPT_FAILURES)

    @property
    def _left(self) -> int:
        """The episodes that are left, besides those that are set aside to confirm failures."""
        return self._budget - self._player.played + len(self.failures)

    @property
    def _guess(self) -> float:
        return float(np.median(self._telling)) if self._telling else _UNKNOWN_RATE

    def _plain_share(self, budget: int) -> float:
        """Copies help little if a failure is common, lies in the start, or has no good score."""
        if self._telling:
            return float(np.clip(self._guess * budget / 10, 0.6 if self._fails_plainly else 0.2, 1))
        return 1 if self._fails_plainly else 0.6

    def _probe(self) -> None:
        """See what the features' scales are, and whether switches change anything."""
        player, features = self._player, self._features
        seeds = self._random.integers(_SEEDS, size=np.clip(self._budget // 100, 16, 200)).tolist()
        _, plain = player.play(seeds, player.lead)
        self._note(seeds, plain._replace(starts=plain.starts[:0]))
        player.lead = Score.flat(plain.rows, features.is_category)
        player.lead = player.lead.towards(*features.directions()[0][0])
        for some in slice(_FIRST_PROBES), slice(_FIRST_PROBES, None):
            numbered = enumerate(seeds[some], player.played + 1)
            copies = [branched(seed, 0, number) for number, seed in numbered]
            _, switched = player.play(copies, player.lead)
            self._note(copies, switched)
            self.redraws = not are_alike(plain.marks[some], switched.marks).all()
            if self.redraws:
                return

    def _pilot(self) -> None:
        """Climb one feature after another, until one leads to failures or the time is up."""
        whole, lead = self._left, self._player.lead
        if not self.redraws:
            self._repeat(lead, whole // 20, plain=1)
            self._repeat(lead, whole // 20, plain=1)
            return
        for effort, group in itertools.product((1, 3), self._features.directions()):
            if self._telling or self._left < whole * (0.75 if self.found else 0.4):
                break
            brief, thorough = max(whole // 40, 250), max(whole // 8, 900) // len(group)
            is_likely = group[0][0] < self._features.first_observed
            if self._climb(group, effort * (thorough if is_likely else brief)) and not is_likely:
                self._climb(group, 2 * thorough)
        if self.found >= _FAILURES_TO_FIT and not self._trusted:
            self._repeat(self._refitted(), self._left // 10, plain=0.1, is_pilot=True)

    def _climb(self, directions: Sequence[tuple[int, int]], budget: int) -> bool:
        """Play a pilot in each direction. Returns whether that found failures, but too few."""
        before, budget = self.found, min(budget, self._left // 2 // len(directions))
        for column, sign in directions:
            score, found = self._player.lead.towards(column, sign), self.found
            self._repeat(score, budget, plain=0.1, is_pilot=True)
            self._trusted = column if column <= FORESIGHT and self._telling else None
            if self.found - found > self._most_found:
                self._best, self._most_found = score, self.found - found
        return self.found > before and not self._telling

    def _refitted(self) -> Score:
        """The score that the policy's own failures so far suggest."""
        best = self._best or self._player.lead
        fails = np.concatenate([outcome.row_fails for outcome in self._outcomes])
        if not self.redraws or self.found < _FAILURES_TO_FIT or fails.all() or not fails.any():
            return best
        rows = np.concatenate([outcome.rows for outcome in self._outcomes])
        fit = self._sampler.memo.step("score", lambda: best.fitted(rows, fails, self._trusted))
        return Score(*fit)

    def _repeat(
        self, score: Score, budget: int, plain: float, is_pilot: bool = False
    ) -> np.ndarray | None:
        """The weights of one repeat's failures, or None if a faster way spoilt it.

        Args:
            score: What to climb.
            budget: The most episodes to play.
            plain: The share of them that are no copies.
            is_pilot: It need not be unbiased.
        """

        def play_copies(parents: Sequence[Climb]) -> list[Climb]:
            copies, outcome = self._player.play_copies(parents, score)
            self._note([copy.seed for copy in copies], outcome)
            return copies

        count = max(1, int(budget * plain) if self.redraws else budget)
        seeds, weights = self._starts(count, is_mostly_split=count < budget / 2)
        climbs, outcome = self._player.play(seeds, score)
        self._note(seeds, outcome)
        try:
            left, random = budget - count, self._random
            found = split(climbs, weights, play_copies, left, self._guess, random, is_pilot)
            self._keep(_KEPT_BY_REPEAT)
        except DisagreementError:
            self._unconfirmed.clear()
            return None
        if effective_count(found) >= _TELLING_FAILURES:
            self._telling.append(float(found.sum()))
        return found

    def _starts(self, count: int, is_mostly_split: bool) -> tuple[list[int], np.ndarray]:
        """Seeds, the worst of many among them, and the probability that each stands for."""
        space, most = self._sampler.signature.observations, self._player.resets_by_episode
        most = min(most, _STARTS_BESIDE_SPLITTING) if is_mostly_split else most
        size = int(min(most * count, _WANTED_FAILURES / self._guess, _MOST_STARTS))
        known = [outcome for outcome in self._outcomes if len(outcome.starts)]
        starts = np.concatenate([outcome.starts for outcome in known] or [np.zeros((1, 1))])
        if (starts == starts[0]).all() or count < _LEAST_RANKED or size < 2 * count:
            return self._random.integers(_SEEDS, size=count).tolist(), np.full(count, 1 / count)
        peaks = np.concatenate([outcome.dangers for outcome in known])
        ranker = start_ranker(space.features(starts), peaks, self._random)
        seeds = self._random.integers(_SEEDS, size=size)
        picked, weights = worst_starts(self._player.ranked(seeds, ranker), count, self._random)
        return seeds[picked].tolist(), weights

    def _note(self, seeds: Sequence[int], outcome: Outcome) -> None:
        self._outcomes.append(outcome._replace(rungs=outcome.rungs[:0].copy()))
        failing = np.flatnonzero(outcome.fails).tolist()
        if failing and self.first_found is None:
            self.first_found = self._player.played - len(seeds) + failing[0] + 1
        self.found += len(failing)
        self._fails_plainly |= not all(switches_of(seeds[index]) for index in failing)
        self._unconfirmed += [seeds[index] for index in failing]

    def _keep(self, count: int) -> None:
        """Confirm and keep some more failures, first those of other seeds than before."""
        signature = self._sampler.signature
        numbers = signature.horizon * (signature.observations.size + signature.actions.size)
        room = np.clip(_KEPT_NUMBERS // numbers, 1, KEPT_FAILURES) - len(self.failures)
        for _ in range(min(count, room, len(self._unconfirmed))):
            costs = [(int(x) in self._kept_roots, len(switches_of(x))) for x in self._unconfirmed]
            seed = self._unconfirmed.pop(costs.index(min(costs)))
            self.failures.append(self._player.confirmed(seed, self._describe))
            self._kept_roots.add(int(seed))
