"""Turns a property into a cost for each step, which a shield can plan on."""

import dataclasses
from typing import NamedTuple

import numpy as np

from vae_mdp.latent.failures import steps_to_failure, until_truths, verdicts
from vae_mdp.logic.formulas import Not
from vae_mdp.logic.memory import Memory
from vae_mdp.logic.properties import Property, plain_until
from vae_mdp.sampling.episodes import Episodes

LOST, WON = "lost", "won"


class RiskMeasure(NamedTuple):
    """How a loss in the future counts now."""

    discount: float
    waiting_costs: bool = False  # Never winning is as bad as losing.
    override_costs: bool = False  # Each later override counts as a risk of one tolerance.

    def costs(self, episodes: Episodes) -> np.ndarray:
        """Each step's cost, in episodes from `while_undecided`."""
        return np.where(episodes.extras[LOST], 1.0, 1 - self.discount if self.waiting_costs else 0)

    def discounts(self, episodes: Episodes) -> np.ndarray:
        """How much of what follows each step counts: nothing once the property is decided."""
        return np.where(episodes.extras[LOST] | episodes.extras[WON], 0, self.discount)


def seeks_target(prop: Property) -> bool:
    """Whether the property wants something reached, so that sooner is safer."""
    return bool(prop.reach) and prop.desired != isinstance(prop.path, Not)


def while_undecided(
    prop: Property, memory: Memory | None, episodes: Episodes, most_steps: int
) -> Episodes:
    """Each episode up to the step that decides the property, or to `most_steps`.

    The extras LOST and WON mark that step. With no memory, missing a deadline or running out of
    time is neither, since nothing that the shield sees foretells it.

    Returns:
        The cut episodes, with the memory's features after each observation. An episode that is
        decided in its first state is dropped.
    """
    if memory:
        lost, won = _exact_marks(prop, episodes)
        seen = np.hstack([episodes.observations, memory.along(episodes.paths_for([prop]))])
    else:
        lost, won = _plain_marks(prop, episodes) if prop.reach else _nested_marks(prop, episodes)
        seen, until = episodes.observations, plain_until(prop.path)
        if until and until.last is not None and not seeks_target(prop):
            most_steps = min(most_steps, until.last)
    extras = {**episodes.extras, LOST: lost[episodes.sources + 1], WON: won[episodes.sources + 1]}
    lengths = episodes.steps_until(lost | won).clip(max=most_steps)
    return dataclasses.replace(episodes, observations=seen, extras=extras).cut(lengths)


def _exact_marks(prop: Property, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """The states that lose the property, and those that win it."""
    fails, steps = verdicts(prop, episodes)
    lost, won = np.zeros((2, len(episodes.labels)), bool)
    lost[episodes.first_states + steps], won[episodes.first_states + steps] = fails, ~fails
    return lost, won


def _plain_marks(prop: Property, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Likewise for one F, G or U, as if it had no bound."""
    constraint, target = until_truths(prop, episodes)
    missed = ~target & (~constraint | episodes.ended)
    return (missed, target) if seeks_target(prop) else (target, missed)


def _nested_marks(prop: Property, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """A failing episode is lost in the state that settles it. Any other is won if it ends."""
    lost = steps_to_failure(prop, episodes) == 0
    return lost, episodes.ended & ~lost
