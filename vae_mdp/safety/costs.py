"""Turns a property into a cost for each step, which a shield with no clock can plan on."""

import dataclasses

import numpy as np

from vae_mdp.latent.failures import steps_to_failure
from vae_mdp.logic import formulas
from vae_mdp.logic.formulas import Not
from vae_mdp.logic.properties import Property, plain_until
from vae_mdp.sampling.episodes import Episodes

LOST, WON = "lost", "won"


def seeks_target(prop: Property) -> bool:
    """Whether the property wants something reached, so that sooner is safer."""
    return bool(prop.reach) and prop.desired != isinstance(prop.path, Not)


def while_undecided(prop: Property, episodes: Episodes, most_steps: int) -> Episodes:
    """Each episode up to the step that decides the property, or to `most_steps`.

    The extras LOST and WON mark that step. Missing a deadline, or running out of time, is neither.

    Returns:
        The cut episodes. One that is decided in its first state is dropped.
    """
    lost, won = _plain_marks(prop, episodes) if prop.reach else _nested_marks(prop, episodes)
    until = plain_until(prop.path)
    if until and until.last is not None and not seeks_target(prop):
        most_steps = min(most_steps, until.last)
    extras = {**episodes.extras, LOST: lost[episodes.sources + 1], WON: won[episodes.sources + 1]}
    lengths = episodes.steps_until(lost | won).clip(max=most_steps)
    return dataclasses.replace(episodes, extras=extras).cut(lengths)


def _plain_marks(prop: Property, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """The states that lose the property, and those that win it."""
    paths = episodes.paths_for([prop])
    columns = dict(zip(paths.names, paths.atoms.T, strict=True))
    constraint, target = (formulas.truth(part, columns) for part in prop.reach or ())
    missed = ~target & (~constraint | episodes.ended)
    return (missed, target) if seeks_target(prop) else (target, missed)


def _nested_marks(prop: Property, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """A failing episode is lost in the state that settles it. Any other is won if it ends."""
    lost = steps_to_failure(prop, episodes) == 0
    return lost, episodes.ended & ~lost
