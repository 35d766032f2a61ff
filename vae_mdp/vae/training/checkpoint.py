"""The state of a training run, in one file that is replaced atomically."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vae_mdp._support import layouts, storage
from vae_mdp.errors import InputError
from vae_mdp.vae.model.batch import Units
from vae_mdp.vae.model.layout import ParameterLayout
from vae_mdp.vae.training.selection import Candidate, replaces

CHECKPOINT_FILE = "checkpoint.npz"
_HEADER = tuple(layouts.CHECKPOINT_HEADER)
_RECENT = 4


class Weights(NamedTuple):
    """The parameter vector, and Adam's two moving averages."""

    parameters: np.ndarray
    momentum: np.ndarray
    variance: np.ndarray


@dataclass
class Checkpoint:
    """All that training needs to resume, but the buffer.

    Attributes:
        weights: The latest ones.
        units: Those that the networks work in.
        best_parameters: The ones that are kept, from the validation at `best_step`.
        record_returns: The returns of the best validation.
        step: The number of updates so far.
        history: What each validation measured.
        extra_networks: The widths of the networks that the objective owns.
        kept: The mean "return" of the kept weights, and their "failures" in each episode.
        best_affine: Whether they are kept with the affine action.
        recent: The last few controllers that were validated, until one is finally chosen.
    """

    weights: Weights
    units: Units
    best_parameters: np.ndarray
    best_step: int = 0
    record_returns: list[float] = field(default_factory=list)
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    extra_networks: dict[str, list[int]] = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)
    best_affine: bool = False
    recent: list[Candidate] = field(default_factory=list)

    @property
    def validated_step(self) -> int:
        """The step of the last validation, or 0."""
        return self.history[-1]["step"] if self.history else 0

    def check_fits(self, layout: ParameterLayout, path: Path) -> None:
        """Refuse weights that cannot be those of the layout's networks."""
        if len(self.best_parameters) != sum(layout.lengths):
            raise InputError(f"{path} holds other networks than its run's settings describe")

    @property
    def best(self) -> Candidate:
        """The controller that is kept."""
        return Candidate(self.best_step, self.best_affine, self.best_parameters)

    @property
    def finalists(self) -> list[Candidate]:
        """The kept controller and the latest ones, in the order in which they were validated."""
        is_recent = any(one[:2] == self.best[:2] for one in self.recent)
        return self.recent if is_recent else [self.best, *self.recent]

    def keep(self, candidate: Candidate) -> None:
        """Make a candidate the controller that is kept."""
        self.best_step, self.best_affine, self.best_parameters = candidate

    def consider(self, returns: np.ndarray, failures: np.ndarray, affine: bool = False) -> None:
        """Keep the current weights, with this kind of action, unless they are clearly worse.

        Args:
            returns: Of the validation episodes.
            failures: How many properties each of them went against.
            affine: Whether they were played with the affine action.
        """
        candidate = Candidate(self.step, affine, self.weights.parameters)
        own = {"return": float(returns.mean()), "failures": failures.tolist()}
        record, kept = np.array(self.record_returns or returns), self.kept or own
        if replaces(returns, failures, kept["return"], np.array(kept["failures"]), record):
            self.keep(candidate)
            self.kept = own
        if (returns - record).mean() >= 0:
            self.record_returns = returns.tolist()
        self.recent = [*self.recent, candidate][-_RECENT:]

    def save(self, path: Path) -> None:
        """Replace the file at `path`."""
        arrays = {**self.weights._asdict(), **self.units._asdict(), "best": self.best_parameters}
        arrays["recent.steps"] = np.array([one.step for one in self.recent], int)
        arrays["recent.affine"] = np.array([one.affine for one in self.recent], bool)
        stacked = np.array([one.parameters for one in self.recent], np.float32)
        arrays["recent.parameters"] = stacked.reshape(-1, len(self.best_parameters))
        storage.write_arrays(path, {name: getattr(self, name) for name in _HEADER}, arrays)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read a checkpoint. A damaged one is an InputError."""
        with storage.reading(path, "checkpoint") as (header, arrays):
            layouts.check_data(header, layouts.CHECKPOINT_HEADER)
            layouts.check_arrays(arrays, layouts.CHECKPOINT, one=1)
            weights = Weights(*(arrays[name] for name in Weights._fields))
            units = Units(*(arrays[name] for name in Units._fields))
            kinds = arrays["recent.steps"].tolist(), arrays["recent.affine"].tolist()
            recent = list(map(Candidate, *kinds, arrays["recent.parameters"]))
            described = {name: header[name] for name in _HEADER}
            return cls(weights, units, arrays["best"], recent=recent, **described)
