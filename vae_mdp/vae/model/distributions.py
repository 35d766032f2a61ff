"""The relaxed distributions of appendix C.1, each formula as one function.

Cold relaxed samples round to 0 or 1, where their densities are NaN. So Bernoullis are handled
before the sigmoid and categoricals in log space. Noise is an argument, which makes every
function deterministic.
"""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from vae_mdp._support.mlp import IMPOSSIBLE

_LOGIT_LIMIT = 10.0
_BITS_PER_PRODUCT = 4
_SMOOTHING = 0.1


def soft_clip(logits: tf.Tensor) -> tf.Tensor:
    """Keep logits within +-10, smoothly."""
    return _LOGIT_LIMIT * tf.tanh(logits / _LOGIT_LIMIT)


def logistic_sample(logits: tf.Tensor, temperature: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
    """Sample relaxed bits before their sigmoid: (logits + Logistic(0, 1)) / temperature."""
    return (logits + tf.math.log(uniform) - tf.math.log1p(-uniform)) / temperature


def logistic_log_density(sample: tf.Tensor, logits: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """The log-density of `logistic_sample`. [..., bits] -> [...]."""
    return tf.reduce_sum(tfd.Logistic(logits / temperature, 1 / temperature).log_prob(sample), -1)


def harden(sample: tf.Tensor) -> tf.Tensor:
    """Round relaxed bits: 1[sample > 0], with the gradient of sigmoid(sample)."""
    relaxed = tf.sigmoid(sample)
    return tf.cast(sample > 0, sample.dtype) + (relaxed - tf.stop_gradient(relaxed))


def cross_entropy(probabilities: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """The mean cost under Bernoulli(logits) of bits with these means. [..., bits] -> [...]."""
    zeros = tf.zeros_like(probabilities + logits)  # TensorFlow's function does not broadcast.
    costs = tf.nn.sigmoid_cross_entropy_with_logits(probabilities + zeros, logits + zeros)
    return tf.reduce_sum(costs, -1)


def bernoulli_entropy(logits: tf.Tensor) -> tf.Tensor:
    """The entropy of independent bits. [..., bits] -> [...]."""
    return tf.reduce_sum(tfd.Bernoulli(logits).entropy(), -1)


def bernoulli_kl(logits: tf.Tensor, prior_logits: tf.Tensor) -> tf.Tensor:
    """The KL divergence of independent bits from a prior. [..., bits] -> [...]."""
    return tf.reduce_sum(tfd.Bernoulli(logits).kl_divergence(tfd.Bernoulli(prior_logits)), -1)


def log_agreement(logits: tf.Tensor, other_logits: tf.Tensor) -> tf.Tensor:
    """The log-probability that two independent bit vectors are equal. [..., bits] -> [...]."""
    softplus = tf.nn.softplus
    both = softplus(logits + other_logits) - softplus(logits) - softplus(other_logits)
    return tf.reduce_sum(both, -1)


def marginal_entropy(
    sample: tf.Tensor, logits: tf.Tensor, temperature: tf.Tensor, weights: tf.Tensor | float = 1.0
) -> tf.Tensor:
    """Differential entropy of the batch's mixture of relaxed Bernoullis. [batch, bits] -> [].

    `weights` [batch] multiply each sample's term. The mixture itself stays even.
    """
    # A bit's density is temperature / (2 cosh(d / 2))^2, where d is its logit less temperature * l.
    # Multiplied out over a few bits, the 2 cosh are a sum of exp(signs . d / 2) over all signs,
    # and so one matrix product gives them for all pairs. Logits are clipped, so float64 holds them.
    points, centres = tf.cast(temperature * sample, tf.float64), tf.cast(logits, tf.float64)
    coshes = [
        tf.matmul(tf.exp(points @ -signs / 2), tf.exp(centres @ signs / 2), transpose_b=True)
        for signs in _sign_patterns(sample.shape[1])
    ]
    roots = tf.math.reciprocal(functools.reduce(tf.multiply, coshes))
    mixture = tf.cast(tf.math.log(tf.reduce_mean(roots * roots, 1)), sample.dtype)
    mixture += sample.shape[1] * tf.math.log(temperature)
    sigmoid_jacobian = tf.reduce_sum(tf.nn.softplus(sample) + tf.nn.softplus(-sample), -1)
    return -tf.reduce_mean(weights * (mixture + sigmoid_jacobian))


def _sign_patterns(bits: int) -> Iterator[np.ndarray]:
    """For each small group of bits, all its choices of signs as [bits, choices], 0 elsewhere."""
    for group in np.array_split(np.eye(bits), math.ceil(bits / _BITS_PER_PRODUCT), axis=1):
        yield group @ np.array(list(itertools.product((1, -1), repeat=group.shape[1]))).T


def gumbel_log_sample(logits: tf.Tensor, temperature: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
    """The logarithm of a Gumbel-softmax sample. [batch, actions]."""
    return tf.nn.log_softmax((logits - tf.math.log(-tf.math.log(uniform))) / temperature)


def gumbel_log_density(sample: tf.Tensor, logits: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """The log-density of `gumbel_log_sample`. [batch, actions] -> [batch]."""
    return tfd.ExpRelaxedOneHotCategorical(temperature, logits).log_prob(sample)


def categorical_kl(logits: tf.Tensor, prior_logits: tf.Tensor) -> tf.Tensor:
    """The KL divergence of a choice from a prior. [batch, actions] -> [batch]."""
    return tfd.Categorical(logits).kl_divergence(tfd.Categorical(prior_logits))


def categorical_entropy(logits: tf.Tensor) -> tf.Tensor:
    """The entropy of a choice. [batch, actions] -> [batch]."""
    return tfd.Categorical(logits).entropy()


def choice_logits(outputs: tf.Tensor, choices: np.ndarray) -> tf.Tensor:
    """Outputs [..., size * most choices] as logits [..., size, most choices] of `choices`."""
    logits = tf.reshape(outputs, tf.concat([tf.shape(outputs)[:-1], choices.shape], 0))
    return tf.where(choices, logits, tf.constant(IMPOSSIBLE, outputs.dtype))


def clipped_distance(prediction: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """The pseudo-Huber error of a prediction that is clipped to [-1, 1]. [..., size] -> [...].

    It is a distance and not its square, so that hopeless states, as in a fall, weigh no more than
    others. A prediction may overshoot a target at the bound for free, and is still drawn back to a
    target within it.
    """
    excess = prediction - tf.clip_by_value(prediction, -1.0, 1.0)
    squares = tf.reduce_sum((prediction - target) ** 2 - excess**2, -1)
    return tf.sqrt(tf.nn.relu(squares) + _SMOOTHING**2) - _SMOOTHING


def gaussian(parameters: tf.Tensor, scale_floor: float) -> tfd.Normal:
    """The Gaussians N(mean, floor + softplus(raw)) of a network's outputs [..., mean | raw]."""
    mean, raw_scale = tf.split(parameters, 2, axis=-1)
    return tfd.Normal(mean, scale_floor + tf.nn.softplus(raw_scale))


def gaussian_cost(value: tf.Tensor, parameters: tf.Tensor, scale_floor: float) -> tf.Tensor:
    """The negative log-likelihood of a vector under `gaussian`. [..., size] -> [...]."""
    return -tf.reduce_sum(gaussian(parameters, scale_floor).log_prob(value), -1)
