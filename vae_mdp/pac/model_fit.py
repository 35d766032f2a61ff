"""How closely fresh episodes follow the counted latent MDP: the paper's losses, and value gaps."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vae_mdp.latent import values
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.checking import predictions
from vae_mdp.latent.codes import positions
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.latent.nearby_actions import NearbyActions
from vae_mdp.logic.paths import discounted_reach
from vae_mdp.logic.properties import Property
from vae_mdp.pac import paper_bounds
from vae_mdp.pac.claims import PaperBound, PaperBounds, UpperBound
from vae_mdp.pac.intervals import Confidence, binomial_upper
from vae_mdp.pac.means import betting_upper_bound
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.controller import LatentPolicy

_THEOREM_EPSILON = 0.01


@dataclass(frozen=True)
class FitMeter:
    """Holds a policy's episodes against the MDP that was counted on earlier ones."""

    mdp: LatentMdp
    coding: Coding
    properties: Sequence[Property]

    @property
    def claim_count(self) -> int:
        """Two losses, the value gap, the graph, each reachability gap, and a sampler's loss."""
        return 4 + len(self._reaching) + (1 if self._has_policy_loss else 0)

    def __call__(self, played: Episodes) -> tuple[dict[str, np.ndarray], set[int]]:
        """Columns with each episode's sums of terms in [0, 1], and the codes that were met."""
        episodes = self.coding.coded(played)
        mdp, codes, discount = self.mdp, episodes.codes, self.mdp.signature.discount
        states, steps, times = mdp.states_of(codes), episodes.sources, episodes.times
        sources, successors = states[steps], states[steps + 1]
        transition, reward = mdp.local_losses(episodes)
        followed = episodes.summed_ahead(episodes.rewards, discount)
        gaps = abs(followed - self._values.at(times, sources)) / value_width(mdp.signature)
        losses = {"transition_loss": transition, "reward_loss": reward, "value_gap": gaps}
        if self._has_policy_loss:
            losses["policy_loss"] = self._policy_losses(sources, episodes.actions)
        reach_gaps = {
            text: abs(
                discounted_reach(reach, played.paths, discount)[steps] - table.at(times, sources)
            )
            for text, (reach, table) in self._reach_tables.items()
        }
        starts = states[episodes.first_states]
        strayed = episodes.totals(np.where(mdp.has_edges(sources, successors), 0, 1)) > 0
        terms = losses | {f"reach {text}": gap for text, gap in reach_gaps.items()}
        columns = {f"_{name}": episodes.totals(term.clip(max=1)) for name, term in terms.items()}
        columns["_gap_clipped"] = episodes.totals((gaps > 1 + 1e-6).astype(int)) > 0
        columns["_left_graph"] = strayed | (mdp.start[starts] == 0)
        known = mdp.codes[np.bincount(states + 1)[1:].nonzero()]
        return columns, {*known.tolist(), *codes[states < 0].tolist()}

    @property
    def _has_policy_loss(self) -> bool:
        """Whether the counted frequencies of the latent actions can differ from the policy's."""
        if isinstance(self.coding, LatentPolicy):
            return not self.coding.greedy
        return NearbyActions(self.coding.signature.actions).are_choices

    def _policy_losses(self, sources: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """[steps] Terms whose mean is at least the total variation between those two.

        Only a controller's chances p are known. For any other policy, the counted frequency q of
        the action that it took will do: 1 - sum(p q) is at least 1 - sum(min(p, q)).
        """
        if isinstance(self.coding, LatentPolicy):
            return self._policy_distances[sources]
        choices = positions(self.mdp.choices, sources * self.mdp.action_count + actions)
        return 1 - np.where(choices >= 0, self.mdp.policy[choices], 0)

    @property
    def _reaching(self) -> list[Property]:
        return [
            p
            for p in self.properties
            if p.reach and not predictions.unknown_atoms(p.path, self.mdp)
        ]

    @functools.cached_property
    def _values(self) -> values.ValueTable:
        return values.return_table(self.mdp)

    @functools.cached_property
    def _reach_tables(self) -> dict[str, Any]:
        return {
            prop.text: (prop.reach, predictions.discounted_reach_table(prop.reach, self.mdp))
            for prop in self._reaching
            if prop.reach
        }

    @functools.cached_property
    def _policy_distances(self) -> np.ndarray:
        """Each state's total variation between the counted actions and the controller's.

        It is 0 where nothing was counted, and for an unseen state: their transition loss is 1.
        """
        assert isinstance(self.coding, LatentPolicy)
        mdp = self.mdp
        counted = np.zeros((mdp.size, mdp.action_count))
        counted.flat[mdp.choices] = mdp.policy
        distances = abs(counted - self.coding.probabilities(mdp.codes)).sum(axis=1) / 2
        return np.append(np.where(counted.any(axis=1), distances, 0), 0)


@dataclass(frozen=True)
class FitClaims:
    """The claims about a counted model that follow from a `FitMeter`'s columns.

    Attributes:
        mdp: The model.
        table: A row for each of the certificate's episodes.
        confidence: What each claim may risk, all of it on its upper bound.
    """

    mdp: LatentMdp
    table: Mapping[str, np.ndarray]
    confidence: Confidence

    def reach_gap(self, text: str) -> UpperBound | None:
        """The value gap of a property's discounted reachability, if it has one."""
        return self._mean_bound(f"reach {text}") if f"_reach {text}" in self.table else None

    def fields(self, joint_delta: float) -> dict[str, Any]:
        """The certificate's fields about the model."""
        table, (*_, sequential), delta = self.table, self.confidence, self.confidence.delta
        names = "transition_loss", "reward_loss", "policy_loss"
        found = {name: self._mean_bound(name) for name in names if f"_{name}" in table}
        gap = self._mean_bound("value_gap", value_width(self.mdp.signature))
        found["value_gap"] = dataclasses.replace(gap, clipped=int(table["_gap_clipped"].sum()))
        epsilon = paper_bounds.lemma_epsilon(int(table["steps"].sum()), joint_delta)
        for name in names[:2]:
            by_lemma = found[name].estimate + epsilon
            found[name] = dataclasses.replace(found[name], upper_if_independent=by_lemma)
        left = table["_left_graph"]
        leaving = binomial_upper(int(left.sum()), len(left), delta, sequential)
        return {
            **found,
            "support_graph": UpperBound(float(left.mean()), leaving, delta),
            "paper_bounds": self._paper_bounds(found, joint_delta),
        }

    def _mean_bound(self, name: str, scale: float = 1.0) -> UpperBound:
        sums, steps, delta = self.table[f"_{name}"], self.table["steps"], self.confidence.delta
        upper = betting_upper_bound(sums, steps, self.mdp.signature.horizon, delta)
        return UpperBound(scale * float(sums.sum() / steps.sum()), scale * upper, delta, most=scale)

    def _paper_bounds(self, losses: dict[str, UpperBound], joint_delta: float) -> PaperBounds:
        mdp, signature = self.mdp, self.mdp.signature
        scale, discount = signature.reward_scale, signature.discount
        reward_loss, transition_loss = paper_bounds.chain_losses(
            losses["reward_loss"].upper,
            losses["transition_loss"].upper,
            losses["policy_loss"].upper if "policy_loss" in losses else 0.0,
            mdp.rewards / scale,
        )
        by_steps_left = itertools.islice(values.returns(mdp, discount), signature.horizon + 1)
        extremes = np.array([(worth.min(), worth.max()) for worth in by_steps_left])
        constants = paper_bounds.lipschitz_constants(mdp.chain_rewards / scale, extremes / scale)
        inputs = reward_loss, transition_loss, discount, constants
        by_labels = _judged(paper_bounds.label_bound(transition_loss, discount), 1.0)
        return PaperBounds(
            *constants,
            reward_bisimulation=_judged(paper_bounds.reward_bisimulation(*inputs), 1.0),
            label_bisimulation=by_labels,
            return_gap=_judged(scale * paper_bounds.return_gap(*inputs), value_width(signature)),
            reachability_gap=by_labels,
            theorem_steps=paper_bounds.theorem_steps(
                _THEOREM_EPSILON, joint_delta, discount, constants
            ),
        )


def value_width(signature: Signature) -> float:
    """The largest gap between two discounted returns, or the declared return range if less."""
    steps = (1 - signature.discount**signature.horizon) / (1 - signature.discount)
    width = steps * np.ptp([0, *signature.reward_range])
    if signature.return_range:
        width = min(width, np.ptp([0, *signature.return_range]))
    return float(width) or 1.0


def _judged(upper: float, most: float) -> PaperBound:
    return PaperBound(upper, vacuous=bool(upper >= most))
