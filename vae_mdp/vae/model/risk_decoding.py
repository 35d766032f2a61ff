"""The objective under which a VAE-MDP's bits tell how risky a state is."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from vae_mdp._support.mlp import Mlp
from vae_mdp.vae.model.layout import Sizes
from vae_mdp.vae.model.networks import Network
from vae_mdp.vae.model.objectives import Elbo, ForwardPass

_WEIGHT = 10.0


class RiskDecoding(Elbo):
    """The ELBO, plus the cross-entropy of each risk's level as decoded from the latent state.

    This is ordinal regression with one binary output for each cut (Niu et al., 2016).

    Args:
        levels: Networks whose outputs are positive above each cut. They read standardised features.
    """

    def __init__(self, levels: Sequence[Mlp]) -> None:
        self._levels = levels

    def networks(self, sizes: Sizes) -> Mapping[str, Sequence[int]]:
        """One more decoder."""
        return {"risk_decoder": (sizes.bits, sum(one.outputs for one in self._levels))}

    def loss(self, forward: ForwardPass) -> tf.Tensor:
        """The ELBO's loss, and that decoder's."""
        teachers = (
            Network(
                [tf.constant(x, tf.float32) for layer in one.layers for x in layer], one.activation
            )
            for one in self._levels
        )
        above = tf.concat([teacher(forward.batch.features) for teacher in teachers], 1) > 0
        decoded = forward.networks["risk_decoder"](forward.terms.state)
        costs = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(above, tf.float32), decoded)
        return super().loss(forward) + _WEIGHT * forward.mean(tf.reduce_sum(costs, 1))
