"""Keras' Adam with its default constants, on state that a checkpoint stores as three vectors."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from vae_mdp.model.networks import Layout

_MOMENTUM_DECAY, _VARIANCE_DECAY, _EPSILON = 0.9, 0.999, 1e-7


class Weights(NamedTuple):
    """The parameter vector, and Adam's two moving averages."""

    parameters: np.ndarray
    momentum: np.ndarray
    variance: np.ndarray


class Adam:
    """Each kernel and bias is a variable, which one fused operation updates in place."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._variables = [
            [tf.Variable(tf.zeros(shape)) for shape in layout.shapes] for _ in Weights._fields
        ]
        self.parameters = self._variables[0]

    def load(self, weights: Weights) -> None:
        for variables, vector in zip(self._variables, weights, strict=True):
            for variable, piece in zip(variables, self._layout.split(vector), strict=True):
                variable.assign(piece)

    def weights(self) -> Weights:
        return Weights(*map(self._layout.join, self._variables))

    def step(self, gradients: list[tf.Tensor], rate: tf.Tensor, number: tf.Tensor) -> None:
        """`number` counts updates from 1."""
        momentum_power, variance_power = _MOMENTUM_DECAY**number, _VARIANCE_DECAY**number
        for parameter, momentum, variance, gradient in zip(
            *self._variables, gradients, strict=True
        ):
            tf.raw_ops.ResourceApplyAdam(
                var=parameter.handle,
                m=momentum.handle,
                v=variance.handle,
                beta1_power=momentum_power,
                beta2_power=variance_power,
                lr=rate,
                beta1=_MOMENTUM_DECAY,
                beta2=_VARIANCE_DECAY,
                epsilon=_EPSILON,
                grad=gradient,
            )
