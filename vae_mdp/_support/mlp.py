"""A frozen multilayer perceptron in NumPy."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vae_mdp._support.layouts import check_arrays
from vae_mdp._support.storage import Arrays

LEAKY_SLOPE = 0.2
IMPOSSIBLE = -1e30  # The logit of a choice that does not exist. C99 has no literal for infinity.
# gelu(x) = x (1 + tanh(GELU_LINEAR x + GELU_CUBIC x^3)) / 2.
GELU_LINEAR = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR

# The C and ONNX controllers repeat these formulas. gelu and silu are written with tanh, which never
# overflows, and which ONNX Runtime has in float64, as it has not erf.
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0, out=x),
    "leaky_relu": lambda x: np.maximum(x, LEAKY_SLOPE * x, out=x),
    "tanh": np.tanh,
    "elu": lambda x: np.maximum(x, 0) + (np.exp(np.minimum(x, 0)) - 1),
    "gelu": lambda x: x * (1 + np.tanh(x * (GELU_LINEAR + GELU_CUBIC * (x * x)))) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


@dataclass(frozen=True)
class Mlp:
    """A network that no longer learns: call it with inputs [batch, in] to get [batch, out].

    It computes in float64, because float32 results change with the batch size.

    Attributes:
        layers: A kernel [in, out] and a bias [out] for each layer.
        activation: What follows every layer but the last: a key of `ACTIVATIONS`.
    """

    layers: tuple[tuple[np.ndarray, np.ndarray], ...]
    activation: str = "relu"

    @classmethod
    def from_weights(cls, weights: Sequence[np.ndarray], activation: str = "relu") -> "Mlp":
        """The network whose `weights` alternate kernels [in, out] and biases [out]."""
        exact = [np.asarray(weight, np.float64) for weight in weights]
        return cls(tuple(zip(exact[::2], exact[1::2], strict=True)), activation)

    @property
    def outputs(self) -> int:
        """The width of the last layer."""
        return len(self.layers[-1][1])

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        kernel, bias = self.layers[-1]
        return self.hidden(inputs) @ kernel + bias

    def hidden(self, inputs: np.ndarray) -> np.ndarray:
        """What the last layer reads: [batch, in] -> [batch, last hidden width]."""
        for kernel, bias in self.layers[:-1]:
            inputs = inputs @ kernel
            inputs += bias
            inputs = ACTIVATIONS[self.activation](inputs)
        return inputs

    def with_last_layer(self, kernel: np.ndarray, bias: np.ndarray) -> "Mlp":
        """The same hidden layers under another last one."""
        return dataclasses.replace(self, layers=(*self.layers[:-1], (kernel, bias)))

    def standardizing(self, mean: np.ndarray, scale: np.ndarray) -> "Mlp":
        """The network x -> self((x - mean) / scale)."""
        kernel, bias = self.layers[0]
        first = (kernel / scale[:, None], bias - (mean / scale) @ kernel)
        return dataclasses.replace(self, layers=(first, *self.layers[1:]))

    def means(self, heads: int, offset: np.ndarray, scale: np.ndarray) -> "Mlp":
        """The network that gives offset + scale * mean, for heads of [mean | deviation]."""
        kept = np.arange(self.outputs).reshape(heads, 2, -1)[:, 0].ravel()
        offset, scale = np.tile(offset, heads), np.tile(scale, heads)
        kernel, bias = self.layers[-1]
        return self.with_last_layer(kernel[:, kept] * scale, offset + bias[kept] * scale)

    def to_arrays(self) -> Arrays:
        """The network as it is stored."""
        weights = (weight for layer in self.layers for weight in layer)
        numbered = {str(index): weight for index, weight in enumerate(weights)}
        return {"activation": np.array(self.activation), **numbered}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Mlp":
        """The inverse of `to_arrays`. Arrays that make no network are a KeyError or ValueError."""
        weights = [arrays[str(index)] for index in range(len(arrays) - 1)]
        network = cls.from_weights(weights, str(arrays["activation"]))
        layout = {"activation": "text"}
        for index in range(len(network.layers)):
            layout[f"{2 * index}"] = f"number width{index} width{index + 1}"
            layout[f"{2 * index + 1}"] = f"number width{index + 1}"
        check_arrays(arrays, layout)
        if network.activation not in ACTIVATIONS:
            raise ValueError(f"there is no activation {network.activation!r}")
        return network
