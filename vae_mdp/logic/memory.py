"""What must be remembered of an episode's past to tell how near a formula is to failing.

It is the formula's automaton as a table, which NumPy, C and ONNX can all follow, and the clock.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

from vae_mdp._support.layouts import check_arrays
from vae_mdp._support.storage import Arrays
from vae_mdp.logic import events, formulas
from vae_mdp.logic.automaton import SATISFIED, VIOLATED, Automaton, TooLargeError
from vae_mdp.logic.formulas import EpisodeAtom, Formula, Until
from vae_mdp.logic.paths import Paths
from vae_mdp.logic.properties import Property

MAX_ATOMS = 12
_LAYOUT = {
    "atoms": "text atoms",
    "letters": "index when patterns",
    "successors": "index memories letters <memories",
    "steps_left": "number memories operators",
    "initial": "index <memories",
    "has_clock": "boolean",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Memory:
    """The states of a formula's automaton, and the numbers that describe each to a learner.

    Attributes:
        atoms: The labels, events and comparisons that it reads. Atom i is bit i of a pattern.
        letters: [2, patterns] The letter of each pattern, in the first state and in any later one.
        successors: [states, letters] The automaton's next state.
        steps_left: [states, operators] How long each temporal operator's most urgent demand may
            still wait. If it has none, this is more than it ever is otherwise.
        initial: The state before the first pattern is read.
        has_clock: The episode's step counts too, since the horizon is a deadline.
    """

    atoms: tuple[str, ...]
    letters: np.ndarray
    successors: np.ndarray
    steps_left: np.ndarray
    initial: int
    has_clock: bool

    @classmethod
    def of(cls, prop: Property) -> "Memory | None":
        """The memory that a property needs, or None if the past does not matter to it.

        A formula about a whole episode's total, with over MAX_ATOMS atoms, or with an automaton
        that is too large, gets only the clock.
        """
        clock = cls((), np.zeros((2, 1), int), np.zeros((1, 1), int), np.zeros((1, 0)), 0, True)
        atoms = tuple(formulas.atom_names(prop.path))
        is_whole = any(isinstance(node, EpisodeAtom) for node in formulas.nodes(prop.path))
        if is_whole or len(atoms) > MAX_ATOMS:
            return clock
        try:
            found = cls(atoms, *_tables(prop.path, atoms), _waits(prop.path, prop.desired))
        except TooLargeError:
            return clock
        if found.steps_left.shape[1]:
            return found
        return clock if found.has_clock else None

    @property
    def names(self) -> list[str]:
        """One for each column of `features`."""
        count = self.steps_left.shape[1]
        names = [f"steps left{f' {i + 1}' if count > 1 else ''}" for i in range(count)]
        return [*names, "step"] if self.has_clock else names

    def after(self, states: np.ndarray, clocks: np.ndarray, truths: np.ndarray) -> np.ndarray:
        """The automaton's states once it has read `truths` [batch, atoms], at steps `clocks`."""
        patterns = truths.astype(int) @ (1 << np.arange(len(self.atoms)))
        return self.successors[states, self.letters[clocks.clip(max=1), patterns]]

    def features(self, states: np.ndarray, clocks: np.ndarray) -> np.ndarray:
        """[batch, names] What a learner sees of these states of the automaton, at these steps."""
        left = self.steps_left[states]
        return np.column_stack([left, clocks]) if self.has_clock else left

    def along(self, paths: Paths) -> np.ndarray:
        """The `features` in every state of some episodes, each after its own atoms are read."""
        truths = paths.atoms[:, [paths.names.index(name) for name in self.atoms]]
        states, clocks = np.empty((2, len(truths)), int)
        for step in range(paths.lengths.max(initial=0)):
            rows = paths.offsets[:-1][paths.lengths > step] + step
            clocks[rows] = step
            before = states[rows - 1] if step else np.full(len(rows), self.initial)
            states[rows] = self.after(before, clocks[rows], truths[rows])
        return self.features(states, clocks)

    def to_arrays(self) -> Arrays:
        """The arrays to store."""
        arrays = {name: np.asarray(value) for name, value in vars(self).items()}
        return arrays | {"atoms": np.array(self.atoms, str)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Memory":
        """The inverse of `to_arrays`. Arrays that make no memory are a KeyError or ValueError."""
        check_arrays(arrays, _LAYOUT, when=2, patterns=1 << len(arrays["atoms"]))
        if arrays["letters"].max() >= arrays["successors"].shape[1]:
            raise ValueError("letters has an index that is out of range")
        letters, successors, steps_left = (
            arrays[name] for name in ("letters", "successors", "steps_left")
        )
        atoms, initial = tuple(arrays["atoms"].tolist()), int(arrays["initial"])
        return cls(atoms, letters, successors, steps_left, initial, bool(arrays["has_clock"]))


def _tables(
    path: Formula, atoms: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The `letters`, `successors`, `steps_left` and `initial` of a formula."""
    automaton, patterns = Automaton(path), np.arange(1 << len(atoms))
    columns = {name: patterns >> bit & 1 == 1 for bit, name in enumerate(atoms)}
    columns = columns or {"": np.zeros(1, bool)}  # `truth` takes its size from a column.
    readings = map(events.in_first_state, automaton.conditions), automaton.conditions
    truths = [np.column_stack([formulas.truth(x, columns) for x in one]) for one in readings]
    alphabet, letters = np.unique(np.vstack(truths), axis=0, return_inverse=True)
    successors: list[list[int]] = []
    while (state := len(successors)) < automaton.size:  # It grows as its states are read.
        successors.append([automaton.after(state, tuple(letter)) for letter in alphabet.tolist()])
    left = np.array([automaton.steps_left(state) for state in range(automaton.size)])
    left = np.where(np.isfinite(left), left, np.where(np.isfinite(left), left, 0).max(axis=0) + 1)
    # Only an operator that tells two undecided states apart is worth a column.
    undecided = np.setdiff1d(successors, [VIOLATED, SATISFIED])
    telling = (left[undecided] != left[undecided[:1]]).any(axis=0)
    return letters.reshape(2, -1), np.array(successors), left[:, telling], automaton.initial


def _waits(path: Formula, desired: bool, is_inner: bool = False) -> bool:
    """Whether the wanted outcome needs something to happen, and the horizon can come first."""
    for until, positive in formulas.leaves(path, desired):
        if isinstance(until, Until):
            if positive and (is_inner or until.last is None):
                return True
            if any(_waits(part, positive, True) for part in (until.constraint, until.target)):
                return True
    return False
