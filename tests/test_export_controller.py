"""The ONNX and C controllers take the certified controller's actions."""

import ctypes
import dataclasses
import itertools
import subprocess

import gym
import numpy as np
import onnx
import onnxruntime
import pytest
from tf_agents.environments import TFPyEnvironment, suite_gym

import vae_mdp
from vae_mdp._support.mlp import ACTIVATIONS, Mlp
from vae_mdp.export.c_source import c_source
from vae_mdp.export.onnx_graph import onnx_bytes
from vae_mdp.runs.folder import RunFolder
from vae_mdp.tasks.actions import Actions
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.spaces import Observations
from vae_mdp.tasks.task import label_bits
from vae_mdp.vae.controller import LatentPolicy

COUNT = 50_000


def run_onnx(policy, rows, labels, uniforms):
    content = onnx_bytes(policy)
    onnx.checker.check_model(content, full_check=True)
    feed = {"observations": rows, "labels": labels} | (
        {} if policy.greedy else {"uniform": uniforms}
    )
    return onnxruntime.InferenceSession(content).run(["action", "latent_state"], feed)


def run_c(policy, rows, labels, uniforms, folder):
    (folder / "controller.c").write_bytes(c_source(policy))
    libraries = ["-Wl,--no-undefined"] + ["-lm"] * (b"Link with -lm" in c_source(policy))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2", "-shared", "-fPIC"]
    subprocess.run(
        ["cc", *strict, "controller.c", "-o", "controller.so", *libraries], cwd=folder, check=True
    )
    act = ctypes.CDLL(str(folder / "controller.so")).vae_mdp_act
    act.restype, pointer = ctypes.c_longlong, ctypes.c_void_p
    act.argtypes = [pointer, pointer, *[ctypes.c_double] * (not policy.greedy), pointer]
    actions, flags = np.empty((len(rows), policy.signature.actions.size)), labels.astype(np.intc)
    codes = [
        act(row.ctypes, bits.ctypes, *([] if policy.greedy else uniform), action.ctypes)
        for row, bits, uniform, action in zip(rows, flags, uniforms, actions, strict=True)
    ]
    return actions, codes


def compare(policy, rows, labels, folder):
    uniforms = np.random.default_rng(1).random((len(rows), 1))
    codes = policy.encode(rows, labels)
    expected = policy.signature.actions.unflatten(
        policy.decode(codes, policy.choose(codes, uniforms[:, 0]), rows)
    )
    assert len(np.unique(expected)) > 1
    for actions, found in (
        run_onnx(policy, rows, labels, uniforms),
        run_c(policy, rows, labels, uniforms, folder),
    ):
        np.testing.assert_array_equal(found, codes)
        np.testing.assert_array_equal(actions.reshape(expected.shape), expected)


@pytest.mark.parametrize("task", ["cartpole", "lunarlander"])
def test_trained_controllers(task, script_run, tmp_path):
    folder, random = script_run(task)[0], np.random.default_rng(0)
    controller, seen = vae_mdp.load(folder).controller, RunFolder(folder).samples.observations
    rows = random.choice(seen, COUNT) + random.normal(size=(COUNT, seen.shape[1])) * seen.std(
        axis=0
    )
    compare(controller.policy, rows, label_bits(controller.task, rows), tmp_path)


DISCRETE, MATRIX = gym.spaces.Discrete(4, start=-1), gym.spaces.Box(-1, 2, (2, 2))
SCALAR = gym.spaces.Box(-1, 2, (1,))


def random_case(action_space, greedy, names, activation, hidden=(12, 12)):
    """A controller with random weights, and observations and labels for it."""
    random, actions, bits = np.random.default_rng(0), Actions.of(action_space), len(names) + 7

    def network(inputs, outputs):
        pairs = itertools.pairwise([inputs, *hidden, outputs])
        shapes = [shape for pair in pairs for shape in (pair, pair[1:])]
        weights = [random.normal(size=shape) / (2 if len(shape) == 2 else 8) for shape in shapes]
        return Mlp.from_weights(weights, activation)

    space = gym.spaces.Dict(
        {'"*/': gym.spaces.Discrete(3, start=1), "x": gym.spaces.Box(-9, 9, (2,))}
    )
    signature = Signature(Observations.of(space), actions, names, 5, (0, 1), None, 0.9)
    width = actions.choices.size if actions.factored else actions.size
    decoder = None if actions.discrete else network(bits, 4 * width)
    policy = LatentPolicy(signature, network(5, 6), network(bits, 4), decoder, greedy)
    rows = np.column_stack([random.integers(1, 4, 2000), random.normal(size=(2000, 2))])
    rows[:20, 1:] *= 1e4  # Far enough out to overflow a careless exponential.
    return policy, rows, random.random((2000, len(names))) < 0.5


@pytest.mark.parametrize(
    "case", [(DISCRETE, False, ("*/ \\ ??/ é",)), (MATRIX, False, ("a",)), (SCALAR, True, ())]
)
def test_sampling_one_hot_features_and_odd_names(case, tmp_path):
    compare(*random_case(*case, "leaky_relu"), tmp_path)


@pytest.mark.parametrize("space", [gym.spaces.MultiDiscrete([[3, 3]]), gym.spaces.MultiBinary(3)])
def test_factored_actions(space, tmp_path):
    compare(*random_case(space, False, ("a",), "relu"), tmp_path)


def test_an_affine_action_reads_the_real_columns(tmp_path):
    policy, rows, labels = random_case(MATRIX, True, ("a",), "relu")
    slopes = np.random.default_rng(0).normal(size=(4, 3)) / 4
    gain = Mlp.from_weights([np.zeros((policy.bits, 12)), slopes.ravel()])
    decoder = policy.decoder.with_last_layer(np.zeros((12, 16)), np.full(16, 0.5))
    affine, first = dataclasses.replace(policy, decoder=decoder, gain=gain), np.zeros(2000, int)
    expected = (0.5 + rows[:, 1:] @ slopes[:, :2].T + slopes[:, 2]).clip(-1, 2)
    np.testing.assert_allclose(affine.decode(first, first, rows), expected)
    compare(dataclasses.replace(policy, gain=gain), rows, labels, tmp_path)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_in_a_deeper_network(activation, tmp_path):
    compare(*random_case(MATRIX, True, ("a",), activation, hidden=(16, 5, 9)), tmp_path)


@pytest.mark.parametrize("case", [(DISCRETE, False), (DISCRETE, True), (MATRIX, False)])
def test_an_input_that_is_not_finite_is_signalled_in_its_own_row(case, tmp_path):
    policy, rows, labels = random_case(*case, ("a",), "tanh")
    inputs = np.column_stack([rows, np.full(len(rows), 0.5)])[:20]
    faults = itertools.product(range(3 if policy.greedy else 4), [np.nan, np.inf, -np.inf])
    for row, (column, value) in enumerate(faults):
        inputs[row, column] = value
    bad, arguments = ~np.isfinite(inputs).all(1), (inputs[:, :3].copy(), labels[:20], inputs[:, 3:])
    expected = np.where(bad, -1, policy.encode(rows, labels)[:20])
    for actions, codes in (run_onnx(policy, *arguments), run_c(policy, *arguments, tmp_path)):
        np.testing.assert_array_equal(codes, expected)
        signalled = np.isnan(actions) | (actions == np.iinfo(np.int64).min)
        assert (signalled.reshape(20, -1) == bad[:, None]).all()


def test_the_tf_agents_policy_plays_the_controllers_episode(cartpole):
    policy, inner = vae_mdp.load(cartpole).tf_policy(), suite_gym.load("CartPole-v0")
    inner.seed(0)
    environment = TFPyEnvironment(inner)
    step, taken = environment.reset(), []
    while not step.is_last():
        taken.append(policy.action(step).action)
        step = environment.step(taken[-1])
    assert np.array(taken).tolist() == vae_mdp.load(cartpole).replay(0)["actions"]


@pytest.mark.parametrize("model", ["count", "network"])
def test_the_latent_environment_samples_the_latent_model(cartpole, model):
    run = vae_mdp.load(cartpole)
    environment, returns = run.latent_env(model), []
    for seed in range(20):
        (state, info), done, rewards = environment.reset(seed=seed, return_info=True), False, []
        while not done:
            assert environment.observation_space.contains(state)
            state, reward, done, info = environment.step(info["controller_action"])
            rewards.append(reward)
        returns.append(0.99 ** np.arange(len(rewards)) @ rewards)
    assert np.mean(returns) == pytest.approx(
        run.check(model=model).to_dict()["discounted_return"], rel=0.1
    )
