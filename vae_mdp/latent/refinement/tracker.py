"""Follows a running episode through the refined model, to read off the risk from here."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from vae_mdp._support.validation import suggestion
from vae_mdp.errors import InputError
from vae_mdp.latent import values
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.checking.predictions import why_unknown
from vae_mdp.latent.refinement.battery import truth_tables
from vae_mdp.latent.refinement.hits import predict_hits
from vae_mdp.latent.refinement.patterns import facts_of
from vae_mdp.latent.refinement.refined import Refined
from vae_mdp.latent.risk import signal_rows
from vae_mdp.logic.events import in_first_state
from vae_mdp.logic.formulas import Not
from vae_mdp.logic.parser import parse
from vae_mdp.logic.properties import Reach, single_until
from vae_mdp.tasks.task import Task, signature_of, truths

_MOST_TABLE_ENTRIES = 64_000_000
_MOST_TABLES = 4


class EpisodeTracker:
    """Holds the refined state of one episode. Call `reset`, and then `step` after every step.

    Args:
        refined: The model.
        coding: Gives the codes that the model was refined from.
        task: Gives the labels.
    """

    def __init__(self, refined: Refined, coding: Coding, task: Task) -> None:
        self._map, self._mdp = refined.state_map, refined.mdp
        self._coding, self._task = coding, task
        self._undecided = np.ones((1, len(self._map.memory)), bool)
        self._state: int | None = None
        self._clock, self._ended = 0, False
        self._atoms: dict[str, np.ndarray] = {}
        self._table = functools.lru_cache(_MOST_TABLES)(self._tabulate)

    @property
    def state(self) -> int:
        """The current state, numbered as in exports."""
        if self._state is None:
            raise InputError("the tracker has no episode: call reset with its first observation")
        return self._state

    @property
    def steps_left(self) -> int:
        """The steps until the horizon."""
        return self._mdp.signature.horizon - self._clock

    def reset(self, observation: Any) -> int:
        """Begin an episode with its first observation, and return its state."""
        return self._enter(observation, 0, False, [], dict.fromkeys(self._coding.signals, 0.0))

    def step(
        self,
        observation: Any,
        ended: bool = False,
        events: Iterable[str] = (),
        signals: Mapping[str, float] | None = None,
    ) -> int:
        """Take in one step of the environment, and return the state that it leads to.

        Args:
            observation: The one that the step returned, not a batch.
            ended: Whether the environment terminated the episode. A time limit does not count.
            events: The names of the events that hold after this step.
            signals: This step's, by name. They are needed only where they stand in for an image.

        Raises:
            InputError: The episode has not begun or is over, an event is unknown, or a signal
                that is needed is missing.
        """
        if self._state is None or self._ended or not self.steps_left:
            raise InputError("the episode is over, or has not begun: call reset to begin one")
        names = [events] if isinstance(events, str) else list(events)
        return self._enter(observation, self._clock + 1, bool(ended), names, signals or {})

    def predict(self, text: str) -> float:
        """Predict a property for the rest of the episode. It is no guarantee.

        Args:
            text: One F, G or U in PRISM's syntax, such as 'P=? [F<=20 "fell"]'. Its steps count
                from now, and it does not look back.

        Returns:
            The refined model's probability, if the policy goes on acting.

        Raises:
            InputError: The formula is nested, malformed or about a signal, or no episode has begun.
        """
        prop = parse(text, self._mdp.signature)
        if reason := why_unknown(prop.path, self._mdp):
            raise InputError(f"the tracker cannot predict {text}: {reason}")
        if not (until := single_until(prop.path)) or until.first:
            raise InputError(f"the tracker takes one plain F, G or U, not {text}")
        steps = self.steps_left if until.last is None else min(until.last, self.steps_left)
        chance = min(1.0, self._chance(self.state, Reach(until.constraint, until.target), steps))
        return 1 - chance if isinstance(prop.path, Not) else chance

    def _chance(self, state: int, reach: Reach, steps: int) -> float:
        """Look the answer up if a table for all states and steps fits, and else run forwards."""
        # The present is judged by its own atoms, which a state that stands in for it may lack.
        now = reach if self._clock else Reach(*map(in_first_state, reach))
        undecided, satisfied = (table.item() for table in truth_tables([now], self._atoms))
        if self._ended or not undecided or not steps:
            return float(satisfied)
        mdp, successors = self._mdp, self._mdp.chain[[state]]
        if mdp.size * mdp.signature.horizon <= _MOST_TABLE_ENTRIES:
            return float(successors.data @ self._table(reach)[steps - 1, successors.indices])
        start, tables = successors.toarray()[0], truth_tables([reach], values.columns_of(mdp))
        return float(predict_hits(start, mdp.chain, np.arange(mdp.size), *tables, steps - 1).sum())

    def _tabulate(self, reach: Reach) -> np.ndarray:
        """[horizon, states] The chance of a formula, with each number of steps left."""
        waits, targets = truth_tables([reach], values.columns_of(self._mdp))
        rows = values.reachability(self._mdp, waits[:, 0], targets[:, 0])
        return np.fromiter(rows, (np.float32, (self._mdp.size,)), self._mdp.signature.horizon)

    def _signal_row(self, signals: Mapping[str, float], clock: int) -> np.ndarray:
        values = np.array([[signals.get(name, np.nan) for name in self._coding.signals]], float)
        if np.isnan(values).any():
            names = ", ".join(self._coding.signals)
            raise InputError(f"this model reads signals, not images: pass signals= with {names}")
        return signal_rows(values, np.array([clock]))

    def _enter(
        self,
        observation: Any,
        clock: int,
        ended: bool,
        events: list[str],
        signals: Mapping[str, float],
    ) -> int:
        signature, known = self._mdp.signature, self._mdp.signature.event_names
        for name in events:
            if name not in known:
                raise InputError(f"the model has no event {name!r}.{suggestion(str(name), known)}")
        observed = signature_of(self._task).observations.observed([observation])
        rows = self._signal_row(signals, clock) if self._coding.signals else observed.rows
        codes = self._coding.encode(
            rows, truths("label", self._task.labels, observed.for_labels, 1)
        )
        codes = self._mdp.layout.as_ended(codes) if ended else codes
        happened = np.array([[name in events for name in known]], bool)
        facts = facts_of(self._mdp.layout, codes, happened)
        pattern_ids = self._map.pattern_ids(facts)
        self._undecided = (self._undecided | (clock == 0)) & self._map.waits[pattern_ids]
        self._clock, self._ended = clock, ended
        self._atoms = dict(zip(signature.atom_names, facts.T, strict=False))
        where = pattern_ids, np.array([clock]), codes, rows, self._undecided
        self._state = int(self._map.at(*where)[0])
        return self._state
