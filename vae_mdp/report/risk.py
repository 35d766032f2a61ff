"""What the refined model predicted at each step of one episode, to show where its risk rose."""

import itertools
from collections.abc import Sequence

import numpy as np

from vae_mdp.latent import values
from vae_mdp.latent.checking.predictions import unknown_atoms
from vae_mdp.latent.refinement.refined import Refined
from vae_mdp.logic import formulas
from vae_mdp.logic.properties import Property, plain_until
from vae_mdp.pac.claims import Example


def predicted_along(
    refined: Refined, prop: Property, example: Example, event_names: Sequence[str]
) -> np.ndarray | None:
    """The chance that the whole episode satisfies `prop`, as predicted after each of its steps.

    None if the property is nested, the example lacks its beginning, or the model an event
    or a signal.
    """
    mdp, until = refined.mdp, plain_until(prop.path)
    wanted = mdp.signature.event_names
    if not (prop.reach and until) or example["first_step"] or unknown_atoms(prop.path, mdp):
        return None
    if not set(wanted) <= set(event_names):
        return None
    codes = np.array(example["latent_states"])
    recorded = np.array(example.get("events", []), bool).reshape(len(codes), len(event_names))
    events = recorded[:, [event_names.index(name) for name in wanted]]
    rows = np.array(example["observations"])
    if "signals" in example:
        rows = np.column_stack([example["signals"][name] for name in mdp.signature.column_names])
    states = refined.states_along(codes, rows, events)
    last = mdp.signature.horizon if until.last is None else until.last
    constraint, target = (formulas.truth(part, values.columns_of(mdp)) for part in prop.reach)
    chances, by_steps_left = np.zeros(len(states)), values.reachability(mdp, constraint, target)
    for left, chance in enumerate(itertools.islice(by_steps_left, last + 1)):
        if (time := last - left) < len(states):
            chances[time] = chance[states[time]]
    # From the step that settles it, the episode speaks and not the model.
    atoms = mdp.signature.atoms(mdp.layout.labels(codes), events, mdp.layout.ended(codes))
    columns = dict(zip(mdp.signature.atom_names, atoms.T, strict=True))
    constraint, target = (formulas.truth(part, columns) for part in prop.reach)
    over = target | ~constraint | mdp.layout.stopped(codes) | (np.arange(len(codes)) >= last)
    for time in np.flatnonzero(over)[:1]:
        chances[time:] = target[time]
    return 1 - chances if isinstance(prop.path, formulas.Not) else chances
