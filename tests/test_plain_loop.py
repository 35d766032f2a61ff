"""However episodes are played, a certificate's are those of a loop that a user would write."""

import importlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import hypothesis
import numpy as np
import psutil
import pytest
from hypothesis import strategies as st

import vae_mdp
from tests.toys import Risky, risky_task, zeros
from vae_mdp import RunError
from vae_mdp.sampling.sampler import Pace

SAFE, HORIZON, EPISODES = 'P=? [G !"high" & !"hit"]', 6, 70


class Walk(gymnasium.Env):
    """A noisy walk, whose quirks are all legal in a plain loop."""

    observation_space = gymnasium.spaces.Box(-99, 99, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    steps_logged = 0

    def __init__(self, quirks=(), push=0.0):
        self.quirks, self.push, self.buffer, self.warm = quirks, push, np.zeros(2), 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if "seeds the global generator" in self.quirks:
            np.random.seed(seed)
        self.x, self.t = seed % 1000 / 1000 + self.warm * 1e-15, 0
        return self.show(), {}

    def show(self):
        self.buffer[:] = self.x, self.t
        return self.buffer if "reuses its array" in self.quirks else self.buffer.copy()

    def step(self, action):
        Walk.steps_logged += 1
        if "draws for nothing" in self.quirks:
            self.action_space.sample()
        source = np.random if "seeds the global generator" in self.quirks else self.np_random
        self.x, self.t = self.x + 0.2 * action[0] + 0.2 * source.normal() + self.push, self.t + 1
        self.warm = self.x if "keeps rounding" in self.quirks else 0.0
        timed_out = "times out" in self.quirks and self.t == 4
        cost = {"cost": 0.5 if self.x < -0.2 else 0}
        return self.show(), float(np.cos(self.x)), bool(self.x < -0.5), timed_out, cost


class PerRow:
    """It adds up each row's observations, and starts again when the clock is 0."""

    total = 0.0

    def __call__(self, obs):
        self.total = obs[:, :1] + (self.total if obs[0, 1] else 0)
        return -0.3 * self.total


def integrating():
    total = [0.0]

    def act(observation, info):
        total[0] += observation[0] + info.get("cost", 0)
        return np.array([-0.3 * total[0]])

    return act


POLICIES = {
    "plain": lambda: lambda obs: -obs[:, :1],
    "out of bounds": lambda: lambda obs: 4 - 8 * obs[:, :1],
    "mixes rows": lambda: lambda obs: obs[:, :1] - 2 * obs[:, 0].mean(),
    "reads the first row": lambda: lambda obs: np.full((len(obs), 1), -obs[0, 0]),
    "keeps each row": PerRow,
    "agent": lambda: vae_mdp.Agent(integrating),
}
LABELS = {
    "plain": lambda obs: obs[:, 0] > 1.1,
    "norm": lambda obs: np.full(len(obs), np.linalg.norm(obs[:, 0]) > 1.1),
    "any": lambda obs: (obs[:, 0] > 1.1) & (obs[:, 0] > 1.1).all(),
}
QUIRKS = "seeds the global generator", "reuses its array", "draws for nothing"
QUIRKS += "keeps rounding", "times out"


def plain_loop(env, policy, label, seeds):
    """The number of safe episodes, the steps and the mean return, with no help from the library."""
    safe, steps, total = 0, 0, 0.0
    for seed in seeds:
        observation, info = env.reset(seed=seed)
        act = policy.new_episode() if isinstance(policy, vae_mdp.Agent) else None
        failed = label(observation[None])[0]
        for _ in range(HORIZON):
            action = act(observation, info) if act else policy(observation[None].copy())[0]
            observation, reward, terminated, truncated, info = env.step(action)
            failed |= label(observation[None])[0] or info["cost"] > 0
            steps, total = steps + 1, total + reward
            if terminated or truncated:
                break
        safe += not failed
    return safe, steps, total / len(seeds)


def assert_is_the_plain_loop(quirks, policy, label, vector_push=None, workers=1):
    def vector(copies):
        makers = [lambda: Walk(quirks, vector_push)] * copies
        return gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv(makers))

    task = vae_mdp.Task(
        lambda: Walk(quirks),
        {"high": LABELS[label]},
        HORIZON,
        (-1, 1),
        events={"hit": lambda step: step.info["cost"] > 0},
        vector_env=None if vector_push is None else vector,
    )
    found = vae_mdp.certify(task, POLICIES[policy](), SAFE, EPISODES, workers=workers)
    safe, steps, mean = plain_loop(Walk(quirks), POLICIES[policy](), LABELS[label], found.seeds)
    assert (found.void, found.seed_fixes_episode) == (None, True)
    assert (round(found.properties[SAFE].estimate * EPISODES), found.steps) == (safe, steps)
    assert found.return_.estimate == pytest.approx(mean)
    return found.independence


@hypothesis.settings(max_examples=30, suppress_health_check=list(hypothesis.HealthCheck))
@hypothesis.given(
    st.sets(st.sampled_from(QUIRKS), max_size=2),
    st.sampled_from(sorted(POLICIES)),
    st.sampled_from(sorted(LABELS)),
    st.sampled_from([None, None, 0.0, 0.01]),
    st.booleans(),
)
def test_every_way_gives_the_plain_loops_counts(hurried, quirks, policy, label, push, in_threads):
    with ThreadPoolExecutor(1) as threads:
        how = assert_is_the_plain_loop(quirks, policy, label, push, threads if in_threads else 1)
    assert how.played != "in turn" or how.slower_because
    assert not (how.in_vector and push)


@pytest.mark.parametrize(
    ("policy", "played"), [("agent", "side by side"), ("mixes rows", "in turn")]
)
def test_so_do_worker_processes(hurried, policy, played):
    how = assert_is_the_plain_loop({"reuses its array"}, policy, "plain", workers=2)
    assert (how.played, how.in_workers) == (played, True)


def test_short_work_is_played_in_the_plain_loop_alone():
    how = assert_is_the_plain_loop((), "plain", "plain")
    assert (how.played, how.slower_because) == ("in turn", [])


def test_a_rare_difference_shows_in_the_extreme_episodes(hurried):
    class Still(Risky):
        def show(self, failed):
            return np.float32([self.chance()])

    rare = {"bad": lambda obs: np.full(len(obs), np.linalg.norm(obs) < 0.001)}
    found = vae_mdp.certify(risky_task(Still, labels=rare, horizon=1), zeros, [], 3000, workers=1)
    assert "the label 'bad' gave another answer" in found.independence.slower_because[0]


@pytest.fixture
def users_module(tmp_path, monkeypatch):
    def make(folder):
        (tmp_path / folder).mkdir()
        source = "RISK = 0.0\ndef policy(obs):\n    return obs[:, 0] < RISK\n"
        (tmp_path / folder / "my_policy.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / folder)
        return importlib.import_module("my_policy")

    yield make
    del sys.modules["my_policy"]


@pytest.mark.parametrize(("folder", "in_workers"), [("mine", True), ("site-packages", False)])
def test_a_setting_made_after_the_import_counts(users_module, folder, in_workers):
    class Uniform(Risky):
        def show(self, failed):
            return np.float32([self.chance()])

    module = users_module(folder)
    module.RISK = 0.5
    task = risky_task(Uniform, horizon=1, events={"took": lambda step: step.action == 1})
    found = vae_mdp.certify(task, module.policy, 'P=? [F "took"]', 600, workers=2)
    truth = np.mean([np.random.default_rng(seed).random() < 0.5 for seed in found.seeds])
    assert next(iter(found.properties.values())).estimate == pytest.approx(truth)
    assert found.independence.in_workers == in_workers
    assert in_workers or "in their copy, the policy" in found.independence.slower_because[0]


@pytest.mark.parametrize("scenario", [lambda seed: seed % 100_000 / 100_000, lambda s: s / 2**31])
def test_a_bank_of_scenarios_sorted_by_difficulty_is_sampled_evenly(scenario):
    class Bank(Risky):
        def reset(self, *, seed=None, options=None):
            return self.show(scenario(seed) >= 0.9), {}

        def chance(self):
            return 1

    found = vae_mdp.certify(risky_task(Bank, horizon=1), zeros, 'P=? [F "bad"]', 500)
    (claim,) = found.properties.values()
    assert 0 < claim.lower < 0.1 < claim.upper < 0.2


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize("source", ["environment", "policy", "label"])
def test_an_error_names_the_seed_of_its_episode(source, in_batches, request):
    class Marked(Risky):
        observation_space = gymnasium.spaces.Box(0, 2**31, (1,), np.float64)

        def reset(self, *, seed=None, options=None):
            self.own = np.array([seed], float)
            return self.own, {}

        def step(self, action):
            return self.own, float(raises("environment", self.own[None])[0]), True, False, {}

    def raises(where, obs):
        if where == source and (unlucky := obs[obs % 97 == 50]).size:
            seeds.extend(unlucky.astype(int))
            raise ZeroDivisionError
        return zeros(obs)

    seeds = []
    if in_batches:
        request.getfixturevalue("hurried")
    task = risky_task(Marked, labels={"bad": lambda obs: raises("label", obs)})
    with pytest.raises((RunError, vae_mdp.InputError), match="ZeroDivisionError") as caught:
        vae_mdp.certify(task, lambda obs: raises("policy", obs), [], 1000, workers=1)
    assert f"seed {seeds[-1]}" in str(caught.value)


def test_workers_die_with_their_parent_even_in_native_code(tmp_path):
    program = f"""
import ctypes, os, pathlib
from vae_mdp.sampling.workers import local_pool
def hang():
    pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
    ctypes.PyDLL(None).sleep(100)  # It keeps the GIL.
local_pool(1).submit(hang).result()
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as parent:
        while not ((tmp_path / "pid").exists() and (tmp_path / "pid").read_text()):
            assert parent.poll() is None
            time.sleep(0.05)
        worker = psutil.Process(int((tmp_path / "pid").read_text()))
        parent.kill()
    for _ in range(200):
        if not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE:
            return
        time.sleep(0.05)
    worker.kill()
    pytest.fail("the worker outlived its parent")


def test_batches_of_slow_episodes_are_narrow_unless_the_policy_is_slower_still():
    robot, toy, camera = Pace(0.5, 0.25, 1000), Pace(0.01, 0.001, 200), Pace(5.0, 0.25, 1000)
    assert 16 <= robot.useful_width < 32
    assert min(toy.useful_width, camera.useful_width) >= 128
