"""Latent actions for any policy: every choice if there are few, or else changes to its own."""

import functools
from dataclasses import dataclass

import numpy as np

from vae_mdp.policies.masks import choice_counts
from vae_mdp.tasks.actions import MAX_DISCRETE_ACTIONS, Actions, ObjectActions

_MOST_DIRECTIONS = 8
# Where the bounds are -1 and 1. One or two dimensions leave room for two sizes of change.
_CHANGES, _CHANGES_IN_FEW_DIMENSIONS = (0.5,), (0.3, 1.0)


@dataclass(frozen=True)
class NearbyActions:
    """The latent actions of an action space.

    Those of a small Discrete space are its actions. Otherwise latent action 0 is the policy's own,
    and each other one moves a column of it up or down. Past 8 columns, every 8th moves together.
    Actions that are no arrays, such as Dicts, have only the policy's own.
    """

    space: Actions

    @property
    def are_choices(self) -> bool:
        """Whether they are the actions themselves."""
        return self.space.discrete and self.space.count <= MAX_DISCRETE_ACTIONS

    @property
    def count(self) -> int:
        """How many there are."""
        return self.space.count if self.are_choices else len(self.offsets)

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """[count, action size] What each adds to the policy's action. A choice wraps around."""
        space, own = self.space, np.zeros((1, self.space.size))
        if isinstance(space, ObjectActions):
            return own
        count = min(space.size, _MOST_DIRECTIONS)
        directions = 1.0 * (np.arange(space.size) % count == np.arange(count)[:, None])
        if not space.continuous:
            # With two choices, down is the same as up.
            down = -directions[directions @ (np.array(choice_counts(space)) > 2) > 0]
            return np.vstack([own, directions, down])
        sizes = _CHANGES_IN_FEW_DIMENSIONS if count <= 2 else _CHANGES
        changes = [sign * size * directions for size in sizes for sign in (1, -1)]
        return np.vstack([own, *changes]) * space.centre_and_radius[1]

    def of_own(self, actions: np.ndarray) -> np.ndarray:
        """The latent actions [batch] of the policy's own action rows."""
        if self.are_choices:
            return (actions[:, 0] - self.space.start).astype(int)
        return np.zeros(len(actions), int)

    def rows(self, latent_actions: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The action rows that latent actions stand for, where the policy would take `own`."""
        low, high = self.space.bounds
        if self.are_choices:
            return latent_actions[:, None] + low
        if self.space.continuous:
            return (own.clip(low, high) + self.offsets[latent_actions]).clip(low, high)
        return low + (own - low + self.offsets[latent_actions]) % (high - low + 1)

    def allowed(self, own: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Booleans [batch, count]: which the masks [batch, choices] allow."""
        if self.are_choices:
            return masks
        firsts = np.cumsum([0, *choice_counts(self.space)[:-1]]) - self.space.bounds[0]
        options = (self.rows(np.full(len(own), latent), own) for latent in range(self.count))
        found = [np.take_along_axis(masks, (x + firsts).astype(int), 1).all(1) for x in options]
        return np.column_stack(found)
