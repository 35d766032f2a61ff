"""Transitions as float32 rows in the networks' units."""

from typing import NamedTuple

import numpy as np

from vae_mdp.model.batch import Transitions
from vae_mdp.tasks.task import Signature, Task, label_bits, signature_of
from vae_mdp.training.driver import Steps


class Units(NamedTuple):
    """The networks see (value - mean) / scale."""

    feature_mean: np.ndarray
    feature_scale: np.ndarray
    reward_mean: np.ndarray
    reward_scale: np.ndarray


def spread(columns: np.ndarray) -> np.ndarray:
    """Each column's deviation, or 1 where it is constant."""
    deviation = columns.std(axis=0)
    return np.where(deviation > 1e-6, deviation, 1.0)


def measure_units(signature: Signature, steps: Steps, standardize: bool) -> Units:
    features, rewards = signature.observations.features(steps.observations), steps.rewards[:, None]
    if standardize:
        return Units(features.mean(axis=0), spread(features), rewards.mean(axis=0), spread(rewards))
    count = features.shape[1]
    return Units(np.zeros(count), np.ones(count), np.zeros(1), np.ones(1))


def column_counts(signature: Signature) -> Transitions:
    features, labels = signature.observations.feature_count, len(signature.label_names)
    action = signature.actions.size
    return Transitions(features, labels, action, action, 1, features, labels + 1)


def pack(task: Task, steps: Steps, units: Units) -> np.ndarray:
    signature = signature_of(task)

    def features(rows: np.ndarray) -> np.ndarray:
        return (signature.observations.features(rows) - units.feature_mean) / units.feature_scale

    transitions = Transitions(
        features(steps.observations),
        label_bits(task, steps.observations),
        signature.actions.normalize(steps.actions),
        signature.actions.normalize(steps.target_actions),
        (steps.rewards[:, None] - units.reward_mean) / units.reward_scale,
        features(steps.successors),
        np.column_stack([label_bits(task, steps.successors), steps.terminal]),
    )
    return np.concatenate(transitions, axis=1, dtype=np.float32)
