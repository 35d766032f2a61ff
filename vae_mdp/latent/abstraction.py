"""Abstractions, which give every state of an episode a number. Latent MDPs are counted on those."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.latent.codes import CodeLayout, to_codes
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.latent.nearby_actions import NearbyActions
from vae_mdp.latent.regions import Regions
from vae_mdp.policies.policy import Inputs
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.tasks.signature import Signature

# The extras in which a policy that works on codes anyway records them, with its latent actions.
CODE, LATENT_ACTION = "code", "latent_action"


class UsualActions(NamedTuple):
    """For each state of a model, what is most often done there."""

    latent: np.ndarray  # -1 where nothing is known.
    chances: np.ndarray
    rows: list[list[float] | None]  # None where the latent action does not tell the action.


class Abstraction(abc.ABC):
    """Episodes in, state numbers out: by a `Coding`, or by cells that split a coding's states."""

    @abc.abstractmethod
    def states_of(self, episodes: Episodes) -> np.ndarray:
        """The number of every state of the episodes: [states]."""


@dataclasses.dataclass(frozen=True)
class Coding(Abstraction):
    """The abstraction by labels, for any policy. Its numbers are the codes of a `CodeLayout`.

    Its latent actions are those of a Discrete space. Any other space has just one. A subclass,
    such as the VAE's, adds free bits to the codes, and may have latent actions of its own.
    """

    signature: Signature

    @property
    def layout(self) -> CodeLayout:
        """Where the labels, the end bit and the free bits lie in a code."""
        return CodeLayout(len(self.signature.label_names))

    @property
    def action_count(self) -> int:
        """The number of latent actions."""
        actions = NearbyActions(self.signature.actions)
        return actions.count if actions.are_choices else 1

    @property
    def signals(self) -> tuple[str, ...]:
        """The signals that stand in for the observation, if any do."""
        return ()

    def seen(self, episodes: Episodes) -> np.ndarray:
        """[states, columns] The rows that `encode` takes, and that cells may test."""
        return episodes.observations

    def encode(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The codes of observation rows with these labels, if their episodes go on."""
        return to_codes(labels)

    def decode(self, codes: np.ndarray, latent_actions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The action rows that latent actions stand for, at observation rows with these codes."""
        if not self.signature.actions.discrete:
            raise InputError("exploring actions that are not Discrete takes a controller")
        return latent_actions[:, None] + self.signature.actions.start

    def instead_of(
        self, own: np.ndarray, latent_actions: np.ndarray, codes: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Like `decode`, where the policy would take the action rows `own`."""
        return self.decode(codes, latent_actions, rows)

    def allowed(self, inputs: Inputs, own: np.ndarray) -> np.ndarray | None:
        """Booleans [batch, latent actions] if not all may be taken. A controller knows no masks."""
        return None

    def latent_actions_of(self, actions: np.ndarray) -> np.ndarray:
        """The latent actions [batch] of the policy's own action rows."""
        return NearbyActions(self.signature.actions).of_own(actions)

    def usual_actions(self, mdp: LatentMdp, regions: Regions) -> UsualActions:
        """What the policy does in each state of a model, as far as its counts tell."""
        space, latent = self.signature.actions, mdp.usual_actions
        shares = np.zeros(mdp.size)
        np.maximum.at(shares, mdp.choice_states, mdp.policy)
        is_known = NearbyActions(space).are_choices
        rows = [[x + space.start] if is_known and x >= 0 else None for x in latent.tolist()]
        return UsualActions(latent, shares, rows)

    def encode_steps(
        self,
        rows: np.ndarray,
        labels: np.ndarray,
        actions: np.ndarray,
        extras: Mapping[str, np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The codes and latent actions of some steps, given the policy's actions and extras.

        Args:
            rows: [steps, observation size] What the policy saw.
            labels: Those of the rows.
            actions: [steps, action size] What it did.
            extras: What it recorded besides, which a subclass may read the answer from.
        """
        if LATENT_ACTION in extras:
            return self.encode(rows, labels), extras[LATENT_ACTION]
        return self.encode(rows, labels), self.latent_actions_of(actions)

    def states_of(self, episodes: Episodes) -> np.ndarray:
        """The code of every state of the episodes: [states]."""
        return self.coded(episodes).codes

    def coded(self, episodes: Episodes, observations: np.ndarray | None = None) -> Episodes:
        """The episodes as a latent model sees them: with `codes`, and latent `actions` [steps].

        Args:
            episodes: As they were played.
            observations: [states, any] What to keep of the observations. Default: nothing.
        """
        rows, labels = self.seen(episodes), episodes.labels
        sources, last = episodes.sources, episodes.last_states
        codes = np.empty(len(rows), np.int64)
        codes[sources], actions = self.encode_steps(
            rows[sources], labels[sources], episodes.actions, episodes.extras
        )
        final = self.encode(rows[last], labels[last])
        codes[last] = np.select(
            [episodes.terminated, episodes.timed_out],
            [self.layout.as_ended(final), self.layout.as_timed_out(final)],
            final,
        )
        kept = np.empty((len(rows), 0)) if observations is None else observations
        return dataclasses.replace(
            episodes, observations=kept, actions=actions, extras={}, codes=codes
        )
