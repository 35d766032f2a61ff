"""Turns what users hand to a trained VAE into checked float64 tensors, and features back."""

from typing import Any

import numpy as np
import tensorflow as tf

from vae_mdp.errors import InputError
from vae_mdp.latent.codes import CodeLayout
from vae_mdp.tasks.actions import Actions
from vae_mdp.tasks.spaces import Observations


def observation_rows(space: Observations, observations: Any) -> tf.Tensor:
    """A batch in the space's structure -> [batch, size]. Tensors keep their gradients."""
    if not _has_tensor(observations):
        return tf.constant(space.flatten(observations))
    columns = []
    for keys, span, shape in space.parts:
        part = observations
        for key in keys:
            part = part[key]
        columns.append(_rows("observations", part, shape, span.stop - span.start))
    return tf.concat(columns, 1)


def action_rows(space: Actions, actions: Any, batch: int | None) -> tf.Tensor:
    """A batch of actions that are arrays -> [batch, size]."""
    rows = _rows("actions", actions, space.spec["shape"], space.size)
    if not rows.shape[:1].is_compatible_with([batch]):
        raise InputError(f"expected an action for each of {batch} codes, got {rows.shape[0]}")
    return rows


def features_of(space: Observations, rows: tf.Tensor) -> tf.Tensor:
    """The networks' input before it is standardised: [batch, size] -> [batch, features]."""
    columns, categories = space.feature_map
    picked = tf.gather(rows, columns, axis=1)
    return tf.where(np.isnan(categories), picked, tf.cast(picked == categories, tf.float64))


def observations_of(space: Observations, features: np.ndarray) -> Any:
    """The observations nearest to features [batch, features], in the space's structure."""
    columns, categories = space.feature_map
    rows = np.empty((len(features), space.size))
    for column in range(space.size):
        values, options = features[:, columns == column], categories[columns == column]
        rows[:, column] = values[:, 0] if np.isnan(options[0]) else options[values.argmax(axis=1)]
    for keys, span, _ in space.parts:
        example = space.unflatten(np.zeros((1, space.size)))
        for key in keys:
            example = example[key]
        if example.dtype.kind != "f":
            rows[:, span] = _nearest_of_type(rows[:, span], example.dtype)
    return space.unflatten(rows)


def bits_of(layout: CodeLayout, codes: Any) -> tf.Tensor:
    """Integer codes [batch], or bits [batch, bits] -> bits [batch, bits]."""
    codes = _tensor(codes)
    if codes.shape.rank == 1 and codes.dtype.is_integer:
        codes = tf.cast(codes, tf.int64)
        _check_range("a code", codes, (1 << layout.bits) - 1)
        codes = tf.bitwise.right_shift(codes[:, None], np.arange(layout.bits)) % 2
    if codes.shape.rank != 2 or codes.shape[1] != layout.bits:
        raise InputError(
            f"expected integer codes of shape (batch,) or bits of shape (batch, {layout.bits}), "
            f"got {codes.dtype.name} of shape {codes.shape}"
        )
    bits = tf.cast(codes, tf.float64)
    _check_range("a bit", bits, 1)
    return bits


def one_hot(latent_actions: Any, count: int, batch: int | None) -> tf.Tensor:
    """Integers [batch] below `count` -> [batch, count]."""
    indices = _tensor(latent_actions)
    if not (indices.dtype.is_integer and indices.shape.is_compatible_with([batch])):
        raise InputError(
            f"expected one integer action for each code, shape ({batch},), "
            f"got {indices.dtype.name} of shape {indices.shape}"
        )
    indices = tf.cast(indices, tf.int64)
    _check_range("a latent action", indices, count - 1)
    return tf.one_hot(indices, count, dtype=tf.float64)


def _has_tensor(structure: Any) -> bool:
    """Whether a tensor stands anywhere for a part of the observations."""
    if isinstance(structure, dict | tuple):
        parts = structure.values() if isinstance(structure, dict) else structure
        return any(map(_has_tensor, parts))
    return tf.is_tensor(structure)


def _tensor(values: Any) -> tf.Tensor:
    """Lists pass through NumPy, which does not round them to float32."""
    return tf.convert_to_tensor(values if tf.is_tensor(values) else np.asarray(values))


def _rows(what: str, batch: Any, shape: list[int], size: int) -> tf.Tensor:
    tensor = tf.cast(_tensor(batch), tf.float64)
    if not tensor.shape.is_compatible_with([None, *shape]):
        expected = ", ".join(map(str, ["batch", *shape]))
        raise InputError(f"expected {what} of shape ({expected}), got {tensor.shape}")
    return tf.reshape(tensor, [-1, size])


def _check_range(what: str, values: tf.Tensor, most: int) -> None:
    inside = (values >= 0) & (values <= most)
    if not tf.executing_eagerly():
        tf.debugging.Assert(tf.reduce_all(inside), [f"{what} must lie between 0 and {most}"])
    elif not inside.numpy().all():
        raise InputError(f"{what} must lie between 0 and {most}, not {values[~inside][0]}")


def _nearest_of_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.round().clip(float(low), float(high))
