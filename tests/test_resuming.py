"""refine, explore and shield go on after a kill, and give what an unbroken run does."""

import os
import random
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import vae_mdp
from tests.planning_toys import untrained_run
from tests.toys import ROOT
from vae_mdp._support import journal, seeds, storage
from vae_mdp.latent.exploration import rounds
from vae_mdp.safety.shield import planning
from vae_mdp.sampling import memo, sampler

SAFE = 'P>=0.5 [G !"high"]'
COMMANDS = {
    "refined.npz": lambda run: run.refine([SAFE], episodes=200, workers=1),
    "explored.npz": lambda run: run.explore(200, workers=1),
    "shields/0001.rule.npz": lambda run: run.shield(
        SAFE, max_return_loss=1, exploring_episodes=144, episodes=30, workers=1
    ),
}
REFINE, EXPLORE, SHIELD = COMMANDS.values()


class Walk(gymnasium.Env):
    """Action 0 climbs and action 1 descends. The class counts the steps, and can fail at one."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)
    steps, fails_at, failure, descent, is_unseeded = 0, None, None, -0.2, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height = self.np_random.random()
        return np.array([self.height]), {}

    def step(self, action):
        Walk.steps += 1
        if Walk.steps == Walk.fails_at:
            Walk.failure()
        noise = os.urandom(1)[0] / 256 if self.is_unseeded else self.np_random.random()
        self.height += (self.descent if action else 0.1) + 0.1 * noise
        return np.array([self.height]), float(self.height > 0.7), self.height > 1.4, False, {}


TASK = vae_mdp.Task(Walk, {"high": lambda obs: obs[:, 0] > 1.2}, 4, (0, 1))


def crash():
    raise OSError("the simulator has gone")


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture(autouse=True)
def new_walk(monkeypatch):
    for name in ("steps", "fails_at", "failure", "descent", "is_unseeded"):
        monkeypatch.setattr(Walk, name, getattr(Walk, name))
    monkeypatch.setattr("vae_mdp.runs.reporting.write_report", lambda *_: None)


@pytest.fixture
def run(tmp_path):
    return untrained_run(TASK, tmp_path / "run")


def steps_of(command, run):
    before = Walk.steps
    command(run)
    return Walk.steps - before


def broken(command, run, after, failure=crash):
    Walk.fails_at, Walk.failure = Walk.steps + after, failure
    with pytest.raises(vae_mdp.RunError if failure is crash else KeyboardInterrupt):
        command(run)


def twin_of(run):
    return vae_mdp.load(shutil.copytree(run.path, run.path.with_name("twin")), TASK)


def assert_same(run, twin, name):
    np.testing.assert_equal(*(storage.read_arrays(one.path / name) for one in (run, twin)))
    assert not list(run.path.rglob("unfinished"))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_search_that_is_broken_twice_gives_the_unbroken_result(name, run, monkeypatch):
    command, twin = COMMANDS[name], twin_of(run)
    monkeypatch.setattr(memo, "_CHECKING_SECONDS", 0)
    whole = steps_of(command, twin)
    # From here on the simulator counts as slow, so the groups are others.
    monkeypatch.setattr(sampler, "CHUNK_SECONDS", 0.002)
    monkeypatch.setattr(sampler.Pace, "is_simulator_bound", True)
    broken(command, run, whole // 3)
    broken(command, run, whole // 3, interrupt)
    assert steps_of(command, run) < 0.6 * whole
    assert_same(run, twin, name)


def test_a_budget_of_steps_does_not_depend_on_how_much_was_checked(run, monkeypatch):
    twin = twin_of(run)
    monkeypatch.setattr(rounds, "MOST_STEPS", 6000)
    monkeypatch.setattr(sampler, "_OPENING_SECONDS", 0)
    assert twin.explore(3000, workers=1)["episodes"] < 3000
    monkeypatch.setattr(sampler, "_TRIAL_WIDTH", 8)
    broken(lambda run: run.explore(3000, workers=1), run, 3000)
    run.explore(3000, workers=1)
    assert_same(run, twin, "explored.npz")


@pytest.mark.long
def test_a_search_goes_on_after_kill_9(run):
    twin = twin_of(run)
    whole = steps_of(EXPLORE, twin)
    script = f"""
import os, vae_mdp
from tests.test_resuming import EXPLORE, TASK, Walk, journal
journal.SECONDS_BETWEEN_ENTRIES = 0
Walk.fails_at, Walk.failure = {whole * 3 // 4}, lambda: os.kill(os.getpid(), 9)
EXPLORE(vae_mdp.load({str(run.path)!r}, TASK))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == -9
    assert len(list(run.path.glob(f"{journal.FOLDER}/*/*.npz"))) > 5
    EXPLORE(run)
    assert_same(run, twin, "explored.npz")


def test_a_shield_goes_on_within_its_certificate_and_plans_nothing_again(run, monkeypatch):
    twin = twin_of(run)
    monkeypatch.setattr(memo, "_CHECKING_SECONDS", 0)
    unbroken = SHIELD(twin)
    monkeypatch.setattr(seeds, "_entropy", random.Random(0))
    with monkeypatch.context() as patch:
        patch.setattr("vae_mdp.pac.certification.Statement", interrupt)
        with pytest.raises(KeyboardInterrupt):
            SHIELD(run)
    monkeypatch.setattr(planning, "_tree", interrupt)
    monkeypatch.setattr(planning._Planner, "_sweep", interrupt)
    resumed = SHIELD(run).certificate
    assert (resumed.attempt, resumed.seed_key) == (1, unbroken.certificate.seed_key)
    assert resumed.policy.sha256 == unbroken.certificate.policy.sha256
    assert_same(run, twin, "shields/0001.record.npz")


def test_a_change_that_only_other_actions_show_is_refused_until_the_folder_is_deleted(run):
    broken(EXPLORE, run, 600)
    Walk.descent = -0.3
    (folder,) = (run.path / journal.FOLDER).iterdir()
    for _ in range(2):
        with pytest.raises(vae_mdp.InputError, match="no longer give the same episodes") as refusal:
            EXPLORE(run)
        assert str(refusal.value).endswith(f"delete {folder}")
    shutil.rmtree(folder)
    assert EXPLORE(run)["episodes"] == 200


def test_hidden_randomness_does_not_stop_a_search_from_going_on(run, monkeypatch):
    monkeypatch.setattr(memo, "_FALSE_ALARMS", 1e-9)  # Nothing can seed this test.
    Walk.is_unseeded = True
    broken(EXPLORE, run, 600)
    assert EXPLORE(run)["episodes"] == 200


def test_a_damaged_journal_is_named_and_a_prompt_refusal_leaves_none(run):
    with pytest.raises(vae_mdp.InputError, match="max_states=1 is too small"):
        run.refine(episodes=200, max_states=1, workers=1)
    assert not (run.path / journal.FOLDER).exists()
    broken(EXPLORE, run, 600)
    entry = min(run.path.glob(f"{journal.FOLDER}/*/*.npz"))
    entry.write_bytes(entry.read_bytes()[:100])
    with pytest.raises(vae_mdp.InputError, match=f"damaged.*delete {entry.parent}"):
        EXPLORE(run)
