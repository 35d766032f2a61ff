"""The VAE's own Pbar and Rbar, and their explicit form on the states that were visited."""

import abc
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit

from vae_mdp._support.mlp import ACTIVATIONS, Mlp
from vae_mdp.latent.codes import CodeLayout, distinct, to_bits, to_signs
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.vae.controller import LatentPolicy

_MOST_STATES = 2048
_MOST_ENTRIES = 20_000_000
_LEAST_RELATIVE_PROBABILITY = 1e-4
_MOST_SWEEPS = 100
_MOST_SWEPT_ENTRIES = 300_000_000
_TINY = 1e-200


@dataclass(frozen=True)
class Dynamics(abc.ABC):
    """The VAE's frozen predictions of the next latent state and the reward.

    The networks that read a latent state have one head per latent action.
    """

    reward: Mlp
    layout: CodeLayout

    def log_probability(
        self, sources: np.ndarray, actions: np.ndarray, successors: np.ndarray
    ) -> np.ndarray:
        """The log-probability of each step between two codes, with nothing cut. All are [steps]."""
        bits = to_bits(successors, self.layout.bits)
        logits = self._step_logits(sources, actions, successors)
        return (bits * logits - np.logaddexp(0, logits)).sum(
            axis=1, where=self._counted(successors)
        )

    def rewards(self, codes: np.ndarray) -> np.ndarray:
        """The mean reward of each code and latent action: [codes, actions]."""
        return self.reward(to_signs(codes, self.layout.bits))

    @abc.abstractmethod
    def table(self, codes: np.ndarray) -> np.ndarray:
        """The transition probabilities among the given codes: [sources, actions, successors]."""

    @abc.abstractmethod
    def rescaled(self, table: np.ndarray, sources: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Make up for the codes that a table lacks, so that labels and the end keep their chances.

        Args:
            table: [sources * actions, successors].
            sources: The codes of its rows.
            codes: Those of its columns.
        """

    @abc.abstractmethod
    def _step_logits(
        self, sources: np.ndarray, actions: np.ndarray, successors: np.ndarray
    ) -> np.ndarray:
        """The logit of each bit of each step's successor: [steps, bits]."""

    def _counted(self, codes: np.ndarray) -> np.ndarray:
        """Which bits each code has, [batch, bits]. An end or a time-out has no free bits."""
        hard = np.arange(self.layout.bits) < self.layout.hard_bits
        return hard | ~self.layout.stopped(codes)[:, None]


@dataclass(frozen=True)
class IndependentDynamics(Dynamics):
    """The next labels and the end are independent, and so are the free bits given those."""

    label_transition: Mlp
    bit_transition: Mlp

    def table(self, codes: np.ndarray) -> np.ndarray:
        """Successors with the same labels share their logits."""
        table = np.empty((len(codes), self.reward.outputs, len(codes)))
        patterns = self.layout.hard_part(codes)
        for pattern in np.unique(patterns):
            bits = to_bits(codes[patterns == pattern], self.layout.bits)
            counted = self._counted(np.array([pattern]))[0]
            logits = self._logits(codes, np.full(len(codes), pattern))[..., counted]
            normalizer = np.logaddexp(0, logits).sum(axis=2, keepdims=True)
            table[..., patterns == pattern] = logits @ bits[:, counted].T - normalizer
        return np.exp(table.clip(min=-700))

    def rescaled(self, table: np.ndarray, sources: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Each label, and the end, keeps its own chance."""
        logits = self.label_transition(to_signs(sources, self.layout.bits))
        wanted = expit(logits).reshape(-1, self.layout.hard_bits)
        return with_marginals(table, self.layout.hard_part(codes), wanted)

    def _step_logits(
        self, sources: np.ndarray, actions: np.ndarray, successors: np.ndarray
    ) -> np.ndarray:
        return self._logits(sources, successors)[np.arange(len(sources)), actions]

    def _logits(self, sources: np.ndarray, successors: np.ndarray) -> np.ndarray:
        """[batch, actions, bits]. The free bits are conditioned on the successor's labels."""
        state, labels = (
            to_signs(sources, self.layout.bits),
            to_signs(successors, self.layout.hard_bits),
        )
        parts = self.label_transition(state), self.bit_transition(np.hstack([state, labels]))
        return np.concatenate([p.reshape(len(state), self.reward.outputs, -1) for p in parts], 2)


@dataclass(frozen=True)
class AutoregressiveDynamics(Dynamics):
    """Each bit depends on those before it. `vae.model.autoregression` is the same in TensorFlow."""

    transition: Mlp
    autoregression: Mlp

    def table(self, codes: np.ndarray) -> np.ndarray:
        """Successors that begin with the same bits share the work on those."""
        table = self._first_bits(codes, codes, self.layout.bits)
        return table.reshape(len(codes), self.reward.outputs, len(codes))

    def rescaled(self, table: np.ndarray, sources: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Each combination of labels and the end that occurs keeps its chance."""
        patterns, groups = np.unique(self.layout.hard_part(codes), return_inverse=True)
        table = table + _TINY
        totals = table @ sparse.csr_array(np.eye(len(patterns))[groups])
        wanted = self._first_bits(sources, patterns, self.layout.hard_bits)
        return table * (wanted / totals)[:, groups]

    def _step_logits(
        self, sources: np.ndarray, actions: np.ndarray, successors: np.ndarray
    ) -> np.ndarray:
        contexts = self._contexts(sources)[np.arange(len(sources)), actions]
        bits = range(self.layout.bits)
        return np.column_stack([self._logit(contexts + self._read(successors, i), i) for i in bits])

    def _first_bits(self, sources: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
        """The chance of each code's first `count` bits: [sources * actions, codes]."""
        contexts = np.concatenate(self._contexts(sources))
        logs = np.zeros((len(contexts), len(codes)))
        for bit, counted in enumerate(self._counted(codes).T[:count]):
            beginnings, which = np.unique(codes % (1 << bit), return_inverse=True)
            read = self._read(beginnings, bit)
            side = (codes >> bit) & 1
            columns = np.where(counted, which + side * len(beginnings), -1)
            for row, context in zip(logs, contexts, strict=True):
                logits = self._logit(context + read, bit)
                row += np.concatenate([log_expit(-logits), log_expit(logits), [0]])[columns]
        return np.exp(logs.clip(min=-700))

    def _contexts(self, sources: np.ndarray) -> np.ndarray:
        """What a state and an action add to the hidden layer: [sources, actions, hidden]."""
        heads = self.transition(to_signs(sources, self.layout.bits))
        return heads.reshape(len(sources), self.reward.outputs, -1)

    def _read(self, codes: np.ndarray, bit: int) -> np.ndarray:
        """What the bits before `bit` add to the hidden layer: [codes, hidden]."""
        kernel, bias = self.autoregression.layers[0]
        return to_signs(codes, bit) @ kernel[:bit] + bias

    def _logit(self, totals: np.ndarray, bit: int) -> np.ndarray:
        kernel, bias = self.autoregression.layers[1]
        return (
            ACTIVATIONS[self.autoregression.activation](totals) @ kernel[:, bit].copy() + bias[bit]
        )


def network_model(
    dynamics: Dynamics, policy: LatentPolicy, counted: LatentMdp, visits: np.ndarray
) -> tuple[LatentMdp, float]:
    """The network's MDP on the most visited states, with every action, and the mass cut off.

    That mass is the mean, over the controller's steps, of what renormalising had to make up.
    """
    count = policy.action_count
    most = min(_MOST_STATES, int((_MOST_ENTRIES / count) ** 0.5))
    # An episode visits its start and its end only once, and the model cannot do without them.
    kept = np.sort(np.lexsort((-visits, (counted.start == 0) & ~counted.stopped))[:most])
    codes, live = counted.codes[kept], np.flatnonzero(~counted.stopped[kept])
    table = dynamics.table(codes)[live].reshape(-1, len(codes))
    # The network has one bit for an end and a time-out. Their visits share its probability out.
    stops = np.flatnonzero(counted.stopped[kept])
    groups, seen = distinct(dynamics.layout.hard_part(codes[stops]))[1], visits[kept][stops]
    table[:, stops] *= seen / np.bincount(groups, seen)[groups]
    mass, weights = table.sum(axis=1), policy.probabilities(codes[live]).ravel()
    table = dynamics.rescaled(table, codes[live], codes)
    table[table < _LEAST_RELATIVE_PROBABILITY * table.max(axis=1, keepdims=True)] = 0
    mdp = LatentMdp(
        counted.signature,
        count,
        codes,
        start=counted.start[kept] / counted.start[kept].sum(),
        choices=(live[:, None] * count + np.arange(count)).ravel(),
        transitions=sparse.csr_array(table / table.sum(axis=1, keepdims=True)),
        rewards=dynamics.rewards(codes[live]).ravel().clip(*counted.signature.reward_range),
        policy=weights,
    )
    covered = (visits[kept][live].repeat(count) * weights) @ mass
    return mdp, max(0.0, 1 - float(covered / visits[~counted.stopped].sum()))


def with_marginals(table: np.ndarray, hard_parts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Rescale rows to sum to 1, and to give each label and the end their wanted probabilities.

    The network predicts those bits independently. Where two always change together, such as a goal
    and the end, most of their probability falls on states that do not exist, and plain
    renormalising would turn it into waiting. This is iterative proportional fitting. If the states
    allow no exact fit, the end bit, which comes last, is the one that is met.

    Args:
        table: Positive numbers, [rows, successors].
        hard_parts: Each successor's code without its free bits, [successors].
        wanted: [rows, hard bits].
    """
    patterns, groups = np.unique(hard_parts, return_inverse=True)
    table = table + _TINY
    totals = table @ sparse.csr_array(np.eye(len(patterns))[groups])
    shares, bits = totals / totals.sum(axis=1, keepdims=True), to_bits(patterns, wanted.shape[1])
    varying = np.flatnonzero(bits.any(axis=0) & ~bits.all(axis=0))
    for _ in range(np.clip(_MOST_SWEPT_ENTRIES // (len(table) * bits.size), 2, _MOST_SWEEPS)):
        for bit in varying:
            for side, share in (
                (bits[:, bit], wanted[:, bit]),
                (~bits[:, bit], 1 - wanted[:, bit]),
            ):
                shares[:, side] *= (share / (shares @ side + _TINY))[:, None]
            shares += _TINY
    return table * (shares / totals)[:, groups]
