"""Reduces a certificate's episodes to a table, with a row for each, and a few whole ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vae_mdp._support import storage
from vae_mdp.errors import InputError
from vae_mdp.logic.formulas import steps_needed
from vae_mdp.logic.paths import Paths, holds, settled_at
from vae_mdp.logic.properties import Property, Statistic, path_properties
from vae_mdp.logic.signals import AGGREGATES, EpisodeQuantity
from vae_mdp.pac.alarms import AlarmMeter
from vae_mdp.pac.behaviour import declared_range
from vae_mdp.pac.claims import Example
from vae_mdp.pac.examples import example_of
from vae_mdp.pac.model_fit import FitMeter
from vae_mdp.pac.plan import Asked
from vae_mdp.sampling.agreement import measures
from vae_mdp.sampling.episodes import Episodes

# Columns by name. A property's is under its text. Those that users do not see start with "_".
Table = dict[str, np.ndarray]


class KeptExample(NamedTuple):
    """The first episode with one outcome of a property. `index` is its row of the table."""

    text: str
    satisfied: bool
    index: int  # type: ignore[assignment]
    episode: Example


class Summary(NamedTuple):
    """What a stretch of episodes shows.

    Attributes:
        table: A row for each.
        paths: Those of the first ones.
        examples: Some whole ones.
        codes: The latent states that they met.
    """

    table: Table
    paths: Paths
    examples: list[KeptExample]
    codes: set[int]

    def to_stored(self) -> tuple[dict[str, Any], storage.Arrays]:
        """Plain data and arrays, for a journal."""
        header = {"examples": self.examples, "codes": sorted(self.codes)}
        return header, table_to_arrays(self.table) | storage.prefixed(
            "paths", self.paths.to_arrays()
        )

    @classmethod
    def from_stored(cls, header: dict[str, Any], arrays: storage.Arrays) -> "Summary":
        """The inverse of `to_stored`."""
        paths = Paths.from_arrays(storage.under("paths", arrays))
        examples = [KeptExample(*example) for example in header["examples"]]
        return cls(table_from_arrays(arrays), paths, examples, set(header["codes"]))


@dataclass(frozen=True)
class Summariser:
    """Sums up episodes, in whichever process played them.

    Attributes:
        properties: Those to decide or to measure.
        meter: If a run's policy plays, this holds its episodes against its counted model.
        monitor: Notes when a monitor first sounds in each.
    """

    properties: Sequence[Asked]
    meter: FitMeter | None = None
    monitor: AlarmMeter | None = None

    def __call__(self, episodes: Episodes) -> Summary:
        formulas = path_properties(self.properties)
        paths, features = episodes.paths_for(formulas), measures(episodes)
        outside = episodes.extras.get("out_of_bounds", np.zeros(len(episodes.rewards), bool))
        table = {
            "steps": episodes.lengths.astype(np.int32),
            "return": episodes.returns,
            "_timed_out": episodes.timed_out,
            "_out_of_bounds": episodes.totals(outside.astype(np.int32)),
            "_fingerprint": (features * np.sqrt(np.arange(2, features.shape[1] + 2))).sum(axis=1),
        }
        for one in self.properties:
            table[one.text] = (
                _verdicts(one, episodes, paths)
                if isinstance(one, Property)
                else _values(one, episodes)
            )
        for name in episodes.signals:
            quantities = {f"{kind}({name})": EpisodeQuantity(kind, name) for kind in AGGREGATES}
            table |= {column: episodes.quantity(one) for column, one in quantities.items()}
        table |= self.monitor(episodes) if self.monitor else {}
        misfits, codes = self.meter(episodes) if self.meter else ({}, set())
        examples = [
            kept for one in formulas for kept in self._examples(one, table, episodes, paths)
        ]
        return Summary(table | misfits, paths, examples, codes)

    def _examples(
        self, prop: Property, table: Table, episodes: Episodes, paths: Paths
    ) -> Iterator[KeptExample]:
        """The first episode against a threshold, and with none the first of each outcome."""
        for outcome in [not prop.desired] if prop.requirement else [True, False]:
            for index in np.flatnonzero(table[prop.text] == outcome)[:1].tolist():
                episode, until = episodes[index], settled_at(prop.path, paths[index])
                codes = self.meter.coding.states_of(episode) if self.meter else None
                yield KeptExample(prop.text, outcome, index, example_of(episode, codes, until))


class Evidence:
    """The summaries of one policy's episodes so far.

    Args:
        kept: How many of the first episodes keep their paths.

    Attributes:
        examples: By a property's text, and whether the episode satisfied it.
        codes: The latent states that were met.
    """

    def __init__(self, kept: int) -> None:
        self.examples: dict[tuple[str, bool], KeptExample] = {}
        self.codes: set[int] = set()
        self._kept, self._count = kept, 0
        self._tables: list[Table] = []
        self._paths: list[Paths] = []

    def __len__(self) -> int:
        return self._count

    @property
    def table(self) -> Table:
        """A row for every episode."""
        if len(parts := self._tables) > 1:
            self._tables = [{name: np.concatenate([x[name] for x in parts]) for name in parts[0]}]
        return self._tables[0]

    @property
    def paths(self) -> Paths:
        """The paths that are kept."""
        if len(self._paths) > 1:
            self._paths = [Paths.concatenate(self._paths)]
        return self._paths[0]

    def add(self, summary: Summary) -> None:
        """Take in the next episodes."""
        for one in summary.examples:
            self.examples.setdefault(one[:2], one._replace(index=self._count + one.index))
        if self._count < self._kept or not self._paths:
            self._paths.append(summary.paths[: max(0, self._kept - self._count)])
        self._tables.append(summary.table)
        self.codes |= summary.codes
        self._count += len(summary.table["steps"])

    def cut(self, count: int) -> None:
        """Keep only the first `count` episodes."""
        if count < self._count:
            self._tables, self._paths = [rows_of(self.table, slice(count))], [self.paths[:count]]
            self.examples = {key: one for key, one in self.examples.items() if one.index < count}
            self._count = count

    def since(self, count: int) -> Summary:
        """All that came after the first `count` episodes."""
        later = (one for one in self.examples.values() if one.index >= count)
        examples = [one._replace(index=one.index - count) for one in later]
        table, paths = rows_of(self.table, slice(count, None)), self.paths
        return Summary(table, paths[min(count, len(paths)) :], examples, self.codes)


def rows_of(table: Table, rows: slice) -> Table:
    """Some rows of a table."""
    return {name: column[rows] for name, column in table.items()}


def table_to_arrays(table: Table) -> storage.Arrays:
    """A table as it is stored. Its names are users' text, so they name no part of the archive."""
    columns = {f"table.{index}": column for index, column in enumerate(table.values())}
    return {"table.names": np.array([*table], str), **columns}


def table_from_arrays(arrays: storage.Arrays) -> Table:
    """The inverse of `table_to_arrays`."""
    return {name: arrays[f"table.{i}"] for i, name in enumerate(arrays["table.names"].tolist())}


def _verdicts(prop: Property, episodes: Episodes, paths: Paths) -> np.ndarray:
    """Whether each episode satisfies it. Steps that a time limit cut off are never a success."""
    satisfied, needed = holds(prop.path, paths), steps_needed(prop.path)
    cut = episodes.timed_out & (episodes.lengths < needed)
    for index in np.flatnonzero(cut & (satisfied == prop.desired) if prop.requirement else cut):
        steps = episodes.lengths[index]
        if settled_at(prop.path, paths[index], is_cut=True) > steps:
            raise InputError(
                f"{prop.text.strip()} speaks of step {needed:,}, but a time limit cut the episode "
                f"of seed {episodes.seeds[index]} after {steps:,} steps. Lower the bound"
            )
    return satisfied


def _values(statistic: Statistic, episodes: Episodes) -> np.ndarray:
    """The statistic's quantity in each episode. One outside its declared range is refused."""
    values = episodes.quantity(statistic.quantity)
    if statistic.kind != "quantile":
        low, high = declared_range(statistic, episodes.signature)
        for index in np.flatnonzero(abs(values - values.clip(low, high)) > 1e-6 * (high - low)):
            raise InputError(
                f"{statistic.text.strip()} rests on the declared range ({low:g}, {high:g}), but "
                f"the episode of seed {episodes.seeds[index]} gave {values[index]:g}: widen it"
            )
    return values
