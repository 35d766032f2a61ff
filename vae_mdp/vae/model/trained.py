"""A trained VAE, opened up for study: what `run.model` is."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from vae_mdp._support.mlp import Mlp
from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError
from vae_mdp.latent.codes import CodeLayout
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.model import autoregression, conversions, distributions
from vae_mdp.vae.model.actions import affine_shift
from vae_mdp.vae.model.batch import Units
from vae_mdp.vae.model.layout import GAIN, Sizes
from vae_mdp.vae.model.networks import Network

# Observation rows [batch, size] -> booleans [batch, labels].
Labeller = Callable[[np.ndarray], np.ndarray]

_CERTAIN = np.float64(np.inf)  # As a logit.


class TrainedVae(tf.Module):
    """The networks that a run kept, as a TensorFlow module in the environment's units.

    It computes in float64, like the controller, on copies of the weights. A latent state has the
    labels as its first bits, then the end bit, and then the free bits. Wherever a method takes
    `codes`, they are integers [batch], as `controller.latent_states` gives them, or bits
    [batch, bits] between 0 and 1. `latent_actions` are integers [batch] from 0; with discrete
    actions they count from the action space's first.

    Attributes:
        networks: Every network by name, the objective's own too. These take the networks' units:
            standardised features, and bits as -1 and 1.
        units: The means and scales that lead to those units.
        sizes: The number of `bits`, `free_bits` and `latent_actions`, among others.

    Example:
        >>> codes = run.controller.latent_states(observations)  # doctest: +SKIP
        >>> actions = run.model.policy(codes).mode()  # doctest: +SKIP
        >>> run.model.decode(run.model.transition(codes, actions).sample())  # doctest: +SKIP
    """

    def __init__(
        self,
        networks: Mapping[str, Mlp],
        units: Units,
        config: Config,
        signature: Signature,
        labeller: Labeller,
    ) -> None:
        super().__init__()
        self.networks = {name: _as_module(network) for name, network in networks.items()}
        self.units, self.sizes = units, Sizes.of(config, signature)
        self._config, self._signature, self._labeller = config, signature, labeller
        self._layout = CodeLayout(len(signature.label_names), self.sizes.free_bits)
        # Biases start at 0, and stay there unless a gradient reaches them.
        self._untrained = [name for name, net in networks.items() if not net.layers[-1][1].any()]

    def encode(self, observations: Any) -> tf.Tensor:
        """Give the probability that each bit of an observation's latent state is 1.

        Args:
            observations: A batch in the observation space's structure, as arrays or tensors.

        Returns:
            [batch, bits]. Labels are 0 or 1, and the end bit is 0. The bits above 0.5 make the
            code of `controller.latent_states`.

        Raises:
            InputError: If the observations have another shape or are not finite, or if the run
                was loaded without the task that holds its labels.
        """
        hard_bits, logits = self._encoded(observations)
        return tf.concat([hard_bits, tf.sigmoid(logits)], 1)

    def sample(
        self, observations: Any, temperature: Any = None, seed: int | None = None
    ) -> tf.Tensor:
        """Draw relaxed latent states, as training with `sample_bits` does. Gradients pass.

        Args:
            observations: As in `encode`.
            temperature: Near 0 the bits are nearly hard. Default: `encoder_temperature`.
            seed: Fixes the draw.

        Returns:
            [batch, bits] between 0 and 1. A bit is above 0.5 with the probability of `encode`.

        Raises:
            InputError: As `encode` does, or if the temperature is not positive.
        """
        temperature = self._config.encoder_temperature if temperature is None else temperature
        if not tf.is_tensor(temperature):
            temperature = np.float64(checked("temperature", temperature, float, "(0, inf)"))
        hard_bits, logits = self._encoded(observations)
        shape, limits = tf.shape(logits), (1e-16, 1.0, tf.float64)
        if seed is None:
            uniform = tf.random.uniform(shape, *limits)
        else:
            uniform = tf.random.stateless_uniform(shape, np.array([seed, 0], np.int64), *limits)
        relaxed = distributions.logistic_sample(logits, tf.cast(temperature, tf.float64), uniform)
        return tf.concat([hard_bits, tf.sigmoid(relaxed)], 1)

    def decode(self, codes: Any) -> Any:
        """Give the observation that each latent state stands for.

        If training did not reconstruct observations (`state_weight=0`), the decoder's last layer
        was fitted afterwards, by least squares on the held-out steps that the run stores.

        Args:
            codes: Integers [batch] or bits [batch, bits].

        Returns:
            NumPy arrays [batch, ...] in the observation space's structure and types: the decoder's
            mean, and its likeliest category for a discrete value.

        Raises:
            InputError: If the codes are not those of this run's latent states.
        """
        features = self.decoder(codes).mean().numpy()
        return conversions.observations_of(self._signature.observations, features)

    def decoder(self, codes: Any) -> tfd.Distribution:
        """Give the distribution whose mean `decode` returns. Gradients pass through it.

        Args:
            codes: Integers [batch] or bits [batch, bits].

        Returns:
            A diagonal Gaussian over [batch, features]: flat observations, discrete values one-hot.

        Raises:
            InputError: If the codes are not those of this run's latent states.
        """
        outputs = self.networks["state_decoder"](self._signs(codes))[:, : 2 * self.sizes.features]
        normal = self._gaussian(outputs, self.units.feature_mean, self.units.feature_scale)
        return tfd.Independent(normal, 1)

    def transition(self, codes: Any, latent_actions: Any) -> tfd.Distribution:
        """Predict the next latent state: first its labels and end bit, and then its free bits.

        Args:
            codes: Integers [batch] or bits [batch, bits].
            latent_actions: Integers [batch].

        Returns:
            A distribution over bits [batch, bits], with `sample`, `prob` and `log_prob`. An end
            state has no free bits, and leads to itself.

        Raises:
            InputError: If a code or a latent action is out of range.
        """
        signs = self._signs(codes)
        chosen, ended = self._one_hot(latent_actions, signs), self._ended(signs)
        if self._config.autoregressive:
            self._warn_if_untrained("transition", "rate_weight")
            return self._bit_by_bit(signs, self._head("transition", signs, chosen))
        self._warn_if_untrained("label_transition", "rate_weight")
        logits = self._head("label_transition", signs, chosen)
        staying = tf.where(signs[:, : self._layout.hard_bits] > 0, _CERTAIN, -_CERTAIN)

        def free_bits(hard_bits: tf.Tensor) -> tfd.Distribution:
            """The free bits that go with these next labels, [..., batch, hard bits]."""
            hard_signs = 2 * hard_bits - 1 + 0 * signs[:, :1]  # The zeros broadcast.
            inputs = tf.concat([signs + 0 * hard_signs[..., :1], hard_signs], -1)
            free_logits = self._head("bit_transition", inputs, chosen)
            return _bits(tf.where(self._ended(hard_signs), -_CERTAIN, free_logits))

        parts = [_bits(tf.where(ended, staying, logits)), free_bits]
        return _NextState(tfd.JointDistributionSequential(parts))

    def reward(self, codes: Any, latent_actions: Any) -> tfd.Distribution:
        """Predict a step's reward.

        Args:
            codes: Integers [batch] or bits [batch, bits].
            latent_actions: Integers [batch].

        Returns:
            A Gaussian over [batch]. Its mean in an end state is 0.

        Raises:
            InputError: If a code or a latent action is out of range.
        """
        self._warn_if_untrained("reward", "reward_weight")
        signs = self._signs(codes)
        outputs = self._head("reward", signs, self._one_hot(latent_actions, signs))
        normal = self._gaussian(outputs, self.units.reward_mean, self.units.reward_scale)
        mean = tf.where(self._ended(signs), np.float64(0), normal.loc)
        return tfd.Normal(mean[:, 0], normal.scale[:, 0])

    def policy(self, codes: Any) -> tfd.Distribution:
        """Give the latent policy. A greedy controller takes its mode.

        Args:
            codes: Integers [batch] or bits [batch, bits].

        Returns:
            A categorical distribution over latent actions, [batch].

        Raises:
            InputError: If the codes are not those of this run's latent states.
        """
        return tfd.Categorical(self.networks["policy"](self._signs(codes)))

    def action_encoder(self, codes: Any, actions: Any) -> tfd.Distribution:
        """Say which latent action stands for an action of the environment.

        Args:
            codes: Integers [batch] or bits [batch, bits].
            actions: [batch, ...] in the action space's shape.

        Returns:
            A categorical distribution over latent actions, [batch]. It is certain if the actions
            are discrete.

        Raises:
            InputError: If a code is out of range, or the actions have another shape.
        """
        space, signs = self._signature.actions, self._signs(codes)
        if space.discrete:
            chosen = self._one_hot(tf.convert_to_tensor(actions) - space.start, signs)
            return tfd.Categorical(probs=chosen)
        rows = space.normalize(conversions.action_rows(space, actions, signs.shape[0]))
        return tfd.Categorical(self.networks["action_encoder"](tf.concat([signs, rows], 1)))

    def action_decoder(
        self, codes: Any, latent_actions: Any, observations: Any = None
    ) -> tfd.Distribution:
        """Say which action of the environment a latent action stands for.

        Args:
            codes: Integers [batch] or bits [batch, bits].
            latent_actions: Integers [batch].
            observations: One for each code, as in `encode`. Only an affine action needs them.

        Returns:
            A diagonal Gaussian over [batch, ...] in the action space's shape. The controller takes
            its mean, clipped to the space's bounds. If the action is affine, the deviation is still
            the constant action's. Discrete actions are certain. Each part of a MultiDiscrete or
            MultiBinary one is categorical, and the controller takes the mode.

        Raises:
            InputError: If a code or a latent action is out of range, or the action is affine and
                the observations are missing.
        """
        space, signs = self._signature.actions, self._signs(codes)
        chosen = self._one_hot(latent_actions, signs)
        if space.discrete:
            return tfd.Deterministic(tf.argmax(chosen, 1) + space.start)
        outputs = self._head("action_decoder", signs, chosen)
        shape = space.spec["shape"]
        if space.factored:
            logits = distributions.choice_logits(outputs, space.choices)
            logits = tf.reshape(logits, [-1, *shape, space.choices.shape[1]])
            parts = tfd.Categorical(logits, dtype=tf.int64)
            return _Choices(tfd.Independent(parts, len(shape)), space.bounds[0].reshape(shape))
        if GAIN in self.networks:
            shift = affine_shift(self.networks, signs, self._copied(observations, signs.shape[0]))
            outputs += tf.pad(shift, [[0, 0], [0, space.size]])
        flat = self._gaussian(outputs, *space.centre_and_radius)
        normal = tfd.Normal(*(tf.reshape(part, [-1, *shape]) for part in (flat.loc, flat.scale)))
        return tfd.Independent(normal, len(shape))

    def _bit_by_bit(self, signs: tf.Tensor, context: tf.Tensor) -> tfd.Distribution:
        """The autoregressive network's next state."""
        is_free = np.arange(self.sizes.bits) >= self.sizes.hard_bits
        staying = tf.where((signs > 0) & ~is_free, _CERTAIN, -_CERTAIN)

        def given(bits: tf.Tensor) -> tfd.Distribution:
            """Each bit's distribution, given those before it in [..., batch, bits]."""
            following, network = 2 * tf.cast(bits, tf.float64) - 1, self.networks["autoregression"]
            logits = autoregression.conditional_logits(network, context, following)
            logits = tf.where(self._ended(following) & is_free, -_CERTAIN, logits)
            return _bits(tf.where(self._ended(signs), staying, logits))

        return tfd.Autoregressive(given, tf.zeros_like(signs), self.sizes.bits)

    def _encoded(self, observations: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The labels with the end bit, and the logits of the free bits."""
        space, layout = self._signature.observations, self._layout
        rows = conversions.observation_rows(space, observations)
        if tf.executing_eagerly():
            labels: Any = self._labels(rows.numpy())
        else:
            labels = tf.numpy_function(self._labels, [rows], tf.float64)
            labels.set_shape([rows.shape[0], layout.label_count])
        hard_bits = tf.pad(labels, [[0, 0], [0, layout.hard_bits - layout.label_count]])
        return hard_bits, distributions.soft_clip(
            self.networks["encoder"](self._standardized(rows))
        )

    def _copied(self, observations: Any, batch: int | None) -> tf.Tensor:
        """What an affine action reads of the observations, in the networks' units."""
        if observations is None:
            raise InputError("this run's action is affine in the observation: pass observations=")
        space = self._signature.observations
        rows = conversions.observation_rows(space, observations)
        if not rows.shape[:1].is_compatible_with([batch]):
            raise InputError(f"expected an observation for each of {batch} codes, got {len(rows)}")
        return tf.gather(self._standardized(rows), space.copied_features, axis=1)

    def _standardized(self, rows: tf.Tensor) -> tf.Tensor:
        features = conversions.features_of(self._signature.observations, rows)
        return (features - self.units.feature_mean) / self.units.feature_scale

    def _labels(self, rows: np.ndarray) -> np.ndarray:
        if not np.isfinite(rows).all():
            raise InputError("the encoder was given a NaN or infinite observation")
        return self._labeller(rows).astype(np.float64)

    def _signs(self, codes: Any) -> tf.Tensor:
        return 2 * conversions.bits_of(self._layout, codes) - 1

    def _ended(self, signs: tf.Tensor) -> tf.Tensor:
        return signs[..., self._layout.end_bit, None] > 0

    def _one_hot(self, latent_actions: Any, signs: tf.Tensor) -> tf.Tensor:
        return conversions.one_hot(latent_actions, self.sizes.latent_actions, signs.shape[0])

    def _head(self, name: str, inputs: tf.Tensor, one_hot: tf.Tensor) -> tf.Tensor:
        heads = self.networks[name].heads(inputs, self.sizes.latent_actions)
        return tf.reduce_sum(one_hot[..., None] * heads, -2)

    def _gaussian(self, outputs: tf.Tensor, mean: np.ndarray, scale: np.ndarray) -> tfd.Normal:
        standard = distributions.gaussian(outputs, self._config.scale_floor)
        return tfd.Normal(standard.loc * scale + mean, standard.scale * scale)

    def _warn_if_untrained(self, name: str, setting: str) -> None:
        if name in self._untrained:
            warnings.warn(
                f"no loss trained the network {name!r} (is {setting} 0?), so it predicts nothing",
                stacklevel=3,
            )


class _NextState(tfd.Blockwise):
    """The hard and the free bits of a state as one vector. It takes bits of any type."""

    def _call_log_prob(self, value: Any, name: str, **kwargs: Any) -> tf.Tensor:
        return super()._call_log_prob(tf.cast(value, tf.float64), name, **kwargs)

    def _call_prob(self, value: Any, name: str, **kwargs: Any) -> tf.Tensor:
        return tf.exp(self._call_log_prob(value, name, **kwargs))


class _Choices(tfd.Distribution):
    """Independent categorical choices, each counted from its own first value."""

    def __init__(self, indices: tfd.Distribution, starts: np.ndarray) -> None:
        self._indices, self._starts = indices, starts
        super().__init__(tf.int64, tfd.NOT_REPARAMETERIZED, False, True, {})

    def _batch_shape(self) -> tf.TensorShape:
        return self._indices.batch_shape

    def _event_shape(self) -> tf.TensorShape:
        return self._indices.event_shape

    def _sample_n(self, n: Any, seed: Any = None) -> tf.Tensor:
        return self._indices.sample(n, seed) + self._starts

    def _mode(self) -> tf.Tensor:
        return self._indices.mode() + self._starts

    def _call_log_prob(self, value: Any, name: str, **kwargs: Any) -> tf.Tensor:
        return self._indices.log_prob(tf.cast(value, tf.int64) - self._starts)

    def _call_prob(self, value: Any, name: str, **kwargs: Any) -> tf.Tensor:
        return tf.exp(self._call_log_prob(value, name))


def _bits(logits: tf.Tensor) -> tfd.Distribution:
    return tfd.Independent(tfd.Bernoulli(logits, dtype=tf.float64), 1)


def _as_module(network: Mlp) -> Network:
    weights = [tf.Variable(weight) for layer in network.layers for weight in layer]
    return Network(weights, network.activation)
