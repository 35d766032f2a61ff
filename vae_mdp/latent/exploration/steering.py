"""A policy whose latent actions are replaced, by a plan over cells or at random."""

from collections.abc import Sequence

import numpy as np

from vae_mdp._support.streams import Stream
from vae_mdp.latent.abstraction import CODE, LATENT_ACTION, Coding
from vae_mdp.latent.exploration.explored import NO_CHOICE, PROPOSED, CellMap
from vae_mdp.policies.policy import Decision, Inputs, Policy, random_choices
from vae_mdp.tasks.task import Task, label_bits

MASKED = "masked"  # The extra that says whether a mask was heeded.


class Steered(Policy):
    """Takes each cell's latent action from a plan, and the policy's own action where it has none.

    It keeps to the environment's masks, if the coding does.

    Args:
        task: Gives the labels.
        policy: The policy that is steered.
        coding: Gives the codes and the latent actions.
        plan: The cells, and a latent action or NO_CHOICE for each.
        noise: The share of steps that take a random latent action instead.
    """

    description = "a policy that was planned on the explored model"

    def __init__(
        self,
        task: Task,
        policy: Policy,
        coding: Coding,
        plan: tuple[CellMap, np.ndarray] | None = None,
        noise: float = 0.0,
    ) -> None:
        self.signature, self.source, self.reactive = (
            policy.signature,
            policy.source,
            policy.reactive,
        )
        self._task, self.policy, self._coding = task, policy, coding
        self._plan, self._noise = plan, noise

    def start(self, seeds: Sequence[int]) -> np.ndarray | None:
        """The policy's own state."""
        return self.policy.start(seeds)

    def check_unchanged(self) -> None:
        """Ask the policy."""
        self.policy.check_unchanged()

    def act(self, inputs: Inputs, state: np.ndarray | None) -> Decision:
        """Ask the policy, and replace its action."""
        return self.steer(inputs, self.policy.act(inputs, state))

    def steer(self, inputs: Inputs, decision: Decision) -> Decision:
        """Replace the policy's action. Its own latent action is recorded as PROPOSED."""
        (actions, state, extras), rows, coding = decision, inputs.observed.rows, self._coding
        if coding.signals:  # A step's signals are known only afterwards, and so is its code.
            codes, proposed = np.zeros(len(rows), int), coding.latent_actions_of(actions)
        else:
            labels = label_bits(self._task, rows)
            codes, proposed = coding.encode_steps(rows, labels, actions, extras)
        chosen = proposed
        if self._plan:
            cell_map, table = self._plan
            cells = cell_map.cells_of(codes, rows)
            chosen = np.where((cells < 0) | (table[cells] == NO_CHOICE), chosen, table[cells])
        if self._noise:
            tried = random_choices(inputs, self._noise, coding.action_count)
            chosen = np.where(tried < 0, chosen, tried)
        if (allowed := coding.allowed(inputs, actions)) is not None:
            is_fine = allowed[np.arange(len(rows)), chosen] | (chosen == proposed)
            others = _any_of(allowed, inputs, proposed) if self._noise else proposed
            chosen = np.where(is_fine, chosen, others)
        if (at := chosen != proposed).any():
            actions = actions.copy()
            actions[at] = coding.instead_of(actions[at], chosen[at], codes[at], rows[at])
        recorded = {CODE: codes, LATENT_ACTION: chosen, PROPOSED: proposed}
        return Decision(
            actions, state, recorded | {MASKED: np.full(len(rows), allowed is not None)}
        )


def _any_of(allowed: np.ndarray, inputs: Inputs, otherwise: np.ndarray) -> np.ndarray:
    """For each row, a random one of the allowed latent actions."""
    totals = allowed.cumsum(axis=1)
    picked = (totals > totals[:, -1:] * inputs.draw(Stream.UNMASKING)[:, :1]).argmax(axis=1)
    return np.where(allowed.any(axis=1), picked, otherwise)
