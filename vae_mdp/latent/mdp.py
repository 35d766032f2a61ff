"""The explicit, sparse latent MDP."""

import dataclasses
import functools

import numpy as np
from scipy import sparse

from vae_mdp._support.storage import Arrays, prefixed, under
from vae_mdp.latent.codes import CodeLayout, positions
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.tasks.signature import Signature

_DENSE = ("codes", "start", "choices", "rewards", "policy")


@dataclasses.dataclass(frozen=True, eq=False)
class LatentMdp:
    """A choice is a state with one of its actions. A state with no choice loops, unrewarded.

    Attributes:
        codes: [states] The code of each state, ascending.
        start: [states] The start distribution.
        choices: [choices] state * action_count + action, ascending.
        transitions: [choices, states] Pbar.
        rewards: [choices] Rbar, in the environment's units.
        policy: [choices] The probability that the policy takes each choice in its state.
        events: [states, events] Which of the signature's events hold. None if it has none.
    """

    signature: Signature
    action_count: int
    codes: np.ndarray
    start: np.ndarray
    choices: np.ndarray
    transitions: sparse.csr_array
    rewards: np.ndarray
    policy: np.ndarray
    events: np.ndarray | None = None

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.codes)

    @property
    def layout(self) -> CodeLayout:
        """Reads the labels and the end bit of the codes."""
        return CodeLayout(len(self.signature.label_names))

    @property
    def labels(self) -> np.ndarray:
        """Which labels hold in each state: [states, labels]."""
        return self.layout.labels(self.codes)

    @property
    def ended(self) -> np.ndarray:
        """Whether the environment terminated in each state."""
        return self.layout.ended(self.codes)

    @property
    def stopped(self) -> np.ndarray:
        """Whether no step follows each state: it is an end, or a time-out before the horizon."""
        return self.layout.stopped(self.codes)

    @property
    def atoms(self) -> np.ndarray:
        """Booleans [states, atoms], in the order of the signature's `atom_names`."""
        return self.signature.atoms(self.labels, self._event_columns, self.ended)

    @property
    def _event_columns(self) -> np.ndarray:
        return np.zeros((self.size, 0), bool) if self.events is None else self.events

    @property
    def choice_states(self) -> np.ndarray:
        """The state that each choice belongs to."""
        return self.choices // self.action_count

    @property
    def usual_actions(self) -> np.ndarray:
        """[states] The latent action that is taken most, or -1 if no step follows."""
        actions, order = np.full(self.size, -1), np.argsort(-self.policy, kind="stable")
        states, first = np.unique(self.choice_states[order], return_index=True)
        actions[states] = self.choices[order[first]] % self.action_count
        return actions

    @functools.cached_property
    def chain(self) -> sparse.csr_array:
        """[states, states] The Markov chain that the policy induces."""
        idle = np.bincount(self.choice_states, minlength=self.size) == 0
        loops = sparse.diags_array(idle.astype(float))
        chain = sparse.csr_array(self._mixing @ self.transitions + loops)
        chain.eliminate_zeros()
        chain.sort_indices()
        return chain

    @property
    def chain_rewards(self) -> np.ndarray:
        """The mean reward of a step from each state, under the policy."""
        return self._mixing @ self.rewards

    @property
    def _mixing(self) -> sparse.csr_array:
        where = (self.choice_states, np.arange(len(self.choices)))
        return sparse.csr_array((self.policy, where), shape=(self.size, len(self.choices)))

    def states_of(self, codes: np.ndarray) -> np.ndarray:
        """Each code's state, or -1 if it was never seen."""
        return positions(self.codes, codes)

    def has_edges(self, sources: np.ndarray, successors: np.ndarray) -> np.ndarray:
        """Whether the chain's graph has each step, given as two states. -1 is an unseen one."""
        return (sources >= 0) & (successors >= 0) & (self.chain[sources, successors] > 0)

    def local_losses(self, episodes: Episodes) -> np.ndarray:
        """The summands of Lemma 3.4, [2, steps]: 1 - Pbar, and |r - Rbar| with rewards in +-1/2.

        The episodes are coded. Pbar and Rbar are 0 for a choice that was never seen.
        """
        states = self.states_of(episodes.codes)
        sources, successors = states[episodes.sources], states[episodes.sources + 1]
        choices = positions(self.choices, sources * self.action_count + episodes.actions)
        known = (choices >= 0) & (successors >= 0)
        probabilities = np.where(known, self.transitions[choices, successors], 0)
        reward_errors = abs(episodes.rewards - np.where(choices >= 0, self.rewards[choices], 0))
        return np.stack([1 - probabilities, reward_errors / self.signature.reward_scale]).clip(0, 1)

    def to_arrays(self) -> Arrays:
        """The arrays to store. The signature and the events are not among them."""
        matrix = {name: getattr(self.transitions, name) for name in ("data", "indices", "indptr")}
        dense = {name: getattr(self, name) for name in _DENSE}
        return {"action_count": np.array(self.action_count), **dense, **matrix}

    @classmethod
    def from_arrays(cls, arrays: Arrays, signature: Signature) -> "LatentMdp":
        """The inverse of `to_arrays`."""
        shape = len(arrays["choices"]), len(arrays["codes"])
        matrix = sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), shape)
        dense = {name: arrays[name] for name in _DENSE}
        return cls(signature, int(arrays["action_count"]), transitions=matrix, **dense)

    def to_arrays_with_events(self) -> Arrays:
        """The arrays of a model that has a file, and events, of its own."""
        names = np.array(self.signature.event_names, str)
        events = {"events": self._event_columns, "event_names": names}
        return prefixed("mdp", self.to_arrays()) | events

    @classmethod
    def from_arrays_with_events(cls, arrays: Arrays, signature: Signature) -> "LatentMdp":
        """The inverse of `to_arrays_with_events`. The stored events replace the signature's."""
        own = dataclasses.replace(signature, event_names=tuple(arrays["event_names"].tolist()))
        mdp = cls.from_arrays(under("mdp", arrays), own)
        return dataclasses.replace(mdp, events=arrays["events"])
