"""Transitions as float32 rows in the networks' units."""

import numpy as np

from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import Task, label_bits, signature_of
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.model.batch import Transitions, Units, column_counts
from vae_mdp.vae.training.driver import Steps

_UPDATES_PER_ROUND = 100
_MOST_NUMBERS_PER_ROUND = 20_000_000


def updates_per_round(signature: Signature, config: Config) -> int:
    """How many minibatches the learner is given at once: fewer if their rows are long."""
    fitting = _MOST_NUMBERS_PER_ROUND // (sum(column_counts(signature)) * config.batch_size)
    return max(1, min(_UPDATES_PER_ROUND, fitting))


def spread(columns: np.ndarray) -> np.ndarray:
    """Each column's deviation, or 1 where it is constant."""
    deviation = columns.std(axis=0)
    return np.where(deviation > 1e-6, deviation, 1.0)


def measure_units(signature: Signature, steps: Steps, standardize: bool) -> Units:
    """Choose the networks' units from the first transitions that were collected."""

    def measure(columns: np.ndarray, wanted: bool) -> tuple[np.ndarray, np.ndarray]:
        """The mean and scale of each column, or 0 and 1 where they are not wanted."""
        count = columns.shape[1]
        return (
            (columns.mean(axis=0), spread(columns)) if wanted else (np.zeros(count), np.ones(count))
        )

    return Units(
        *measure(signature.observations.features(steps.observations), standardize),
        *measure(steps.rewards[:, None], standardize),
        *measure(steps.successor_values[:, None], True),
    )


def pack(task: Task, steps: Steps, units: Units) -> np.ndarray:
    """Lay transitions out as the rows [transitions, columns] that the buffer stores."""
    labels = label_bits(task, steps.observations), label_bits(task, steps.successors)
    return pack_labelled(signature_of(task), steps, *labels, units)


def pack_labelled(
    signature: Signature, steps: Steps, labels: np.ndarray, next_labels: np.ndarray, units: Units
) -> np.ndarray:
    """Like `pack`, where the labels before and after each step are known."""

    def features(rows: np.ndarray) -> np.ndarray:
        """Observations as the networks read them."""
        return (signature.observations.features(rows) - units.feature_mean) / units.feature_scale

    transitions = Transitions(
        features(steps.observations),
        labels,
        signature.actions.normalize(steps.actions),
        signature.actions.normalize(steps.target_actions),
        (steps.rewards[:, None] - units.reward_mean) / units.reward_scale,
        features(steps.successors),
        np.column_stack([next_labels, steps.terminal]),
        # A young controller's failures lie far outside the teacher's values.
        ((steps.successor_values[:, None] - units.value_mean) / units.value_scale).clip(-5, 5),
    )
    return np.concatenate(transitions, axis=1, dtype=np.float32)
