"""A monitor's decision: an alarm wherever a learnt risk is above a threshold."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vae_mdp._support import storage
from vae_mdp._support.mlp import Mlp
from vae_mdp.latent.risk import LARGEST_SIGNAL, View
from vae_mdp.pac.certificate import Certificate
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.spaces import Observations

# Past this a network may overflow, and NumPy, C and ONNX each treat that in their own way.
LARGEST_OBSERVATION = 1e100
_NUMBERS_AT_ONCE = 4_000_000


@dataclass(frozen=True, eq=False)
class Alarm:
    """Sounds where the risk is above the threshold, or cannot be computed.

    Attributes:
        signature: The task's.
        signals: Those that it reads in place of an observation such as an image. Else empty.
        network: From the features of an input to its risk.
        threshold: In the network's units.
    """

    signature: Signature
    signals: tuple[str, ...]
    network: Mlp
    threshold: float

    @functools.cached_property
    def space(self) -> Observations:
        """That of its inputs: the observations, or a dict of the signals."""
        if not self.signals:
            return self.signature.observations
        parts = [{"shape": [], "dtype": "float64"} for _ in self.signals]
        return Observations({"keys": list(self.signals), "parts": parts})

    @property
    def names(self) -> list[str]:
        """One for each column of an input."""
        return list(self.signals) or self.signature.column_names

    def risks(self, rows: np.ndarray) -> np.ndarray:
        """[batch] The risk of input rows. It is NaN where one holds a NaN, or is too large."""
        if self.signals:  # They may be infinite.
            rows = rows.clip(-LARGEST_SIGNAL, LARGEST_SIGNAL)
        usable, risks = (abs(rows) < LARGEST_OBSERVATION).all(axis=1), np.full(len(rows), np.nan)
        parts = 1 + len(rows) * max(self.network.layers[0][0].shape) // _NUMBERS_AT_ONCE
        for some in np.array_split(np.flatnonzero(usable), parts):
            risks[some] = self.network(self.space.features(rows[some]))[:, 0]
        return risks

    def sounds(self, risks: np.ndarray) -> np.ndarray:
        """Whether each risk raises the alarm. NaN does."""
        return ~(risks <= self.threshold)

    def rows_of(self, episodes: Episodes) -> np.ndarray:
        """[states, names] The input in each state. Before the first step, signals are 0."""
        return View(self.signature, self.signals).rows(episodes)[:, : self.space.size]

    def along(self, episodes: Episodes) -> np.ndarray:
        """[states] The risk. Before the first step there are no signals, and so no alarm."""
        risks = self.risks(self.rows_of(episodes))
        if self.signals:
            risks[episodes.first_states] = -np.inf
        return risks

    def __call__(self, episodes: Episodes) -> np.ndarray:
        """[states] Whether it sounds."""
        return self.sounds(self.along(episodes))

    def to_arrays(self) -> storage.Arrays:
        """The arrays to store. The signature is not among them."""
        return {
            "signals": np.array(self.signals, str),
            "threshold": np.array(self.threshold),
            **storage.prefixed("network", self.network.to_arrays()),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], signature: Signature) -> "Alarm":
        """The inverse of `to_arrays`."""
        network = Mlp.from_arrays(storage.under("network", dict(arrays)))
        signals = tuple(arrays["signals"].tolist())
        return cls(signature, signals, network, float(arrays["threshold"]))


class StoredMonitor(NamedTuple):
    """A monitor with all that is known about it.

    Attributes:
        certificate: The policy's, whose `monitor` has the two rates.
        record: What it was learnt from, and what drives it. See docs/monitors.md.
        examples: The risk along a "failing" and a "safe" episode, which `record` describes.
    """

    alarm: Alarm
    certificate: Certificate
    record: dict[str, Any]
    examples: dict[str, np.ndarray]
