"""Shields that correct continuous actions, keep to masks, or remember the episode."""

import copy
import ctypes
import dataclasses
import pickle
import subprocess

import gymnasium
import numpy as np
import onnxruntime
import pytest

import vae_mdp
from tests.planning_toys import untrained_run
from vae_mdp.policies.masks import masks_if_any, masks_of
from vae_mdp.policies.policy import Inputs
from vae_mdp.tasks.actions import Actions
from vae_mdp.tasks.spaces import Observations

QUICK = {"exploring_episodes": 600, "episodes": 300, "workers": 1}
FEW = QUICK | {"exploring_episodes": 240, "episodes": 100}


def in_c(shield, folder):
    """The exported function, on one row. Arrays of any type are passed as pointers."""
    shield.export(folder / "shield.c")
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *strict, "shield.c", "-o", "shield.so"], cwd=folder, check=True)
    function = ctypes.CDLL(str(folder / "shield.so")).vae_mdp_shield

    def call(row, proposed, *others):
        arrays = np.array(row, float, ndmin=1), *np.array([np.ravel(proposed)] * 2, float), *others
        return function(*(ctypes.c_void_p(x.ctypes.data) for x in arrays)), arrays[2]

    return call


def in_onnx(shield, folder):
    session = onnxruntime.InferenceSession(shield.export(folder / "shield.onnx")[0])
    return lambda **inputs: session.run(None, inputs)


class Drift(gymnasium.Env):
    """Twelve numbers drift. Only their sum matters, and only the sum of the actions moves it."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (12,), np.float64)
    action_space = gymnasium.spaces.Box(0, 4, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(12)
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state = (
            0.9 * self.state + 0.03 * (action.mean() - 2) + 0.1 * self.np_random.normal(size=12)
        )
        return self.state, 1 - 0.05 * float(((action - 2) ** 2).mean()), False, False, {}


DRIFT = vae_mdp.Task(Drift, {"high": lambda obs: obs.sum(axis=1) > 1.5}, 30, (0, 1))


def idle(observations):
    return np.full((len(observations), 4), 2, np.float32)


@pytest.fixture(scope="module")
def corrected(tmp_path_factory):
    run = untrained_run(DRIFT, tmp_path_factory.mktemp("drift"))
    return run.shield('P>=0.9 [G !"high"]', idle, max_return_loss=0.03, **QUICK)


def test_a_correction_goes_down_the_true_slope_and_is_safer_in_a_plain_loop(corrected):
    def failures(act):
        env, count = Drift(), 0
        for seed in range(150):
            path = [env.reset(seed=seed)[0]]
            for _ in range(30):
                path.append(env.step(act(path[-1][None])[0])[0])
            count += np.sum(path, axis=1).max() > 1.5
        return count

    record = corrected.to_dict()
    assert corrected.passed
    assert record["candidates"][record["chosen"]]["kind"] == "correction"
    assert failures(lambda obs: corrected(obs, idle(obs))) <= failures(idle) / 4
    near = np.full((1, 12), 0.1)
    assert corrected(near, idle(near)).mean() < 1.8


def test_exports_of_a_correction_agree(corrected, tmp_path):
    random = np.random.default_rng(0)
    rows = random.normal(0, 0.25, (500, 12))
    proposed = random.uniform(-0.5, 4.5, (500, 4)).astype(np.float32)
    expected = corrected(rows, proposed)
    changed = (expected != proposed).any(axis=1)
    rows[0, 3], expected[0], statuses = np.inf, np.nan, [-1, *changed[1:]]
    call = in_c(corrected, tmp_path)
    from_c = zip(*map(call, rows, proposed), strict=True)
    from_onnx = in_onnx(corrected, tmp_path)(observations=rows, proposed_action=proposed)
    for found, actions in (from_c, from_onnx[::-1]):
        np.testing.assert_array_equal(actions, expected)
        assert list(found) == statuses


def test_a_correction_is_the_same_whether_actions_are_clipped_before_or_after(corrected):
    near, beyond = np.full((1, 12), 0.1), np.full((1, 4), 9.0)
    np.testing.assert_array_equal(corrected(near, beyond), corrected(near, beyond.clip(0, 4)))
    assert corrected(near, beyond).mean() < 3.8


class Gates(gymnasium.Env):
    """On tile 1 action 0 may slip. One of the two safe actions is always forbidden."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tile, self.closed = self.np_random.integers([0, 1], [2, 3]).tolist()
        return self.tile, {}

    def action_masks(self):
        return np.arange(3) != self.closed

    def step(self, action):
        assert action != self.closed
        slipped = action == 0 and self.tile == 1 and self.np_random.random() < 0.3
        self.tile, self.closed = self.np_random.integers([0, 1], [2, 3]).tolist()
        return self.tile, 1.0, False, False, {"slipped": slipped}


def test_a_shield_puts_in_only_what_the_mask_allows(tmp_path):
    events = {"slipped": lambda step: step.info["slipped"]}
    run = untrained_run(vae_mdp.Task(Gates, {}, 5, (0, 1), events=events), tmp_path)
    shield = run.shield('P>=0.9 [G !"slipped"]', **QUICK)  # The environment asserts the mask.
    masks = np.array([[1, 0, 1], [1, 1, 0], [1, 0, 0], [1, 1, 0]], bool)
    tiles, proposed, expected = np.array([1, 1, 1, 0]), np.zeros(4, int), [2, 1, 0, 0]
    assert shield.passed
    assert shield(tiles, proposed, masks).tolist() == expected
    call = in_c(shield, tmp_path)
    assert [
        call(*one)[1][0] for one in zip(tiles, proposed, masks.astype(np.intc), strict=True)
    ] == expected
    inputs = {"observations": tiles[:, None] * 1.0, "proposed_action": proposed, "mask": masks}
    assert in_onnx(shield, tmp_path)(**inputs)[0].tolist() == expected
    env = shield.wrap(Gates())
    env.reset(seed=0)
    assert not any(env.step(0)[-1]["slipped"] for _ in range(100))
    env.env.action_masks = None
    with pytest.raises(vae_mdp.InputError, match="needs an action mask"):
        shield.wrap(env.env).reset()
    with pytest.raises(vae_mdp.InputError, match="must be 3 booleans"):
        shield([1], [0], [None])
    with pytest.raises(vae_mdp.InputError, match="pass masks="):
        shield(tiles, proposed)
    with pytest.raises(vae_mdp.InputError, match="one mask for each"):
        shield(tiles, proposed, masks[0])


class Doors(Gates):
    """Its info has a mask only if action 1 is forbidden, which it never is at first."""

    action_masks = None

    def reset(self, *, seed=None, options=None):
        observation, self.closed = super().reset(seed=seed)[0], None
        return observation, {}

    def step(self, action):
        *results, info = super().step(action if action != 2 or self.closed == 1 else 0)
        self.closed = self.closed if self.closed == 1 else None
        return *results, info | ({"action_mask": [1, 0, 1]} if self.closed else {})


def test_masks_that_come_only_at_some_steps_are_kept_to(tmp_path):
    events = {"slipped": lambda step: step.info["slipped"]}
    run = untrained_run(vae_mdp.Task(Doors, {}, 5, (0, 1), events=events), tmp_path)
    shield = run.shield('P>=0.9 [G !"slipped"]', **FEW)  # The environment asserts the mask.
    assert shield([1, 1], [0, 0], [[1, 0, 0], None]).tolist() == [0, 1]
    env = vae_mdp.load(tmp_path).shields[-1].wrap(Doors())
    for seed in range(20):
        tile = env.reset(seed=seed)[0]
        taken = [env.step(0)[-1]["shield_action"] for _ in range(5)]
        assert taken[0] == tile  # Only tile 1 needs the safe action 1.


def test_each_episode_of_a_batch_has_its_own_mask_or_none():
    space = Actions.of(gymnasium.spaces.MultiDiscrete([2, 3]))
    seen = Observations.of(Gates.observation_space).observed([0, 0])
    inputs = Inputs(seen, [{}, {"action_mask": [[1, 0], [0, 1, 1]]}], np.ndarray)
    assert masks_if_any(inputs, space).tolist() == [[1, 1, 1, 1, 1], [1, 0, 0, 1, 1]]
    with pytest.raises(vae_mdp.InputError, match="needs an action mask"):
        masks_of(inputs, space, "a policy")


class Dial(gymnasium.Env):
    """It steps as Safety-Gymnasium does, and pays what it is given."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action[0]), 0.5, False, False, {}


def test_the_wrapper_gives_the_environment_what_the_certificate_gave_it(tmp_path):
    events = {"dear": lambda step: step.info["cost"] > 1}
    task = vae_mdp.Task(Dial, {}, 1, (0, 1), events=events, clip_actions=True)
    least = {"exploring_episodes": 96, "episodes": 20, "workers": 1}
    shield = untrained_run(task, tmp_path).shield('P>=0.5 [G !"dear"]', lambda x: x + 3.0, **least)
    assert set(shield.certificate.table()["return"]) == {1}
    assert shield([0, 0], [3.0, 0.5]).tolist() == [[3], [0.5]]  # In the shape that the policy gave.
    env = shield.wrap(Dial())
    env.reset()
    assert env.step(3.0)[:5] == (0, 1, 0.5, False, False)
    assert env.step([0.1])[1] == float(np.float32(0.1))


class Desk(gymnasium.Env):
    """Working (action 0) pays 1. A bell rings at times, and action 1 answers it for nothing."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        loudness = self.np_random.random() if self.steps < 10 else 0.0
        return int(action), 1.0 - action, False, False, {"loudness": loudness}


DESK = vae_mdp.Task(
    Desk,
    {"answered": lambda obs: obs == 1},
    12,
    (0, 1),
    signals={"loudness": lambda step: step.info["loudness"]},
)
ANSWERS = 'P>=0.9 [G (loudness > 0.9 => F<=2 "answered")]'


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    run = untrained_run(DESK, tmp_path_factory.mktemp("desk"))
    worker = vae_mdp.Agent(
        lambda: lambda observation, info: 0
    )  # Its state lies beside the shield's.
    return run, run.shield(ANSWERS, worker, max_return_loss=0.15, **QUICK)


def test_an_obligation_is_met_at_less_cost_than_without_memory(desk):
    assert desk[1].passed
    stored = vae_mdp.load(desk[0].path, DESK).shields[-1]
    env = pickle.loads(pickle.dumps(stored)).wrap(Desk())  # As a worker does.
    answers = 0
    for seed in range(100):
        env.reset(seed=seed)
        answered, *_, infos = zip(*(env.step(0) for _ in range(12)), strict=True)
        bells = [step for step, info in enumerate(infos) if info["loudness"] > 0.9]
        assert all(any(answered[step : step + 3]) for step in bells)
        answers += sum(answered)
    # The bell is not observed, so with no memory it takes three answers or more to be safe.
    assert answers / 100 < 2


def test_step_and_the_exports_remember_alike(desk, tmp_path):
    shield, random = desk[1], np.random.default_rng(0)
    assert shield.atoms == ("loudness > 0.9", "answered")
    call, run_onnx = in_c(shield, tmp_path), in_onnx(shield, tmp_path)
    state, (in_file, in_library) = None, np.zeros((2, 40, 2), np.int64)
    seen, rang, proposed, overrides = np.zeros(40, int), np.zeros(40, bool), np.zeros(40, int), 0
    for _ in range(12):
        atoms = np.column_stack([rang, seen == 1])
        actions, state = shield.step(
            seen, proposed, state, dict(zip(shield.atoms, atoms.T, strict=True))
        )
        inputs = {"observations": seen[:, None] * 1.0, "proposed_action": proposed}
        from_onnx, _, in_file = run_onnx(**inputs, state=in_file, atoms=atoms)
        rows = zip(seen, proposed, in_library, atoms.astype(np.intc, order="C"), strict=True)
        assert [call(*row)[1][0] for row in rows] == actions.tolist() == from_onnx.tolist()
        assert state.tolist() == in_file.tolist() == in_library.tolist()
        seen, rang, overrides = actions, random.random(40) < 0.2, overrides + actions.sum()
    assert overrides > 20


def test_a_shield_with_a_memory_refuses_to_act_without_it(desk):
    run, shield = desk
    atoms = dict.fromkeys(shield.atoms, (False,))
    for use, cause in (
        (lambda: shield([0], [0]), "shield.step"),
        (lambda: shield.step([0], [0], None, {"answered": [False]}), "loudness > 0.9"),
        (lambda: shield.step([0], [0], None, np.zeros((1, 2), bool)), "must be a dict"),
        (lambda: copy.copy(vae_mdp.load(run.path).shields[0]).wrap(Desk()), "no task"),
        (lambda: shield.step([0], [0], [[99, 1]], atoms), "state must be"),
        (lambda: vae_mdp.load(run.path).shields[-1].wrap(Desk()), "own task"),
    ):
        with pytest.raises(vae_mdp.InputError, match=cause):
            use()


def test_a_deadline_is_met_once_and_memory_can_be_ruled_out(tmp_path):
    run, text = untrained_run(DESK, tmp_path), 'P>=0.9 [F<=8 "answered"]'
    shield = run.shield(text, **FEW)
    assert shield.passed
    assert set(shield.certificate.table()["return"]) == {11}  # The best that any policy can earn.
    forgetful = run.shield(text, memory=False, **FEW)
    assert not (forgetful.has_memory or forgetful.passed)


def test_a_shield_with_a_memory_does_not_run_on_into_another_episode(desk):
    env = desk[1].wrap(gymnasium.wrappers.TimeLimit(Desk(), 1))
    env.reset(seed=0)
    env.step(0)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


class LateMask(Desk):
    """Only an answer, which the policy never gives, brings a mask."""

    def step(self, action):
        *results, info = super().step(action)
        return *results, info | ({"action_mask": np.array([1, 0])} if action else {})


def test_masks_that_only_exploring_meets_are_refused(tmp_path):
    run = untrained_run(dataclasses.replace(DESK, env=LateMask), tmp_path)
    with pytest.raises(vae_mdp.InputError, match="Give one at every step"):
        run.shield(ANSWERS, **QUICK)
