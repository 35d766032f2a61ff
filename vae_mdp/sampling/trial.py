"""Tries a task out for distilling, so that its faults show before long work starts."""

from collections.abc import Sequence

import numpy as np

from vae_mdp.errors import InputError, RunError
from vae_mdp.policies.policy import Policy, RowPolicy
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.loop import side_by_side
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import Task, label_bits, signature_of


def check_labels(task: Task, episodes: Episodes) -> None:
    """Refuse a label that mixes rows. Training and the controller ask about many at once."""
    rows = episodes.observations
    together, picked = label_bits(task, rows), np.linspace(0, len(rows) - 1, 64).astype(int)
    alone = np.concatenate([label_bits(task, rows[[index]]) for index in picked])
    differs = (together != episodes.labels).any(axis=0) | (alone != together[picked]).any(axis=0)
    for name in np.array([*task.labels])[differs].tolist():
        raise InputError(
            f"label {name!r} depends on more than one observation: it gave another answer "
            "for the same observation in another batch"
        )


def returns_of(task: Task, policy: Policy, seeds: Sequence[int]) -> np.ndarray:
    """The return of each seed's episode, as a measurement with no guarantee."""
    return np.concatenate([batch.returns for batch in side_by_side(task, policy, seeds)])


def random_returns(task: Task, seeds: Sequence[int]) -> np.ndarray:
    """The returns of random actions, which an environment must accept if it is to be distilled."""
    try:
        return returns_of(task, RowPolicy.uniform(signature_of(task)), seeds)
    except RunError as error:
        raise InputError(
            f"the environment rejected a random action: {error}. A controller in training may "
            "take any action of the action space, so wrap the environment to accept them all"
        ) from error


def check_same_signature(task: Task, stored: Signature) -> None:
    """Refuse a task that has other spaces, labels or another horizon than a run's own."""
    given = signature_of(task).to_dict()
    for name in ("label_names", "observations", "actions", "horizon"):
        if given[name] != (expected := stored.to_dict()[name]):
            raise InputError(f"this is not the run's task: {name} is {given[name]}, not {expected}")


def check_same_labels(task: Task, rows: np.ndarray, labels: np.ndarray, cast: bool) -> None:
    """Refuse a task whose labels differ on the observations that a run keeps."""
    differs = label_bits(task, rows, cast) != labels
    for name, count in zip(task.labels, differs.sum(axis=0), strict=True):
        if count:
            raise InputError(
                f"label {name!r} has changed since training: it differs on {count:,} of "
                f"{len(rows):,} stored observations"
            )
