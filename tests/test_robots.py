"""Tasks with many actions: affine and factored controllers, and runs without a latent model."""

import dataclasses
import json
import shutil

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import vae_mdp
from tests.test_export_controller import compare
from tests.toys import BRIEF, SIGN, sign_teacher
from vae_mdp import InputError, Task
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.request import Request
from vae_mdp.tasks.task import label_bits
from vae_mdp.vae.model.distributions import clipped_distance
from vae_mdp.vae.training.checkpoint import Checkpoint

LEARN = BRIEF | {"steps": 800, "hidden_units": 24, "learning_rate": 0.01, "replay": "local"}
LEARN |= {"transitions_per_update": 2, "validation_episodes": 8, "workers": 1}
SLOPES = np.array([[0.05, 0.0, -0.04], [0.0, 9.0, 4.0]])


class Arm(gymnasium.Env):
    """Four steps, which pay for being near the teacher's action. No unit is near 1."""

    observation_space = spaces.Dict({"gear": spaces.Discrete(2), "x": spaces.Box(-1, 200, (2,))})
    action_space = spaces.Box(1, 7, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def show(self):
        x = np.float32([100, 0] + self.np_random.uniform(-1, 1, 2) * [20, 0.1])
        self.seen = {"gear": self.np_random.integers(2), "x": x}
        return self.seen

    def step(self, action):
        wanted = arm_teacher({name: np.array([part]) for name, part in self.seen.items()})
        return self.show(), -float(abs(action - wanted).mean()), False, False, {}


def arm_teacher(seen):
    """Affine in each gear, with slopes of opposite signs."""
    return 4 + (2 * seen["gear"][:, None] - 1) * ((seen["x"] - [100, 0]) @ SLOPES)


ARM = Task(Arm, {"far": lambda seen: seen["x"][:, 0] > 115}, 4, (-6, 0), None, ['P=? [F "far"]'])


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("vae_mdp.report.page._image", lambda figure: "")
        return vae_mdp.distill(
            ARM, arm_teacher, folder, controller_only=True, latent_bits=5, **LEARN
        )


def arm_states(count=500):
    random = np.random.default_rng(0)
    x = [100, 0] + random.uniform(-1, 1, (count, 2)) * [20, 0.1]
    return {"gear": random.integers(2, size=count), "x": x}


def test_the_affine_action_is_chosen_and_beats_any_constant_one(bare, tmp_path):
    """With eight codes for each gear, constants leave a mean error above 0.13."""
    seen, policy = arm_states(), bare.controller.policy
    assert abs(bare.controller(seen) - arm_teacher(seen)).mean() < 0.06
    state = Checkpoint.load(bare.path / "checkpoint.npz")
    table = state.history[-1]["selection"]
    assert {(row["affine"], row["episodes"]) for row in table} == {(False, 8), (True, 64)}
    rows = policy.signature.observations.flatten(seen)
    compare(policy, rows, label_bits(ARM, rows), tmp_path)


def test_the_model_decodes_the_controllers_affine_action(bare):
    seen, vae = arm_states(), bare.model
    codes = bare.controller.latent_states(seen)
    means = vae.action_decoder(codes, vae.policy(codes).mode(), seen).mean()
    np.testing.assert_allclose(np.clip(means, 1, 7), bare.controller(seen), rtol=1e-6)
    with pytest.raises(InputError, match="pass observations="):
        vae.action_decoder(codes, 0 * codes)


def test_a_run_without_a_model_loads_certifies_exports_and_reports(bare, tmp_path):
    run = vae_mdp.load(shutil.copytree(bare.path, tmp_path / "run"), ARM)
    assert run.certificate.baseline
    assert run.certificate.model is None
    assert "no latent model" in repr(run)
    assert run.certify(episodes=20, workers=1).number == 2
    assert run.export(tmp_path / "arm.c")[0].exists()
    assert run.replay(0)["steps"] == 4
    page = run.report().read_text()
    assert "affine in the observation" in page
    assert "No latent model was made" in page
    for needing in (run.check, run.refine, run.explore, run.tracker, run.latent_env):
        with pytest.raises(InputError, match="without controller_only"):
            needing()
    with pytest.raises(InputError, match="label 'far' has changed"):
        vae_mdp.load(run.path, dataclasses.replace(ARM, labels={"far": lambda s: s["gear"] > 0}))
    with pytest.raises(InputError, match="holds a finished run:"):
        vae_mdp.distill(ARM, arm_teacher, run.path, controller_only=True, latent_bits=5, **LEARN)


def test_a_run_does_not_go_on_under_another_function(bare, tmp_path):
    folder = shutil.copytree(bare.path, tmp_path / "run")
    with pytest.raises(InputError, match="started with another teacher"):
        vae_mdp.distill(ARM, lambda seen: 8 - arm_teacher(seen), folder, latent_bits=5, **LEARN)
    assert (folder / "run.json").read_bytes() == (bare.path / "run.json").read_bytes()


@pytest.mark.long
def test_a_run_with_more_states_than_the_network_model_keeps_is_whole(bare, tmp_path, monkeypatch):
    monkeypatch.setattr("vae_mdp.vae.dynamics._MOST_STATES", 4)
    folder = shutil.copytree(bare.path, tmp_path / "run")
    vae_mdp.distill(ARM, arm_teacher, folder, latent_bits=5, **LEARN)
    run, models = vae_mdp.load(folder, ARM), RunFolder(folder).abstraction
    assert models.network.size == 4 < models.count.size
    assert run.certificate.to_dict()["model_error"].keys() == {"refined", "count", "network"}
    for name in ("count", "network"):
        assert run.check(model=name).to_dict()["properties"]
        assert run.export(tmp_path / f"{name}.drn", model=name)[0].exists()
        assert run.export(tmp_path / f"{name}.dot", model=name)[0].exists()


def test_it_gets_its_model_later_and_explores_with_the_affine_action(bare, tmp_path):
    folder = shutil.copytree(bare.path, tmp_path / "run")
    run = vae_mdp.distill(ARM, arm_teacher, folder, latent_bits=5, **LEARN)
    assert run.certificate.policy.sha256 == bare.certificate.policy.sha256
    assert run.certificate.model == "refined"
    assert not (folder / "visited.npz").exists()
    states = json.loads(run.export(tmp_path / "m.drn", model="count")[2].read_text())["states"]
    regions, policy = RunFolder(folder).abstraction.regions, run.controller.policy
    usual = policy.decode(
        regions.codes, policy.choose(regions.codes, 0 * regions.visits), regions.mean
    )
    np.testing.assert_allclose([state["action"] for state in states], usual)
    run.explore(200, workers=1)
    seen, best = arm_states(), run.optimal_policy('R{"cost"}min=? [C<=4]', workers=1)
    table = policy.action_table(
        run.controller.latent_states(seen), policy.signature.observations.flatten(seen)
    )
    assert (abs(table - best(seen)[:, None]).max(axis=2).min(axis=1) < 1e-5).all()


def test_only_the_elbo_on_many_real_actions_gets_the_robots_defaults(tmp_path):
    def config(task=ARM, teacher=arm_teacher, name=None, objective=None, **settings):
        return Request.of(task, teacher, name, objective, settings, RunFolder(tmp_path)).config

    assert config().affine
    assert config(objective=type("Own", (vae_mdp.Elbo,), {})).affine
    assert config(affine=False, hidden_units=8).action_error_weight
    others = config(SIGN, sign_teacher), config(name="paper/pendulum")
    for other in (*others, config(objective="wasserstein")):
        assert (other.affine, other.action_error_weight, other.sample_bits) == (False, 0, True)
    with pytest.raises(InputError, match="affine applies to continuous"):
        config(SIGN, sign_teacher, affine=True)
    with pytest.raises(InputError, match="needs an action_error_weight"):
        config(action_error_weight=0, affine=True)
    assert not config(action_error_weight=0).affine


def test_overshooting_is_free_only_if_the_target_is_at_the_bound():
    prediction, target = tf.Variable([[3.0], [3.0], [0.3]]), [[1.0], [0.5], [-0.1]]
    with tf.GradientTape() as tape:
        distance = clipped_distance(prediction, target)
    np.testing.assert_allclose(distance, [0, 2.26**0.5 - 0.1, 0.17**0.5 - 0.1], atol=1e-6)
    assert np.sign(tape.gradient(distance, prediction)).ravel().tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("space", "teacher"),
    [
        (
            spaces.MultiDiscrete([3, 2, 1], start=[-1, 5, 2]),
            lambda seen: np.column_stack([seen % 3 - 1, 5 + seen // 3, 2 + 0 * seen]),
        ),
        pytest.param(
            spaces.MultiBinary([1, 3]),
            lambda seen: seen[:, None, None] >> np.arange(3) & 1,
            marks=pytest.mark.long,
        ),
    ],
)
def test_factored_actions_are_distilled(space, teacher, tmp_path):
    class Panel(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(6), space

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.seen = self.np_random.integers(6)
            return self.seen, {}

        def step(self, action):
            assert space.contains(action)
            paid = float((action == teacher(np.array([self.seen]))).all())
            return self.reset()[0], paid, False, False, {}

    task, seen = Task(Panel, horizon=3, reward_range=(0, 1)), np.arange(6)
    run = vae_mdp.distill(task, teacher, tmp_path, **LEARN | {"steps": 400})
    assert run.certificate.to_dict()["return"]["estimate"] == 3
    actions, codes = run.controller(seen), run.controller.latent_states(seen)
    assert (actions.tolist(), actions.dtype) == (teacher(seen).tolist(), space.dtype)
    decoded = run.model.action_decoder(codes, run.model.action_encoder(codes, actions).mode())
    assert decoded.mode().numpy().tolist() == actions.tolist()
    assert (decoded.prob(actions).numpy() > 0.9).all()
    assert all(map(space.contains, decoded.sample().numpy().astype(space.dtype)))
    compare(run.controller.policy, seen[:, None] * 1.0, np.empty((6, 0), bool), tmp_path)
