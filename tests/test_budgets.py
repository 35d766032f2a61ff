"""Exploration and shields hold their budgets, as the environment itself counts the steps."""

import gymnasium
import numpy as np
import pytest

import vae_mdp
from tests.planning_toys import untrained_run
from vae_mdp.latent.exploration import rounds
from vae_mdp.latent.exploration.explored import Explored
from vae_mdp.runs import shielding
from vae_mdp.safety.shield import searches, trials, tuning

SAFE = 'P>=0.5 [G !"high"]'


class Counting(gymnasium.Env):
    """Never ends while its policy takes action 0, unless it has a `hazard`."""

    steps = 0

    def __init__(self, size, actions, hazard):
        self.observation_space = gymnasium.spaces.Box(0, 1, (size,), np.float64)
        self.action_space, self.hazard = gymnasium.spaces.Discrete(actions), hazard

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(self.observation_space.shape), {}

    def step(self, action):
        Counting.steps += 1
        observation = self.np_random.random(self.observation_space.shape)
        return observation, 1.0, bool(action == 0 and observation[-1] < self.hazard), False, {}


def run_of(path, horizon, size=2, actions=2, hazard=0.0):
    labels = {"high": lambda obs: obs[:, 0] > 0.99}
    task = vae_mdp.Task(lambda: Counting(size, actions, hazard), labels, horizon, (0, 1))
    run = untrained_run(task, path, range(2))
    Counting.steps = 0
    return run


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    monkeypatch.setattr(rounds, "MOST_STEPS", 9000)
    monkeypatch.setattr(searches, "EXPLORING_STEPS", 4000)
    monkeypatch.setattr(trials, "VALIDATION_STEPS", 9000)
    monkeypatch.setattr(tuning, "WATCHING_STEPS", 250)


def spied(monkeypatch, owner, name, note):
    """What `note` makes of the arguments of each call of a function."""
    notes, original = [], getattr(owner, name)

    def spy(*arguments):
        notes.append(note(*arguments))
        return original(*arguments)

    monkeypatch.setattr(owner, name, spy)
    return notes


@pytest.mark.parametrize(("horizon", "hazard"), [(20, 0), (300, 0), (700, 0.05)])
def test_exploring_and_trying_policies_hold_their_steps(horizon, hazard, tmp_path):
    run = run_of(tmp_path, horizon, hazard=hazard)
    run.explore(workers=1)
    assert 7000 < Counting.steps <= 9000
    Counting.steps = 0
    run.optimal_policy('Pmin=? [F<=5 "high"]', workers=1)
    assert Counting.steps <= 9000


def test_exploration_keeps_no_more_numbers_than_it_may(tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "_MOST_NUMBERS", 60_000)
    sizes = spied(monkeypatch, Explored, "counted", lambda episodes, *_: episodes.observations.size)
    run_of(tmp_path, 300, size=100, actions=256).explore(workers=1)
    assert 50_000 < max(sizes) < 63_000


@pytest.mark.parametrize(("horizon", "hazard", "actions"), [(50, 0, 256), (400, 0.1, 2)])
def test_a_shield_holds_its_steps_and_numbers(horizon, hazard, actions, tmp_path, monkeypatch):
    monkeypatch.setattr(searches, "MOST_NUMBERS", 200_000)
    held = spied(monkeypatch, searches, "rules_for", lambda episodes, *_: len(episodes.rewards))
    before_certifying = spied(monkeypatch, shielding, "certify", lambda *_: Counting.steps)
    run_of(tmp_path, horizon, actions=actions, hazard=hazard).shield(SAFE, episodes=10, workers=1)
    audit = 20 * 50  # The few episodes that show whether a certificate would be void.
    assert 9000 < before_certifying[0] <= 4000 + 9000 + 500 + audit
    assert max(held) <= min(4000, 1.05 * 200_000 / actions)


def test_a_budget_that_cannot_hold_the_fewest_episodes_is_refused_before_long_work(tmp_path):
    with pytest.raises(vae_mdp.InputError, match=r"9,000 steps.* 12 episodes.*horizon of 800"):
        run_of(tmp_path / "a", 800).explore(workers=1)
    assert Counting.steps <= 800
    with pytest.raises(vae_mdp.InputError, match=r"9,000 steps.*last 200 steps.*lower horizon"):
        run_of(tmp_path / "b", 200).shield(SAFE, workers=1)
    assert Counting.steps <= 5 * 200
