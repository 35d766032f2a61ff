"""A few stored episodes, by which a run knows its policy and its task again without their code."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vae_mdp._support import storage
from vae_mdp.errors import InputError, RunError
from vae_mdp.latent.provoking import disturbed
from vae_mdp.policies.policy import Decision, Inputs, Policy, PolicyVariant
from vae_mdp.sampling import vector_check
from vae_mdp.sampling.agreement import POLICY, Mismatch, first_mismatch, measures, replayed
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.memo import packed, unpacked
from vae_mdp.sampling.runner import DisagreementError, Runner, Way
from vae_mdp.tasks.actions import ObjectActions
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import Task, signature_of

_NOISES = (0.0, 0.35, 0.1, 1.0)
_MOST_STEPS, _MOST_NUMBERS, _LEAST_EPISODES = 4000, 1_000_000, 2
_SAMPLED_STEPS, _SAMPLED_EPISODES, _FALSE_ALARMS = 30_000, (32, 512), 1e-5


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
    """Episodes of the plain loop. Most have noisy actions, so that they show rare states too.

    Attributes:
        episodes: Seed 0 and onwards. The extra "asked" has the policy's own actions.
        clip_actions: The task's.
        sample: Where those episodes cannot be had again, the `measures` of more. Else empty.
    """

    episodes: Episodes
    clip_actions: bool
    sample: np.ndarray

    @classmethod
    def of(cls, task: Task, policy: Policy, most_episodes: int) -> "Recording":
        """Record some thousand steps."""
        signature, played = signature_of(task), list[Episodes]()
        left = min(_MOST_STEPS, _MOST_NUMBERS // signature.observations.size)
        noises = _NOISES if _are_arrays(signature) else _NOISES[:1]
        with contextlib.closing(Runner(task, policy)) as runner:
            for seed, noise in zip(range(most_episodes), itertools.cycle(noises)):
                if left <= 0 and len(played) >= _LEAST_EPISODES:
                    break
                # An environment need not accept actions that the policy never takes.
                with contextlib.suppress(*((InputError, RunError) if noise else ())):
                    played.append(runner.play([seed], Way(), _Noting(policy, noise)))
                    left -= len(played[-1].rewards)
        episodes = Episodes.joined(played)
        episodes = dataclasses.replace(episodes, extras={"asked": episodes.extras["asked"]})
        return cls(episodes, bool(task.clip_actions), np.empty((0, 0)))

    def knowing(self, task: Task, policy: Policy) -> "Recording":
        """The same, with a `sample` if even the recorded policy does not give these again."""
        with contextlib.closing(Runner(task, policy)) as runner:
            if not self._mismatch(runner):
                return self
            count = np.clip(_SAMPLED_STEPS / self.episodes.lengths.mean(), *_SAMPLED_EPISODES)
            return dataclasses.replace(self, sample=_sampled(runner, int(count)))

    def difference(self, task: Task, policy: Policy) -> str | None:
        """What tells this policy from the recorded one, or None if nothing does.

        A policy with a hash is taken to have the recorded one's.
        """
        if bool(task.clip_actions) != self.clip_actions:
            task = dataclasses.replace(task, clip_actions=self.clip_actions)
        if self.sample.size and policy.sha256:
            return None
        with contextlib.closing(Runner(task, policy)) as runner:
            if self.sample.size:
                is_alike = _are_alike(self.sample, _sampled(runner, len(self.sample)))
                return None if is_alike else "its episodes differ from the recorded ones"
            found = self._mismatch(runner)
        # In another environment, only its hash can tell a policy that has memory.
        return str(found) if found and (found.source == POLICY or not policy.sha256) else None

    def is_of(self, task: Task) -> bool:
        """Whether the recorded actions give the same episodes in this task. It takes no policy."""
        if not _are_arrays(self.episodes.signature) or task.clip_actions != self.clip_actions:
            return False
        then, now = self.episodes.signature, signature_of(task)
        names = {*then.atom_names, *then.signal_names} & {*now.atom_names, *now.signal_names}
        try:
            with contextlib.closing(Runner(task, _Recorded(self.episodes))) as runner:
                plays = ((one, runner.play(one.seeds, Way())) for one in self.episodes)
                return not any(first_mismatch(*(_only(x, names) for x in pair)) for pair in plays)
        except (InputError, RunError):
            return False

    def to_stored(self) -> tuple[dict[str, Any], storage.Arrays]:
        """The header and the arrays of its file."""
        arrays: storage.Arrays = {}
        content = packed((self.episodes, self.clip_actions, self.sample), arrays)
        return {"signature": self.episodes.signature.to_dict(), "content": content}, arrays

    @classmethod
    def from_stored(cls, header: dict[str, Any], arrays: storage.Arrays) -> "Recording":
        """The inverse of `to_stored`."""
        found = cls(*unpacked(header["content"], arrays, Signature.from_dict(header["signature"])))
        measures(found.episodes[:])  # It fails unless the arrays fit each other.
        return found

    def _mismatch(self, runner: Runner) -> Mismatch | None:
        """Ask the policy along each episode. One without memory needs no environment for that."""
        signature = self.episodes.signature
        if not _are_arrays(signature):
            return self._first(lambda episode: runner.play(episode.seeds, Way()))
        if not runner.policy.reactive or signature.observations.bulky:
            return self._first(runner.replay)
        # A policy may draw from the same generator as the environment, and then needs it after all.
        found = self._first(runner.ask_again)
        return found if found and self._first(runner.replay) else None

    def _first(self, again: Callable[[Episodes], Episodes]) -> Mismatch | None:
        """The first place where the actions, or the environment's answers, come out otherwise."""
        space = self.episodes.signature.actions
        for episode in self.episodes:
            expected, play = _only(episode), functools.partial(_bare, again, episode)
            if _are_arrays(episode.signature):
                asked = episode.extras["asked"]
                asked = space.clipped(asked) if self.clip_actions else asked
                expected = dataclasses.replace(expected, actions=space.numbers(asked))
            if found := replayed(play, expected):
                return found
        return None


@dataclasses.dataclass
class _Noting(PolicyVariant):
    """A policy with noisy actions, in the type of its own, which it records."""

    policy: Policy
    noise: float

    def act(self, inputs: Inputs, state: np.ndarray | None) -> Decision:
        asked, state, _ = self.policy.act(inputs, state)
        space = self.signature.actions
        taken = disturbed(space, inputs, asked, self.noise) if self.noise else asked
        noted = asked if _are_arrays(self.signature) else space.numbers(asked)
        return Decision(taken.astype(asked.dtype), state, {"asked": noted})


class _Recorded(Policy):
    """Takes the actions that were recorded for each seed."""

    def __init__(self, episodes: Episodes) -> None:
        self.signature, kind = episodes.signature, episodes.extras["asked"].dtype
        self._by_seed = {int(one.seeds[0]): one.actions.astype(kind) for one in episodes}

    def start(self, seeds: Sequence[int]) -> None:
        self._actions = iter(self._by_seed[seeds[0]])

    def act(self, inputs: Inputs, state: np.ndarray | None) -> Decision:
        if (action := next(self._actions, None)) is None:
            raise InputError("the episode outlasts the recorded one")
        return Decision(action[None].copy())


def _are_arrays(signature: Signature) -> bool:
    """Whether actions can be stored, and taken again."""
    return not isinstance(signature.actions, ObjectActions)


def _only(episodes: Episodes, names: set[str] | None = None) -> Episodes:
    """The episodes with only those labels, events and signals that have one of these names."""
    signature, names = episodes.signature, names or set()
    labels, events = (
        sorted(names.intersection(known))
        for known in (signature.label_names, signature.event_names)
    )
    return dataclasses.replace(
        episodes,
        signature=dataclasses.replace(signature, label_names=(*labels,), event_names=(*events,)),
        labels=episodes.labels[:, [*map(signature.label_names.index, labels)]],
        events=episodes.events[:, [*map(signature.event_names.index, events)]],
        signals={name: values for name, values in episodes.signals.items() if name in names},
    )


def _bare(again: Callable[[Episodes], Episodes], episode: Episodes, _: Episodes) -> Episodes:
    return _only(again(episode))


def _sampled(runner: Runner, count: int) -> np.ndarray:
    return np.vstack([measures(_only(runner.play([seed], Way()))) for seed in range(count)])


def _are_alike(*samples: np.ndarray) -> bool:
    names = "returns", "lengths", "starts", "observations", "actions"
    one, other = ([dict(zip(names, sample.T, strict=False))] for sample in samples)
    try:
        vector_check.compare(one, other, _FALSE_ALARMS)
    except DisagreementError:
        return False
    return True
