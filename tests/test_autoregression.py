"""The autoregressive transition network: in TensorFlow, frozen, and under the ELBO."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from tests.test_model import NOW
from tests.toys import HAZARD
from vae_mdp.latent.codes import to_bits, to_codes, to_signs
from vae_mdp.tasks.task import signature_of
from vae_mdp.vae.config.training import Config, resolve
from vae_mdp.vae.model import autoregression
from vae_mdp.vae.model.batch import Noise, Transitions, Units
from vae_mdp.vae.model.layout import ParameterLayout
from vae_mdp.vae.model.networks import networks_of, split
from vae_mdp.vae.model.trained import TrainedVae
from vae_mdp.vae.model.vae import VaeMdp
from vae_mdp.vae.training.freeze import freeze
from vae_mdp.vae.training.learner import Learner

SIGNATURE = signature_of(HAZARD)  # Its codes have one label, the end bit and here two free bits.
CONFIG = resolve(Config(autoregressive=True, latent_bits=4, hidden_units=8, xla=False), SIGNATURE)
LAYOUT, UNITS = ParameterLayout(CONFIG, SIGNATURE), Units(*[np.zeros(1), np.ones(1)] * 3)
PARAMETERS = np.random.default_rng(0).normal(0, 0.4, sum(LAYOUT.lengths)).astype(np.float32)
NETWORKS = networks_of(LAYOUT, split(LAYOUT, PARAMETERS))
CODES = np.array([code for code in range(16) if code < 4 or not code & 2])


def dynamics_of(parameters):
    return freeze(LAYOUT.frozen(parameters), UNITS, SIGNATURE, True)[1]


TABLE = dynamics_of(PARAMETERS).table(CODES)


def test_the_frozen_table_is_a_distribution_and_the_opened_models():
    np.testing.assert_allclose(TABLE.sum(axis=2), 1)
    single = dynamics_of(PARAMETERS).log_probability(CODES, np.ones(10, int), CODES[::-1])
    np.testing.assert_allclose(np.exp(single), TABLE[range(10), 1, range(9, -1, -1)])
    vae = TrainedVae(LAYOUT.frozen(PARAMETERS), UNITS, CONFIG, SIGNATURE, None)
    opened = vae.transition([1, 3], [1, 0])
    chances = opened.prob(to_bits(CODES, 4)[:, None]).numpy().T
    np.testing.assert_allclose(chances, [TABLE[1, 1], CODES == 3])  # An end state stays.
    drawn = to_codes(opened.sample(20_000, seed=(1, 2))[:, 0].numpy())
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=16)[CODES] / 2e4, TABLE[1, 1], atol=0.01
    )


def test_cold_samples_follow_the_table():
    context = NETWORKS["transition"].heads(to_signs(np.ones(20_000, int), 4), 2)[:, 1]
    uniform = np.random.default_rng(0).uniform(1e-6, 1 - 1e-6, (20_000, 4)).astype(np.float32)
    signs = autoregression.relaxed_sample(NETWORKS["autoregression"], context, 1e-4, uniform)
    drawn = to_codes(signs.numpy() > 0)
    drawn = np.where(drawn & 2, drawn % 4, drawn)
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=16)[CODES] / 2e4, TABLE[1, 1], atol=0.01
    )


def test_labels_keep_their_chances_when_codes_are_left_out():
    kept = CODES[:6]
    table = dynamics_of(PARAMETERS).rescaled(TABLE[0, :, :6], CODES[:1], kept)
    for pattern in range(4):
        expected = TABLE[0][:, pattern == CODES % 4].sum(axis=1)
        np.testing.assert_allclose(table[:, kept % 4 == pattern].sum(axis=1), expected)


def test_the_rate_is_the_log_loss_and_a_true_models_surprise_is_its_transition_loss():
    # This encoder is certain, and reads the free bits off the observation.
    networks = {**NETWORKS, "encoder": lambda x: 1e3 * tf.concat([x % 2, x // 2], 1) - 500}
    zeros, bits = np.zeros((10, 1), np.float32), to_bits(CODES, 4).astype(np.float32)
    batch = Transitions(*[zeros] * 5, np.float32(CODES[:, None] // 4), bits[:, :2], zeros)
    model = VaeMdp(dataclasses.replace(CONFIG, straight_through=True), SIGNATURE)
    terms = model.terms(networks, batch, NOW, Noise(*[np.full((10, 2), 0.5, np.float32)] * 3))
    truth = TABLE[0, 0]
    np.testing.assert_allclose(terms.transition_rate, -np.log(truth), atol=2e-3)
    assert truth @ terms.surprise.numpy() == pytest.approx(1 - truth @ truth, abs=1e-3)


@pytest.mark.long
def test_the_elbo_learns_that_a_label_comes_with_the_end():
    """Independent bits would put 0.09 on the two together."""
    config = dataclasses.replace(CONFIG, steps=300, learning_rate=0.03, rate_growth=0.1)
    learner, rows = Learner(config, SIGNATURE), np.zeros((300, 64, 9), np.float32)
    rows[..., 5:8] = np.random.default_rng(0).random((300, 64, 1)) < 0.3
    weights, _ = learner.update(learner.initial_weights(), rows, np.ones_like(rows[..., 0]), 0, 300)
    policy, dynamics = freeze(learner.layout.frozen(weights.parameters), UNITS, SIGNATURE, True)
    start = policy.encode(np.zeros((1, 1)), np.zeros((1, 1)))[0]
    row = dynamics.table(CODES)[start == CODES][0, 0]
    np.testing.assert_allclose(np.bincount(CODES % 4, row), [0.7, 0, 0, 0.3], atol=0.03)
