"""Which episodes go against a property, and when that is settled."""

import numpy as np

from vae_mdp.logic import formulas
from vae_mdp.logic.paths import holds, settled_at
from vae_mdp.logic.properties import Property, plain_until
from vae_mdp.sampling.episodes import Episodes


def failed(prop: Property, episodes: Episodes) -> np.ndarray:
    """Whether each episode goes against the property: booleans [episodes]."""
    return holds(prop.path, episodes.paths_for([prop])) != prop.desired


def until_truths(prop: Property, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """In which states the constraint of a plain F, G or U holds, and in which its target."""
    assert prop.reach
    paths = episodes.paths_for([prop])
    columns = dict(zip(paths.names, paths.atoms.T, strict=True))
    constraint, target = (formulas.truth(part, columns) for part in prop.reach)
    return constraint, target


def verdicts(prop: Property, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Whether each episode `failed`, and after how many steps that is settled.

    An episode that meets a nested formula counts as open until its end.
    """
    fails, until = failed(prop, episodes), plain_until(prop.path)
    if until and prop.reach:
        constraint, target = until_truths(prop, episodes)
        steps = episodes.steps_until(target | ~constraint)
        return fails, steps if until.last is None else steps.clip(max=until.last)
    steps, paths = episodes.lengths.copy(), episodes.paths_for([prop])
    for index in np.flatnonzero(fails).tolist():
        steps[index] = settled_at(prop.path, paths[index])
    return fails, steps


def steps_to_failure(prop: Property, episodes: Episodes) -> np.ndarray:
    """How far each state is from its episode's failure: [states].

    It is 0 in the state that settles a failure, infinite in an episode that has none, and NaN once
    the verdict is known, or the episode is over.
    """
    fails, steps = (x.repeat(episodes.lengths + 1) for x in verdicts(prop, episodes))
    left = steps - episodes.clocks
    return np.select([fails & (left >= 0), ~fails & (left > 0)], [left, np.inf], np.nan)
