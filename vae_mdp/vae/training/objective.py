"""Binds an objective to one run's networks, and refuses a wrong one before training."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from vae_mdp._support.streams import Stream
from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.training import MAX_HIDDEN_LAYERS, Config
from vae_mdp.vae.model.batch import Coefficients, Noise, Transitions, column_counts
from vae_mdp.vae.model.layout import ParameterLayout, Widths, vae_widths
from vae_mdp.vae.model.networks import Networks, networks_of
from vae_mdp.vae.model.objectives import MAX_REPEATS, Elbo, ForwardPass, Optimizer
from vae_mdp.vae.model.vae import Terms, VaeMdp
from vae_mdp.vae.model.wasserstein import Wasserstein

_MOST_WIDTH = 65_536
_DRAWS_PER_LOSS = 1 << 20


class Minibatch(NamedTuple):
    """The tensors that one update reads."""

    rows: tf.Tensor  # [batch, columns]: packed transitions.
    importance: tf.Tensor  # [batch]
    uniform: tf.Tensor  # [batch, noise columns]
    coefficients: tf.Tensor  # The fields of `Coefficients`.
    step: tf.Tensor  # int64: the number of updates before this one.


class Loss(NamedTuple):
    """One evaluation of one of the objective's losses."""

    value: tf.Tensor
    terms: Terms
    logged: dict[str, tf.Tensor]


class BoundObjective:
    """An objective, the networks that it adds, and which of its losses trains which network.

    Attributes:
        name: The name of its class, for messages.
        vae: Computes the ELBO's terms.
        extra_networks: The widths of the objective's own networks.
        layout: Where all networks lie in the parameter vector.
        optimizers: The objective's own, and last the main one, whose learning rate is annealed.
    """

    def __init__(self, objective: Any, config: Config, signature: Signature) -> None:
        objective = Elbo() if objective is None else objective
        self.name, self._config = type(objective).__name__, config
        self.vae, self._columns = VaeMdp(config, signature), list(column_counts(signature))
        sizes = self.vae.sizes
        self.noise_columns = [sizes.free_bits, sizes.free_bits, sizes.latent_actions]
        self._key = int(Stream.OBJECTIVE.generator(config.seed).integers(1 << 62))
        own = vae_widths(config, signature)
        with self._blamed():
            declared = objective.networks(sizes) if hasattr(objective, "networks") else {}
            self.extra_networks = _checked_widths(declared, own, config)
            others = objective.optimizers() if hasattr(objective, "optimizers") else ()
            left = _left_by(others, [*own, *self.extra_networks])
            main = Optimizer(left, objective.loss, momentum_decay=config.main_momentum_decay)
            self.optimizers = [*others, main]
        self.layout = ParameterLayout(config, signature, self.extra_networks)

    def unpack(self, rows: tf.Tensor, uniform: tf.Tensor) -> tuple[Transitions, Noise]:
        """Split packed transitions and their noise into named fields."""
        batch = Transitions(*tf.split(rows, self._columns, 1))
        return batch, Noise(*tf.split(uniform, self.noise_columns, 1))

    def loss(self, index: int, networks: Networks, minibatch: Minibatch, repeat: Any = 0) -> Loss:
        """Evaluate the loss of the optimiser `index`, for its `repeat`-th step on a minibatch."""
        batch, noise = self.unpack(minibatch.rows, minibatch.uniform)
        annealed = Coefficients(*tf.unstack(minibatch.coefficients))
        terms = self.vae.terms(networks, batch, annealed, noise, minibatch.importance)
        slot = index * MAX_REPEATS + tf.cast(repeat, tf.int64)
        seed = tf.stack([self._key + minibatch.step, slot * _DRAWS_PER_LOSS])
        logged: dict[str, tf.Tensor] = {}
        forward = ForwardPass(
            self._config, networks, batch, minibatch.importance, annealed, terms, seed, logged
        )
        return Loss(self.optimizers[index].loss(forward), terms, logged)

    def check(self) -> None:
        """Trace every loss and its gradient as training will. Raises InputError if one fails."""
        size, xla = self._config.batch_size, self._config.xla
        example = Minibatch(
            tf.zeros([size, sum(self._columns)]),
            tf.ones(size),
            tf.fill([size, sum(self.noise_columns)], 0.5),
            tf.ones(len(Coefficients._fields)),
            tf.constant(0, tf.int64),
        )
        variables = [tf.Variable(tf.zeros(shape)) for shape in self.layout.shapes]

        def gradients(minibatch: Minibatch) -> list[list[tf.Tensor]]:
            """Every optimiser's gradients."""
            networks, indices = networks_of(self.layout, variables), range(len(self.optimizers))
            return [self._checked_gradients(index, networks, minibatch) for index in indices]

        traced = tf.function(gradients, jit_compile=xla, autograph=False)
        with self._blamed():
            graph = traced.get_concrete_function(example).graph
            if {v.ref() for v in graph.variables} - {v.ref() for v in variables}:
                raise InputError(
                    "it uses variables or Keras layers of its own, which would be neither trained "
                    "nor checkpointed. Declare them in its networks() method"
                )
        if xla:
            with self._blamed("XLA cannot compile it, so pass xla=False: "):
                traced.experimental_get_compiler_ir(example)("hlo")

    def _checked_gradients(self, index: int, networks: Networks, data: Minibatch) -> list[Any]:
        names = self.optimizers[index].networks
        with tf.GradientTape() as tape:
            value = self.loss(index, networks, data).value
        if not (tf.is_tensor(value) and value.shape == () and value.dtype.is_floating):
            raise InputError(
                f"a loss must return one scalar tensor, not {value!r:.100}. "
                "forward.mean(values) averages a term over the minibatch"
            )
        gradients = tape.gradient(value, [w for name in names for w in networks[name].weights])
        if all(gradient is None for gradient in gradients):
            raise InputError(f"the loss that should train {', '.join(names)} has no gradient there")
        return [gradient for gradient in gradients if gradient is not None]

    @contextlib.contextmanager
    def _blamed(self, advice: str = "") -> Iterator[None]:
        """Report whatever goes wrong in the user's code under the objective's name."""
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else f"{error!r:.500}"
            raise InputError(
                f"the objective {self.name} cannot be used: {advice}{cause}"
            ) from error


def check_objective(objective: Any, config: Config, signature: Signature) -> None:
    """Refuse an objective that cannot train this task, before anything is written.

    Args:
        objective: `ChosenObjective.instance`.
        config: The resolved settings.
        signature: The task's.

    Raises:
        InputError: With the objective's name and the cause.
    """
    if isinstance(objective, Wasserstein) and signature.actions.factored:
        raise InputError("the Wasserstein objective takes Discrete and continuous actions only")
    if isinstance(objective, Wasserstein) and config.action_error_weight:
        raise InputError(
            "affine and action_error_weight belong to the ELBO, and not to Wasserstein"
        )
    if objective is not None:
        BoundObjective(objective, config, signature).check()


def _checked_widths(declared: Widths, taken: Widths, config: Config) -> dict[str, list[int]]:
    result = {}
    for name, widths in dict(declared).items():
        if checked("a network's name", name, str, None) in taken:
            raise InputError(f"the VAE already has a network called {name!r}")
        if not (isinstance(widths, Sequence) and 2 <= len(widths) <= MAX_HIDDEN_LAYERS + 2):
            raise InputError(
                f"the network {name!r} must be declared as (inputs, outputs), with at most "
                f"{MAX_HIDDEN_LAYERS} hidden widths between them, not as {widths!r:.100}"
            )
        first, *hidden, last = (
            checked(f"a width of {name!r}", width, int, f"[1, {_MOST_WIDTH}]") for width in widths
        )
        result[name] = [first, *(hidden or config.hidden_layers), last]
    return result


def _left_by(others: Sequence[Optimizer], names: list[str]) -> list[str]:
    """The networks that none of the objective's own optimisers trains."""
    if not (isinstance(others, Sequence) and all(isinstance(o, Optimizer) for o in others)):
        raise InputError("optimizers() must return a list of vae_mdp.Optimizer")
    left = list(names)
    for name in (name for optimizer in others for name in optimizer.networks):
        if name not in names:
            raise InputError(f"an optimiser names {name!r}, which is none of {', '.join(names)}")
        if name not in left:
            raise InputError(f"two optimisers train the network {name!r}")
        left.remove(name)
    return left
