"""Plays candidate shields on validation episodes, and ranks them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.latent.failures import failed
from vae_mdp.logic.properties import Property
from vae_mdp.policies.masks import given_masks
from vae_mdp.policies.policy import Decision, Inputs, Policy, PolicyVariant
from vae_mdp.safety.shield.action_bins import ActionBins
from vae_mdp.safety.shield.cell_rule import CellRule
from vae_mdp.safety.shield.rule import Masking, Rule
from vae_mdp.safety.shield.shielded import OVERRIDDEN, Shielded
from vae_mdp.sampling.budget import StepBudget
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler

# What one search may play, and the first looks at a candidate that this would hold.
VALIDATION_STEPS, _LOOKS = 1_800_000, 40
_FINALISTS, _FEWEST_IN_A_LOOK, _PILOT_EPISODES = 3, 4, 16
_MOST_TIES = 7
_HAS_MASK = "has_mask"


class Candidate(NamedTuple):
    """A rule, and what the policy did behind it in the first validation episodes: [episodes]."""

    rule: Rule
    failed: np.ndarray
    returns: np.ndarray
    overrides: np.ndarray
    steps: np.ndarray


def return_floor(unshielded: float, max_loss: float) -> float:
    """The least mean return that loses no more than this share of the unshielded one's size."""
    return unshielded - max_loss * abs(unshielded)


class Trials:
    """The candidates for one policy's shield. Each plays the same seeds.

    Args:
        sampler: Plays the policy.
        prop: The requirement.
        seeds: The most that a finalist plays. A first look takes a sixth.
        max_loss: The share of the return that a shield may cost.

    Attributes:
        bins: The actions that cells may put in.
        masked: When the environment has action masks.
        episodes_in_a_look: How many of the policy's episodes a first look can hold.

    Raises:
        InputError: The episodes are too long for the budget of steps.
    """

    def __init__(
        self, sampler: Sampler, prop: Property, seeds: Sequence[int], max_loss: float
    ) -> None:
        self._sampler, self._prop, self._seeds, self._max_loss = sampler, prop, seeds, max_loss
        self._by_rule: dict[Rule, Candidate] = {}
        self._long: set[Rule] = set()
        self._failed = self._played = 0
        self.renew_budget()
        self._pilot()

    @property
    def candidates(self) -> list[Candidate]:
        """All so far. The first is the unshielded policy."""
        return list(self._by_rule.values())

    @property
    def unshielded(self) -> Candidate:
        """The policy alone. The first use plays it."""
        if not self._by_rule:
            self.look_at(Rule(CellRule.passing_all(self.bins)))
        return self.candidates[0]

    @property
    def floor(self) -> float:
        """The least mean return that is allowed."""
        return float(return_floor(self.unshielded.returns.mean(), self._max_loss))

    def renew_budget(self) -> None:
        """Begin a further search."""
        self.budget = StepBudget(self._sampler, VALIDATION_STEPS, "choosing a shield", 12)
        self._looks_left = _LOOKS

    def share_out(self, candidates: int, looks: int) -> None:
        """Spread the steps that are left over more candidates, and a final of so many `looks`."""
        self._looks_left = candidates + _FINALISTS * looks

    def look_at(self, *rules: Rule) -> list[Candidate]:
        """Add candidates, each with a few episodes. Those that the budget has none for are not."""
        new = (Candidate(rule, *np.empty((4, 0))) for rule in rules)
        found = [self._extended(one, len(self._seeds) // 6, 1) for one in new]
        return [one for one in found if len(one.failed)]

    def look_longer(self, candidate: Candidate, looks: int) -> Candidate:
        """Play a candidate for so many more looks, unless that has been done."""
        if candidate.rule not in self._long:
            self._long.add(candidate.rule)
            self._extended(candidate, len(self._seeds), looks)
        return self._by_rule[candidate.rule]

    def final(self, candidates: Sequence[Candidate], looks: int) -> Candidate:
        """Look longer at the best few, and at the policy alone. Returns the winner."""
        finalists = [self.unshielded, *self.finalists(candidates)]
        finalists += [one for one in candidates if one.rule in self._long]
        return self.ranked([self.look_longer(one, looks) for one in finalists])[0]

    def finalists(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The best few. Where many have failed alike, they are spread over the best of those.

        A first look cannot tell a rare failure from none, and the fewest overrides are the nearest
        to failing.
        """
        ranked = self.ranked(candidates)
        ties = [one for one in ranked if self._rank(one)[:2] == self._rank(ranked[0])[:2]]
        if len(ties) <= _FINALISTS:
            return ranked[:_FINALISTS]
        places = np.linspace(0, min(len(ties), _MOST_TIES) - 1, _FINALISTS)
        return [ties[round(place)] for place in places]

    def ranked(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those above the floor first. Then by failures, and then by overrides."""
        return sorted(candidates, key=self._rank)

    def is_too_costly(self, candidate: Candidate) -> bool:
        """The floor must be cleared by a standard error, to hold on fresh episodes too."""
        base = self.unshielded.returns
        gains = candidate.returns[: len(base)] - base[: len(candidate.returns)]
        return base.mean() + gains.mean() - gains.std() / np.sqrt(len(gains)) < self.floor

    def is_safe(self, candidate: Candidate) -> bool:
        """Whether it fails at most a third as often as is allowed, so that it can be certified."""
        share = allowed_failures(self._prop)
        return bool(candidate.failed.mean() <= (0.01 if share is None else share) / 3)

    def is_enough(self, candidate: Candidate) -> bool:
        """Whether it is safe, and above the floor."""
        return self.is_safe(candidate) and not self.is_too_costly(candidate)

    def _rank(self, one: Candidate) -> tuple[bool, float, float]:
        return self.is_too_costly(one), one.failed.mean(), one.overrides.mean()

    def _pilot(self) -> None:
        share, seeds = self.budget.left / _LOOKS, self._seeds[:_PILOT_EPISODES]
        self._looks_left -= 1
        parts = list(self.budget.map(_overview, seeds, share, _NotingMasks(self._sampler.policy)))
        lengths, taken, has_mask = map(np.concatenate, zip(*parts, strict=True))
        if lengths.mean() * _FEWEST_IN_A_LOOK > share:
            raise InputError(
                f"choosing a shield plays at most {VALIDATION_STEPS:,} steps, which cannot hold "
                f"the {_LOOKS * _FEWEST_IN_A_LOOK} episodes that it needs if they last "
                f"{lengths.mean():,.0f} steps: give the task a lower horizon"
            )
        self.bins = ActionBins.of(self._sampler.signature.actions, taken)
        self.masked, self.episodes_in_a_look = Masking.of(has_mask), int(share / lengths.mean())

    def _extended(self, candidate: Candidate, episodes: int, looks: int) -> Candidate:
        """Play on, to this many episodes or until these looks' share of the steps is spent."""
        share = self.budget.left * looks / max(self._looks_left, looks)
        self._looks_left -= looks
        seeds = self._seeds[len(candidate.failed) : episodes]
        policy = Shielded(self._sampler.policy, candidate.rule)
        scores = [np.array(candidate[1:])]
        for score in self.budget.map(functools.partial(_score, self._prop), seeds, share, policy):
            scores.append(score)
            self._failed += int(score[0].sum())
            self._played += score.shape[1]
            self._sampler.progress.say(f"{self._failed:,} of {self._played:,} trials failed")
        candidate = Candidate(candidate.rule, *np.hstack(scores))
        if len(candidate.failed):
            self._by_rule[candidate.rule] = candidate
        return candidate


def allowed_failures(prop: Property) -> float | None:
    """The share of episodes that may go against a property, if it has a threshold."""
    if prop.requirement is None:
        return None
    return 1 - prop.requirement.threshold if prop.desired else prop.requirement.threshold


@dataclass
class _NotingMasks(PolicyVariant):
    policy: Policy

    def act(self, inputs: Inputs, state: np.ndarray | None) -> Decision:
        actions, state, _ = self.policy.act(inputs, state)
        has_mask = [mask is not None for mask in given_masks(inputs, self.signature.actions)]
        return Decision(actions, state, {_HAS_MASK: np.array(has_mask)})


def _overview(episodes: Episodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return episodes.lengths, episodes.actions, episodes.extras[_HAS_MASK]


def _score(prop: Property, episodes: Episodes) -> np.ndarray:
    """The columns of a `Candidate`."""
    overrides = episodes.totals(episodes.extras[OVERRIDDEN].astype(int))
    return np.stack([failed(prop, episodes), episodes.returns, overrides, episodes.lengths])
