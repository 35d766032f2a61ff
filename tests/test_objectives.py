"""Objectives of the user's own: their settings, networks, optimisers and logged terms."""

import contextlib
import dataclasses
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from tqdm import tqdm

from tests.toys import ROOT, SIGN
from vae_mdp import InputError
from vae_mdp.policies.policy import RowPolicy
from vae_mdp.tasks.builtin import TASKS
from vae_mdp.tasks.task import signature_of
from vae_mdp.vae.config.objective import DEFAULT_RECORD, choose_objective
from vae_mdp.vae.config.training import Config, resolve
from vae_mdp.vae.model.batch import column_counts
from vae_mdp.vae.model.objectives import Elbo, Optimizer
from vae_mdp.vae.training.checkpoint import Checkpoint
from vae_mdp.vae.training.freeze import kept_networks
from vae_mdp.vae.training.learner import Learner
from vae_mdp.vae.training.objective import check_objective
from vae_mdp.vae.training.trainer import Trainer

SMALL = {"hidden_units": 8, "xla": False, "replay": "local", "warmup_transitions": 500}
SIGNATURE = signature_of(SIGN)


def small(**changes):
    return resolve(
        Config(**SMALL | {"validations": 2, "validation_episodes": 8} | changes), SIGNATURE
    )


def teacher(rows, _):
    return (rows > 0).astype(float)


@dataclasses.dataclass
class Critic:
    """No subclass of Elbo. Its critic measures a Wasserstein distance whose value is known."""

    shift: float = 2.0
    width: int = 16

    def networks(self, sizes):
        return {"critic": (1, self.width, 1)}

    def optimizers(self):
        return [Optimizer(["critic"], self.critic_loss, 1e-2, repeats=2, momentum_decay=0.5)]

    def critic_loss(self, forward):
        critic, near = forward.networks["critic"], forward.uniform([128, 1])
        between = near + self.shift * forward.uniform([128, 1])
        with tf.GradientTape() as tape:
            tape.watch(between)
            scores = critic(between)
        steepness = tf.nn.relu(abs(tape.gradient(scores, between)) - 1)
        distance = tf.reduce_mean(critic(near + self.shift) - critic(near))
        forward.log("distance", distance)
        return 100 * tf.reduce_mean(steepness**2) - distance

    def loss(self, forward):
        # Were the main optimiser to train the critic too, this would flatten it.
        flatten = 1e3 * tf.reduce_mean(forward.networks["critic"](forward.batch.features) ** 2)
        forward.log("undefined", np.nan)
        return forward.mean(forward.terms.action_cost) + flatten


def test_a_critic_learns_survives_a_resume_and_logs(tmp_path):
    config = small(steps=400, learning_rate=0.02)
    with contextlib.closing(
        Trainer(SIGN, RowPolicy(signature_of(SIGN), teacher), config, tmp_path, Critic())
    ) as trainer:
        untrained = trainer._logged_terms()["objective/distance"]
        trainer.advance(199, tqdm(disable=True))
        trainer._save()
    with pytest.raises(InputError, match="Critic declares the networks"):
        Trainer(SIGN, RowPolicy(signature_of(SIGN), teacher), config, tmp_path, Critic(width=8))
    with contextlib.closing(
        Trainer(SIGN, RowPolicy(signature_of(SIGN), teacher), config, tmp_path, Critic())
    ) as trainer:
        trainer.train()
    resumed, last = trainer.state.history  # The first comes one update after the resume.
    assert untrained < 1.5
    assert [resumed["objective/distance"], last["objective/distance"]] == pytest.approx(
        [2, 2], abs=0.15
    )
    assert last["objective/undefined"] is None
    assert last["return"] > 4.5  # The main loss taught the controller; guessing earns 2.5.
    critic = kept_networks(tmp_path, config, SIGNATURE)[0]["critic"]
    assert np.diff(critic(np.array([[0.5], [2.5]]))[:, 0]) == pytest.approx(2, abs=0.15)
    assert b"objective/distance" in max((tmp_path / "logs").iterdir()).read_bytes()


def test_an_extra_network_with_no_optimiser_learns_from_the_main_loss():
    class Probe:
        def networks(self, sizes):
            return {"probe": (sizes.features, 1)}

        def loss(self, forward):
            guess = forward.networks["probe"](forward.batch.features)
            return forward.mean((guess - 3 * forward.batch.features) ** 2)

    learner = Learner(small(steps=200, learning_rate=0.05), SIGNATURE, Probe())
    rows = np.random.default_rng(0).random((200, 16, sum(column_counts(SIGNATURE))), np.float32)
    weights, _ = learner.update(learner.initial_weights(), rows, np.ones_like(rows[..., 0]), 0, 200)
    probe = learner.layout.frozen(weights.parameters)["probe"]
    np.testing.assert_allclose(probe(np.array([[0.3], [0.8]])), [[0.9], [2.4]], atol=0.05)


def test_a_half_finished_checkpoint_of_format_1_resumes(tmp_path):
    stored = json.loads((ROOT / "tests/data/format1/run.json").read_text())["config"]
    path = shutil.copy(ROOT / "tests/data/format1/checkpoint.npz", tmp_path / "checkpoint.npz")
    config = Config(**stored | {"steps": 130, "validations": 1})  # It stopped after 100.
    trainer = Trainer(
        TASKS["pendulum"],
        RowPolicy(signature_of(TASKS["pendulum"]), lambda rows, _: rows[:, :1]),
        config,
        tmp_path,
    )
    before, reprioritize, rounds = Checkpoint.load(path), trainer._experience.reprioritize, []
    np.testing.assert_equal(trainer.state.weights, before.weights)
    trainer._experience.reprioritize = lambda *round: rounds.append(round) or reprioritize(*round)
    with contextlib.closing(trainer):
        trainer.train()
    assert [entry["step"] for entry in Checkpoint.load(path).history] == [50, 100, 130]
    assert [losses.shape for _, _, losses in rounds] == [(30, 128)]  # A short round counts too.


class Weighted(Elbo):
    weight, _private = 0.5, 1

    def __init__(self, layers=(4, 4)):
        self.layers = layers


def test_settings_are_recorded_as_data_and_taken_out_of_the_runs():
    values = {"steps": 5, "weight": np.float32(2), "layers": (3,)}
    chosen = choose_objective(Weighted, values)
    assert chosen.record == {"name": "Weighted", "settings": {"layers": [3], "weight": 2.0}}
    assert (chosen.instance.weight, Weighted.weight, values) == (2, 0.5, {"steps": 5})
    assert choose_objective(Critic(3.0), {}) == choose_objective(Critic, {"shift": 3.0})
    for default in (None, Elbo, Elbo()):
        assert choose_objective(default, {}).record == DEFAULT_RECORD
    assert choose_objective(type("Elbo", (Elbo,), {}), {}).record != DEFAULT_RECORD


def having(**members):
    return type("Mine", (Elbo,), members)


def with_optimizers(*networks, **options):
    return having(optimizers=lambda self: [Optimizer(n, self.loss, **options) for n in networks])


OUTSIDE = tf.Variable(1.0)


@pytest.mark.parametrize(
    ("objective", "values", "message"),
    [
        ("vae", {}, "objective must be one of elbo, wasserstein"),
        (None, {"clip_encoder": True}, "a setting of objective=wasserstein"),
        ("wasserstein", {"distance_power": 3}, "distance_power must lie in"),
        (having(run_settings=lambda self: {"stepz": 1}), {}, "Mine .* Did you mean 'steps'"),
        (teacher, {}, "'teacher' has no loss method"),
        (Weighted, {"wieght": 1}, "nor the objective Weighted has it. Did you mean 'weight'"),
        (Weighted(), {"weight": 1}, "pass the class Weighted"),
        (Weighted, {"weight": print}, "Weighted, so they must be numbers"),
        (having(learning_rate=0.1), {"learning_rate": 0.2}, "both the run and the objective Mine"),
        (having(__init__=lambda self, needed: None), {}, "Mine cannot be built.*needed"),
        (having(loss=lambda self: 0), {}, "Mine cannot be used: TypeError"),
        (having(loss=lambda self, f: f.terms.rate), {}, "Mine .* one scalar tensor"),
        (having(loss=lambda self, f: tf.constant(1.0)), {}, "Mine .* no gradient"),
        (having(loss=lambda self, f: OUTSIDE * f.mean(f.terms.indecision)), {}, "of its own"),
        (having(networks=lambda self, s: {"policy": (1, 1)}), {}, "already has .* 'policy'"),
        (having(networks=lambda self, s: {"critic": 3}), {}, r"\(inputs, outputs\)"),
        (with_optimizers("critic"), {}, "Mine .* names 'critic', which is none of"),
        (with_optimizers("policy", "policy"), {}, "two optimisers"),
        (with_optimizers("policy", repeats=0), {}, "Mine .* repeats must"),
    ],
)
def test_a_wrong_objective_is_refused_by_name(objective, values, message):
    with pytest.raises(InputError, match=message):
        check_objective(choose_objective(objective, values).instance, small(), SIGNATURE)


def test_a_loss_that_xla_cannot_compile_is_refused_with_the_remedy():
    def loss(self, forward):
        outside = tf.numpy_function(np.mean, [forward.batch.reward], tf.float32)
        return tf.reshape(outside, []) * forward.mean(forward.terms.indecision)

    with pytest.raises(InputError, match="xla=False"):
        check_objective(having(loss=loss)(), small(xla=True), SIGNATURE)


def test_the_main_loss_steps_at_its_interval_and_an_annealed_optimiser_slows_with_it():
    class Sinking:
        """With a constant gradient, each of Adam's steps is as long as its learning rate."""

        def optimizers(self):
            return [Optimizer("reward", lambda f: self.loss(f, "reward"), 0.1, annealed=True)]

        def loss(self, forward, name="policy"):
            return forward.networks[name].weights[-1][0]

    config = small(steps=10, learning_rate=0.01, main_interval=4, main_momentum_decay=0.5)
    learner = Learner(config, SIGNATURE, Sinking())
    rows = np.zeros((10, 8, sum(column_counts(SIGNATURE))), np.float32)
    weights, _ = learner.update(learner.initial_weights(), rows, np.ones_like(rows[..., 0]), 0, 10)
    moved = {n: -net.layers[-1][1][0] for n, net in learner.layout.frozen(weights[0]).items()}
    shares = 0.01 + 0.99 * (1 + np.cos(np.pi * np.arange(10) / 10)) / 2
    assert moved["reward"] == pytest.approx(0.1 * shares.sum(), rel=1e-3)
    assert moved["policy"] == pytest.approx(0.01 * shares[[3, 7]].sum(), rel=1e-3)
    assert learner.layout.frozen(weights.momentum)["policy"].layers[-1][1][0] == 1 - 0.5**2
    with pytest.raises(InputError, match="main_interval must be 1"):
        small(main_interval=2, priority="loss")
