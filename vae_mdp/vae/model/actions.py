"""The part of the ELBO that depends on the kind of action (section 4.1)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.model import distributions
from vae_mdp.vae.model.batch import Coefficients, Transitions
from vae_mdp.vae.model.layout import GAIN
from vae_mdp.vae.model.networks import Networks

# Beside an affine action, whose codes should mark where the slopes change and not the action.
_CONSTANT_SHARE = 0.2

# Parameters [batch, heads, size] -> costs [batch, heads].
Cost = Callable[[tf.Tensor], tf.Tensor]
# Turns the per-action heads of a network, and their cost, into one cost per transition.
HeadSelector = Callable[[tf.Tensor, Cost], tf.Tensor]


class ActionTerms(NamedTuple):
    """The action's share of the ELBO, and how the latent action picks among a network's heads."""

    cost: tf.Tensor  # -log pi(a | z), or -log psi(a | z, latent action).
    rate: tf.Tensor  # KL(Q^A || pi).
    entropy: tf.Tensor  # H(Q^A).
    error: tf.Tensor  # Of the greedy controller's continuous action.
    for_reward: HeadSelector
    for_transition: HeadSelector


def blended(weights: tf.Tensor) -> HeadSelector:
    """Score the head that a one-hot vector picks, or the blend that a relaxed one does."""
    return lambda heads, cost: cost(tf.reduce_sum(weights[..., None] * heads, 1, True))[:, 0]


def expected(probabilities: tf.Tensor) -> HeadSelector:
    """Score every head, and average the costs with these probabilities."""
    return lambda heads, cost: tf.reduce_sum(probabilities * cost(heads), 1)


def mixed(log_policy: tf.Tensor) -> HeadSelector:
    """Score the latent policy's mixture of the heads: -log sum_a pi(a) exp(-cost_a)."""
    return lambda heads, cost: -tf.reduce_logsumexp(log_policy - cost(heads), 1)


@dataclass(frozen=True)
class DiscreteActions:
    """The latent actions are the environment's."""

    config: Config
    signature: Signature
    count: int

    def terms(
        self, nets: Networks, state: tf.Tensor, batch: Transitions, *_unused: object
    ) -> ActionTerms:
        """Score the latent policy on the action to imitate."""
        log_policy = tf.nn.log_softmax(nets["policy"](state))
        executed = blended(self._one_hot(batch.action))
        cost = -tf.reduce_sum(self._one_hot(batch.target_action) * log_policy, 1)
        for_transition = executed if self.config.condition_on_action else mixed(log_policy)
        zeros = tf.zeros_like(cost)
        return ActionTerms(cost, zeros, zeros, zeros, executed, for_transition)

    def _one_hot(self, action: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(tf.cast(action[:, 0], tf.int32), self.count)


@dataclass(frozen=True)
class ContinuousActions:
    """The action encoder Q^A picks one of `count` latent actions, and psi decodes it."""

    config: Config
    signature: Signature
    count: int

    def terms(
        self,
        nets: Networks,
        state: tf.Tensor,
        batch: Transitions,
        now: Coefficients,
        noise: tf.Tensor,
    ) -> ActionTerms:
        """Encode the actions, and score their decoding and the latent policy."""
        logits = nets["action_encoder"](tf.concat([state, batch.target_action], 1))
        target = executed = self._choice(logits, now, noise)
        if self.config.relabel:
            executed_logits = nets["action_encoder"](tf.concat([state, batch.action], 1))
            executed = self._choice(executed_logits, now, noise)
        heads = nets["action_decoder"].heads(state, self.count)
        cost = target(heads, lambda chosen: self._cost(batch.target_action[:, None], chosen))
        policy_logits = nets["policy"](state)
        greedy = blended(tf.one_hot(tf.argmax(policy_logits, 1), self.count))
        return ActionTerms(
            cost,
            self._rate(logits, policy_logits, now, noise),
            distributions.categorical_entropy(logits),
            greedy(heads, lambda head: self._error(nets, state, batch, head)),
            executed,
            executed,
        )

    def _cost(self, action: tf.Tensor, heads: tf.Tensor) -> tf.Tensor:
        return distributions.gaussian_cost(action, heads, self.config.scale_floor)

    def _error(
        self, nets: Networks, state: tf.Tensor, batch: Transitions, head: tf.Tensor
    ) -> tf.Tensor:
        """The error of the constant action, or that of the affine one and a share of it.

        The likelihood is no substitute: it excuses a large error by a large deviation, or by
        another latent action than the one that the controller takes.
        """
        mean, target = tf.split(head, 2, -1)[0], batch.target_action[:, None]
        error = distributions.clipped_distance(mean, target)
        if not self.config.affine:
            return error
        copied = self.signature.observations.copied_features
        shift = affine_shift(nets, state, tf.gather(batch.features, copied, axis=1))
        return _CONSTANT_SHARE * error + distributions.clipped_distance(
            mean + shift[:, None], target
        )

    def _choice(self, logits: tf.Tensor, now: Coefficients, noise: tf.Tensor) -> HeadSelector:
        if self.config.sum_latent_actions:
            return expected(tf.nn.softmax(logits))
        sample = distributions.gumbel_log_sample(logits, now.action_encoder_temperature, noise)
        return blended(tf.exp(sample))

    def _rate(
        self, logits: tf.Tensor, policy_logits: tf.Tensor, now: Coefficients, noise: tf.Tensor
    ) -> tf.Tensor:
        if self.config.sum_latent_actions:
            return distributions.categorical_kl(logits, policy_logits)
        sample = distributions.gumbel_log_sample(logits, now.action_encoder_temperature, noise)
        posterior = distributions.gumbel_log_density(sample, logits, now.action_encoder_temperature)
        prior = distributions.gumbel_log_density(
            sample, policy_logits, now.action_prior_temperature
        )
        return posterior - prior


class FactoredActions(ContinuousActions):
    """MultiDiscrete and MultiBinary actions: psi has a categorical distribution for each column."""

    def _cost(self, action: tf.Tensor, heads: tf.Tensor) -> tf.Tensor:
        space = self.signature.actions
        logits = distributions.choice_logits(heads, space.choices)
        # The action is in [-1, 1], from a column's first choice to its last.
        index = tf.cast(tf.round((action + 1) * (space.choices.sum(axis=1) - 1) / 2), tf.int32)
        chosen = tf.one_hot(index, space.choices.shape[1])
        return -tf.reduce_sum(chosen * tf.nn.log_softmax(logits), [-2, -1])

    def _error(
        self, nets: Networks, state: tf.Tensor, batch: Transitions, head: tf.Tensor
    ) -> tf.Tensor:
        return tf.zeros_like(head[..., 0])


def affine_shift(nets: Networks, state: tf.Tensor, copied: tf.Tensor) -> tf.Tensor:
    """What an affine action adds to psi's mean, [batch, action size], in the networks' units.

    `copied` holds the features that are not one-hot. They are scaled to a length of about 1.
    """
    count = copied.shape[1]
    inputs = tf.pad(copied / np.sqrt(count), [[0, 0], [0, 1]], constant_values=1)
    gains = nets[GAIN](state)
    gains = tf.reshape(gains, [-1, gains.shape[1] // (count + 1), count + 1])
    return tf.reduce_sum(gains * inputs[:, None], 2)


def actions_of(
    config: Config, signature: Signature, count: int
) -> DiscreteActions | ContinuousActions:
    """The terms for a task's kind of action, with `count` latent actions."""
    if signature.actions.discrete:
        return DiscreteActions(config, signature, count)
    kind = FactoredActions if signature.actions.factored else ContinuousActions
    return kind(config, signature, count)
