"""The one record of episodes that were played."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import solve_banded

from vae_mdp.logic.formulas import Formula
from vae_mdp.logic.paths import Paths
from vae_mdp.logic.properties import Property, Statistic, path_properties
from vae_mdp.logic.signals import EpisodeQuantity, comparisons_in
from vae_mdp.tasks.events import InfoKeys
from vae_mdp.tasks.signature import REWARD, Signature

_BY_EPISODE = ("seeds", "lengths", "terminated", "timed_out")
_BY_STATE = ("observations", "labels", "events")
_BY_STEP = ("actions", "rewards")


@dataclass(frozen=True, eq=False)
class Episodes:
    """Episodes laid end to end. Each has one state more than it has steps.

    Attributes:
        signature: That of their task.
        seeds: [episodes]
        lengths: [episodes] In steps.
        terminated: [episodes] The environment ended it. Running out of time is no such end.
        timed_out: [episodes] A time limit cut it short before the horizon.
        observations: [states, observation size] Images and texts leave only their checksums.
        labels: [states, labels]
        events: [states, events] Those of the step that led to each state.
        actions: [steps, action size]
        rewards: [steps]
        extras: [steps] By name, what else was recorded, such as a controller's "code".
        info_keys: What the events looked for in `info`, and found.
        codes: [states] Their latent states, once `Coding.coded` has found them. Else empty.
        signals: [steps] By name, the task's own signals.
    """

    signature: Signature
    seeds: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    timed_out: np.ndarray
    observations: np.ndarray
    labels: np.ndarray
    events: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    info_keys: InfoKeys = field(default_factory=InfoKeys)
    codes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    signals: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> "Episodes":
        """The episodes of all the parts, in order."""
        if len(parts) == 1:
            return parts[0]
        names = (*_BY_EPISODE, *_BY_STATE, *_BY_STEP, "codes")
        return cls(
            parts[0].signature,
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in names},
            extras=_joined([part.extras for part in parts]),
            signals=_joined([part.signals for part in parts]),
            info_keys=functools.reduce(operator.or_, (part.info_keys for part in parts)),
        )

    def __getitem__(self, chosen: int | slice | np.ndarray) -> "Episodes":
        """A copy of some episodes, chosen as NumPy chooses rows."""
        indices = np.atleast_1d(np.arange(len(self))[chosen])
        return self._taken(indices, self.lengths[indices])

    def cut(self, lengths: np.ndarray) -> "Episodes":
        """The first `lengths` steps of each episode. One that is left with none is dropped."""
        kept, whole = np.flatnonzero(lengths), lengths == self.lengths
        return dataclasses.replace(
            self._taken(kept, lengths[kept]),
            lengths=lengths[kept],
            terminated=(self.terminated & whole)[kept],
            timed_out=(self.timed_out & whole)[kept],
        )

    def _taken(self, indices: np.ndarray, lengths: np.ndarray) -> "Episodes":
        states = _spans(self.first_states[indices], lengths + 1)
        steps = _spans(self.first_steps[indices], lengths)
        by_state = (*_BY_STATE, "codes") if self.codes.size else _BY_STATE
        groups = (_BY_EPISODE, indices), (by_state, states), (_BY_STEP, steps)
        return dataclasses.replace(
            self,
            **{name: getattr(self, name)[rows] for names, rows in groups for name in names},
            extras={name: values[steps] for name, values in self.extras.items()},
            signals={name: values[steps] for name, values in self.signals.items()},
        )

    def __len__(self) -> int:
        return len(self.seeds)

    def __iter__(self) -> Iterator["Episodes"]:
        return (self[index] for index in range(len(self)))

    @functools.cached_property
    def first_steps(self) -> np.ndarray:
        """Where each episode begins among the steps."""
        return np.cumsum(self.lengths) - self.lengths

    @functools.cached_property
    def first_states(self) -> np.ndarray:
        """Where each episode begins among the states."""
        return self.first_steps + np.arange(len(self))

    @property
    def last_states(self) -> np.ndarray:
        """Where each episode ends among the states."""
        return self.first_states + self.lengths

    @property
    def last_steps(self) -> np.ndarray:
        """Where each episode ends among the steps."""
        return np.cumsum(self.lengths) - 1

    @functools.cached_property
    def sources(self) -> np.ndarray:
        """The state that each step leaves. It leads to the state after that one."""
        return np.arange(len(self.rewards)) + np.arange(len(self)).repeat(self.lengths)

    @property
    def times(self) -> np.ndarray:
        """The number of steps that came before each step in its episode."""
        return np.arange(len(self.rewards)) - self.first_steps.repeat(self.lengths)

    @property
    def clocks(self) -> np.ndarray:
        """The number of steps that came before each state in its episode."""
        return np.arange(len(self.labels)) - self.first_states.repeat(self.lengths + 1)

    @property
    def ended(self) -> np.ndarray:
        """For each state, whether the environment ended its episode there."""
        ended = np.zeros(len(self.labels), bool)
        ended[self.last_states] = self.terminated
        return ended

    @property
    def taken(self) -> np.ndarray:
        """The action rows to play again. Those of `ObjectActions` hold more than numbers."""
        return self.extras.get("given", self.actions)

    @property
    def returns(self) -> np.ndarray:
        """Each episode's undiscounted return."""
        return self.totals(self.rewards)

    @property
    def returns_to_go(self) -> np.ndarray:
        """[steps] The discounted return G_t from each step on."""
        return self.summed_ahead(self.rewards, self.signature.discount)

    @functools.cached_property
    def paths(self) -> Paths:
        """The labels, the events and "end" along each episode, which formulas are about."""
        atoms = self.signature.atoms(self.labels, self.events, self.ended)
        return Paths(self.signature.atom_names, atoms, self.lengths + 1)

    def paths_for(self, properties: Iterable[Property | Statistic]) -> Paths:
        """`paths`, with a column for each distinct comparison of a signal in the properties."""
        return self.paths_of(prop.path for prop in path_properties(properties))

    def paths_of(self, formulas: Iterable[Formula]) -> Paths:
        """Like `paths_for`, for bare path formulas."""
        found = {one.name: one for formula in formulas for one in comparisons_in(formula)}
        if not found:
            return self.paths
        columns = [
            one.column(self.signal, self.first_steps, self.signature) for one in found.values()
        ]
        atoms = np.column_stack([self.paths.atoms, *columns])
        return Paths((*self.paths.names, *found), atoms, self.paths.lengths)

    def signal(self, name: str) -> np.ndarray:
        """[steps] The values of one of the task's signals, or of "reward"."""
        return self.rewards if name == REWARD else self.signals[name]

    def quantity(self, quantity: EpisodeQuantity) -> np.ndarray:
        """[episodes] Each one's total, least or greatest of a signal."""
        return quantity.of(self.signal(quantity.signal), self.first_steps)

    def totals(self, by_step: np.ndarray) -> np.ndarray:
        """Each episode's sum of a quantity [steps]."""
        return np.add.reduceat(by_step, self.first_steps)

    def summed_ahead(self, terms: np.ndarray, factors: np.ndarray | float) -> np.ndarray:
        """[steps] The solution of x[t] = terms[t] + factors[t] * x[t + 1] within each episode."""
        bands = np.ones((2, len(terms)))
        bands[0, 1:] = -np.broadcast_to(factors, len(terms))[:-1]
        bands[0, self.first_steps] = 0
        return solve_banded((0, 1), bands, terms, check_finite=False)

    def steps_until(self, marked: np.ndarray) -> np.ndarray:
        """Each episode's steps before its first `marked` state, or all if it has none."""
        times = np.where(marked, self.clocks, self.lengths.repeat(self.lengths + 1))
        return np.minimum.reduceat(times, self.first_states)


def _joined(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _spans(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The rows of several ranges, one range after another."""
    return np.arange(lengths.sum()) + (firsts - np.cumsum(lengths) + lengths).repeat(lengths)
