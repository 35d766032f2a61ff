"""The opened VAE agrees with the frozen controller and dynamics, which NumPy computes."""

import json
import shutil

import gym
import numpy as np
import pytest
import tensorflow as tf

from tests.toys import ROOT
from vae_mdp import InputError
from vae_mdp.latent.codes import to_bits, to_codes
from vae_mdp.runs.folder import RunFolder
from vae_mdp.tasks.actions import Actions
from vae_mdp.tasks.builtin import TASKS
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.spaces import Observations
from vae_mdp.vae.config.training import Config, resolve
from vae_mdp.vae.controller import Controller
from vae_mdp.vae.model.batch import Units
from vae_mdp.vae.model.layout import ParameterLayout
from vae_mdp.vae.model.trained import TrainedVae
from vae_mdp.vae.training.checkpoint import Checkpoint
from vae_mdp.vae.training.freeze import freeze, freeze_checkpoint, training_finished
from vae_mdp.vae.training.reopening import open_vae

FORMAT_1 = ROOT / "tests/data/format1"
STORED = json.loads((FORMAT_1 / "run.json").read_text())["config"]
FOLDER = RunFolder(FORMAT_1)
EVERY_CODE = np.array([code for code in range(256) if code < 32 or not code & 16])
LIVE = EVERY_CODE[EVERY_CODE & 16 == 0]


@pytest.fixture(scope="module")
def vae():
    return open_vae(FORMAT_1, STORED, FOLDER.signature, FOLDER.visited, lambda: TASKS["pendulum"])


@pytest.fixture(scope="module")
def frozen():
    return freeze_checkpoint(FORMAT_1, Config(**STORED), FOLDER.signature)


def test_a_checkpoint_freezes_into_the_controller_that_the_release_stored(frozen):
    np.testing.assert_equal(frozen[0].to_arrays(), FOLDER.policy.to_arrays())


def test_a_missing_unfinished_or_foreign_checkpoint_is_refused(tmp_path):
    config, path = Config(**STORED), tmp_path / "checkpoint.npz"
    with pytest.raises(InputError, match="is missing"):
        freeze_checkpoint(tmp_path, config, FOLDER.signature)
    shutil.copy(FORMAT_1 / path.name, path)
    assert training_finished(tmp_path, config)
    with pytest.raises(InputError, match="other networks"):
        freeze_checkpoint(tmp_path, Config(**STORED | {"hidden_units": 9}), FOLDER.signature)
    state = Checkpoint.load(path)
    state.history.pop()
    state.save(path)
    assert not training_finished(tmp_path, config)
    with pytest.raises(InputError, match="has not finished"):
        freeze_checkpoint(tmp_path, config, FOLDER.signature)


def test_the_modes_are_the_controller(vae):
    controller, seen = Controller(FOLDER.policy, TASKS["pendulum"]), FOLDER.samples.observations
    codes = controller.latent_states(seen)
    for encode in (vae.encode, tf.function(vae.encode, autograph=False)):
        np.testing.assert_array_equal(to_codes(encode(seen).numpy() > 0.5), codes)
    actions = vae.action_decoder(codes, vae.policy(codes).mode()).mean()
    np.testing.assert_allclose(np.clip(actions, -2, 2), controller(seen), atol=1e-6)


def test_relaxed_bits_round_to_their_probabilities_and_have_gradients(vae):
    seen = tf.Variable(np.repeat(FOLDER.samples.observations[:1], 20_000, axis=0))
    with tf.GradientTape() as tape:
        warm = vae.sample(seen, 1.0, seed=0)
    np.testing.assert_allclose(np.mean(warm > 0.5, axis=0), vae.encode(seen)[0], atol=0.015)
    np.testing.assert_allclose(vae.sample(seen, 1e-9, seed=0), warm.numpy() > 0.5, atol=1e-6)
    assert np.abs(tape.gradient(warm, seen)).sum() > 0


def test_transitions_and_rewards_are_the_frozen_ones(vae, frozen):
    dynamics, actions = frozen[1], np.arange(len(LIVE)) % 3
    table = dynamics.table(EVERY_CODE)[EVERY_CODE & 16 == 0][range(len(LIVE)), actions]
    transition = vae.transition(LIVE, actions)
    np.testing.assert_allclose(transition.prob(to_bits(EVERY_CODE, 8)[:, None]).numpy().T, table)
    drawn = to_codes(vae.transition(LIVE[:1], [0]).sample(20_000, seed=(1, 2))[:, 0].numpy())
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=256)[EVERY_CODE] / 2e4, table[0], atol=0.01
    )
    expected = dynamics.rewards(LIVE)[range(len(LIVE)), actions]
    np.testing.assert_allclose(vae.reward(to_bits(LIVE, 8), actions).mean(), expected)


def test_an_end_state_loops_and_pays_nothing(vae):
    assert vae.transition([21], [1]).prob(to_bits(np.array([21]), 8)) == 1
    assert vae.reward([21], [1]).mean() == 0


def test_a_decoder_that_no_loss_trained_is_fitted_to_the_stored_steps(vae):
    assert STORED["state_weight"] == 0
    seen, decoded = FOLDER.samples.observations, vae.decode(FOLDER.samples.codes)
    assert decoded.dtype == np.float32
    assert np.mean((decoded - seen) ** 2) < 0.6 * seen.var(axis=0).mean()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda vae: vae.encode([0.0, 1.0, 2.0]), r"shape \(batch, 3\)"),
        (lambda vae: vae.encode(tf.zeros([2, 4])), r"shape \(batch, 3\)"),
        (lambda vae: vae.encode([[0.0, np.nan, 2.0]]), "NaN"),
        (lambda vae: vae.sample([[0.0, 1.0, 2.0]], 0), "temperature must"),
        (lambda vae: vae.decode([256]), "between 0 and 255, not 256"),
        (lambda vae: vae.decode([0.5] * 8), r"bits of shape \(batch, 8\)"),
        (lambda vae: vae.policy(-np.ones((1, 8))), "a bit must lie between 0 and 1"),
        (lambda vae: vae.reward([0], [3]), "between 0 and 2, not 3"),
        (lambda vae: vae.transition([0, 1], [0]), "one integer action for each code"),
        (lambda vae: vae.action_encoder([0], [0.5]), r"shape \(batch, 1\)"),
    ],
)
def test_a_wrong_argument_is_explained(vae, use, message):
    with pytest.raises(InputError, match=message):
        use(vae)


def test_structured_observations_and_discrete_actions():
    parts = {"gear": gym.spaces.Discrete(3, start=1), "x": gym.spaces.Box(-9, 9, (2,))}
    space = Observations.of(gym.spaces.Dict(parts | {"z": gym.spaces.Box(0, 9, (1,), np.uint8)}))
    signature = Signature(
        space, Actions.of(gym.spaces.Discrete(3, start=5)), (), 5, (0, 1), None, 0.9
    )
    config = resolve(Config(hidden_units=[7], activation="silu"), signature)
    layout = ParameterLayout(config, signature)
    networks = layout.frozen(layout.initial(np.random.default_rng(0)))
    means = np.array([0.1, 0.7, 0.2, 1.0, -1.0, 1.3])
    decoder = networks["state_decoder"]
    networks["state_decoder"] = decoder.with_last_layer(np.zeros((7, 14)), np.pad(means, (0, 8)))
    units = Units(np.array([0, 0, 0, 3.0, 4, 0]), np.full(6, 2.0), *[np.ones(1)] * 4)
    vae = TrainedVae(networks, units, config, signature, lambda rows: np.empty((len(rows), 0)))
    np.testing.assert_equal(vae.decode([0]), {"gear": [2], "x": [[5, 2]], "z": [[3]]})
    rows = np.random.default_rng(0).integers(1, 4, (50, 4)).astype(float)
    codes = freeze(networks, units, signature, True)[0].encode(rows, np.empty((50, 0)))
    observations = space.unflatten(rows)
    for given in (observations, tf.nest.map_structure(tf.constant, observations)):
        np.testing.assert_array_equal(to_codes(vae.encode(given).numpy() > 0.5), codes)
    assert vae.action_decoder([0], vae.action_encoder([0], [6]).mode()).mode() == 6
    assert len(vae.trainable_variables) == len(layout.shapes)
    with pytest.warns(UserWarning, match="no loss trained the network 'reward'"):
        vae.reward([0], [0])
