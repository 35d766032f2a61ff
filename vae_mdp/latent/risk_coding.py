"""The latent states of any policy: its labels, and free bits that tell how risky a state is."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from vae_mdp._support import storage
from vae_mdp._support.mlp import Mlp
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.codes import CodeLayout
from vae_mdp.latent.failures import failed, steps_to_failure
from vae_mdp.latent.nearby_actions import NearbyActions
from vae_mdp.latent.risk import Risk, View
from vae_mdp.policies.masks import masks_if_any
from vae_mdp.policies.policy import Inputs
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.tasks.signature import Signature

FREE_BITS = 15  # For all the requirements together.
_LEAST_TAIL = 0.002  # Of the safe episodes' states, the share above the last cut that they set.
_DECIMALS = 6


@dataclasses.dataclass(frozen=True)
class RiskCoding(Coding):
    """A coding whose free bits are the signs of some networks' outputs.

    Attributes:
        signature: That of the latent models, which is `view.model_signature`.
        view: What the networks read.
        networks: Their outputs, one network after another, give the free bits from the lowest.
    """

    view: View
    networks: tuple[Mlp, ...]

    @classmethod
    def of(cls, signature: Signature, networks: Sequence[Mlp]) -> "RiskCoding":
        """The coding for a task with this signature."""
        view = View.of(signature)
        return cls(view.model_signature, view, tuple(networks))

    @functools.cached_property
    def layout(self) -> CodeLayout:
        """Where the labels, the end bit and the free bits lie in a code."""
        free_bits = sum(network.outputs for network in self.networks)
        return CodeLayout(len(self.signature.label_names), free_bits)

    @property
    def signals(self) -> tuple[str, ...]:
        """The signals that stand in for the observation, if any do."""
        return self.view.signals

    @functools.cached_property
    def actions(self) -> NearbyActions:
        """What the latent actions stand for."""
        return NearbyActions(self.signature.actions)

    @property
    def action_count(self) -> int:
        """The number of latent actions."""
        return self.actions.count

    def seen(self, episodes: Episodes) -> np.ndarray:
        """[states, columns] The observations, or the signals that stand in for them."""
        return self.view.rows(episodes)

    def encode(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The codes of `seen` rows with these labels, if their episodes go on."""
        if not self.networks:
            return super().encode(rows, labels)
        features = self.signature.observations.features(rows)
        return self.layout.join(labels, np.hstack([one(features) > 0 for one in self.networks]))

    def instead_of(
        self, own: np.ndarray, latent_actions: np.ndarray, codes: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """The action rows that latent actions stand for, where the policy would take `own`."""
        return self.actions.rows(latent_actions, own)

    def allowed(self, inputs: Inputs, own: np.ndarray) -> np.ndarray | None:
        """Booleans [batch, latent actions] from the environment's masks, if it gives any."""
        masks = masks_if_any(inputs, self.signature.actions)
        return None if masks is None else self.actions.allowed(own, masks)

    def to_arrays(self) -> storage.Arrays:
        """The content of coding.npz."""
        arrays = {"networks": np.array(len(self.networks))}
        for index, network in enumerate(self.networks):
            arrays |= storage.prefixed(f"network{index}", network.to_arrays())
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], signature: Signature) -> "RiskCoding":
        """The inverse of `to_arrays`. Arrays that make no coding are a KeyError or ValueError."""
        parts = (storage.under(f"network{i}", dict(arrays)) for i in range(arrays["networks"]))
        coding = cls.of(signature, [*map(Mlp.from_arrays, parts)])
        if any(len(one.layers[0][0]) != len(coding.view.names) for one in coding.networks):
            raise ValueError("its networks do not fit the task")
        return coding


def scoring(risk: Risk, episodes: Episodes) -> Mlp:
    """The risk's score as a network of the observation alone, with one output.

    A code has no past. So what the formula remembers is fixed at what is usual shortly before a
    failure in these episodes. The refined model has a clock and a memory of its own.
    """
    network, (kernel, bias) = risk.network, risk.network.layers[0]
    if memory := risk.view.memory:
        near = steps_to_failure(risk.prop, episodes) <= risk.look_aheads[-1]
        usual = np.median(memory.along(episodes.paths_for([risk.prop]))[near], axis=0)
        first = kernel[: -len(usual)], bias + usual @ kernel[-len(usual) :]
        # A look-ahead that ends before the deadline says nothing, so only the longest is kept.
        last = network.layers[-1][0][:, -1:], network.layers[-1][1][-1:]
        return dataclasses.replace(network, layers=(first, *network.layers[1:-1], last))
    kernel, bias = network.layers[-1]
    return network.with_last_layer(kernel.mean(axis=1, keepdims=True), bias.mean(keepdims=True))


def levels(risk: Risk, episodes: Episodes, bits: int) -> Mlp:
    """Cut a risk into levels: a network whose output k is positive if the level is above k.

    Half of the cuts thin out towards the riskiest states of the episodes that do not fail. The
    others divide the states shortly before a failure evenly.

    Args:
        risk: The risk.
        episodes: Those that it was learnt from.
        bits: The most cuts. There are fewer if the risk takes few values.
    """
    network, view = scoring(risk, episodes), dataclasses.replace(risk.view, memory=None)
    scores = view.through(network, episodes, risk.prop)[:, 0].round(_DECIMALS)
    near = scores[steps_to_failure(risk.prop, episodes) <= risk.look_aheads[-1]]
    safe = scores[~failed(risk.prop, episodes).repeat(episodes.lengths + 1)]
    tails = np.geomspace(0.5, _LEAST_TAIL, bits // 2) if safe.size else np.empty(0)
    shares = np.linspace(0, 1, bits - len(tails) + 2)[1:-1]
    wanted = np.append(np.quantile(near, shares), [np.quantile(safe, 1 - x) for x in tails])
    # Midway between two scores, so that rounding cannot move a common observation across a cut.
    values = np.unique(scores)
    midpoints = (values[1:] + values[:-1]) / 2
    cuts = np.unique(midpoints[np.searchsorted(midpoints[:-1], wanted)]) if len(midpoints) else []
    kernel, bias = network.layers[-1]
    return network.with_last_layer(kernel.repeat(len(cuts), axis=1), bias - cuts)
