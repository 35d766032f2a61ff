"""A policy behind a shield, as episodes play it: as it is deployed, or with noise to explore."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vae_mdp._support.streams import Stream
from vae_mdp.errors import InputError
from vae_mdp.latent.provoking import pushed
from vae_mdp.logic.parser import parse
from vae_mdp.logic.signals import comparisons_in
from vae_mdp.policies.masks import any_allowed, masks_if_any
from vae_mdp.policies.policy import Decision, Inputs, Latest, Policy, PolicyVariant
from vae_mdp.safety.shield.action_bins import ActionBins
from vae_mdp.safety.shield.rule import Rule, Verdicts
from vae_mdp.tasks.signature import Signature

# The extras that episodes record.
OVERRIDDEN, PROPOSED_BIN, ALLOWED, PUSH = "overridden", "proposed_bin", "allowed", "push"


class AtomReader:
    """Works out the atoms of a rule's memory within an episode that goes on."""

    def __init__(self, rule: Rule, signature: Signature) -> None:
        assert rule.memory
        self._signature, self._names = signature, rule.memory.atoms
        self._comparisons = comparisons_in(parse(rule.text, signature).path) if self._names else []

    def __call__(self, latest: Latest) -> np.ndarray:
        """Booleans [batch, atoms]. No step has led to the first state, so no comparison holds."""
        never = np.zeros(len(latest.labels), bool)
        bits = self._signature.atoms(latest.labels, latest.events, never)
        columns = dict(zip(self._signature.atom_names, bits.T, strict=True))
        for one in self._comparisons:
            columns[one.name] = (
                one.at_steps(latest.signals.__getitem__) if latest.signals else never
            )
        return np.array([columns[name] for name in self._names], bool).reshape(-1, len(never)).T


@dataclass
class Shielded(PolicyVariant):
    """Plays a policy behind a rule, and records the extra OVERRIDDEN."""

    policy: Policy
    rule: Rule
    sha256: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.reactive = self.reactive and not (self.rule.masked or self.rule.memory)
        self.description = f"a shield around {self.policy.description}"

    def start(self, seeds: Sequence[int]) -> np.ndarray | None:
        """The state is the guarded policy's, beside the shield's own if it has a memory."""
        inner = self.policy.start(seeds)
        return _paired(np.zeros((len(seeds), 2), int), inner) if self.rule.memory else inner

    def act(self, inputs: Inputs, state: np.ndarray | None) -> Decision:
        """Ask the policy, and then the rule."""
        rule, space, rows = self.rule, self.signature.actions, inputs.observed.rows
        own, truths = np.empty(0), None
        if rule.memory:
            assert state is not None and inputs.latest
            own, truths = state["own"], self._read(inputs.latest())
            state = state["inner"] if "inner" in (state.dtype.names or ()) else None
        given, state, _ = self.policy.act(inputs, state)
        # In the space's own type, which is how a deployed shield gets them.
        proposed = space.typed(given).astype(float)
        masks = masks_if_any(inputs, space) if rule.masked else None
        verdicts = rule.decide(space, rows, proposed, masks, own, truths)
        actions, extras = self._taken(inputs, proposed, masks, verdicts)
        state = _paired(verdicts.state, state) if rule.memory else state
        return Decision(space.typed(actions), state, extras)

    def _taken(
        self, inputs: Inputs, proposed: np.ndarray, masks: np.ndarray | None, verdicts: Verdicts
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return verdicts.actions, {OVERRIDDEN: verdicts.overridden}

    @functools.cached_property
    def _read(self) -> AtomReader:
        return AtomReader(self.rule, self.signature)


@dataclass(kw_only=True)
class Exploring(Shielded):
    """Replaces a share `noise` of the actions by those of random bins, each for `hold` steps.

    It records the PROPOSED_BIN and, under masks, which bins were ALLOWED.
    """

    bins: ActionBins
    noise: float
    hold: int = 1

    def _taken(
        self, inputs: Inputs, proposed: np.ndarray, masks: np.ndarray | None, verdicts: Verdicts
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if not self.rule.masked and masks_if_any(inputs, self.signature.actions) is not None:
            raise InputError(
                "the environment gave an action mask, although the policy's first episodes had "
                "none, and a shield must know of masks from the start. Give one at every step"
            )
        bins, drawn = self.bins, inputs.draw(Stream.NOISE, self.hold)[:, :1]
        allowed = np.ones((len(proposed), len(bins.actions)), bool)
        allowed = allowed if masks is None else bins.allowed(self.signature.actions, masks)
        # Given that a number is below `noise`, its ratio to that is uniform too.
        tried = any_allowed(allowed, drawn[:, 0] / self.noise)
        is_random = (drawn < self.noise) & allowed.any(axis=1, keepdims=True)
        extras = {PROPOSED_BIN: bins.bins_of(proposed)}
        extras |= {ALLOWED: allowed} if self.rule.masked else {}
        return np.where(is_random, bins.actions[tried], verdicts.actions), extras


@dataclass(kw_only=True)
class Pushing(Exploring):
    """Adds Gaussian noise of deviation `noise` to real actions, each draw for `hold` steps.

    It records the PROPOSED_BIN, and the standard normal PUSH.
    """

    def _taken(
        self, inputs: Inputs, proposed: np.ndarray, masks: np.ndarray | None, verdicts: Verdicts
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        drawn = inputs.draw(Stream.NOISE, self.hold)
        actions, pushes = pushed(self.signature.actions, verdicts.actions, drawn, self.noise)
        return actions, {PROPOSED_BIN: self.bins.bins_of(proposed), PUSH: pushes}


def _paired(own: np.ndarray, inner: np.ndarray | None) -> np.ndarray:
    """One record for each episode, so that the loop can drop the finished ones from both states."""
    parts = {"own": own} if inner is None else {"own": own, "inner": inner}
    paired = np.empty(len(own), [(name, x.dtype, x.shape[1:]) for name, x in parts.items()])
    for name, part in parts.items():
        paired[name] = part
    return paired
