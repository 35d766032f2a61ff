"""A distribution over bits in which each bit depends on those before it.

It is a NADE (Larochelle and Murray, 2011): a network with one hidden layer, whose i-th output reads
only the inputs before the i-th. A `context` is added to that layer, and conditions every bit.
Bits are given and returned as signs, between -1 and 1.
"""

import numpy as np
import tensorflow as tf

from vae_mdp.vae.model import distributions
from vae_mdp.vae.model.networks import Network


def conditional_logits(network: Network, context: tf.Tensor, signs: tf.Tensor) -> tf.Tensor:
    """Compute each bit's logit, given the bits before it.

    Args:
        network: Of the widths (bits, hidden, bits).
        context: [..., hidden].
        signs: [..., bits]. Its leading axes broadcast with the context's.

    Returns:
        [..., bits].
    """
    first_kernel, first_bias, last_kernel, last_bias = network.weights
    earlier = signs[..., None, :] * np.tri(signs.shape[-1], k=-1)
    hidden = network.activate(context[..., None, :] + earlier @ first_kernel + first_bias)
    return tf.reduce_sum(hidden * tf.transpose(last_kernel), -1) + last_bias


def relaxed_sample(
    network: Network, context: tf.Tensor, temperature: tf.Tensor, uniform: tf.Tensor
) -> tf.Tensor:
    """Draw relaxed bits one after the other. Gradients pass through all of them.

    Args:
        network: Of the widths (bits, hidden, bits).
        context: [batch, hidden].
        temperature: Near 0 the bits are hard, and follow `conditional_logits`.
        uniform: [batch, bits], strictly between 0 and 1.

    Returns:
        [batch, bits].
    """
    first_kernel, first_bias, last_kernel, last_bias = network.weights
    offsets = distributions.logistic_sample(last_bias, 1.0, uniform)
    total, signs = context + first_bias, []
    for incoming, outgoing, offset in zip(
        tf.unstack(first_kernel),
        tf.unstack(last_kernel[..., None], axis=1),
        tf.unstack(offsets[..., None], axis=1),
        strict=True,
    ):
        signs.append(tf.tanh((network.activate(total) @ outgoing + offset) / (2 * temperature)))
        total += signs[-1] * incoming
    return tf.concat(signs, 1)
