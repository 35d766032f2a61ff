"""A shield's decision by cells: the safest of a few actions replaces a risky one."""

from dataclasses import dataclass

import numpy as np

from vae_mdp._support import storage
from vae_mdp.latent.cells import Forest
from vae_mdp.safety.shield.action_bins import ActionBins

# Risks are integers, so that their sums are the same in NumPy, C and ONNX. This is a risk of 1.
CERTAIN = 10_000_000
_MOST_NUMBERS = 100_000  # Of the observations that go down the trees at once.


@dataclass(frozen=True, eq=False)
class CellRule:
    """An action passes unless its risk exceeds the least by more than `tolerance`.

    Attributes:
        cells: Several trees, each of which parts the observations into cells.
        bins: The actions that are told apart.
        risks: [cells, bins] What an action adds to the risk. One cell of each tree is summed.
        tolerance: In the units of `risks`.
    """

    cells: Forest
    bins: ActionBins
    risks: np.ndarray
    tolerance: int

    @classmethod
    def passing_all(cls, bins: ActionBins) -> "CellRule":
        """The rule that never intervenes."""
        return cls(Forest.of_roots(1), bins, np.zeros((1, len(bins.actions)), np.int32), CERTAIN)

    def apply(
        self, rows: np.ndarray, proposed: np.ndarray, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The action rows to take, and whether each one replaces the proposed one.

        Args:
            rows: What the shield sees.
            proposed: The policy's action rows.
            allowed: Booleans [batch, bins]: those that may be put in. Default: all.
        """
        risks = self.risks[cells_of(self.cells, rows)].sum(axis=1)
        own = risks[np.arange(len(rows)), self.bins.bins_of(proposed)]
        options = risks if allowed is None else np.where(allowed, risks, np.inf)
        overridden = own - options.min(axis=1) > self.tolerance
        safest = self.bins.actions[options.argmin(axis=1)]
        return np.where(overridden[:, None], safest, proposed), overridden

    def to_arrays(self) -> storage.Arrays:
        """The arrays to store."""
        return {
            **storage.prefixed("cells", vars(self.cells)),
            **storage.prefixed("bins", vars(self.bins.tree)),
            "actions": self.bins.actions,
            "risks": self.risks,
            "tolerance": np.array(self.tolerance),
        }

    @classmethod
    def from_arrays(cls, arrays: storage.Arrays) -> "CellRule":
        """The inverse of `to_arrays`."""
        cells, tree = (Forest(**storage.under(name, arrays)) for name in ("cells", "bins"))
        bins = ActionBins(tree, arrays["actions"])
        return cls(cells, bins, arrays["risks"], int(arrays["tolerance"]))


def cells_of(forest: Forest, rows: np.ndarray) -> np.ndarray:
    """The number of the leaf that each row reaches in each tree: [rows, trees]."""
    trees = forest.tree_count
    blocks = np.split(rows, range(0, len(rows), max(1, _MOST_NUMBERS // rows.shape[1]))[1:])
    cells = [
        forest.cells_of(np.tile(np.arange(trees), len(block)), block.repeat(trees, axis=0))
        for block in blocks
    ]
    return np.concatenate(cells).reshape(len(rows), trees)
