"""Lets a search go on after a kill: it runs again, and its dear steps are read from a journal."""

import collections
import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vae_mdp._support import storage
from vae_mdp._support.journal import Journal
from vae_mdp.errors import InputError, RunError
from vae_mdp.sampling import vector_check
from vae_mdp.sampling.agreement import measures
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.runner import DisagreementError
from vae_mdp.tasks.events import InfoKeys
from vae_mdp.tasks.signature import Signature

Result = TypeVar("Result")

_LEAST_CHECKED_EPISODES, _CHECKING_SECONDS = 4, 2.0
# Hidden randomness may be rare. It is looked for 20 times as long as the check has taken.
_LEAST_REPEATS, _PATIENCE, _MOST_REPEATING_SECONDS = 3, 20, 10.0
_FALSE_ALARMS = 1e-5

REJECTED = "rejected"  # Names the step that notes an error which the search went on from.


class CannotResumeError(InputError):
    """The results of an earlier process cannot be used."""


class Memo:
    """The results of a deterministic search's steps, in the order in which it takes them.

    A result is made of arrays, numbers, None, `Episodes`, tuples, and dicts with text keys.

    Args:
        journal: Holds the results of earlier processes, and gets the new ones. None keeps nothing.
        signature: That of the episodes.
        subject: Plain data that must be as it was, for the earlier results to be used.

    Raises:
        InputError: The journal is damaged, or is about another subject.
    """

    def __init__(
        self,
        journal: Journal | None = None,
        signature: Signature | None = None,
        subject: Any = None,
    ) -> None:
        self._journal, self._subject = journal or Journal(), storage.as_json(subject)
        self._unsaved: list[tuple[str, Any]] = []
        earlier: list[tuple[str, Any]] = []
        for header, arrays in self._journal.entries():
            if header.get("subject") != self._subject:
                raise self.refusal("the task's settings or the policy's weights have changed")
            try:
                earlier[header["after"] :] = unpacked(header["results"], arrays, signature)
            except (KeyError, TypeError, ValueError) as error:
                raise self.refusal(f"its journal is damaged ({error!r})") from error
        self._earlier, self._saved = collections.deque(earlier), len(earlier)
        self._checked_episodes, self._checking_seconds, self._is_random = 0, 0.0, False

    @property
    def is_kept(self) -> bool:
        """Whether there is a journal."""
        return self._journal.path is not None

    @property
    def is_recalling(self) -> bool:
        """Whether the next step's result is known from an earlier process."""
        return bool(self._earlier)

    def step(
        self, name: str, compute: Callable[[], Result], random: np.random.Generator | None = None
    ) -> Result:
        """Compute a result, or recall it.

        Args:
            name: Tells the step from other kinds.
            compute: It must take no step of this memo itself.
            random: The generator that it draws from, which is left as computing would leave it.
        """
        if not self.is_recalling:
            result = compute()
            self.note(name, (result, random and random.bit_generator.state))
            return result
        result, state = self.recall(name)
        if random:
            random.bit_generator.state = state
        return result

    def recall(self, name: str) -> Any:
        """The next result of an earlier process, which must be that of a step with this name.

        Raises:
            RunError: That process met an error here, and noted its message as REJECTED.
        """
        if self._earlier[0][0] == REJECTED != name:
            raise RunError(self._earlier[0][1][0])
        noted, result = self._earlier.popleft()
        if noted != name:
            raise self.refusal("the search now takes another course")
        return result

    def note(self, name: str, result: Any) -> None:
        """Add a new result, which must not be changed afterwards. It is saved when that is due."""
        if self.is_kept:
            self._unsaved.append((name, result))
            if self._journal.is_due:
                self.save()

    def save(self) -> None:
        """Write the new results to the journal."""
        if self._unsaved:
            arrays: storage.Arrays = {}
            results = packed(tuple(self._unsaved), arrays)
            header = {"subject": self._subject, "after": self._saved, "results": results}
            self._journal.append(header, arrays)
            self._saved, self._unsaved = self._saved + len(self._unsaved), []

    def spot_check(self, saved: np.ndarray, again: Callable[[], Episodes], is_first: bool) -> None:
        """Play recalled episodes again: the first few, and for a while the first of each policy.

        Args:
            saved: Their `measures`.
            again: Plays them, in the way that they were played.
            is_first: They are the first of a call of `Sampler.map`.

        Raises:
            InputError: They are not the same, and chance does not explain it.
        """
        has_time = is_first and self._checking_seconds < _CHECKING_SECONDS
        if not (has_time or self._checked_episodes < _LEAST_CHECKED_EPISODES):
            return
        started = time.monotonic()
        try:
            now = measures(again())
            self._checking_seconds += time.monotonic() - started
            self._checked_episodes += len(saved)
            if not _are_equal(now, saved):
                self._is_random = self._is_random or self._varies(now, again)
                if not self._is_random:
                    raise DisagreementError
                # No seed fixes these episodes, so they can only be compared as samples.
                vector_check.compare([_features(now)], [_features(saved)], _FALSE_ALARMS)
        except DisagreementError:
            raise self.refusal("the task and the policy no longer give the same episodes") from None

    def refusal(self, reason: str) -> InputError:
        """The error to raise if the earlier results cannot be used."""
        return CannotResumeError(
            f"an unfinished search cannot go on: {reason}. {self._journal.remedy}"
        )

    def _varies(self, first: np.ndarray, again: Callable[[], Episodes]) -> bool:
        seconds = min(_PATIENCE * self._checking_seconds, _MOST_REPEATING_SECONDS)
        deadline, repeats = time.monotonic() + seconds, 0
        while repeats < _LEAST_REPEATS or time.monotonic() < deadline:
            if not _are_equal(first, measures(again())):
                return True
            repeats += 1
        return False


class Group(NamedTuple):
    """What is noted of a group of episodes.

    Attributes:
        measures: A row for each episode, to know it again by.
        summary: What the search made of them.
        way: How they were played.
        checking_steps: The sampler's, by then. Budgets depend on them.
    """

    measures: np.ndarray
    summary: Any
    way: tuple[int, bool]
    checking_steps: int


def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    return np.allclose(one, other, 1e-7)


def _features(measured: np.ndarray) -> vector_check.Features:
    return {"returns": measured[:, 0], "lengths": measured[:, 1]}


def packed(value: Any, arrays: storage.Arrays) -> Any:
    """A result as JSON, whose arrays are moved to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = value
        return {"array": name}
    if isinstance(value, Episodes):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        keys = {name: tuple(sorted(found)) for name, found in vars(value.info_keys).items()}
        return {"episodes": packed(fields | {"signature": None, "info_keys": keys}, arrays)}
    if isinstance(value, dict):
        return {"dict": {key: packed(item, arrays) for key, item in value.items()}}
    return [packed(item, arrays) for item in value] if isinstance(value, tuple) else value


def unpacked(packed: Any, arrays: storage.Arrays, signature: Signature | None) -> Any:
    """The inverse of `packed`."""
    match packed:
        case {"array": name}:
            return arrays[name]
        case {"episodes": content}:
            fields = unpacked(content, arrays, signature)
            keys = InfoKeys(**{name: set(found) for name, found in fields["info_keys"].items()})
            return Episodes(**fields | {"signature": signature, "info_keys": keys})
        case {"dict": items}:
            return {key: unpacked(item, arrays, signature) for key, item in items.items()}
        case list():
            return tuple(unpacked(item, arrays, signature) for item in packed)
    return packed
