"""The terms of the (alpha, beta)-ELBO, from section 4 of the paper."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from vae_mdp.latent.codes import CodeLayout
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.model import autoregression, distributions
from vae_mdp.vae.model.actions import ActionTerms, actions_of
from vae_mdp.vae.model.batch import Coefficients, Noise, Transitions
from vae_mdp.vae.model.layout import Sizes
from vae_mdp.vae.model.networks import Networks

_SATURATED = 5.0  # Past this logit, a bit passes hardly any gradient.


class Terms(NamedTuple):
    """The parts of the ELBO, and the latent states behind them. Each is [batch] unless it says so.

    A cost is a negative log-likelihood, in the networks' units.

    Attributes:
        state_cost: Of the next observation, decoded from its latent state.
        action_cost: Of the action to imitate.
        reward_cost: Of the reward.
        value_cost: Of the discounted return that followed.
        transition_rate: The KL divergence of the next state's encoding from its prediction.
        action_rate: That of the action encoder from the latent policy; 0 for discrete actions.
        indecision: The entropy of the observation's free bits.
        saturation: The squared excess of the encoder's logits over +-5, before they are clipped.
        surprise: The Brier score of the predicted next state.
        entropy: The batch's marginal entropy, a scalar. It is 0 while `entropy_weight` is.
        state: The sampled latent state, [batch, bits] in [-1, 1], as the networks take it.
        next_state: The same for the next observation.
        logits: The encoder's logits of the free bits, [batch, free bits].
        next_logits: The same for the next observation.
        action_error: The distance of the greedy controller's continuous action from the one to
            imitate. With `affine`, that of the affine action plus a fifth of the constant one's.
    """

    state_cost: tf.Tensor
    action_cost: tf.Tensor
    reward_cost: tf.Tensor
    value_cost: tf.Tensor
    transition_rate: tf.Tensor
    action_rate: tf.Tensor
    indecision: tf.Tensor
    saturation: tf.Tensor
    surprise: tf.Tensor
    entropy: tf.Tensor
    state: tf.Tensor
    next_state: tf.Tensor
    logits: tf.Tensor
    next_logits: tf.Tensor
    action_error: tf.Tensor

    @property
    def distortion(self) -> tf.Tensor:
        """How badly the latent variables reconstruct the observation, action and reward."""
        return self.state_cost + self.action_cost + self.reward_cost

    @property
    def rate(self) -> tf.Tensor:
        """How far the encodings lie from what the latent model predicts."""
        return self.transition_rate + self.action_rate


class Encoded(NamedTuple):
    """A batch of observations after the encoder."""

    unclipped: tf.Tensor
    logits: tf.Tensor
    sample: tf.Tensor  # Before the sigmoid.
    state: tf.Tensor  # The labels, the end bit and the free bits, each mapped to [-1, 1].


class VaeMdp:
    """Computes the terms of the ELBO from networks that it is given. It holds no weights.

    With `discrete`, latent states and actions are not relaxed.
    """

    def __init__(self, config: Config, signature: Signature, discrete: bool = False) -> None:
        if discrete:
            config = dataclasses.replace(config, straight_through=True, sum_latent_actions=True)
        self._config, self._discrete = config, discrete
        self.sizes = Sizes.of(config, signature)
        self._end_bit = CodeLayout(len(signature.label_names)).end_bit
        self._actions = actions_of(config, signature, self.sizes.latent_actions)

    def terms(
        self,
        nets: Networks,
        batch: Transitions,
        now: Coefficients,
        noise: Noise,
        importance: tf.Tensor | float = 1.0,
    ) -> Terms:
        """Encode a minibatch, sample its latent variables from `noise`, and score them.

        Args:
            nets: The networks, by name.
            batch: The transitions, in the networks' units.
            now: The temperatures at this update.
            noise: Uniform numbers, which fix every sample.
            importance: [batch]. It weighs the entropy, and only with `importance_on_entropy`.

        Returns:
            The unweighted terms.
        """
        floor = self._config.scale_floor
        source, successor = self._encode(nets, batch, now, noise)
        action = self._actions.terms(nets, source.state, batch, now, noise.action)
        decoded, value = tf.split(nets["state_decoder"](successor.state), [-1, 2], 1)
        reward_cost = action.for_reward(
            nets["reward"].heads(source.state, self._actions.count),
            lambda heads: distributions.gaussian_cost(batch.reward[:, None], heads, floor),
        )
        score = self._chained_terms if self._config.autoregressive else self._transition_terms
        rate, surprise = score(nets, source, successor, batch, action, now)
        return Terms(
            state_cost=distributions.gaussian_cost(batch.next_features, decoded, floor),
            action_cost=action.cost,
            reward_cost=reward_cost,
            value_cost=distributions.gaussian_cost(batch.next_value, value, floor),
            transition_rate=rate,
            action_rate=action.rate,
            indecision=distributions.bernoulli_entropy(source.logits),
            saturation=tf.reduce_sum(tf.nn.relu(abs(source.unclipped) - _SATURATED) ** 2, 1),
            surprise=surprise,
            entropy=self._entropy(source, action, now, importance),
            state=source.state,
            next_state=successor.state,
            logits=source.logits,
            next_logits=successor.logits,
            action_error=action.error,
        )

    def _encode(
        self, nets: Networks, batch: Transitions, now: Coefficients, noise: Noise
    ) -> tuple[Encoded, Encoded]:
        features = tf.concat([batch.features, batch.next_features], 0)
        hard_bits = tf.concat([tf.pad(batch.labels, [[0, 0], [0, 1]]), batch.next_labels], 0)
        unclipped = nets["encoder"](features)
        logits = distributions.soft_clip(unclipped)
        uniform = tf.concat([noise.state, noise.next_state], 0)
        sample = distributions.logistic_sample(logits, now.encoder_temperature, uniform)
        if not self._config.sample_bits:
            sample = logits / now.encoder_temperature
        is_hard = self._config.straight_through or not self._config.sample_bits
        bits = distributions.harden(sample) if is_hard else tf.sigmoid(sample)
        # An end state is its labels alone.
        state = 2 * tf.concat([hard_bits, bits * self._continues(hard_bits)], 1) - 1
        both = Encoded(unclipped, logits, sample, state)
        source, successor = zip(*(tf.split(part, 2) for part in both), strict=True)
        return Encoded(*source), Encoded(*successor)

    def _continues(self, hard_bits: tf.Tensor) -> tf.Tensor:
        """1 where the episode goes on, and otherwise 0: [batch, 1]."""
        return 1 - hard_bits[:, self._end_bit : self._end_bit + 1]

    def _transition_terms(
        self,
        nets: Networks,
        source: Encoded,
        successor: Encoded,
        batch: Transitions,
        action: ActionTerms,
        now: Coefficients,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """KL(phi(. | s') || P(. | z, a)), and the Brier score, whose least mean is L_P."""
        count, labels = self._actions.count, batch.next_labels
        sizes, continues = [self.sizes.hard_bits, self.sizes.free_bits], self._continues(labels)
        label_heads = nets["label_transition"].heads(source.state, count)
        bit_heads = nets["bit_transition"].heads(
            tf.concat([source.state, 2 * labels - 1], 1), count
        )
        heads = tf.concat([label_heads, bit_heads], 2)

        def surprise(heads: tf.Tensor) -> tf.Tensor:
            """The Brier score of each head's prediction."""
            label_logits, bit_logits = tf.split(heads, sizes, 2)
            label_cost = distributions.cross_entropy(labels[:, None], label_logits)
            agreement = distributions.log_agreement(successor.logits[:, None], bit_logits)
            collision = distributions.log_agreement(label_logits, label_logits)
            collision += continues * distributions.log_agreement(bit_logits, bit_logits)
            return 1 - 2 * tf.exp(continues * agreement - label_cost) + tf.exp(collision)

        rate = action.for_transition(heads, lambda heads: self._rate(heads, successor, labels, now))
        return rate, action.for_reward(heads, surprise)

    def _chained_terms(
        self,
        nets: Networks,
        source: Encoded,
        successor: Encoded,
        batch: Transitions,
        action: ActionTerms,
        now: Coefficients,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The same two for the autoregressive network, which reads the sampled successor."""
        heads, labels = (
            nets["transition"].heads(source.state, self._actions.count),
            batch.next_labels,
        )
        observed = tf.concat([labels, tf.sigmoid(successor.logits)], 1)[:, None]
        free = tf.ones_like(successor.logits) * self._continues(labels)
        counted = tf.concat([tf.ones_like(labels), free], 1)[:, None]

        def logits(heads: tf.Tensor) -> tf.Tensor:
            """Each head's prediction of each bit."""
            following = successor.state[:, None]
            return autoregression.conditional_logits(nets["autoregression"], heads, following)

        def surprise(heads: tf.Tensor) -> tf.Tensor:
            """Each bit's Brier score, times the chance that those before it were guessed right.

            With true predictions the mean telescopes to 1 - P(z'), as the whole state's would.
            """
            predicted = tf.sigmoid(logits(heads))
            agreement = observed * predicted + (1 - observed) * (1 - predicted)
            brier = 1 - 2 * agreement + predicted**2 + (1 - predicted) ** 2
            reached = tf.stop_gradient(tf.math.cumprod(agreement, 2, exclusive=True))
            return tf.reduce_sum(counted * reached * brier, 2)

        rate = action.for_transition(heads, lambda h: self._rate(logits(h), successor, labels, now))
        return rate, action.for_reward(heads, surprise)

    def _rate(
        self, logits: tf.Tensor, successor: Encoded, labels: tf.Tensor, now: Coefficients
    ) -> tf.Tensor:
        """The rate under each head's prediction: [batch, heads, bits] -> [batch, heads]."""
        label_logits, bit_logits = tf.split(logits, [self.sizes.hard_bits, self.sizes.free_bits], 2)
        label_cost = distributions.cross_entropy(labels[:, None], label_logits)
        return label_cost + self._continues(labels) * self._bit_rate(successor, bit_logits, now)

    def _bit_rate(self, successor: Encoded, prior: tf.Tensor, now: Coefficients) -> tf.Tensor:
        logits, sample = successor.logits[:, None], successor.sample[:, None]
        if not self._config.sample_bits:  # The posterior is certain, so it costs nothing.
            return distributions.cross_entropy(distributions.harden(sample), prior)
        if self._discrete:
            bits = distributions.harden(sample)
            posterior_cost = distributions.cross_entropy(bits, logits)
            return distributions.cross_entropy(bits, prior) - posterior_cost
        if self._config.analytic_rate:
            return distributions.bernoulli_kl(logits, prior)
        posterior = distributions.logistic_log_density(sample, logits, now.encoder_temperature)
        return posterior - distributions.logistic_log_density(sample, prior, now.prior_temperature)

    def _entropy(
        self, source: Encoded, action: ActionTerms, now: Coefficients, importance: tf.Tensor | float
    ) -> tf.Tensor:
        if not self._config.entropy_weight:
            return tf.constant(0.0)  # It costs batch^2 densities.
        weights = importance if self._config.importance_on_entropy else 1.0
        state = distributions.marginal_entropy(
            source.sample, source.logits, now.encoder_temperature, weights
        )
        return state + self._config.action_entropy_weight * tf.reduce_mean(weights * action.entropy)
