"""Which episodes go against a property, and when that is settled."""

import numpy as np

from vae_mdp.logic import formulas
from vae_mdp.logic.paths import holds, settled_at
from vae_mdp.logic.properties import Property, plain_until
from vae_mdp.sampling.episodes import Episodes


def failed(prop: Property, episodes: Episodes) -> np.ndarray:
    """Whether each episode goes against the property: booleans [episodes]."""
    return holds(prop.path, episodes.paths_for([prop])) != prop.desired


def deciding_steps(prop: Property, episodes: Episodes) -> np.ndarray:
    """After how many steps each episode's verdict is settled: [episodes].

    An episode that meets a nested formula counts as open until its end.
    """
    paths, until = episodes.paths_for([prop]), plain_until(prop.path)
    if until and prop.reach:
        columns = dict(zip(paths.names, paths.atoms.T, strict=True))
        constraint, target = (formulas.truth(part, columns) for part in prop.reach)
        steps = episodes.steps_until(target | ~constraint)
        return steps if until.last is None else steps.clip(max=until.last)
    steps = episodes.lengths.copy()
    for index in np.flatnonzero(failed(prop, episodes)).tolist():
        steps[index] = settled_at(prop.path, paths[index])
    return steps


def steps_to_failure(prop: Property, episodes: Episodes) -> np.ndarray:
    """How far each state is from its episode's failure: [states].

    It is 0 in the state that settles a failure, infinite in an episode that has none, and NaN once
    the verdict is known, or the episode is over.
    """
    by_state = episodes.lengths + 1
    left = deciding_steps(prop, episodes).repeat(by_state) - episodes.clocks
    fails = failed(prop, episodes).repeat(by_state)
    return np.select([fails & (left >= 0), ~fails & (left > 0)], [left, np.inf], np.nan)
