"""The model's perceptrons, as slices of one parameter vector."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from vae_mdp.mlp import Mlp


@dataclass(frozen=True)
class Network:
    weights: list[tf.Tensor]
    negative_slope: float

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        *hidden, (kernel, bias) = zip(self.weights[::2], self.weights[1::2], strict=True)
        for hidden_kernel, hidden_bias in hidden:
            inputs = self._activate(tf.nn.bias_add(inputs @ hidden_kernel, hidden_bias))
        return tf.nn.bias_add(inputs @ kernel, bias)

    def heads(self, inputs: tf.Tensor, count: int) -> tf.Tensor:
        """The output as one head per latent action: [batch, count, outputs / count]."""
        return tf.reshape(self(inputs), [inputs.shape[0], count, -1])

    def _activate(self, values: tf.Tensor) -> tf.Tensor:
        if self.negative_slope:
            return tf.nn.leaky_relu(values, self.negative_slope)
        return tf.nn.relu(values)


Networks = Mapping[str, Network]


class Layout:
    """Where each network's kernels and biases lie in the parameter vector."""

    def __init__(self, sizes: Mapping[str, tuple[int, int]], width: int, slope: float) -> None:
        self._slope = slope
        self._shapes = {
            name: [
                shape
                for fan_in, fan_out in itertools.pairwise([inputs, width, width, outputs])
                for shape in ((fan_in, fan_out), (fan_out,))
            ]
            for name, (inputs, outputs) in sizes.items()
        }
        self._flat_shapes = list(itertools.chain(*self._shapes.values()))
        self._lengths = [math.prod(shape) for shape in self._flat_shapes]

    def initial(self, random: np.random.Generator) -> np.ndarray:
        """Glorot-uniform kernels and zero biases."""
        pieces = [
            random.uniform(-1, 1, length) * math.sqrt(6 / sum(shape)) * (len(shape) == 2)
            for shape, length in zip(self._flat_shapes, self._lengths, strict=True)
        ]
        return np.concatenate(pieces).astype(np.float32)

    def networks(self, parameters: tf.Tensor) -> Networks:
        return self.networks_of(self.split(parameters))

    def networks_of(self, pieces: list[tf.Tensor]) -> Networks:
        grouped = self._group(pieces, tf.reshape)
        return {name: Network(weights, self._slope) for name, weights in grouped.items()}

    def split(self, vector: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(vector, self._lengths)

    def frozen(self, parameters: np.ndarray) -> dict[str, Mlp]:
        grouped = self._group(np.split(parameters, np.cumsum(self._lengths)[:-1]), np.reshape)
        return {name: Mlp.from_weights(weights, self._slope) for name, weights in grouped.items()}

    def _group(self, pieces: list[Any], reshape: Any) -> dict[str, list[Any]]:
        remaining = iter(pieces)
        return {
            name: [reshape(next(remaining), shape) for shape in shapes]
            for name, shapes in self._shapes.items()
        }
