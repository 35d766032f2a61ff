"""Which networks a VAE has, and where their weights lie in one parameter vector. No TensorFlow."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from vae_mdp._support.mlp import Mlp
from vae_mdp.latent.codes import CodeLayout
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.training import Config

Piece = TypeVar("Piece")
# Network name -> the width of its input, of each hidden layer, and of its output.
Widths = Mapping[str, Sequence[int]]
# The network that gives, for each action dimension, its slopes in the observation and an intercept.
GAIN = "action_gain"


class Sizes(NamedTuple):
    """The widths of what a VAE's networks read and write.

    Attributes:
        features: An observation, with its discrete values one-hot.
        bits: A latent state: the labels, the end bit and the free bits.
        hard_bits: The labels and the end bit.
        free_bits: The bits that the encoder learns.
        action: An action of the environment. A discrete one has width 1.
        latent_actions: The number of latent actions.
    """

    features: int
    bits: int
    hard_bits: int
    free_bits: int
    action: int
    latent_actions: int

    @classmethod
    def of(cls, config: Config, signature: Signature) -> "Sizes":
        """The sizes under a resolved config."""
        assert config.latent_bits is not None, "resolve the config first"
        code = CodeLayout.with_total(len(signature.label_names), config.latent_bits)
        return cls(
            signature.observations.feature_count,
            code.bits,
            code.hard_bits,
            code.free_bits,
            signature.actions.size,
            config.latent_actions or signature.actions.count,
        )


def vae_widths(config: Config, signature: Signature) -> Widths:
    """The VAE's own networks, in the order in which checkpoints store them."""
    sizes = Sizes.of(config, signature)
    heads = sizes.latent_actions
    ends = {
        "encoder": (sizes.features, sizes.free_bits),
        "label_transition": (sizes.bits, heads * sizes.hard_bits),
        "bit_transition": (sizes.bits + sizes.hard_bits, heads * sizes.free_bits),
        "reward": (sizes.bits, heads * 2),
        # A Gaussian over the features, and then one over the return that follows.
        "state_decoder": (sizes.bits, 2 * sizes.features + 2),
        "policy": (sizes.bits, heads),
    }
    if not (actions := signature.actions).discrete:
        ends["action_encoder"] = (sizes.bits + sizes.action, heads)
        # The logits of each column's choices, or a Gaussian.
        decoded = actions.choices.size if actions.factored else 2 * sizes.action
        ends["action_decoder"] = (sizes.bits, heads * decoded)
    if config.affine:
        slopes = len(signature.observations.copied_features)
        ends[GAIN] = (sizes.bits, sizes.action * (slopes + 1))
    widths = {name: (first, *config.hidden_layers, last) for name, (first, last) in ends.items()}
    if config.autoregressive:
        # The two make one network: each head of the first feeds the hidden layer of the second.
        *earlier, last = config.hidden_layers
        del widths["label_transition"], widths["bit_transition"]
        widths["transition"] = (sizes.bits, *earlier, heads * last)
        widths["autoregression"] = (sizes.bits, last, sizes.bits)
    return widths


def _unsigned_units(widths: Widths, action_size: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each network that reads latent bits, the (mean, scale) that takes them to 0 or 1."""
    names = [name for name in widths if name not in ("encoder", "autoregression")]
    is_bit = {name: np.ones(widths[name][0], np.float32) for name in names}
    if "action_encoder" in is_bit:
        is_bit["action_encoder"][-action_size:] = 0
    return {name: (-mask, 1 + mask) for name, mask in is_bit.items()}


class ParameterLayout:
    """Where each kernel and bias lies in the parameter vector.

    The VAE's networks come first, and then the `extra` ones that an objective owns.

    Attributes:
        activation: What follows each hidden layer.
        input_units: For some networks, the (mean, scale) by which they standardise their input.
            Callers thus pass bits as -1 or 1, whatever `signed_bits` says.
        shapes: The shape of every kernel and bias, in order.
        lengths: How many numbers each of them holds.
    """

    def __init__(self, config: Config, signature: Signature, extra: Widths | None = None) -> None:
        self.activation = config.activation
        own = vae_widths(config, signature)
        self.input_units = (
            {} if config.signed_bits else _unsigned_units(own, signature.actions.size)
        )
        self._network_shapes = {
            name: [shape for pair in itertools.pairwise(widths) for shape in (pair, pair[1:])]
            for name, widths in {**own, **(extra or {})}.items()
        }
        self.shapes = list(itertools.chain(*self._network_shapes.values()))
        self.lengths = [math.prod(shape) for shape in self.shapes]

    def initial(self, random: np.random.Generator) -> np.ndarray:
        """A parameter vector of uniform kernels (Glorot and Bengio, 2010) and zero biases."""
        limits = [math.sqrt(6 / sum(shape)) if len(shape) == 2 else 0.0 for shape in self.shapes]
        draws = random.uniform(-1, 1, sum(self.lengths))
        return (draws * np.repeat(limits, self.lengths)).astype(np.float32)

    def by_network(self, pieces: Iterable[Piece]) -> dict[str, list[Piece]]:
        """Group one item per kernel and bias under the names of their networks."""
        rest = iter(pieces)
        return {name: [next(rest) for _ in shapes] for name, shapes in self._network_shapes.items()}

    def frozen(self, parameters: np.ndarray) -> dict[str, Mlp]:
        """Every network of a parameter vector, in NumPy and in the networks' units."""
        pieces = map(np.reshape, np.split(parameters, np.cumsum(self.lengths)[:-1]), self.shapes)
        networks = {
            name: Mlp.from_weights(weights, self.activation)
            for name, weights in self.by_network(pieces).items()
        }
        for name, units in self.input_units.items():
            networks[name] = networks[name].standardizing(*units)
        return networks
