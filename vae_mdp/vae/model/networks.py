"""The VAE's perceptrons in TensorFlow."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from vae_mdp._support.mlp import LEAKY_SLOPE
from vae_mdp.vae.model.layout import ParameterLayout

_ACTIVATIONS = {
    "relu": tf.nn.relu,
    "leaky_relu": functools.partial(tf.nn.leaky_relu, alpha=LEAKY_SLOPE),
    "tanh": tf.tanh,
    "elu": tf.nn.elu,
    "gelu": functools.partial(tf.nn.gelu, approximate=True),
    "silu": tf.nn.silu,
}


class Network(tf.Module):
    """A multilayer perceptron. Call it with inputs [..., in] to get outputs [..., out].

    Attributes:
        weights: Kernels [in, out] and biases [out] in turn.
        activation: The name of the function that follows each hidden layer.
    """

    def __init__(
        self,
        weights: Sequence[tf.Tensor],
        activation: str,
        input_units: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        super().__init__()
        self.weights, self.activation, self._input_units = weights, activation, input_units

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        *hidden, (kernel, bias) = zip(self.weights[::2], self.weights[1::2], strict=True)
        values = tf.cast(inputs, kernel.dtype)
        if self._input_units:
            mean, scale = self._input_units
            values = (values - mean) / scale
        for hidden_kernel, hidden_bias in hidden:
            values = self.activate(tf.nn.bias_add(tf.matmul(values, hidden_kernel), hidden_bias))
        return tf.nn.bias_add(tf.matmul(values, kernel), bias)

    def activate(self, values: tf.Tensor) -> tf.Tensor:
        """Apply the function that follows each hidden layer."""
        return _ACTIVATIONS[self.activation](values)

    def heads(self, inputs: tf.Tensor, count: int) -> tf.Tensor:
        """The output as one head per latent action: [..., in] -> [..., count, out / count]."""
        outputs = self(inputs)
        shape = tf.concat([tf.shape(outputs)[:-1], [count, outputs.shape[-1] // count]], 0)
        return tf.reshape(outputs, shape)


Networks = Mapping[str, Network]


def networks_of(layout: ParameterLayout, pieces: Sequence[tf.Tensor]) -> Networks:
    """The networks that have these kernels and biases, by name."""
    return {
        name: Network(weights, layout.activation, layout.input_units.get(name))
        for name, weights in layout.by_network(pieces).items()
    }


def split(layout: ParameterLayout, vector: tf.Tensor) -> list[tf.Tensor]:
    """A parameter vector as its kernels and biases."""
    return list(map(tf.reshape, tf.split(vector, layout.lengths), layout.shapes))


def join(pieces: Sequence[tf.Tensor]) -> tf.Tensor:
    """The inverse of `split`."""
    return tf.concat([tf.reshape(piece, [-1]) for piece in pieces], 0)
