"""The frozen controller: phi, the latent policy and psi, in float64."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from vae_mdp._support import storage
from vae_mdp._support.mlp import Mlp
from vae_mdp.errors import InputError
from vae_mdp.latent.abstraction import CODE, LATENT_ACTION, Coding, UsualActions
from vae_mdp.latent.codes import CodeLayout, positions, to_signs
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.latent.regions import Regions
from vae_mdp.policies.policy import Decision, Inputs, Policy
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import Task, label_bits

_MOST_TABLED_NUMBERS = 1 << 22


@dataclass(frozen=True)
class LatentPolicy(Coding):
    """All of the controller but the label functions. It has an action for every code."""

    encoder: Mlp
    policy: Mlp
    decoder: Mlp | None  # psi, unless actions are Discrete: each head's action, or its logits.
    greedy: bool
    gain: Mlp | None = None  # What an affine psi adds: [action size, `gain_columns` and 1].

    @functools.cached_property
    def gain_columns(self) -> np.ndarray:
        """The columns of an observation that an affine action reads: all but the discrete ones."""
        observations = self.signature.observations
        return observations.feature_map[0][observations.copied_features]

    @property
    def manner(self) -> str:
        """How it picks its latent action: "greedy" or "sampling"."""
        return "greedy" if self.greedy else "sampling"

    @property
    def networks(self) -> dict[str, Mlp]:
        """Those that it has, by name."""
        names = "encoder", "policy", "decoder", "gain"
        return {name: network for name in names if (network := getattr(self, name))}

    @functools.cached_property
    def layout(self) -> CodeLayout:
        """Where the labels, the end bit and the free bits lie in a code."""
        return CodeLayout(len(self.signature.label_names), self.encoder.outputs)

    @property
    def bits(self) -> int:
        """The length of a code."""
        return self.layout.bits

    @property
    def action_count(self) -> int:
        """The number of latent actions."""
        return self.policy.outputs

    def encode(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The mode of phi, for observations that do not end their episode."""
        free = self.encoder(self.signature.observations.features(rows)) > 0
        return self.layout.join(labels, free)

    def encode_steps(
        self,
        rows: np.ndarray,
        labels: np.ndarray,
        actions: np.ndarray,
        extras: Mapping[str, np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The controller records its codes and latent actions, so only others' are worked out."""
        if CODE in extras:
            return extras[CODE], extras[LATENT_ACTION]
        return super().encode_steps(rows, labels, actions, extras)

    def probabilities(self, codes: np.ndarray) -> np.ndarray:
        """How likely each latent action is in each code: [batch, latent actions]."""
        logits = self.policy(to_signs(codes, self.bits))
        if self.greedy:
            return np.eye(self.action_count)[logits.argmax(axis=1)]
        return softmax(logits, axis=1)

    def choose(self, codes: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """The latent action, by inverting the distribution function at `uniforms` [batch]."""
        return (self.probabilities(codes).cumsum(axis=1)[:, :-1] <= uniforms[:, None]).sum(axis=1)

    def decode(self, codes: np.ndarray, latent_actions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The action rows that latent actions stand for at these observations: the mode of psi."""
        if self.decoder is None:
            return super().decode(codes, latent_actions, rows)
        return self.action_table(codes, rows)[np.arange(len(codes)), latent_actions]

    def usual_actions(self, mdp: LatentMdp, regions: Regions) -> UsualActions:
        """What the controller does in each state's code: if affine, at its mean observation."""
        chances, found = self.probabilities(mdp.codes), positions(regions.codes, mdp.codes)
        latent = chances.argmax(axis=1)
        actions = self.decode(mdp.codes, latent, regions.mean[found]).tolist()
        rows = [None if self.gain and at < 0 else x for at, x in zip(found, actions, strict=True)]
        return UsualActions(latent, chances.max(axis=1), rows)

    def action_table(self, codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """What every latent action stands for: [batch, latent actions, size].

        Only an affine action reads the observation `rows` besides their codes.
        """
        actions = self.signature.actions
        shape = len(codes), self.action_count, actions.size
        if self.decoder is None:
            return np.broadcast_to(actions.start + np.arange(self.action_count)[:, None], shape)
        signs = to_signs(codes, self.bits)
        if actions.factored:
            logits = self.decoder(signs).reshape(*shape, actions.choices.shape[1])
            return actions.bounds[0] + logits.argmax(axis=3)
        table = self.decoder(signs).reshape(shape)
        if self.gain:
            gains = self.gain(signs).reshape(len(codes), actions.size, len(self.gain_columns) + 1)
            slopes = np.einsum("bac,bc->ba", gains[..., :-1], rows[:, self.gain_columns])
            table += (slopes + gains[..., -1])[:, None]
        return table.clip(*actions.bounds)

    def to_arrays(self) -> storage.Arrays:
        """The content of controller.npz."""
        arrays = {"greedy": np.array(self.greedy)}
        for name, network in self.networks.items():
            arrays |= storage.prefixed(name, network.to_arrays())
        return arrays

    @classmethod
    def from_arrays(cls, arrays: storage.Arrays, signature: Signature) -> "LatentPolicy":
        """The inverse of `to_arrays`."""

        def network(name: str) -> Mlp:
            return Mlp.from_arrays(storage.under(name, arrays))

        decoder = None if signature.actions.discrete else network("decoder")
        gain = network("gain") if storage.under("gain", arrays) else None
        greedy = bool(arrays["greedy"])
        return cls(signature, network("encoder"), network("policy"), decoder, greedy, gain)


class ControllerActor(Policy):
    """Plays the controller, and records each step's "code" and "latent_action".

    Unless the action is affine it depends on the code alone, so each code's result is kept.
    """

    def __init__(self, policy: LatentPolicy, task: Task, sha256: str | None = None) -> None:
        self._policy, self.controller = policy, Controller(policy, task)
        self.signature, self.sha256 = policy.signature, sha256
        self.description = f"the {policy.manner} controller"
        shape = 1 << policy.bits, policy.action_count, policy.signature.actions.size
        self._tabled = math.prod(shape) <= _MOST_TABLED_NUMBERS and not policy.gain
        if self._tabled:
            self._known = np.zeros(shape[0], bool)
            self._totals, self._actions = np.empty((shape[0], shape[1] - 1)), np.empty(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._policy, self.controller.task, self.sha256)

    def act(self, inputs: Inputs, state: np.ndarray | None) -> Decision:
        """Encode the observations, and take their codes' actions."""
        policy, rows = self._policy, inputs.observed.rows
        codes = self.controller.encode(rows)
        uniforms = np.zeros((len(codes), 1)) if policy.greedy else inputs.draw()
        if self._tabled:
            if not (known := self._known[codes]).all():
                self._learn(codes[~known], rows[~known])
            chosen = (self._totals[codes] <= uniforms[:, :1]).sum(axis=1)
            actions = self._actions[codes, chosen]
        else:
            chosen = policy.choose(codes, uniforms[:, 0])
            actions = policy.decode(codes, chosen, rows)
        return Decision(
            self.signature.actions.typed(actions), None, {CODE: codes, LATENT_ACTION: chosen}
        )

    def _learn(self, codes: np.ndarray, rows: np.ndarray) -> None:
        codes, firsts = np.unique(codes, return_index=True)
        self._totals[codes] = self._policy.probabilities(codes).cumsum(axis=1)[:, :-1]
        self._actions[codes] = self._policy.action_table(codes, rows[firsts])
        self._known[codes] = True


@dataclass(frozen=True)
class Controller:
    """The distilled policy. Call it with a batch of observations to get a batch of actions.

    Attributes:
        policy: The frozen networks.
        task: The task whose label functions it reads.
        sha256: The hash of the file that it was read from.
    """

    policy: LatentPolicy
    task: Task
    sha256: str | None = None

    def __call__(self, observations: Any, rng: np.random.Generator | None = None) -> np.ndarray:
        """Choose an action for each observation.

        Args:
            observations: A batch in the observation space's structure, such as [batch, 4].
            rng: The source of randomness, if the controller samples its latent action.

        Returns:
            Actions [batch, ...], in the action space's shape and type.

        Raises:
            InputError: The batch has another shape, or holds a NaN or an infinity.
        """
        rows = self._rows(observations)
        uniforms = np.random.default_rng(rng).random((len(rows), 1))
        return self.policy.signature.actions.unflatten(self.act(rows, uniforms))

    def latent_states(self, observations: Any) -> np.ndarray:
        """Find the latent state of each observation.

        Args:
            observations: A batch in the observation space's structure.

        Returns:
            Integer codes [batch]. From the lowest bit: the labels, the end bit, the free bits.

        Raises:
            InputError: The batch has another shape, or holds a NaN or an infinity.
        """
        return self.encode(self._rows(observations))

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """The codes of flat observation rows [batch, size], unchecked."""
        return self.policy.encode(rows, label_bits(self.task, rows))

    @functools.cached_property
    def act(self) -> ControllerActor:
        """The controller on flat rows, as episodes play it."""
        return ControllerActor(self.policy, self.task)

    def _rows(self, observations: Any) -> np.ndarray:
        rows = self.policy.signature.observations.flatten(observations)
        if not np.isfinite(rows).all():
            raise InputError("the controller was given a NaN or infinite observation")
        return rows
