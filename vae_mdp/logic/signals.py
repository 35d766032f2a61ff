"""The parts of a property that are about a task's signals, and their values on real episodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.logic import formulas
from vae_mdp.logic.formulas import COMPARISONS, Atom, EpisodeAtom, Node
from vae_mdp.logic.quantities import Number, Quantity
from vae_mdp.tasks.signature import Range, Signature, possible_returns

AGGREGATES = ("total", "least", "greatest")
STATISTICS = ("mean", "quantile", "cvar")
# The sign that says the same once the two sides have changed places, or are both negated.
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "!=": "!="}

SignalReader = Callable[[str], np.ndarray]  # From a signal's name to its values [steps].


class Measured(Quantity):
    """A number that episodes give from one signal, with or without a minus before it."""

    signal: str
    negated: bool


@dataclass(frozen=True)
class StepSignal(Measured):
    """A signal's value at one step, or minus that."""

    signal: str
    negated: bool = False

    def __str__(self) -> str:
        return f"{'-' if self.negated else ''}{_written(self.signal)}"


@dataclass(frozen=True)
class EpisodeQuantity(Measured):
    """One number for each episode, such as total(cost).

    Attributes:
        aggregate: "total", "least" or "greatest", over the episode's steps.
        signal: One of the task's, or "reward".
        negated: Whether a minus stands before it.
    """

    aggregate: str
    signal: str
    negated: bool = False

    def __str__(self) -> str:
        return f"{'-' if self.negated else ''}{self.aggregate}({_written(self.signal)})"

    def of(self, values: np.ndarray, first_steps: np.ndarray) -> np.ndarray:
        """The quantity of each episode. A total is the exact sum, rounded once.

        Args:
            values: [steps] The signal, along episodes that are laid end to end.
            first_steps: [episodes] Where each begins.

        Raises:
            InputError: A total has no value, as that of inf and -inf.
        """
        if self.aggregate == "total":
            found = self._totals(values, first_steps)
        elif self.aggregate == "least":
            found = np.minimum.reduceat(values, first_steps)
        else:
            found = np.maximum.reduceat(values, first_steps)
        return 0.0 - found if self.negated else found

    def range(self, signature: Signature) -> Range | None:
        """The bounds that the signal's range and the horizon imply, if it has a range."""
        if (by_step := signature.range_of(self.signal)) is None:
            return None
        is_total = self.aggregate == "total"
        low, high = possible_returns(by_step, signature.horizon) if is_total else by_step
        return (0.0 - high, 0.0 - low) if self.negated else (low, high)

    def _totals(self, values: np.ndarray, first_steps: np.ndarray) -> np.ndarray:
        terms, firsts = values.tolist(), first_steps.tolist()
        spans = zip(firsts, [*firsts[1:], len(terms)], strict=False)
        try:
            return np.array([math.fsum(terms[first:stop]) for first, stop in spans])
        except (ValueError, OverflowError):
            raise InputError(
                f"{self} has no value in an episode: signal {self.signal!r} is both inf and -inf "
                "there, or its sum is too large for a float"
            ) from None


@dataclass(frozen=True)
class EpisodeStatistic(Quantity):
    """One of STATISTICS over all episodes. A quantile and a CVaR have a `level`."""

    kind: str
    level: float | None
    quantity: EpisodeQuantity


@dataclass(frozen=True)
class SignalComparison(Node):
    """What an atom such as gap > 2 compares. `name` is the atom's, and its column's in `Paths`."""

    name: str
    sign: str
    left: Measured
    right: Measured | Number

    def column(
        self, read: SignalReader, first_steps: np.ndarray, signature: Signature
    ) -> np.ndarray:
        """Booleans [states] for episodes that begin at `first_steps` among the steps.

        A step's comparison holds in the state that the step leads to, as an event does. For a
        whole episode's, see `EpisodeAtom`.
        """
        if isinstance(self.left, StepSignal):
            return np.insert(self.at_steps(read), first_steps, False)
        verdicts = self._verdicts(read, first_steps)
        values = read(self.left.signal)
        lengths = np.diff(first_steps, append=len(values))
        times = np.arange(len(values)) - first_steps.repeat(lengths)
        decisive = self._decisive(values, times, signature)
        final = np.where(decisive, times + 1, lengths.repeat(lengths))
        is_known = times + 1 >= np.minimum.reduceat(final, first_steps).repeat(lengths)
        return np.insert(is_known == verdicts.repeat(lengths), first_steps, ~verdicts)

    def at_steps(self, read: SignalReader) -> np.ndarray:
        """Booleans [steps], for a comparison of single steps."""
        return self._verdicts(read, np.empty(0, int))

    def _verdicts(self, read: SignalReader, first_steps: np.ndarray) -> np.ndarray:
        left, right = (_values(side, read, first_steps) for side in (self.left, self.right))
        return COMPARISONS[self.sign](left, right)

    def _decisive(self, values: np.ndarray, times: np.ndarray, signature: Signature) -> np.ndarray:
        """The steps that take the quantity past the number, whatever follows them."""
        match self.left, self.right:
            case EpisodeQuantity("total", name), Number(limit) if ends := signature.range_of(name):
                each = np.split(values, np.flatnonzero(times == 0)[1:])
                sums = np.concatenate([np.cumsum(one) for one in each])
                # The episode may also end at once, and so add nothing.
                left = signature.horizon - 1 - times
                low, high = sums + left * min(ends[0], 0), sums + left * max(ends[1], 0)
                if self.sign in ("=", "!="):
                    return (limit < low) | (high < limit)
                return COMPARISONS[self.sign](low, limit) == COMPARISONS[self.sign](high, limit)
            case EpisodeQuantity("least"), Number(limit):
                return values <= limit if self.sign in ("<=", ">") else values < limit
            case EpisodeQuantity("greatest"), Number(limit):
                return values >= limit if self.sign in (">=", "<") else values > limit
        return np.zeros(len(values), bool)


def negated(side: Measured) -> Measured:
    """Minus a signal, or minus an episode's quantity."""
    if isinstance(side, EpisodeQuantity):
        return EpisodeQuantity(side.aggregate, side.signal, not side.negated)
    return StepSignal(side.signal, not side.negated)


def aggregated(aggregate: str, operand: StepSignal) -> EpisodeQuantity:
    """One of AGGREGATES, with any minus taken out: least(-x) is -greatest(x)."""
    if operand.negated:
        aggregate = {"least": "greatest", "greatest": "least"}.get(aggregate, aggregate)
    return EpisodeQuantity(aggregate, operand.signal, operand.negated)


def compared(left: Measured, sign: str, right: Measured | Number, signature: Signature) -> Atom:
    """The atom of a comparison. It has one name, however its number was written."""
    if left.negated:
        right = Number(-right.value) if isinstance(right, Number) else negated(right)
        return compared(negated(left), MIRRORED[sign], right, signature)
    limit = repr(right.value + 0.0).removesuffix(".0") if isinstance(right, Number) else right
    name = f"{left} {sign} {limit}"
    if name in signature.atom_names:  # No label or event has a double quote in its name.
        name = f'"{name}"'
    kind = Atom if isinstance(left, StepSignal) else EpisodeAtom
    return kind(name, SignalComparison(name, sign, left, right))


def comparisons_in(root: Node) -> list[SignalComparison]:
    """The distinct comparisons of signals in `root`."""
    found = (node for node in formulas.nodes(root) if isinstance(node, SignalComparison))
    return list(dict.fromkeys(found))


def signal_names(root: Node) -> list[str]:
    """The distinct signals that `root` is about. No latent model knows any."""
    found = (node.signal for node in formulas.nodes(root) if isinstance(node, Measured))
    return list(dict.fromkeys(found))


def _values(
    side: Measured | Number, read: SignalReader, first_steps: np.ndarray
) -> np.ndarray | float:
    if isinstance(side, Number):
        return side.value
    if isinstance(side, EpisodeQuantity):
        return side.of(read(side.signal), first_steps)
    return -read(side.signal) if side.negated else read(side.signal)


def _written(signal: str) -> str:
    return signal if signal.isidentifier() else f'"{signal}"'
