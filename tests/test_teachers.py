import dataclasses
import pickle
import shutil

import cloudpickle
import gym
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import ndtri
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.policies import PolicySaver, greedy_policy, py_tf_eager_policy, q_policy, tf_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, time_step_spec

from tests.teacher_helpers import signature_for
from tests.toys import SIGN, Sign, played, run_command
from vae_mdp import InputError, RunError, distill
from vae_mdp._support.mlp import Mlp
from vae_mdp.policies.diagnosis import return_warnings, scaling_warnings
from vae_mdp.policies.files import SHIPPED, Teacher, shipped_name
from vae_mdp.policies.loading import load_policy, sampling
from vae_mdp.policies.network import NetworkTeacher
from vae_mdp.policies.tf_agents_policy import load_saved_model, wrap_policy
from vae_mdp.sampling.trial import returns_of
from vae_mdp.tasks.builtin import TASKS
from vae_mdp.tasks.task import label_bits, signature_of
from vae_mdp.vae.config.teacher import TeacherConfig
from vae_mdp.vae.training.teacher_agents import build_agent
from vae_mdp.vae.training.teacher_training import train_teacher

ROWS = np.random.default_rng(0).normal(size=(7, 4))


def act(teacher, task, rows=ROWS):
    signature = signature_of(TASKS.get(task, task))
    return load_policy(teacher, signature)(rows[:, : signature.observations.size], None)


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("cartpole_plain", 200),
        ("mountaincar", -105),
        ("acrobot", -80),
        ("pendulum", -160),
        ("pendulum_soft", -160),
        ("lunarlander", 260),
    ],
)
def test_shipped_teachers_meet_their_targets(name, least):
    task = TASKS[name.partition("_")[0]]
    teacher = load_policy(name, signature_of(task))
    episodes = played(task, range(200), teacher)
    assert episodes.returns.mean() >= least
    assert scaling_warnings(teacher, episodes.actions) == []
    assert return_warnings(episodes.returns[:8], played(task, range(8)).returns) == []
    assert shipped_name(teacher.sha256) == name
    assert SHIPPED[name].stat().st_size < 1_000_000


def test_the_cartpole_teacher_keeps_both_labels_in_10000_episodes():
    task = TASKS["cartpole"]
    teacher = load_policy("cartpole", signature_of(task))
    # Gymnasium's vectorised CartPole has the same physics, and is many times faster.
    carts = gymnasium.make_vec("CartPole-v1", 10_000, "vector_entry_point")
    rows, _ = carts.reset(seed=0)
    assert label_bits(task, rows).all()
    for _ in range(200):
        rows, _, fallen, _, _ = carts.step(teacher(rows, None)[:, 0].astype(int))
        assert label_bits(task, rows).all()
        assert not fallen.any()


class Aim(Sign):
    action_space = gym.spaces.Box(-2, 2, (1,))

    def advance(self, action):
        reward = 1 - abs(action[0] - self.value[0])
        return self.begin(), reward, self.clock == 5


@pytest.mark.parametrize("env", [Sign, Aim])
@pytest.mark.long
def test_dqn_and_sac_learn(env, tmp_path):
    task = dataclasses.replace(SIGN, env=env, reward_range=(-2, 1))
    config = TeacherConfig(
        steps=2500,
        updates_per_step=1,
        hidden_units=32,
        learning_rate=0.01,
        discount=0.5,
        evaluations=2,
    )
    train_teacher(task, config, tmp_path / "teacher.npz")
    teacher = load_policy(tmp_path / "teacher.npz", signature_of(task))
    assert returns_of(task, teacher, range(100)).mean() > 4.3


def test_train_teacher_command_keeps_an_existing_file(tmp_path):
    (tmp_path / "old.npz").write_text("precious")
    done = run_command("train-teacher", "--config=cartpole", f"--output={tmp_path / 'old.npz'}")
    assert (done.returncode, (tmp_path / "old.npz").read_text()) == (2, "precious")


@pytest.mark.parametrize("task", ["cartpole", "pendulum"])
def test_tf_agents_policies_as_objects_and_saved_models(task, tmp_path):
    signature = signature_of(TASKS[task])
    agent, network = build_agent(signature.observations.size, signature.actions, TeacherConfig())
    policy = agent.policy if task == "cartpole" else greedy_policy.GreedyPolicy(agent.policy)
    output = network(ROWS[:, : signature.observations.size].astype(np.float32), (), ())[0]
    expected = np.argmax(output, axis=1)[:, None] if task == "cartpole" else output.mode()
    for batch_size in (None, 1):
        PolicySaver(policy, batch_size).save(str(tmp_path / f"saved{batch_size}"))
    folder = tmp_path / ("saved1" if task == "cartpole" else "savedNone")
    served = py_tf_eager_policy.SavedModelPyTFEagerPolicy(str(folder), load_specs_from_pbtxt=True)
    (tmp_path / "saved1" / "policy_specs.pbtxt").unlink()
    eager = py_tf_eager_policy.PyTFEagerPolicy(policy, batch_time_steps=False)
    unbatched = py_tf_eager_policy.PyTFEagerPolicy(policy)
    loaded = tf.saved_model.load(str(tmp_path / "savedNone"))
    for teacher in (
        policy,
        eager,
        unbatched,
        loaded,
        served,
        tmp_path / "savedNone",
        tmp_path / "saved1",
    ):
        np.testing.assert_allclose(act(teacher, task), expected, atol=1e-5)
    with pytest.raises(InputError, match="observation space"):
        act(tmp_path / "savedNone", "mountaincar")


def test_a_recurrent_policy_is_refused(tmp_path):
    agent, _ = build_agent(4, signature_of(TASKS["cartpole"]).actions, TeacherConfig())
    network = QRnnNetwork(agent.time_step_spec.observation, agent.action_spec, lstm_size=(3,))
    policy = q_policy.QPolicy(agent.time_step_spec, agent.action_spec, network)
    PolicySaver(policy).save(str(tmp_path))
    for teacher in (policy, tmp_path):
        with pytest.raises(InputError, match="recurrent"):
            act(teacher, "cartpole")


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        (lambda obs: 0, "returned shape"),
        (lambda obs: np.full(len(obs), 2), "not an integer from 0 to 1"),
        (lambda obs: np.full(len(obs), 0.5), "not an integer"),
        (lambda obs: np.full(len(obs), np.nan), "NaN"),
        (lambda obs: (np.zeros(len(obs)), None), "one array"),
        (lambda obs: obs[:, 9], "given a batch of 7 .* failed"),
        ("pendulum", "does not fit"),
        ("missing.onnx", "does not exist"),
        (__file__, "cannot read"),
        (3, "must be a path"),
    ],
)
def test_a_bad_teacher_is_named(teacher, message):
    with pytest.raises(InputError, match=message):
        act(teacher, "cartpole")


class Difference(tf_policy.TFPolicy):
    def __init__(self):
        part = tf.TensorSpec([1], tf.float32)
        action = BoundedTensorSpec([1], tf.float32, -9, 9)
        super().__init__(time_step_spec({"pos": part, "goal": part}), action)

    def _action(self, time_step, policy_state, seed):
        return PolicyStep(time_step.observation["goal"] - time_step.observation["pos"])


def test_tf_agents_inputs_are_matched_to_dict_keys_by_name(tmp_path):
    def keyed(*keys):
        part = gym.spaces.Box(-9, 9, (1,), np.float64)
        return signature_for(gym.spaces.Dict([(key, part) for key in keys]), part)

    PolicySaver(Difference()).save(str(tmp_path))
    for teacher in (Difference(), tmp_path, tf.saved_model.load(str(tmp_path))):
        assert load_policy(teacher, keyed("pos", "goal"))(np.array([[1.0, 4.0]])) == 3
        with pytest.raises(InputError, match="observation space"):
            load_policy(teacher, keyed("agent", "target"))
    with pytest.raises(InputError, match=r"no output 'mean', only \['action'\]"):
        load_policy(Teacher(tmp_path, output="mean"), keyed("pos", "goal"))


def test_a_function_with_several_choices_at_once():
    signature = signature_for(gym.spaces.Box(-9, 9, (2,)), gym.spaces.MultiDiscrete([2, 4]))
    teacher = load_policy(lambda obs: obs, signature)
    np.testing.assert_equal(teacher(np.array([[1.0, 3.0]])), [[1, 3]])
    with pytest.raises(InputError, match="4 is not an integer from 0 to 3"):
        teacher(np.array([[1.0, 4.0]]))


def test_a_pickled_teacher_finds_its_file_and_notices_a_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SHIPPED["cartpole"], "mine.npz")
    teacher = load_policy("mine.npz", signature_of(TASKS["cartpole"]))
    sent = cloudpickle.dumps(teacher)
    monkeypatch.chdir("..")
    shutil.copy(SHIPPED["cartpole_plain"], tmp_path / "mine.npz")
    with pytest.raises(RunError, match="changed while it was in use"):
        pickle.loads(sent)(ROWS)
    shutil.copy(SHIPPED["cartpole"], tmp_path / "mine.npz")
    np.testing.assert_equal(pickle.loads(sent)(ROWS), teacher(ROWS))


@pytest.mark.parametrize(
    ("function", "bounds", "expected"),
    [
        (lambda obs: 2 * np.tanh(obs), (-2, 2), []),
        (np.tanh, (-1, 1), []),
        (np.tanh, (-2, 2), ["within [-1, 1]"]),
        (np.tanh, (0, 5), ["within [-1, 1]"]),
    ],
)
def test_warnings_about_actions(function, bounds, expected):
    spaces = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(*bounds, (1,))
    teacher, rows = load_policy(function, signature_for(*spaces)), np.linspace([-3], [3], 50)
    warnings = scaling_warnings(teacher, teacher(rows))
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True))


def test_the_warning_about_returns_follows_welchs_test():
    random = np.array([0.0, 2.0, 4.0])
    # The difference has a standard error of sqrt(8 / 3), and t(0.95, 4) is 2.132: 3.481 in all.
    assert "no better than random" in return_warnings(random + 3.47, random)[0]
    assert return_warnings(random + 3.49, random) == []
    assert return_warnings([-200] * 3, [-200] * 3)
    assert not return_warnings([-199] * 3, [-200] * 3)


def test_a_sampling_teacher_draws_from_the_distribution_of_tf_agents_actor():
    signature = signature_of(TASKS["pendulum"])
    _, actor = build_agent(3, signature.actions, TeacherConfig(hidden_units=8))
    network = Mlp.from_weights([weight.numpy() for weight in actor.trainable_weights])
    teacher, row = NetworkTeacher(network, signature.observations, signature.actions), ROWS[:1, :3]
    drawn = 2 * actor(row.astype(np.float32), (), ())[0].sample(20_000, seed=0).numpy().ravel()
    levels = np.array([0.1, 0.5, 0.9])
    quantiles = teacher.sample(row.repeat(3, axis=0), ndtri(levels)[:, None])
    np.testing.assert_allclose((drawn < quantiles).mean(axis=1), levels, atol=0.02)


def test_a_sampling_teacher_is_fixed_by_the_seed_and_survives_pickling():
    task = TASKS["pendulum"]
    mode = load_policy("pendulum", signature_of(task))
    drawing = pickle.loads(pickle.dumps(sampling(mode)))
    first, again, still = (returns_of(task, t, range(3)) for t in (drawing, drawing, mode))
    assert first.tolist() == again.tolist() != still.tolist()


def test_a_teacher_that_cannot_sample_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="sample_teacher needs a SAC teacher"):
        distill(config="cartpole", run_dir=tmp_path / "run", sample_teacher=True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_network_teacher_stays_within_the_bounds_in_the_declared_type(dtype):
    space = gymnasium.spaces.Box(dtype([-0.3, 0.1, 2]), dtype([0.1, 0.7, 2]), dtype=dtype)
    signature = signature_for(gymnasium.spaces.Box(-99, 99, (1,)), space)
    network = Mlp.from_weights([np.array([[1.0, 1, 1, 0, 0, 0]]), np.zeros(6)])
    teacher = NetworkTeacher(network, signature.observations, signature.actions)
    rows = np.array([[-99.0], [99.0]])
    for actions in (teacher.act(rows), teacher.sample(rows, np.ones((2, 3)))):
        assert all(map(space.contains, actions))
        assert actions.dtype == dtype
        np.testing.assert_allclose(actions, [space.low, space.high])


def test_tf_agents_actions_are_neither_clipped_nor_cast(tmp_path):
    part = gym.spaces.Box(-1, 1, (1,), np.float64)
    signature = signature_for(gym.spaces.Dict(goal=part, pos=part), part)
    PolicySaver(Difference()).save(str(tmp_path))
    saved = load_saved_model(tmp_path, signature, None).act
    for reader in (saved, wrap_policy(Difference(), signature.observations)):
        found = np.asarray(reader(np.array([[1.0, -1.0]])))
        assert (found.item(), found.dtype) == (2, np.float32)
