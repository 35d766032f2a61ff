"""What a shield decides, from the observation, its memory of the episode, and any action mask."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vae_mdp._support import storage
from vae_mdp.errors import InputError
from vae_mdp.logic.memory import Memory
from vae_mdp.policies.policy import as_numpy
from vae_mdp.safety.shield.cell_rule import CellRule
from vae_mdp.safety.shield.correction import Correction
from vae_mdp.tasks.actions import Actions


class Masking(enum.IntEnum):
    """At which steps an environment gives an action mask."""

    NEVER, ALWAYS, AT_TIMES = range(3)

    @classmethod
    def of(cls, has_mask: np.ndarray) -> "Masking":
        """From whether each of some steps had one."""
        return cls.ALWAYS if has_mask.all() else cls.AT_TIMES if has_mask.any() else cls.NEVER


class Verdicts(NamedTuple):
    """What a rule makes of a batch of proposed actions.

    Attributes:
        actions: The rows to take.
        overridden: Whether each one replaces the proposed one.
        state: For the next step.
    """

    actions: np.ndarray
    overridden: np.ndarray
    state: np.ndarray


@dataclass(frozen=True, eq=False)
class Rule:
    """All that a shield needs to decide.

    Attributes:
        choice: Reads the observation's numbers, and after them the `features` of any memory.
        masked: When the environment has action masks. Only what they allow is put in.
        memory: What it remembers of the formula, if anything.
        text: The property, which says what the memory's atoms mean.
    """

    choice: CellRule | Correction
    masked: Masking = Masking.NEVER
    memory: Memory | None = None
    text: str = ""

    def checked_state(self, state: Any, count: int) -> np.ndarray:
        """Integers [count, 2]: the automaton's state, and the steps so far. None is the start."""
        found = np.zeros((count, 2), int) if state is None else np.asarray(state)
        size = len(self.memory.successors) if self.memory else 1
        is_shaped = found.shape == (count, 2) and found.dtype.kind == "i"
        if not (is_shaped and (found >= 0).all() and (found[:, 0] < size).all()):
            raise InputError(f"state must be None, or {count} rows of what this shield returned")
        return found

    def decide(
        self,
        space: Actions,
        rows: np.ndarray,
        proposed: np.ndarray,
        masks: np.ndarray | None,
        state: np.ndarray,
        truths: np.ndarray | None,
    ) -> Verdicts:
        """Let each action pass, or replace it.

        Args:
            space: The task's actions.
            rows: The observations.
            proposed: The policy's action rows.
            masks: Booleans [batch, choices], or None if all are allowed.
            state: Zeros [batch, 2] at the start, and then that of the step before.
            truths: Booleans [batch, atoms] for the memory, if there is one.
        """
        if self.memory:
            assert truths is not None
            automaton, clocks = state.T
            automaton = np.where(clocks == 0, self.memory.initial, automaton)
            automaton = self.memory.after(automaton, clocks, truths)
            rows = np.hstack([rows, self.memory.features(automaton, clocks)])
            state = np.column_stack([automaton, clocks + 1])
        if isinstance(self.choice, Correction):
            return Verdicts(*self.choice.apply(rows, proposed, space), state)
        allowed = None if masks is None else self.choice.bins.allowed(space, masks)
        return Verdicts(*self.choice.apply(rows, proposed, allowed), state)

    def to_arrays(self) -> storage.Arrays:
        """The arrays to store."""
        memory = storage.prefixed("memory", self.memory.to_arrays()) if self.memory else {}
        own = {"masked": np.array(int(self.masked)), "text": np.array(self.text)}
        return {**self.choice.to_arrays(), **own, **memory}

    @classmethod
    def from_arrays(cls, arrays: storage.Arrays) -> "Rule":
        """The inverse of `to_arrays`."""
        kind: type[CellRule | Correction] = CellRule if "risks" in arrays else Correction
        stored = storage.under("memory", arrays)
        memory = Memory.from_arrays(stored) if stored else None
        masked = Masking(int(arrays["masked"]))
        return cls(kind.from_arrays(arrays), masked, memory, str(arrays["text"]))


def checked_truths(names: Sequence[str], given: Mapping[str, Any], count: int) -> np.ndarray:
    """A user's atoms as booleans [count, names], or refused."""
    if not isinstance(given, Mapping):
        raise InputError(f"atoms must be a dict with booleans [batch] for each of {list(names)}")
    truths = np.empty((count, len(names)), bool)
    for column, name in enumerate(names):
        values = np.asarray(given.get(name, []))
        if values.shape != (count,) or not np.isin(values, (0, 1)).all():
            raise InputError(f"atoms[{name!r}] must be {count} booleans, one for each observation")
        truths[:, column] = values
    return truths


def checked_actions(space: Actions, batch: Any, count: int) -> np.ndarray:
    """A user's batch of `count` actions as rows, rounded to the space's type, or refused."""
    try:
        given = np.array(as_numpy(batch), float)
    except (TypeError, ValueError) as error:
        raise InputError(f"the proposed actions are not an array of numbers: {error}") from error
    # Any shape that a policy may return, such as [batch] for a Box of one number.
    if given.shape[:1] != (count,) or given.size != count * space.size:
        shape = count, *space.spec["shape"]
        raise InputError(f"expected proposed actions of shape {shape}, got {given.shape}")
    rows, (low, high) = given.reshape(count, space.size), space.bounds
    if space.continuous:
        rows = rows.astype(space.spec["dtype"]).astype(float)
    if not np.isfinite(rows).all():
        raise InputError("the shield was given a NaN or infinite action")
    if not space.continuous and (unknown := rows != rows.round().clip(low, high)).any():
        raise InputError(f"the action space has no action {rows[unknown][0]:g}")
    return rows
