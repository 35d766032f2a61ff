"""A deterministic automaton that reads a path and remembers what a formula still demands.

It is built by progression: reading a state turns each until into what must hold from the next
state on. A state of the automaton, called a memory, is a disjunction of conjunctions of those.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

from vae_mdp.errors import InputError
from vae_mdp.logic import formulas
from vae_mdp.logic.formulas import TRUE, And, Formula, Not, Or, Until

MAX_MEMORIES = 20_000
_MAX_WORK = 3_000_000  # Conjunctions made or compared, which takes some seconds.
VIOLATED, SATISFIED = 0, 1  # The two memories that no later state changes.

Letter = tuple[bool, ...]  # Which of an automaton's conditions hold in a state.


class TooLargeError(InputError):
    """Answering a formula on a model would pass a stated limit."""


class _Demand(NamedTuple):
    """One of the formula's untils, or its opposite, with the bounds that are left of it.

    `first` is -1 once the window has begun, if the until's `after_end` makes that matter.
    """

    until: int
    positive: bool
    first: int
    last: float


_Conjunction = frozenset[_Demand]
_Memory = frozenset[_Conjunction]
_NEVER: _Memory = frozenset()
_ALWAYS: _Memory = frozenset([frozenset()])


class Automaton:
    """The automaton of one path formula. Memories are numbered as they are first reached.

    Attributes:
        conditions: The largest parts of the formula that one state decides.
        initial: The memory before the first state is read.
    """

    def __init__(self, formula: Formula) -> None:
        self.conditions: list[Formula] = []
        self._untils: list[tuple[Formula, Formula, Formula | None]] = []
        self._root = Until(TRUE, formula, 0, 0)
        self._index_of: dict[int, int] = {}  # By a node's id, since hashing a tree is slow.
        self._register(self._root)
        self._memories, self._numbers = [_NEVER, _ALWAYS], {_NEVER: VIOLATED, _ALWAYS: SATISFIED}
        self._work = 0
        self._progressed = functools.cache(self._progress)
        self.initial = self._number(_only(self._demand(self._root, True)))

    @property
    def size(self) -> int:
        """How many memories have been reached so far."""
        return len(self._memories)

    def steps_left(self, memory: int) -> list[float]:
        """For each until, the steps until its next bound in a memory. Infinite if it has no demand.

        That is its upper bound or, if it has none, its lower one.
        """
        left = [math.inf] * len(self._untils)
        for demand in set().union(*self._memories[memory]):
            bound = demand.last if math.isfinite(demand.last) else max(demand.first, 0)
            left[demand.until] = min(left[demand.until], bound)
        return left

    def after(self, memory: int, letter: Letter) -> int:
        """The memory that follows when a state with `letter` is read."""
        return self._number(
            self._any(
                self._all(self._progressed(demand, letter) for demand in conjunction)
                for conjunction in self._memories[memory]
            )
        )

    def accepts(self, memory: int, letter: Letter) -> bool:
        """Whether the memory's demands are met when a state with `letter` repeats for ever."""
        return any(
            all(self._met_at_rest(demand, letter) for demand in conjunction)
            for conjunction in self._memories[memory]
        )

    def _register(self, formula: Formula) -> None:
        if not formulas.is_temporal(formula):
            self._index_of[id(formula)] = _position(self.conditions, formula)
            return
        if isinstance(formula, Until):
            operands = formula.constraint, formula.target, formula.after_end
            self._index_of[id(formula)] = _position(self._untils, operands)
        for part in formula.children:
            assert isinstance(part, Formula)
            self._register(part)

    def _demand(self, until: Until, positive: bool) -> _Demand:
        last = math.inf if until.last is None else until.last
        return _Demand(self._index_of[id(until)], positive, until.first, last)

    def _number(self, memory: _Memory) -> int:
        if memory not in self._numbers:
            if len(self._memories) >= MAX_MEMORIES:
                raise TooLargeError(f"its automaton has more than {MAX_MEMORIES:,} states")
            self._numbers[memory] = len(self._memories)
            self._memories.append(memory)
        return self._numbers[memory]

    def _progress(self, demand: _Demand, letter: Letter) -> _Memory:
        """x U y is y, or x and then x U y. The opposite swaps "and" with "or"."""
        constraint, target, after_end = self._untils[demand.until]
        both, either = (self._all, self._any) if demand.positive else (self._any, self._all)
        options = []
        if demand.first <= 0:
            options.append(self._read(target, demand.positive, letter))
        if demand.last > 0:
            first = max(demand.first - 1, 0 if after_end is None else -1)
            later = demand._replace(first=first, last=demand.last - 1)
            options.append(both([self._read(constraint, demand.positive, letter), _only(later)]))
        return either(options)

    def _read(self, formula: Formula, positive: bool, letter: Letter) -> _Memory:
        """What is left of `formula`, or of its opposite, after a state with `letter`."""
        if isinstance(formula, Until):
            return self._progressed(self._demand(formula, positive), letter)
        if id(formula) in self._index_of:
            return _ALWAYS if letter[self._index_of[id(formula)]] == positive else _NEVER
        if isinstance(formula, Not):
            return self._read(formula.part, not positive, letter)
        assert isinstance(formula, And | Or)
        join = self._all if isinstance(formula, And) == positive else self._any
        return join(self._read(part, positive, letter) for part in formula.parts)

    def _met_at_rest(self, demand: _Demand, letter: Letter) -> bool:
        constraint, target, after_end = self._untils[demand.until]
        if after_end is not None and demand.first >= 0:
            target = after_end
        needed = (constraint, target) if demand.first > 0 else (target,)
        return all(self._holds_at_rest(part, letter) for part in needed) == demand.positive

    def _holds_at_rest(self, formula: Formula, letter: Letter) -> bool:
        if isinstance(formula, Until):
            return self._met_at_rest(self._demand(formula, True), letter)
        if id(formula) in self._index_of:
            return letter[self._index_of[id(formula)]]
        if isinstance(formula, Not):
            return not self._holds_at_rest(formula.part, letter)
        assert isinstance(formula, And | Or)
        join = all if isinstance(formula, And) else any
        return join(self._holds_at_rest(part, letter) for part in formula.parts)

    def _all(self, memories: Iterable[_Memory]) -> _Memory:
        result = _ALWAYS
        for memory in memories:
            self._spend(len(result) * len(memory) * (1 + max(map(len, result), default=0)))
            result = self._weakest({_strongest(a | b) for a in result for b in memory})
        return result

    def _any(self, memories: Iterable[_Memory]) -> _Memory:
        return self._weakest(set().union(*memories))

    def _weakest(self, options: set[_Conjunction]) -> _Memory:
        """The disjunction, without the conjunctions that imply another."""
        self._spend(len(options) * sum(map(len, options)))
        return frozenset(
            one
            for one in options
            if not any(other is not one and _implies(one, other) for other in options)
        )

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise TooLargeError("its automaton has too many cases to tell apart")


def _only(demand: _Demand) -> _Memory:
    return frozenset([frozenset([demand])])


def _position(known: list, item: object) -> int:
    if item not in known:
        known.append(item)
    return known.index(item)


def _strength(demand: _Demand) -> float:
    """F<=3 x demands more than F<=5 x, and G<=5 x more than G<=3 x."""
    return -demand.last if demand.positive else demand.last


def _kind(demand: _Demand) -> tuple[int, bool, int]:
    return demand.until, demand.positive, demand.first


def _strongest(demands: _Conjunction) -> _Conjunction:
    """The conjunction, keeping one of the demands that differ only in their upper bound."""
    return frozenset({_kind(demand): demand for demand in sorted(demands, key=_strength)}.values())


def _implies(premise: _Conjunction, conclusion: _Conjunction) -> bool:
    strengths = {_kind(demand): _strength(demand) for demand in premise}
    return all(
        _kind(demand) in strengths and strengths[_kind(demand)] >= _strength(demand)
        for demand in conclusion
    )
