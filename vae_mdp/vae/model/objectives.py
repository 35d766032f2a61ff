"""What training minimises: the ELBO, and the interface of any other objective."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.model.batch import Coefficients, Transitions
from vae_mdp.vae.model.layout import Sizes
from vae_mdp.vae.model.networks import Networks
from vae_mdp.vae.model.vae import Terms

MAX_REPEATS = 64


@dataclass(frozen=True)
class ForwardPass:
    """One minibatch after the VAE has read it: all that a loss is computed from.

    Attributes:
        config: The run's settings.
        networks: The VAE's networks and the objective's own, by name.
        batch: The transitions, in the networks' units.
        importance: Each transition's importance weight, [batch].
        annealed: The temperatures, alpha and beta at this update.
        terms: The terms of the ELBO, and the latent states that were sampled for them.
    """

    config: Config
    networks: Networks
    batch: Transitions
    importance: tf.Tensor
    annealed: Coefficients
    terms: Terms
    _seed: tf.Tensor
    _logged: dict[str, tf.Tensor]
    _draws: Iterator[int] = field(default_factory=itertools.count)

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """Average a term over the minibatch, with importance weights.

        Args:
            values: [batch] or [batch, 1].

        Returns:
            A scalar.
        """
        return tf.reduce_mean(self.importance * tf.reshape(values, self.importance.shape))

    def uniform(self, shape: Sequence[int]) -> tf.Tensor:
        """Draw noise that is new at every call and update, and fixed by the run's seed.

        Args:
            shape: The result's shape.

        Returns:
            float32 numbers strictly between 0 and 1.
        """
        seed = self._seed + tf.constant([0, next(self._draws)], tf.int64)
        return tf.random.stateless_uniform(shape, seed, 1e-7, 1 - 1e-7)

    def log(self, name: str, values: tf.Tensor) -> None:
        """Record a term at each validation, as "objective/NAME" in training.json and TensorBoard.

        Args:
            name: What to call it.
            values: A tensor of any shape. Its mean is recorded.
        """
        name = checked("the name of a logged term", name, str, None)
        self._logged[name] = tf.reduce_mean(tf.cast(values, tf.float32))


@dataclass(frozen=True)
class Optimizer:
    """An Adam of its own for some networks, such as a critic. It steps first at each update.

    Attributes:
        networks: The names of the networks that it trains. The main loss then leaves them alone.
        loss: What it minimises: a function from a `ForwardPass` to a scalar.
        learning_rate: The size of its steps.
        repeats: How many steps it takes on each minibatch, at most 64.
        momentum_decay: Adam's beta_1.
        annealed: Whether its learning rate falls in proportion to the main one, or is constant.

    Raises:
        InputError: If a value is out of its range.
    """

    networks: Sequence[str]
    loss: Callable[[ForwardPass], tf.Tensor]
    learning_rate: float = 1e-3
    repeats: int = 1
    momentum_decay: float = 0.9
    annealed: bool = False

    def __post_init__(self) -> None:
        names = [self.networks] if isinstance(self.networks, str) else self.networks
        values = {
            "networks": tuple(names),
            "learning_rate": checked("learning_rate", self.learning_rate, float, "(0, 1]"),
            "repeats": checked("repeats", self.repeats, int, f"[1, {MAX_REPEATS}]"),
            "momentum_decay": checked("momentum_decay", self.momentum_decay, float, "[0, 1)"),
            "annealed": checked("annealed", self.annealed, bool, None),
        }
        if not callable(self.loss):
            raise InputError("an Optimizer's loss must be a function of a forward pass")
        for name, value in values.items():
            object.__setattr__(self, name, value)


class Elbo:
    """The default objective: the paper's (alpha, beta)-ELBO, with the weights of the settings.

    Subclass it, or write any class with a `loss` method, and pass it to `distill` as `objective`.
    The other methods are optional. Public attributes that hold plain data are the objective's
    settings: the run records them, and `distill` takes them as keywords.

    Example:
        >>> class Steady(Elbo):
        ...     flip_weight = 0.5
        ...
        ...     def loss(self, forward):
        ...         terms = forward.terms
        ...         flips = tf.reduce_sum(abs(terms.next_state - terms.state), 1) / 2
        ...         forward.log("flips", flips)
        ...         return super().loss(forward) + self.flip_weight * forward.mean(flips)
    """

    def loss(self, forward: ForwardPass) -> tf.Tensor:
        """Compute what the main optimiser minimises. It is traced into a TensorFlow graph.

        With unit weights and no penalties this is distortion + beta rate - alpha entropy.

        Args:
            forward: A minibatch, the networks, and the terms that they gave.

        Returns:
            A scalar.
        """
        config, terms, beta = forward.config, forward.terms, forward.annealed.beta
        # Summed out, the action's cost and rate bound one likelihood, so beta must not part them.
        action_beta = 1.0 if config.sum_latent_actions else beta
        weighted = [
            (config.state_weight, terms.state_cost),
            (config.reward_weight, terms.reward_cost),
            (config.value_weight, terms.value_cost),
            (config.action_weight, terms.action_cost + action_beta * terms.action_rate),
            (config.action_error_weight or 0.0, terms.action_error),
            (config.rate_weight, beta * terms.transition_rate),
            (config.indecision_weight, beta * terms.indecision),
            (config.saturation_weight or 0.0, terms.saturation),
            (config.surprise_weight, beta * terms.surprise),
        ]
        # A term that is left out is pruned from the graph.
        per_transition = sum(weight * term for weight, term in weighted if weight)
        loss = tf.reduce_mean(forward.importance * per_transition)
        return loss - forward.annealed.alpha * terms.entropy

    def networks(self, sizes: Sizes) -> Mapping[str, Sequence[int]]:
        """Declare extra networks. They are initialised, trained and checkpointed with the VAE's.

        Args:
            sizes: The widths of observations, latent states and actions.

        Returns:
            For each name, (inputs, outputs) around the run's hidden layers, or the width of every
            layer: (inputs, 32, 32, outputs). The ELBO has none.
        """
        return {}

    def optimizers(self) -> Sequence[Optimizer]:
        """Declare the networks that learn from another loss than the main one.

        Returns:
            The optimisers, in the order in which they step. The ELBO has none.
        """
        return ()

    def run_settings(self) -> Mapping[str, Any]:
        """Choose other defaults for the run's settings. A config or a keyword overrides them.

        Returns:
            Values by name, such as {"main_interval": 5}. The ELBO changes none.
        """
        return {}
