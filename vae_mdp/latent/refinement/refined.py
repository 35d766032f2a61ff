"""The refined model: its MDP, the map to its states, and what those states mean."""

import dataclasses
import json
from typing import Any

import numpy as np
from scipy import sparse

from vae_mdp._support import storage
from vae_mdp.latent.codes import distinct
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.latent.refinement.merging import GRAIN, alike
from vae_mdp.latent.refinement.partition import Partition, Problem
from vae_mdp.latent.refinement.state_map import StateMap, kept_columns
from vae_mdp.tasks.signature import Signature


@dataclasses.dataclass(frozen=True, eq=False)
class Refined:
    """A latent model whose states also hold a clock, a little memory and a cell.

    Attributes:
        mdp: The model. A state's code is the commonest of those it stands for, so codes repeat.
            A state has a choice for each latent action that the policy took there.
        state_map: Takes an episode so far to its state.
        visits: [states] How often the fitting episodes were in each.
        means: [states, kept columns] The mean observation in each.
        figures: How well it predicted episodes that had no part in making it, as plain data.
    """

    mdp: LatentMdp
    state_map: StateMap
    visits: np.ndarray
    means: np.ndarray
    figures: dict[str, Any]

    @classmethod
    def counted(cls, problem: Problem, partition: Partition, action_count: int) -> "Refined":
        """Count a model on all of a problem's episodes, merging the states that behave alike."""
        episodes, leaves = problem.episodes, partition.states
        groups = _merged(problem, leaves, partition.last_clock)
        codes = _commonest(groups[leaves], episodes.codes)
        order = np.argsort(codes, kind="stable")
        renumbered = np.argsort(order)[groups]
        states, state_map = renumbered[leaves], problem.state_map(partition)
        mdp = problem.counted(states, action_count=action_count)
        visits = np.bincount(states)
        means = [np.bincount(states, column) / visits for column in episodes.observations.T]
        return cls(
            dataclasses.replace(mdp, codes=codes[order]),
            dataclasses.replace(state_map, states=renumbered[state_map.states]),
            visits,
            np.column_stack(means).astype(np.float32),
            {},
        )

    def states_along(
        self, codes: np.ndarray, observations: np.ndarray, events: np.ndarray
    ) -> np.ndarray:
        """The states of one episode or its beginning, from arrays [T + 1, ...]."""
        return self.state_map.along(np.arange(len(codes)), codes, observations, events)

    def meanings(self) -> list[dict[str, Any]]:
        """What each state stands for, as plain data.

        Returns:
            For each state its "visits", "mean_observation" by column, usual latent "action"
            (None if no step follows) and "cases". An episode is in the state if it has the state's
            labels and events and meets one case: its "clock" lies in [first, last], and all the
            conditions under "memory", "bits" and "cell" hold.
        """
        signature, actions = self.mdp.signature, self.mdp.usual_actions.tolist()
        all_names = signature.column_names
        names = [all_names[column] for column in kept_columns(len(all_names))]
        return [
            {
                "visits": int(self.visits[state]),
                "mean_observation": dict(zip(names, self.means[state].tolist(), strict=True)),
                "action": None if actions[state] < 0 else actions[state],
                "cases": cases,
            }
            for state, cases in enumerate(self.state_map.cases(names, signature.horizon))
        ]

    def to_arrays(self) -> storage.Arrays:
        """All of it as plain arrays, for storage."""
        return {
            **self.mdp.to_arrays_with_events(),
            **storage.prefixed("map", self.state_map.to_arrays()),
            "visits": self.visits,
            "means": self.means,
            "figures": np.array(json.dumps(self.figures)),
        }

    @classmethod
    def from_arrays(cls, arrays: storage.Arrays, signature: Signature) -> "Refined":
        """The inverse of `to_arrays`. The events are those that it was refined with."""
        return cls(
            LatentMdp.from_arrays_with_events(arrays, signature),
            StateMap.from_arrays(storage.under("map", arrays)),
            arrays["visits"],
            arrays["means"],
            json.loads(str(arrays["figures"])),
        )


def _merged(problem: Problem, states: np.ndarray, last_clock: int) -> np.ndarray:
    """[states] A number that those share which no formula or reward can tell apart."""
    mdp = problem.counted(states)
    pattern_ids, layers = np.zeros((2, mdp.size), int)
    pattern_ids[states], layers[states] = problem.pattern_ids, problem.episodes.clocks
    layers = np.where(mdp.stopped, last_clock, layers.clip(max=last_clock))
    rewards = mdp.chain_rewards / (abs(mdp.chain_rewards).max() or 1)
    traits = np.column_stack([pattern_ids, np.round(rewards / GRAIN).astype(int)])
    return alike(mdp.chain, traits, layers)


def _commonest(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[groups] The value that occurs most in each."""
    unique, inverse, _ = distinct(values)
    counts = sparse.csr_array((np.ones(len(groups)), (groups, inverse)))
    return unique[counts.argmax(axis=1).ravel()]
