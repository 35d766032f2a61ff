"""A shield's decision for continuous actions: a network pushes them away from the risk."""

import dataclasses

import numpy as np

from vae_mdp._support import storage
from vae_mdp._support.mlp import Mlp
from vae_mdp.tasks.actions import Actions


@dataclasses.dataclass(frozen=True, eq=False)
class Correction:
    """Adds a push to the proposed action, unless the push is too slight to be worth it.

    Attributes:
        network: From what the shield sees to the push, in units in which actions span -1 to 1.
        tolerance: An action passes unchanged if the push is no longer than this.
    """

    network: Mlp
    tolerance: float = 0.0

    def scaled(self, gain: float, tolerance: float = 0.0) -> "Correction":
        """The same pushes times `gain`, and only those that were longer than `tolerance`."""
        kernel, bias = self.network.layers[-1]
        return Correction(
            self.network.with_last_layer(gain * kernel, gain * bias), float(gain * tolerance)
        )

    def apply(
        self, rows: np.ndarray, proposed: np.ndarray, space: Actions
    ) -> tuple[np.ndarray, np.ndarray]:
        """The action rows to take, and whether each one replaces the proposed one."""
        pushes = self.network(rows)
        # From within the bounds, so that it does not matter whether the user clips before or after.
        start = proposed.clip(*space.bounds)
        moved = space.clipped(start + pushes.clip(-1, 1) * space.centre_and_radius[1])
        # An action that is at its bound, and is pushed against it, has not been replaced.
        overridden = ((pushes**2).sum(axis=1) > self.tolerance**2) & (moved != proposed).any(axis=1)
        return np.where(overridden[:, None], moved, proposed), overridden

    def to_arrays(self) -> storage.Arrays:
        """The arrays to store."""
        network = storage.prefixed("push", self.network.to_arrays())
        return {**network, "tolerance": np.array(self.tolerance)}

    @classmethod
    def from_arrays(cls, arrays: storage.Arrays) -> "Correction":
        """The inverse of `to_arrays`."""
        return cls(Mlp.from_arrays(storage.under("push", arrays)), float(arrays["tolerance"]))
