"""Failures, the formula's memory, provoked episodes, and the risk that is learnt from them."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from scipy.special import expit

import vae_mdp
from benchmarks import noisy
from tests.planning_toys import ice_task
from tests.toys import played
from vae_mdp.latent.failures import failed, steps_to_failure, verdicts
from vae_mdp.latent.provoking import Provoked
from vae_mdp.latent.risk import View, fit_risk
from vae_mdp.logic.memory import Memory
from vae_mdp.logic.parser import parse
from vae_mdp.logic.paths import Paths, settled_at
from vae_mdp.policies.loading import load_policy
from vae_mdp.runs.risks import learn_risks, save_risk, stored_risk
from vae_mdp.runs.store import Store
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.tasks.task import signature_of

ICE = signature_of(ice_task())
AB = signature_of(vae_mdp.Task(noisy.Ledge, dict.fromkeys("ab", np.any), 20, (0, 1)))


@pytest.mark.parametrize(
    "text",
    [
        'P>=0.5 [G !"slipped"]',
        'P<=0.5 [F<=3 "slipped"]',
        'P>=0.5 [F<=2 "odd"]',
        'P>=0.5 ["odd" U "slipped"]',
        'P>=0.5 [G ("odd" => F<=1 !"odd")]',
    ],
)
def test_a_failure_is_dated_at_the_step_that_settles_it(text):
    prop, episodes = parse(text, ICE), played(ice_task(), range(60))
    fails, steps = verdicts(prop, episodes)
    assert 0 < fails.sum() < 60
    for index in np.flatnonzero(fails).tolist():
        assert steps[index] == settled_at(prop.path, episodes.paths[index])
        expected = [*range(steps[index], -1, -1)] + [np.nan] * (5 - steps[index])
        np.testing.assert_array_equal(steps_to_failure(prop, episodes[index]), expected)
    assert not np.isfinite(steps_to_failure(prop, episodes[~fails])).any()


def test_the_memory_counts_down_an_open_obligation():
    memory = Memory.of(parse('P>=0.9 [G ("a" => F<=3 "b")]', AB))
    a, b = [0, 1, 1, 0, 0, 1, 0, 0], [0, 0, 0, 1, 0, 0, 0, 0]
    paths = Paths(("a", "b"), np.array([a, b], bool).T, np.array([8]))
    assert memory.names == ["steps left", "step"]
    assert memory.along(paths).T.tolist() == [[3, 2, 1, 3, 3, 2, 1, 0], [*range(8)]]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('P>=0.9 [G !"a"]', None),
        ('P<=0.1 [F "a"]', None),
        ('P>=0.9 [F "a"]', ["step"]),
        ('P>=0.9 [F<=7 "a"]', ["steps left"]),
        ('P>=0.9 [G ("a" => F "b")]', ["steps left", "step"]),
        ("P>=0.9 [total(reward) >= 3]", ["step"]),
    ],
)
def test_only_a_formula_whose_past_matters_has_a_memory(text, names):
    memory = Memory.of(parse(text, AB))
    assert (memory and memory.names) == names


class Walk(gymnasium.Env):
    """Steps up or down with equal chances, whatever the action, and ends at 4."""

    observation_space, action_space = gymnasium.spaces.Discrete(5), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return 0, {"action_mask": np.array([1, 0, 1])}

    def step(self, action):
        self.at = max(0, self.at + int(self.np_random.choice([-1, 1])))
        return self.at, 0.0, self.at == 4, False, {"action_mask": np.array([1, 0, 1])}


WALK = vae_mdp.Task(Walk, {"top": lambda obs: obs == 4}, 400, (0, 1))


def test_the_risk_is_the_exact_chance_of_failing_soon():
    signature = signature_of(WALK)
    prop, episodes = parse('P>=0.5 [G !"top"]', signature), played(WALK, range(1000))
    risk = fit_risk(episodes, prop, View.of(signature, prop), np.random.default_rng(0), (2, 200))
    # Two steps reach 4 from 2 by up, up, and from 3 by the first alone.
    assert expit(risk.network(np.eye(5)[:4]))[:, 0] == pytest.approx([0, 0, 0.25, 0.5], abs=0.04)


def test_noise_keeps_to_the_mask():
    policy = load_policy(lambda obs: np.zeros(len(obs), int), signature_of(WALK))
    actions = played(WALK, range(100), Provoked(policy, 0.6)).actions
    assert np.bincount(actions[:, 0].astype(int)) / len(actions) == pytest.approx(
        [0.7, 0, 0.3], abs=0.03
    )


def test_a_policy_that_never_fails_is_provoked_and_its_risk_is_kept(tmp_path):
    signature = signature_of(noisy.ledge)
    careful = load_policy(lambda obs: noisy.ledge_teacher(obs + np.array([0.12, 0])), signature)
    prop = parse('P>=0.99 [G !"fell"]', signature)
    with Sampler(noisy.ledge, careful, 1) as sampler:
        (learnt,), (episodes, noises) = learn_risks(sampler, [prop], 0, 600)
    assert failed(prop, episodes)[noises == 0].sum() == 0 < learnt.record["failures"]
    save_risk(Store(tmp_path), learnt)
    same = parse('P>=0.5 [G (!"fell")]', signature)
    risk = stored_risk(Store(tmp_path), same, careful, signature).risk
    far, near, rushing = risk.network(np.array([[0.5, 0], [0.9, 0], [0.9, 0.06]]))[:, 0]
    assert far < near < rushing
    opposite = parse('P<=0.5 [G !"fell"]', signature)
    assert stored_risk(Store(tmp_path), opposite, careful, signature) is None


def test_a_policy_that_acts_far_outside_the_bounds_is_provoked_as_much():
    task = dataclasses.replace(noisy.pond, clip_actions=True)
    wild = load_policy(lambda obs: np.full((len(obs), 2), 9.0), signature_of(task))
    actions = played(task, range(100), Provoked(wild, 0.2)).actions
    # Half of the pushes point inwards, and those have a mean of 0.2 sqrt(2 / pi).
    assert np.mean(1 - actions) == pytest.approx(0.1 * np.sqrt(2 / np.pi), abs=0.01)
