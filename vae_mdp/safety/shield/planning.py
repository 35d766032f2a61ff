"""Estimates what each action adds to the risk: fitted value iteration over regression trees.

One tree's borders are arbitrary, so the estimate is the mean over an ensemble (Ernst et al. 2005).
Errors are passed back along the episodes with eligibility traces, as in Q(lambda).
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from vae_mdp.latent.cells import Dataset, Forest, grow, random_projection, standardized
from vae_mdp.safety.shield.action_bins import ActionBins
from vae_mdp.safety.shield.cell_rule import CERTAIN, CellRule, cells_of
from vae_mdp.safety.shield.costs import RiskMeasure
from vae_mdp.safety.shield.shielded import ALLOWED, PROPOSED_BIN
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.memo import Memo

_TREES = 8
_MOST_CELLS = 2000  # In one tree.
_STEPS_PER_CHOICE = 40  # A cell has about this many steps for each action, or more.
_GROWN_ON = 50_000
_SWEEPS = 10
_TRACE, _TRACE_AFTER_ANOTHER_ACTION = 0.9, 0.5
_PRIOR_STEPS = 2  # Every action starts with this many steps in which it changed nothing.


def rules_for(
    episodes: Episodes,
    bins: ActionBins,
    measure: RiskMeasure,
    tolerances: Sequence[float],
    random: np.random.Generator,
    memo: Memo,
) -> list[CellRule]:
    """One rule for each tolerance. Each starts from the last one's values, so let them descend.

    The risk is that of going on under the rule itself. So it counts on the policy's own later
    actions wherever it would let them pass.

    Args:
        episodes: Those of `costs.while_undecided`.
        bins: The actions that the rules tell apart.
        measure: What counts as risk.
        tolerances: The added risk that each rule lets pass, from 0 to 1.
        random: Makes the trees differ.
        memo: Keeps each tree, and each rule's values.
    """
    costs = measure.costs(episodes)
    observed = episodes.summed_ahead(costs, measure.discount)
    rough = _Planner(episodes, bins, measure, costs, observed, random, _TREES // 2, memo)
    rough.improve(tolerances[len(tolerances) // 2])
    planner = _Planner(episodes, bins, measure, costs, rough.backed_up(), random, _TREES, memo)
    return [planner.improve(tolerance) for tolerance in tolerances]


class _Planner:
    """Grows trees on a first `guess` at each step's risk, and fits a value to each leaf."""

    def __init__(
        self,
        episodes: Episodes,
        bins: ActionBins,
        measure: RiskMeasure,
        costs: np.ndarray,
        guess: np.ndarray,
        random: np.random.Generator,
        trees: int,
        memo: Memo,
    ) -> None:
        self._episodes, self._bins, self._costs, self._measure = episodes, bins, costs, measure
        self._taken = bins.bins_of(episodes.actions)
        self._discounts = measure.discounts(episodes)
        room = min(_MOST_CELLS, len(costs) // (_STEPS_PER_CHOICE * len(bins.actions)))

        def tree() -> dict[str, np.ndarray]:
            return dataclasses.asdict(_tree(episodes, guess, room, random))

        self._memo = memo
        self._forest = _joined([Forest(**memo.step("tree", tree, random)) for _ in range(trees)])
        cells, count = cells_of(self._forest, episodes.observations), len(self._forest.leaves)
        self._after_last = _averaging(cells[episodes.last_states], count)
        cells = cells[episodes.sources]
        self._in_cell = _averaging(cells, count)
        choices = cells * len(bins.actions) + self._taken[:, None]
        self._in_choice = _averaging(choices, count * len(bins.actions))
        self._cell_weights = self._in_cell.sum(axis=0).clip(min=1e-9)
        self._choice_weights = self._in_choice.sum(axis=0) + _PRIOR_STEPS / trees
        self._values, self._trees = self._in_cell.T @ guess / self._cell_weights, trees

    def improve(self, tolerance: float) -> CellRule:
        """Move the values towards those of the best rule with this tolerance, and return it."""
        self._values, risks = self._memo.step("risks", functools.partial(self._swept, tolerance))
        return CellRule(self._forest, self._bins, risks, round(tolerance * CERTAIN))

    def _swept(self, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        for _ in range(_SWEEPS):
            self._sweep(tolerance)
        risks = self._added_risks(self.backed_up() - self._in_cell @ self._values)
        return self._values, np.rint(risks * CERTAIN / self._trees).astype(np.int32)

    def backed_up(self) -> np.ndarray:
        """Each step's cost plus the value of where it led."""
        after = np.roll(self._in_cell @ self._values, -1)
        after[self._episodes.last_steps] = self._after_last @ self._values
        return self._costs + self._discounts * after

    def _added_risks(self, surprises: np.ndarray) -> np.ndarray:
        """[cells, bins] The mean change of value. It ignores where in its cell a step began."""
        means = self._in_choice.T @ surprises / self._choice_weights
        return means.reshape(len(self._values), -1)

    def _sweep(self, tolerance: float) -> None:
        proposed, every = self._episodes.extras[PROPOSED_BIN], np.arange(len(self._costs))
        values = self._in_cell @ self._values
        surprises = self.backed_up() - values
        risks = self._in_cell @ self._added_risks(surprises)
        allowed = self._episodes.extras.get(ALLOWED)
        options = risks if allowed is None else np.where(allowed, risks, np.inf)
        safest = options.argmin(axis=1)
        overridden = risks[every, proposed] - options[every, safest] > tolerance
        chosen = np.where(overridden, safest, proposed)
        charges = np.where(overridden & self._measure.override_costs, tolerance, 0)
        errors = surprises + charges + risks[every, chosen] - risks[every, self._taken]
        # Errors are passed back along each episode, so that a sweep looks many steps ahead.
        traces = np.where(chosen == self._taken, _TRACE, _TRACE_AFTER_ANOTHER_ACTION)
        targets = values + self._episodes.summed_ahead(errors, traces * self._discounts)
        self._values = (self._in_cell.T @ targets / self._cell_weights).clip(0, 1)


def _averaging(columns: np.ndarray, count: int) -> sparse.csr_array:
    """The matrix whose row i takes the mean of the entries `columns[i]` of a vector."""
    width = columns.shape[1]
    parts = np.full(columns.size, 1 / width), columns.ravel(), np.arange(len(columns) + 1) * width
    return sparse.csr_array(parts, shape=(len(columns), count))


def _tree(episodes: Episodes, guess: np.ndarray, room: int, random: np.random.Generator) -> Forest:
    """Cells that predict the risk and, less so, the next observation."""
    picked = random.permutation(len(guess))[:_GROWN_ON]
    observations, sources = episodes.observations, episodes.sources[picked]
    rows, ahead = observations[sources], random_projection(observations[sources + 1], random)
    targets = np.column_stack([standardized(guess[picked]), ahead / 4])
    tree, leaves = Forest.of_roots(1), np.zeros(len(rows), int)
    for column in random.permutation(rows.shape[1])[:2]:  # So that the trees' borders differ.
        threshold = np.quantile(rows[:, column], random.uniform(0.1, 0.9), method="lower")
        tree = tree.split(np.unique(leaves[rows[:, column] > threshold]), column, threshold)
        leaves = tree.descend(leaves, rows)
    everything = np.ones(len(rows), bool)
    return grow(tree, leaves, Dataset(rows, targets, everything, everything), room, 5)[0]


def _joined(trees: Sequence[Forest]) -> Forest:
    """One forest of these single trees, with the roots first."""
    shifts = len(trees) - 1 + np.cumsum([0, *(tree.size - 1 for tree in trees[:-1])])
    parts = (
        [tree.columns for tree in trees],
        [tree.thresholds for tree in trees],
        [tree.children + shift for tree, shift in zip(trees, shifts, strict=True)],
    )
    return Forest(*(np.concatenate([*(x[:1] for x in xs), *(x[1:] for x in xs)]) for xs in parts))
