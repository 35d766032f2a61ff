"""Makes many gradient updates per call into TensorFlow."""

import collections
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from vae_mdp._support.streams import Stream
from vae_mdp.errors import RunError
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.model.batch import Coefficients
from vae_mdp.vae.model.networks import Networks, networks_of, split
from vae_mdp.vae.model.vae import Terms, VaeMdp
from vae_mdp.vae.training import schedules
from vae_mdp.vae.training.adam import Adam
from vae_mdp.vae.training.checkpoint import Weights
from vae_mdp.vae.training.objective import BoundObjective, Minibatch


class Feedback(NamedTuple):
    """What priorities are made from. Each is [updates, batch], and 0 if `main_interval` > 1."""

    codes: np.ndarray
    losses: np.ndarray


class Learner:
    """Turns weights and minibatches into better weights. `objective` defaults to the ELBO."""

    def __init__(self, config: Config, signature: Signature, objective: Any = None) -> None:
        self._config = config
        self.objective = BoundObjective(objective, config, signature)
        self.layout = self.objective.layout
        self._discrete_vae = VaeMdp(config, signature, discrete=True)
        self._adam = Adam(self.layout)
        self._update = tf.function(self._update_many, jit_compile=config.xla, autograph=False)

    def initial_weights(self) -> Weights:
        """The weights that the run's seed starts from."""
        parameters = self.layout.initial(Stream.INITIAL_WEIGHTS.generator(self._config.seed))
        return Weights(parameters, np.zeros_like(parameters), np.zeros_like(parameters))

    def update(
        self, weights: Weights, rows: np.ndarray, importance: np.ndarray, step: int, count: int
    ) -> tuple[Weights, Feedback]:
        """Learn from the first `count` minibatches of a round.

        Args:
            weights: Those after `step` updates.
            rows: Packed transitions, [updates, batch, columns].
            importance: Their importance weights, [updates, batch].
            step: The number of updates so far.
            count: How many to make now.

        Returns:
            The new weights, and the feedback of those `count` updates.

        Raises:
            RunError: If the loss or a weight is no longer finite.
        """
        minibatches = self._minibatches(rows, importance, step)
        updated, (codes, losses) = self._update(weights, minibatches, tf.constant(count))
        weights = Weights(*(part.numpy() for part in updated))
        if not (np.isfinite(weights.parameters).all() and np.isfinite(losses).all()):
            raise RunError(
                f"the loss of {self.objective.name} became NaN or infinite between steps {step} "
                f"and {step + count}: try a lower learning_rate, or standardize=true"
            )
        return weights, Feedback(codes.numpy()[:count], losses.numpy()[:count])

    def evaluate(self, parameters: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        """The ELBO with discrete latent variables and no weights, on rows [batch, columns]."""
        terms = self._discrete_terms(parameters, rows)
        distortion, rate = float(np.mean(terms.distortion)), float(np.mean(terms.rate))
        return {"distortion": distortion, "rate": rate, "elbo": -distortion - rate}

    def sampled_codes(self, parameters: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """One code drawn from the encoder for each of the rows [batch, columns]."""
        return _codes(self._discrete_terms(parameters, rows).state).numpy()

    def logged_terms(
        self, parameters: np.ndarray, rows: np.ndarray, importance: np.ndarray, step: int
    ) -> dict[str, float | None]:
        """What the objective logs, averaged over some minibatches. None stands for not finite."""
        networks, minibatches = (
            self._networks(parameters),
            self._minibatches(rows, importance, step),
        )
        found = collections.defaultdict(list)
        for parts in zip(*minibatches, strict=True):
            minibatch = Minibatch(*map(tf.constant, parts))
            for index in range(len(self.objective.optimizers)):
                for name, value in self.objective.loss(index, networks, minibatch).logged.items():
                    found[f"objective/{name}"].append(float(value))
        means = {name: sum(values) / len(values) for name, values in found.items()}
        return {name: mean if np.isfinite(mean) else None for name, mean in means.items()}

    def _discrete_terms(self, parameters: np.ndarray, rows: np.ndarray) -> Terms:
        now = Coefficients(*tf.constant(schedules.coefficients(self._config, 0), tf.float32))
        batch, noise = self.objective.unpack(rows, self._noise(rows, 0))
        return self._discrete_vae.terms(self._networks(parameters), batch, now, noise)

    def _networks(self, parameters: np.ndarray) -> Networks:
        """Variables, as in training, so that a gradient tape within a loss watches them."""
        return networks_of(self.layout, list(map(tf.Variable, split(self.layout, parameters))))

    def _minibatches(self, rows: np.ndarray, importance: np.ndarray, step: int) -> Minibatch:
        """The inputs of a round's updates, stacked along a first axis."""
        steps = step + np.arange(len(rows))
        coefficients = np.column_stack(schedules.coefficients(self._config, steps))
        uniform = self._noise(rows, step)
        return Minibatch(rows, importance, uniform, coefficients.astype(np.float32), steps)

    def _noise(self, rows: np.ndarray, step: int) -> np.ndarray:
        random = Stream.LATENT_NOISE.generator(self._config.seed, step)
        uniform = random.random((*rows.shape[:-1], sum(self.objective.noise_columns)), np.float32)
        return uniform.clip(1e-7, 1 - 1e-7)

    def _update_many(
        self, weights: Weights, minibatches: Minibatch, count: tf.Tensor
    ) -> tuple[Weights, Feedback]:
        self._adam.load(weights)

        def update_once(index: tf.Tensor, feedback: Feedback) -> tuple[tf.Tensor, Feedback]:
            """Step every optimiser on one minibatch, and fill in its row of the feedback."""
            minibatch = Minibatch(*(part[index] for part in minibatches))
            for other in range(len(self.objective.optimizers) - 1):
                self._step_other(other, minibatch)
            if self._config.main_interval > 1:
                self._step_main_if_due(minibatch)
                return index + 1, feedback
            terms = self._step_main(minibatch)
            return index + 1, tf.nest.map_structure(
                lambda table, row: tf.tensor_scatter_nd_update(table, [[index]], [row]),
                feedback,
                Feedback(_codes(terms.state), terms.distortion + terms.rate),
            )

        like = minibatches.importance
        empty = Feedback(tf.zeros_like(like, tf.int64), tf.zeros_like(like))
        _, feedback = tf.while_loop(lambda index, _: index < count, update_once, (0, empty))
        return self._adam.weights(), feedback

    def _step_main_if_due(self, minibatch: Minibatch) -> None:
        def step() -> None:
            """Return nothing, so that the terms which the loss does not use are pruned."""
            self._step_main(minibatch)

        tf.cond((minibatch.step + 1) % self._config.main_interval == 0, step, lambda: None)

    def _step_main(self, minibatch: Minibatch) -> Terms:
        index = len(self.objective.optimizers) - 1
        parameters, gradients, terms = self._gradients(index, minibatch, 0)
        if self._config.gradient_clip:
            gradients = tf.clip_by_global_norm(gradients, self._config.gradient_clip)[0]
        learning_rate = Coefficients(*tf.unstack(minibatch.coefficients)).learning_rate
        decay = self.objective.optimizers[index].momentum_decay
        number = (minibatch.step + 1) // self._config.main_interval
        self._adam.step(parameters, gradients, learning_rate, decay, tf.cast(number, tf.float32))
        return terms

    def _step_other(self, index: int, minibatch: Minibatch) -> None:
        optimizer = self.objective.optimizers[index]
        learning_rate = optimizer.learning_rate
        if optimizer.annealed:
            main_rate = Coefficients(*tf.unstack(minibatch.coefficients)).learning_rate
            learning_rate *= main_rate / self._config.learning_rate

        def step_once(repeat: tf.Tensor) -> tuple[tf.Tensor]:
            """One of this optimiser's steps on the minibatch."""
            parameters, gradients, _ = self._gradients(index, minibatch, repeat)
            number = tf.cast(minibatch.step * optimizer.repeats + repeat + 1, tf.float32)
            self._adam.step(parameters, gradients, learning_rate, optimizer.momentum_decay, number)
            return (repeat + 1,)

        first = tf.zeros([], tf.int64)
        if optimizer.repeats == 1:  # A loop takes longer to trace and to compile.
            step_once(first)
        else:
            tf.while_loop(lambda done: done < optimizer.repeats, step_once, (first,))

    def _gradients(
        self, index: int, minibatch: Minibatch, repeat: Any
    ) -> tuple[list[tf.Variable], list[tf.Tensor], Terms]:
        """The parameters of one optimiser, its loss's gradients, and the terms on the way."""
        networks = networks_of(self.layout, self._adam.parameters)
        names = self.objective.optimizers[index].networks
        parameters = [weight for name in names for weight in networks[name].weights]
        with tf.GradientTape() as tape:
            loss = self.objective.loss(index, networks, minibatch, repeat)
        gradients = tape.gradient(loss.value, parameters, unconnected_gradients="zero")
        return parameters, list(map(tf.convert_to_tensor, gradients)), loss.terms


def _codes(state: tf.Tensor) -> tf.Tensor:
    """Relaxed latent states [batch, bits] as the codes that they round to."""
    return tf.reduce_sum(tf.cast(state > 0, tf.int64) * (1 << np.arange(state.shape[1])), 1)
