"""The few actions that a shield may put in, and which of them a proposed action is like."""

import itertools
from typing import NamedTuple

import numpy as np

from vae_mdp.latent.cells import Forest
from vae_mdp.policies.masks import choice_counts
from vae_mdp.tasks.actions import Actions

_MOST_ON_A_GRID = 32
_SPREAD_OUT = 16


class ActionBins(NamedTuple):
    """A partition of the action space.

    Attributes:
        tree: Sorts action rows into its leaves, which are the bins.
        actions: [bins, action size] The action that stands for each bin.
    """

    tree: Forest
    actions: np.ndarray

    @classmethod
    def of(cls, space: Actions, taken: np.ndarray) -> "ActionBins":
        """Bins around a grid or, if that is too large, around some of the actions `taken`."""
        levels = _levels(space)
        if space.discrete or np.prod([float(len(level)) for level in levels]) <= _MOST_ON_A_GRID:
            actions = np.array(list(itertools.product(*levels)), float)
        else:
            actions = _far_apart(taken, space)
        actions = np.unique(actions.astype(space.spec["dtype"]).astype(float), axis=0)
        tree, leaves = _separating(actions)
        return cls(tree, actions[np.argsort(leaves)])

    def bins_of(self, rows: np.ndarray) -> np.ndarray:
        """The bin of each action row."""
        return self.tree.cells_of(0, rows)

    def mask_columns(self, space: Actions) -> np.ndarray:
        """[bins, action size] Where each bin's choices stand in an action mask."""
        counts = choice_counts(space)
        return (self.actions - space.bounds[0] + np.cumsum(counts) - counts).astype(np.int64)

    def allowed(self, space: Actions, masks: np.ndarray) -> np.ndarray:
        """Booleans [batch, bins]: the masks [batch, choices] allow all of a bin's choices."""
        return masks[:, self.mask_columns(space)].all(axis=2)


def _levels(space: Actions) -> list[np.ndarray]:
    bounds = zip(*space.bounds, strict=True)
    if space.continuous:
        return [np.linspace(low, high, 5 if space.size == 1 else 3) for low, high in bounds]
    return [np.arange(low, high + 1) for low, high in bounds]


def _far_apart(taken: np.ndarray, space: Actions) -> np.ndarray:
    """Start near the mean, and keep adding the action that is farthest from those chosen."""
    points = space.normalize(taken)
    chosen = [((points - points.mean(axis=0)) ** 2).sum(axis=1).argmin()]
    distances = np.full(len(points), np.inf)
    while len(chosen) < _SPREAD_OUT:
        distances = np.minimum(distances, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(distances.argmax())
    return taken[chosen].clip(*space.bounds)


def _separating(actions: np.ndarray) -> tuple[Forest, np.ndarray]:
    """A tree with one leaf for each of these distinct actions, and each action's leaf."""
    tree, leaves = Forest.of_roots(1), np.zeros(len(actions), int)
    while (sizes := np.bincount(leaves)).max() > 1:
        together = actions[leaves == sizes.argmax()]
        column = int(np.ptp(together, axis=0).argmax())
        values = np.unique(together[:, column])
        middle = len(values) // 2
        tree = tree.split(
            np.array([sizes.argmax()]), column, values[middle - 1 : middle + 1].mean()
        )
        leaves = tree.descend(leaves, actions)
    return tree, leaves
