"""Checks that the parts of a stored object fit each other, which no layout of one array can say.

Each raises a ValueError, which `storage.reading` turns into an InputError that names the file.
"""

from typing import Any

import numpy as np

from vae_mdp._support import layouts
from vae_mdp.latent.cells import Forest
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.tasks.actions import ObjectActions
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.controller import LatentPolicy


def check_signature(signature: Signature) -> None:
    """Use both spaces once, which fails if their descriptions are damaged."""
    observations, actions = signature.observations, signature.actions
    observations.unflatten(np.zeros((0, observations.size)))
    if not isinstance(actions, ObjectActions):
        actions.unflatten(np.array(actions.bounds))
    layouts.check_data(signature.column_names, (str,) * observations.size, "the columns' names")


def check_training(training: dict[str, Any]) -> None:
    """Lists that are drawn against each other have one length, which is not 0."""
    returns, history = training["returns"], training["history"]
    pairs = [(returns["teacher"], returns["controller"])]
    pairs += [(entry["codes"], entry["visits"]) for entry in history]
    if not history or any(not one or len(one) != len(other) for one, other in pairs):
        raise ValueError("its returns or its history are incomplete")


def check_policy(policy: LatentPolicy) -> None:
    """Take one decision, which fails unless the networks fit each other and the task."""
    try:
        policy.encoder(np.zeros((1, policy.signature.observations.feature_count)))
        code, row = np.zeros(1, int), np.zeros((1, policy.signature.observations.size))
        policy.action_table(code, row)
        policy.probabilities(code)
    except ValueError as error:
        raise ValueError("its networks do not fit each other, or run.json") from error


def check_forest(forest: Forest, trees: int, features: int) -> None:
    """Every way down tests features that exist, and ends."""
    tests = np.setdiff1d(np.arange(forest.size), forest.leaves)
    columns, children = forest.columns[tests], forest.children[tests]
    valid = (
        (columns >= 0) & (columns < features) & (children > tests) & (children + 1 < forest.size)
    )
    if forest.tree_count != trees or not valid.all():
        raise ValueError("a tree has an index that is out of range")


def check_mdp(mdp: LatentMdp) -> None:
    """Indices and probabilities are in range. SciPy trusts a matrix, and crashes on a bad one."""
    mdp.transitions.check_format(full_check=True)
    if (mdp.choices >= mdp.size * mdp.action_count).any():
        raise ValueError("a choice is out of range")
    for chances in (mdp.start, mdp.policy, mdp.transitions.data):
        if ((chances < 0) | (chances > 1 + 1e-6)).any():
            raise ValueError("a probability is out of range")
