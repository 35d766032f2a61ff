"""Plays a certificate's episodes: until there are enough, and on from where a kill left them."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from vae_mdp._support import storage
from vae_mdp._support.journal import Journal
from vae_mdp.errors import InputError, RunError
from vae_mdp.logic.properties import path_properties
from vae_mdp.pac import behaviour
from vae_mdp.pac.evidence import Evidence, Summariser, Summary, Table, rows_of
from vae_mdp.pac.plan import Plan
from vae_mdp.sampling import vector_check
from vae_mdp.sampling.checked import Audit, CheckedRun, RestartError
from vae_mdp.sampling.edits import edition_of
from vae_mdp.sampling.runner import DisagreementError, Way
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.tasks.events import InfoKeys
from vae_mdp.tasks.task import playing_settings

# Stopping is considered after every episode at first, and later after each 1% more.
_GROWTH_BETWEEN_LOOKS = 1.01
_REPEATS_FOR_CHANCE, _FALSE_ALARMS = 3, 1e-4


@dataclasses.dataclass
class Side:
    """The policy's part of the work, or the baseline's.

    Attributes:
        saved: How many of its episodes are in the journal.
        saved_way: How those were played.
        saved_edition: The `edition` that played the latest of them.
        earlier_keys: What their events looked for in `info`, and found.
        edition: A hash of the code that plays now, if there is a journal.
    """

    sampler: Sampler
    summariser: Summariser
    evidence: Evidence
    saved: int = 0
    saved_way: Way = dataclasses.field(default_factory=Way)
    saved_edition: str = ""
    earlier_keys: InfoKeys = dataclasses.field(default_factory=InfoKeys)
    edition: str = ""

    def __post_init__(self) -> None:
        formulas = path_properties(self.summariser.properties)
        self.run = CheckedRun(self.sampler, self.summariser, formulas)

    @property
    def info_keys(self) -> InfoKeys:
        """Those of all its episodes."""
        return self.earlier_keys | self.run.sample.info_keys


class Gathering:
    """Plays the policy, and any baseline beside it, on a plan's seeds.

    Args:
        sides: The policy's, and then any baseline's. Their evidence is filled in.
        plan: Says when there are enough episodes.
        seeds: As many as the plan allows.
        journal: Holds the episodes of an earlier process, and gets these.
    """

    def __init__(
        self, sides: Sequence[Side], plan: Plan, seeds: np.ndarray, journal: Journal
    ) -> None:
        self._sides, self._plan, self._seeds, self._journal = sides, plan, seeds, journal
        self._signature = sides[0].sampler.signature
        for side in sides if journal.path else ():
            side.edition = edition_of(side.sampler.runner)

    def audits(self) -> list[Audit]:
        """Play the episodes, and test them.

        Returns:
            Each side's audit.

        Raises:
            InputError: An episode broke what the task declares, or the journal's differ.
            RunError: The environment raised an error, or a worker died.
        """
        self._resume()
        started = -np.inf if any(side.saved for side in self._sides) else time.monotonic()
        with tqdm(
            desc="Certifying", total=len(self._seeds), unit=" episodes", mininterval=1
        ) as bar:
            while True:
                try:
                    self._play(bar)
                    return [side.run.audit(twin=side is self._sides[0]) for side in self._sides]
                except RestartError:
                    for side in self._sides:
                        side.evidence.cut(0)
                        side.run.forget()
                except (KeyboardInterrupt, InputError, RunError) as error:
                    self._journal.after_error(error, time.monotonic() - started, self._save)
                    raise

    def _play(self, bar: tqdm) -> None:
        sides, look, has_saved = self._sides, 1, False
        streams = [self._stream(side) for side in sides]
        bar.reset()
        bar.n = bar.initial = bar.last_print_n = len(sides[0].evidence)
        failures = self._failures(sides[0].evidence.table) if len(sides[0].evidence) else 0
        with contextlib.ExitStack() as closing:
            for stream in streams:
                closing.callback(stream.close)
            while (count := min(len(side.evidence) for side in sides)) < len(self._seeds):
                behind = [len(side.evidence) for side in sides].index(count)
                if (summary := next(streams[behind], None)) is None:  # It is void.
                    return
                sides[behind].evidence.add(summary)
                if behind == 0:
                    failures += self._failures(summary.table)
                    if self._plan.requirements:
                        bar.set_postfix_str(f"{failures:,} failed", refresh=False)
                    bar.update(len(summary.table["steps"]))
                count = min(len(side.evidence) for side in sides)
                if self._journal.is_due or (count and not has_saved):
                    self._save()
                    has_saved = True
                can_be_audited = all(side.run.sample.series for side in sides)
                while self._plan.until_decided and can_be_audited and look <= count:
                    if self._is_decided(look):
                        for side in sides:
                            side.evidence.cut(look)
                        bar.n = bar.total = look
                        bar.set_postfix_str(f"{self._failures(sides[0].evidence.table):,} failed")
                        return
                    look = max(look + 1, int(look * _GROWTH_BETWEEN_LOOKS))

    def _stream(self, side: Side) -> Any:
        """Go back to the start of a batch, by one episode or more, so that there is one to test."""
        if done := len(side.evidence):
            width = side.sampler.way.width
            side.evidence.cut((done - 1) // width * width)
        side.saved = min(side.saved, len(side.evidence))
        return side.run.summaries(self._seeds[len(side.evidence) :], self._plan.until_decided)

    def _failures(self, table: Table) -> int:
        required = (prop for prop in self._plan.formulas if prop.requirement)
        return int(np.any([table[prop.text] != prop.desired for prop in required], axis=0).sum())

    def _is_decided(self, count: int) -> bool:
        own, *others = (rows_of(side.evidence.table, slice(count)) for side in self._sides)
        return behaviour.is_decided(own, others[0] if others else None, self._plan, self._signature)

    def _save(self) -> None:
        for index, side in enumerate(self._sides):
            if len(side.evidence) > side.saved and self._journal.path:
                header, arrays = side.evidence.since(side.saved).to_stored()
                keys = {name: sorted(found) for name, found in vars(side.info_keys).items()}
                place = {"side": index, "after": side.saved, "way": side.sampler.way, "keys": keys}
                played = {"subject": self._subject, "edition": side.edition}
                self._journal.append({**header, **place, **played}, arrays)
                side.saved = len(side.evidence)

    @property
    def _subject(self) -> Any:
        """What must be the same for the work to go on, besides the episodes themselves."""
        settings = playing_settings(self._sides[0].sampler.task)
        hashes = [side.sampler.policy.sha256 for side in self._sides]
        return storage.as_json([self._signature.to_dict(), settings, hashes])

    def _resume(self) -> None:
        """Take in the journal's episodes, if the task and the policies still give them."""
        for header, arrays in self._journal.entries():
            if "side" not in header:
                continue
            if header["subject"] != self._subject:
                raise self._refusal("the task's settings or a policy's weights have changed")
            side = self._sides[header["side"]]
            side.evidence.cut(header["after"])
            side.evidence.add(Summary.from_stored(header, arrays))
            side.earlier_keys = InfoKeys(
                **{name: set(keys) for name, keys in header["keys"].items()}
            )
            side.saved, side.saved_edition = len(side.evidence), header["edition"]
            if not header["after"]:
                side.saved_way = Way(*header["way"])
        for side in (side for side in self._sides if side.saved):
            rest, was_fast = self._seeds[side.saved - 1 :], not side.saved_way.is_plain
            side.sampler.choose_way(rest, self._plan.formulas, is_long=was_fast)
            lacks_vector = side.saved_way.vector and not side.sampler.task.vector_env
            is_same = self._is_same if side.edition == side.saved_edition else self._is_wholly_same
            if lacks_vector or not is_same(side):
                raise self._refusal("the task and the policy no longer give the same episodes")

    def _is_wholly_same(self, side: Side) -> bool:
        """An edit may change only rare episodes, so all of them are played again."""
        way, saved = side.saved_way, side.evidence.table
        starts = range(0, side.saved, way.width)
        for first in tqdm(starts, "The code has changed, so replaying", delay=2, leave=False):
            episodes = side.sampler.runner.play(self._seeds[first : first + way.width], way)
            again = rows_of(side.summariser(episodes).table, slice(side.saved - first))
            if not _are_equal(again, rows_of(saved, slice(first, None))):
                return False
        return True

    def _is_same(self, side: Side) -> bool:
        def tables() -> Iterator[Table]:
            while True:
                seeds = self._seeds[: side.saved]
                yield side.summariser(side.run.played_again(seeds, side.saved_way)).table

        plays, saved = tables(), side.evidence.table
        first = next(plays)
        if _are_equal(first, saved):
            return True
        if all(_are_equal(first, next(plays)) for _ in range(_REPEATS_FOR_CHANCE)):
            return False
        try:  # No seed fixes these episodes, so they can only be compared as samples.
            own, earlier = ({**table, "lengths": table["steps"]} for table in (first, saved))
            vector_check.compare([own], [earlier], _FALSE_ALARMS)
        except DisagreementError:
            return False
        return True

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"an unfinished certificate cannot go on: {reason}. {self._journal.remedy}"
        )


def _are_equal(table: Table, longer: Table) -> bool:
    return all(
        np.allclose(column, longer[name][: len(column)], 1e-7) for name, column in table.items()
    )
