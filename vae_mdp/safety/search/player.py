"""Plays a search's episodes within its budget, and keeps only what the search needs of each."""

import dataclasses
import functools
import json
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.latent.failures import steps_to_failure, verdicts
from vae_mdp.logic.properties import Property
from vae_mdp.pac.claims import Example
from vae_mdp.safety.search.scores import Features, Score
from vae_mdp.safety.search.splitting import Climb
from vae_mdp.sampling.agreement import measures, replayed
from vae_mdp.sampling.copies import branched, checked_seed, switches_of, written
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.jobs import Job
from vae_mdp.sampling.runner import DisagreementError, Way
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.tasks.actions import ObjectActions

_MOST_NUMBERS = 4_000_000  # Of features: in a batch, and kept to learn from.
_SECONDS_AT_A_GO, _RESETS_AT_A_GO = 15, 20_000
_RESETS_BY_EPISODE, _SECONDS_FOR_RESETS = (100, 10, 1), 600
_FIRST_CHECKS, _CHECKS_BY_WORKER = 16, 4  # In episodes.

_Witness = tuple[int | str, Episodes]  # An episode as a journal can hold it, with its seed as text.


class UnrepeatableError(InputError):
    """The seed does not fix the episode."""

    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"a search replays episodes, so the seed must fix each one, but {evidence}. Draw all "
            "randomness from generators that reset(seed) sets, and keep no memory between episodes"
        )


class Outcome(NamedTuple):
    """What is kept of some episodes. A copy counts from its last switch on.

    Attributes:
        lengths: [episodes]
        marks: [episodes] A number to tell them apart by.
        fails: [episodes]
        starts: [episodes, observation size] The first observations, unless of copies or images.
        dangers: [episodes] Their peaks by the player's `lead`.
        rungs: [states, 4] Those of their `Climb`: the episode's index, step, score and mark.
        rows: [states, features] A sample of their states, and `row_fails`, whose episodes failed.
    """

    lengths: np.ndarray
    marks: np.ndarray
    fails: np.ndarray
    starts: np.ndarray
    dangers: np.ndarray
    rungs: np.ndarray
    rows: np.ndarray
    row_fails: np.ndarray


def prepare(sampler: Sampler, episodes: int) -> int:
    """Choose how to play, in this process for now. Returns the episodes to set aside for checks.

    Raises:
        InputError: The seed does not fix the episode, or that of an unfinished search has changed.
    """
    runner, now = sampler.runner, measures(sampler.trial)
    if mismatch := replayed(runner.replay, sampler.trial):
        raise UnrepeatableError(f"played again, {mismatch}")
    if not np.allclose(sampler.memo.step("trial", lambda: now), now, 1e-7):
        raise sampler.memo.refusal("the task and the policy no longer give the same episodes")
    sampler.most_workers = 1  # They would check their copies anew for each noise that provokes.
    sampler.choose_way([1, 2], is_long=True)
    # A batch that turns out to share a generator is played twice. Workers need many batches.
    widest = max(1, episodes // 100)
    sampler.way = Way(min(sampler.way.width, widest, 64 if sampler.pace.seconds < 0.1 else 8))
    return _FIRST_CHECKS + min(widest, 64) + _CHECKS_BY_WORKER * _most_workers(episodes)


class Player:
    """Plays seeds and copies. Each result is a step of the sampler's memo, so a search resumes.

    Args:
        sampler: After `prepare`.
        prop: The requirement.
        features: Its features.
        episodes: The whole search's budget.

    Attributes:
        played: How many episodes the search has played.
        lead: The score that the outcomes' `dangers` are by.
        resets_by_episode: How many resets can be afforded for each episode.
    """

    def __init__(self, sampler: Sampler, prop: Property, features: Features, episodes: int) -> None:
        self._sampler, self._prop, self._features = sampler, prop, features
        self.played, self.lead = (
            0,
            Score.flat(np.zeros((0, len(features.is_category))), features.is_category),
        )
        horizon, width = sampler.signature.horizon, len(features.is_category)
        sampler.way = Way(min(sampler.way.width, max(1, _MOST_NUMBERS // (horizon * width))))
        sampler.most_workers = _most_workers(episodes)
        # A copy tells most about the states just after its switch.
        spaced = np.geomspace(1, horizon, 8) - 1, np.linspace(0, horizon, 8, endpoint=False)
        self._offsets = np.unique(np.concatenate(spaced).astype(int))
        self._stride = 1 + episodes * len(self._offsets) * width // _MOST_NUMBERS
        self._at_a_go, self.resets_by_episode = sampler.memo.step(
            "pace", lambda: self._paced(episodes)
        )
        self._job = Job(_whole, sampler.way.width, sampler.way)
        self._used_batches = self._used_workers = False
        self._greatest_danger = -np.inf

    def play(self, seeds: Sequence[int], score: Score) -> tuple[list[Climb], Outcome]:
        """Play an episode for each seed, which may be a `Copy`."""
        sampler, parts = self._sampler, []
        for first in range(0, len(seeds), self._at_a_go):
            some, is_recalled = seeds[first : first + self._at_a_go], sampler.memo.is_recalling
            compute = functools.partial(self._played, some, score, first)
            name = f"{len(some)} from {some[0]}"
            found, batches, workers, witness = sampler.memo.step(name, compute)
            parts.append(Outcome(*found))
            self._greatest_danger = max(self._greatest_danger, parts[-1].dangers.max())
            self._used_batches |= batches
            self._used_workers |= workers
            self.played += len(some)
            if is_recalled:
                sampler.progress.advance(parts[-1].lengths, 0, is_recalled)
                if witness:
                    self._check_unchanged(*witness)
        outcome = _joined(parts)
        ladders = np.split(
            outcome.rungs, np.searchsorted(outcome.rungs[:, 0], range(1, len(seeds)))
        )
        return [Climb(x, *one[:, 1:].T) for x, one in zip(seeds, ladders, strict=True)], outcome

    def play_copies(self, parents: Sequence[Climb], score: Score) -> tuple[list[Climb], Outcome]:
        """Play a copy of each episode, with fresh randomness from the first state of its climb.

        Raises:
            DisagreementError: A copy did not follow its parent. From now on, a plainer way is used.
            InputError: That happened in the plain loop.
        """
        numbered = enumerate(parents, self.played + 1)
        seeds = [branched(one.seed, int(one.steps[0]), number) for number, one in numbered]
        climbs, outcome = self.play(seeds, score)
        copies = []
        for parent, copy in zip(parents, climbs, strict=True):
            step = int(parent.steps[0])
            if step not in copy.steps[:1] or not are_alike(copy.marks[0], parent.marks[0]):
                self._object(f"played again, seed {parent.seed} went another way by step {step}")
            # They share a state, and must tie there exactly whatever the rounding.
            later = copy.above(max(parent.scores[0], copy.scores[0]))
            columns = zip(parent[1:], later[1:], strict=True)
            copies.append(Climb(copy.seed, *(np.append(old[:1], new) for old, new in columns)))
        return copies, outcome

    def confirmed(self, seed: int, describe: Callable[[Episodes], Example]) -> tuple[Example, int]:
        """Play a failure again in the plain loop: it as `describe` has it, and its failing step.

        Raises:
            DisagreementError: It did not fail. From now on, a plainer way is used.
            InputError: It had been found in the plain loop too.
        """

        def again() -> str | None:
            episode = self._sampler.runner.play([seed], Way())
            (fails,), (step,) = verdicts(self._prop, episode)
            return json.dumps([describe(episode), int(step)]) if fails else None

        self.played += 1
        if (text := self._sampler.memo.step(f"failure {seed}", again)) is None:
            self._object(f"seed {seed} failed once, and not when it was played again")
        return tuple(json.loads(text))

    def ranked(self, seeds: np.ndarray, ranker: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """What a ranker makes of the first observation of each seed."""
        sampler, space = self._sampler, self._sampler.signature.observations
        size = min(_RESETS_AT_A_GO, _MOST_NUMBERS // space.feature_count)

        def of(some: np.ndarray) -> np.ndarray:
            return ranker(space.features(sampler.runner.first_observations(some)))

        parts = np.array_split(seeds, 1 + len(seeds) // size)
        return np.vstack([sampler.memo.step("starts", functools.partial(of, x)) for x in parts])

    def _paced(self, episodes: int) -> tuple[int, int]:
        sampler, started = self._sampler, time.perf_counter()
        sampler.runner.first_observations(range(16))
        reset, episode = (time.perf_counter() - started) / 16, sampler.pace.seconds
        room = max(episode, _SECONDS_FOR_RESETS / episodes)
        resets = next((count for count in _RESETS_BY_EPISODE if count * reset <= room), 1)
        return int(np.clip(_SECONDS_AT_A_GO / episode, 32, 1024)), resets

    def _played(
        self, seeds: Sequence[int], score: Score, first: int
    ) -> tuple[Outcome, bool, bool, _Witness | None]:
        """Their outcome, whether batches and workers played, and any worst episode so far."""
        sampler, parts, done = self._sampler, [], 0
        batches = workers = False
        greatest, witness = self._greatest_danger, None
        while done < len(seeds):
            if self._job.way != sampler.way:
                self._job = Job(_whole, sampler.way.width, sampler.way)
            try:
                for _, groups, _ in sampler.played(self._job, seeds, done):
                    batches, workers = (
                        batches or not sampler.way.is_plain,
                        workers or sampler.has_workers,
                    )
                    for episodes in groups:
                        parts.append(self._outcome(episodes, score, first + done))
                        if (dangers := parts[-1].dangers).max() > greatest:
                            greatest = dangers.max()
                            witness = _witness(episodes[int(dangers.argmax())])
                        done += len(episodes)
                        sampler.progress.advance(episodes.lengths, 0)
                    if sampler.runner.drawn & sampler.runner.strays and not sampler.way.is_plain:
                        sampler.way = Way()
                        break
            except DisagreementError as error:
                sampler.fall_back(error)
        return _joined(parts), batches, workers, witness

    def _check_unchanged(self, seed: int | str, episode: Episodes) -> None:
        """An edit that touches only rare states, such as a label's limit, shows in no usual one."""
        episode = dataclasses.replace(episode, seeds=np.array([checked_seed(seed)], object))
        if mismatch := replayed(self._sampler.runner.replay, episode):
            raise self._sampler.memo.refusal(f"the task or the policy has changed: {mismatch}")

    def _outcome(self, episodes: Episodes, score: Score, first: int) -> Outcome:
        """The outcome of episodes that come after `first` others in a call of `play`."""
        switched = np.array([max(switches_of(seed), default=(0,))[0] for seed in episodes.seeds])
        owners = np.arange(len(episodes)).repeat(episodes.lengths + 1)
        distances, since = (
            steps_to_failure(self._prop, episodes),
            episodes.clocks - switched[owners],
        )
        states = np.flatnonzero(~np.isnan(distances) & (since >= 0))
        rows, distances = self._features.along(episodes, states), distances[states]
        scores, dangers = (np.where(distances == 0, np.inf, x(rows)) for x in (score, self.lead))
        marks, peaks = _marks(episodes), np.full(len(episodes), -np.inf)
        np.maximum.at(peaks, owners[states], dangers)
        each = np.split(scores, np.searchsorted(owners[states], range(1, len(episodes))))
        highest = [np.maximum.accumulate(np.append(-np.inf, one))[:-1] for one in each]
        rungs = np.column_stack(
            [first + owners[states], episodes.clocks[states], scores, marks[states]]
        )
        is_sampled = (first + owners[states]) % self._stride == 0
        is_sampled &= np.isin(since[states], self._offsets) & (distances > 0)
        is_copied = any(map(switches_of, episodes.seeds))
        has_start = not (is_copied or episodes.signature.observations.beyond_networks)
        return Outcome(
            episodes.lengths,
            np.add.reduceat(marks, episodes.first_states),
            np.bincount(owners[states][distances == 0], minlength=len(episodes)) > 0,
            episodes.observations[episodes.first_states if has_start else slice(0)],
            peaks,
            rungs[scores > np.concatenate(highest)],
            rows[is_sampled],
            np.isfinite(distances[is_sampled]),
        )

    def _object(self, evidence: str) -> NoReturn:
        """Blame the faster way that was used, since rounding can grow, or else the task."""
        if self._used_batches:
            self._sampler.way, self._used_batches = Way(), False
        elif self._used_workers:
            self._sampler.most_workers, self._used_workers = 1, False
        else:
            raise UnrepeatableError(evidence)
        raise DisagreementError(evidence)


def are_alike(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether marks are equal but for the rounding of a float32 policy."""
    return abs(one - other) <= 1e-6 + 1e-5 * abs(one)


def _marks(episodes: Episodes) -> np.ndarray:
    """[states] A sum over all that each state shows."""
    by_step = [episodes.rewards, *episodes.signals.values(), *episodes.actions.T]
    before = sum(np.arcsinh(np.nan_to_num(values, posinf=1e9, neginf=-1e9)) for values in by_step)
    shown = np.hstack([episodes.observations, episodes.paths.atoms])
    sums = np.arcsinh(shown) @ np.sqrt(np.arange(2, shown.shape[1] + 2))
    return sums + np.insert(before, episodes.first_steps, 0)


def _witness(episode: Episodes) -> _Witness | None:
    if isinstance(episode.signature.actions, ObjectActions):  # No journal holds those.
        return None
    return written(episode.seeds[0]), dataclasses.replace(episode, seeds=np.zeros(1, int))


def _most_workers(episodes: int) -> int:
    """Each plays a few episodes of the budget, to show that it has the same task and policy."""
    return 2 + episodes // 400


def _joined(parts: Sequence[Outcome]) -> Outcome:
    return Outcome(*map(np.concatenate, zip(*parts, strict=True)))


def _whole(episodes: Episodes) -> Episodes:
    return episodes
