"""The objective of WAE-MDP (Delgrange, Nowé and Pérez, ICLR 2023)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from vae_mdp.errors import InputError
from vae_mdp.vae.config.wasserstein import WassersteinSettings
from vae_mdp.vae.model import autoregression, distributions
from vae_mdp.vae.model.layout import Sizes
from vae_mdp.vae.model.networks import Network
from vae_mdp.vae.model.objectives import ForwardPass, Optimizer

_CRITICS = ("steady_state_critic", "transition_critic")
_STEADY_STATE_UNITS = 32
_UNDER_THE_ROOT = 1e-12  # Keeps the gradient of a norm finite at 0.
# Adam's steps do not depend on a gradient's size, so this trains the outputs that no other term
# reaches, and next to nothing else.
_SPREAD_WEIGHT = 1e-4


class Uniforms(NamedTuple):
    """The noise of one loss, strictly between 0 and 1. Each is [batch, columns]."""

    action: tf.Tensor
    start: tf.Tensor
    policy: tf.Tensor
    successors: tf.Tensor  # For three draws.
    segments: tf.Tensor  # For each critic's penalty.

    @classmethod
    def of(cls, forward: ForwardPass) -> "Uniforms":
        """Draw them in one call, because each call takes XLA long to compile."""
        policy = forward.networks["policy"].weights
        bits, count = policy[0].shape[0], policy[-1].shape[0]
        widths = [count, bits - 1, count, 3 * bits, len(_CRITICS)]
        return cls(
            *tf.split(forward.uniform([forward.importance.shape[0], sum(widths)]), widths, 1)
        )


class Encoding(NamedTuple):
    """A minibatch in the latent space. States are relaxed signs, and actions relaxed one-hots."""

    state: tf.Tensor
    action: tf.Tensor  # The executed one.
    target_action: tf.Tensor  # The one to imitate.
    next_state: tf.Tensor


class Comparison(NamedTuple):
    """Two samples, between whose distributions a critic estimates the Wasserstein distance.

    Attributes:
        critic: It reads `given` and then one of the two, and should score `real` higher.
        given: What both are conditioned on, [batch, columns]. The critic's slope in it is free.
        real: Bits and one-hot actions between 0 and 1, [batch, columns].
        imagined: The same from the latent model.
    """

    critic: Network
    given: tf.Tensor
    real: tf.Tensor
    imagined: tf.Tensor

    def score(self, points: tf.Tensor) -> tf.Tensor:
        """The critic's value at points [batch, columns], as [batch, 1]."""
        return self.critic(tf.concat([self.given, 2 * points - 1], 1))

    def distance(self) -> tf.Tensor:
        """The Kantorovich-Rubinstein estimate from each pair, [batch, 1]."""
        return self.score(self.real) - self.score(self.imagined)

    def penalty(self, uniform: tf.Tensor) -> tf.Tensor:
        """The gradient penalty (Gulrajani et al., 2017), `uniform` of the way along each pair."""
        between = self.real + uniform * (self.imagined - self.real)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(between)
            scores = self.score(between)
        return (_norm(tape.gradient(scores, between)) - 1) ** 2


class Wasserstein(WassersteinSettings):
    """The objective of WAE-MDP (Delgrange, Nowé and Pérez, 2023), in place of the ELBO.

    A deterministic encoder is trained to reconstruct each step, under two Wasserstein distances
    that critics estimate. One lies between the encoded steps and those that the latent model takes
    from its steady state. The other lies between the encoded successors and the predicted ones.

    Pass the class to `distill` as `objective`, with its settings as keywords.
    `vae-mdp train --help` lists them.

    Raises:
        InputError: If a setting is out of its range.

    Example:
        >>> distill(task, teacher, "runs/wae", objective=Wasserstein)  # doctest: +SKIP
    """

    def networks(self, sizes: Sizes) -> Mapping[str, Sequence[int]]:
        """Declare the critics, and the steady state's distribution of the labels.

        Args:
            sizes: The widths of observations, latent states and actions.

        Returns:
            The widths of each network, by name.
        """
        step, labels = 2 * sizes.bits + sizes.latent_actions, sizes.hard_bits - 1
        widths: dict[str, Sequence[int]] = {
            "steady_state_critic": (step, 1),
            "transition_critic": (sizes.features + sizes.action + step, 1),
        }
        if labels:
            widths["steady_state"] = (labels, _STEADY_STATE_UNITS, labels)
        return widths

    def optimizers(self) -> Sequence[Optimizer]:
        """Declare the critics' optimiser.

        Returns:
            One Adam for both.
        """
        rate, decay = self.critic_learning_rate, self.critic_momentum_decay
        return [Optimizer(_CRITICS, self.critic_loss, rate, momentum_decay=decay, annealed=True)]

    def loss(self, forward: ForwardPass) -> tf.Tensor:
        """Compute the loss of every network but the critics.

        Args:
            forward: A minibatch and the networks.

        Returns:
            A scalar: the reconstruction's distance, and the two weighted Wasserstein distances.
        """
        noise = Uniforms.of(forward)
        encoded = self._encode(forward, noise.action)
        distance, spread_cost = _reconstruction(forward, encoded)
        steady_state, transition = (p.distance() for p in _comparisons(forward, encoded, noise))
        log_policy = tf.nn.log_softmax(forward.networks["policy"](encoded.state))
        imitation = -tf.reduce_sum(tf.stop_gradient(encoded.target_action) * log_policy, 1)
        forward.log("reconstruction", distance)
        forward.log("steady_state_distance", steady_state)
        forward.log("transition_distance", transition)
        forward.log("imitation", imitation)
        weighted = [
            (1.0, distance**self.distance_power),
            (self.steady_state_weight, steady_state),
            (self.transition_weight, transition),
            (self.imitation_weight, imitation),
            (_SPREAD_WEIGHT, spread_cost),
        ]
        return sum(weight * forward.mean(term) for weight, term in weighted if weight)

    def critic_loss(self, forward: ForwardPass) -> tf.Tensor:
        """Compute the loss of the critics.

        Args:
            forward: A minibatch and the networks.

        Returns:
            A scalar: their gradient penalties, less the distances that they find.
        """
        noise = Uniforms.of(forward)
        pairs = _comparisons(forward, self._encode(forward, noise.action), noise)
        uniforms = tf.split(noise.segments, len(pairs), 1)
        weights = self.steady_state_weight, self.transition_weight
        return sum(
            weight * forward.mean(self.gradient_penalty * pair.penalty(uniform))
            - weight * forward.mean(pair.distance())
            for weight, pair, uniform in zip(weights, pairs, uniforms, strict=True)
            if weight
        )

    def _encode(self, forward: ForwardPass, uniform: tf.Tensor) -> Encoding:
        batch, nets, now = forward.batch, forward.networks, forward.annealed
        if not forward.config.autoregressive:
            raise InputError("it needs autoregressive=true")
        outputs = nets["encoder"](tf.concat([batch.features, batch.next_features], 0))
        outputs = tf.tanh(outputs) if self.clip_encoder else outputs
        free, next_free = tf.split(tf.tanh(outputs / now.encoder_temperature), 2)
        state = tf.concat([2 * tf.pad(batch.labels, [[0, 0], [0, 1]]) - 1, free], 1)
        next_state = _with_free_bits(2 * batch.next_labels - 1, next_free)

        def latent(action: tf.Tensor) -> tf.Tensor:
            """A discrete action is its own latent action."""
            if "action_encoder" not in nets:
                return tf.one_hot(tf.cast(action[:, 0], tf.int32), uniform.shape[1])
            logits = nets["action_encoder"](tf.concat([state, action], 1))
            return _gumbel_softmax(logits, now.action_encoder_temperature, uniform)

        target = latent(batch.target_action)
        executed = latent(batch.action) if forward.config.relabel else target
        return Encoding(state, executed, target, next_state)


def _reconstruction(forward: ForwardPass, encoded: Encoding) -> tuple[tf.Tensor, tf.Tensor]:
    """Each step's distance from the decoders' means, and the cost that fits their deviations."""
    batch, nets, config = forward.batch, forward.networks, forward.config
    decoded = nets["state_decoder"](tf.concat([encoded.state, encoded.next_state], 0))
    state, next_state = tf.split(decoded, 2)
    parts = [
        (config.state_weight, batch.features, state[:, :-2]),
        (config.state_weight, batch.next_features, next_state[:, :-2]),
        (config.value_weight, batch.next_value, next_state[:, -2:]),
        (config.reward_weight, batch.reward, _head(nets["reward"], encoded.state, encoded.action)),
    ]
    if "action_decoder" in nets:
        action = _head(nets["action_decoder"], encoded.state, encoded.target_action)
        parts.append((config.action_weight, batch.target_action, action))
    distance = spread_cost = tf.zeros_like(forward.importance)
    for weight, target, gaussian in parts:
        if weight:
            mean, spread = tf.split(gaussian, 2, 1)
            distance += weight * _norm(target - mean)
            fixed = tf.concat([tf.stop_gradient(mean), spread], 1)
            spread_cost += distributions.gaussian_cost(target, fixed, config.scale_floor)
    return distance, spread_cost


def _comparisons(
    forward: ForwardPass, encoded: Encoding, noise: Uniforms
) -> tuple[Comparison, Comparison]:
    """What the steady state's critic compares, and what the transitions' does."""
    nets, batch, now = forward.networks, forward.batch, forward.annealed
    start = _steady_state_sample(forward, noise.start)
    logits = nets["policy"](start)
    chosen = _gumbel_softmax(logits, now.action_prior_temperature, noise.policy)
    steps = [(start, chosen), (encoded.state, encoded.target_action)]
    if forward.config.relabel:  # The policy must follow the teacher, and P the executed action.
        steps.append((encoded.state, encoded.action))
    states, actions = (tf.concat(parts, 0) for parts in zip(*steps, strict=True))
    context = _head(nets["transition"], states, actions)
    uniform = tf.concat(tf.split(noise.successors, 3, 1)[: len(steps)], 0)
    drawn = autoregression.relaxed_sample(
        nets["autoregression"], context, now.prior_temperature, uniform
    )
    successors = _with_free_bits(*tf.split(drawn, [batch.next_labels.shape[1], -1], 1))
    whole_steps = tf.concat([(states + 1) / 2, actions, (successors + 1) / 2], 1)
    imagined, real = tf.split(whole_steps, len(steps))[:2]
    predicted = tf.split(successors, len(steps))[-1]
    # A discrete action is a mere number. The critic reads it as the latent action.
    action = batch.action if "action_encoder" in nets else tf.zeros_like(batch.action)
    given = tf.concat([batch.features, action, encoded.state, encoded.action], 1)
    steady_state_critic, transition_critic = (nets[name] for name in _CRITICS)
    return (
        Comparison(steady_state_critic, given[:, :0], real, imagined),
        Comparison(transition_critic, given, (encoded.next_state + 1) / 2, (predicted + 1) / 2),
    )


def _steady_state_sample(forward: ForwardPass, uniform: tf.Tensor) -> tf.Tensor:
    """States that go on: their labels have a learnt distribution, and their free bits are coins."""
    size, labels = forward.batch.labels.shape
    temperature = forward.annealed.prior_temperature
    for_labels, for_coins = tf.split(uniform, [labels, -1], 1)
    coins = tf.tanh(distributions.logistic_sample(0.0, temperature, for_coins) / 2)
    parts = [-tf.ones([size, 1]), coins]
    if labels:
        network, context = forward.networks["steady_state"], tf.zeros([size, _STEADY_STATE_UNITS])
        parts.insert(0, autoregression.relaxed_sample(network, context, temperature, for_labels))
    return tf.concat(parts, 1)


def _with_free_bits(hard: tf.Tensor, free: tf.Tensor) -> tf.Tensor:
    """Join the signs of a state. The last hard bit is the end, which has no free bits."""
    continues = (1 - hard[:, -1:]) / 2
    return tf.concat([hard, continues * (free + 1) - 1], 1)


def _head(network: Network, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """The head that a one-hot action picks, or the blend that a relaxed one does."""
    count = action.shape[1]
    heads = zip(tf.split(action, count, 1), tf.split(network(state), count, 1), strict=True)
    return tf.add_n([share * head for share, head in heads])


def _gumbel_softmax(logits: tf.Tensor, temperature: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
    return tf.exp(distributions.gumbel_log_sample(logits, temperature, uniform))


def _norm(vectors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(vectors**2, 1) + _UNDER_THE_ROOT)
