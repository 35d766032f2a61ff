"""Refinement on toy environments whose timing and memory are known exactly."""

import dataclasses
import json

import gym
import numpy as np
import pytest
from scipy import sparse

from tests.toys import HAZARD, Toy, blind_controller, played
from vae_mdp import InputError, Task
from vae_mdp._support import storage
from vae_mdp._support.mlp import Mlp
from vae_mdp.latent import cells
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.checking.predictions import predicted
from vae_mdp.latent.refinement import stage
from vae_mdp.latent.refinement.merging import alike
from vae_mdp.latent.refinement.refined import Refined
from vae_mdp.latent.refinement.tracker import EpisodeTracker
from vae_mdp.logic.parser import parse
from vae_mdp.policies.policy import RowPolicy
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.tasks.task import signature_of
from vae_mdp.vae.controller import Controller


class Corridor(Toy):
    """The goal comes at step 12, and nothing before it tells the time."""

    def begin(self):
        return np.zeros(1)

    def advance(self, action):
        return np.array([float(self.clock == 12)]), -1.0, self.clock == 12


class Key(Toy):
    """A key may show at step 1. At step 5 a door opens exactly if it did."""

    def begin(self):
        self.has_key = self.random.random() < 0.5
        return np.zeros(1)

    def advance(self, action):
        shown = {1: -1.0, 5: 1.0}.get(self.clock, 0.0) * self.has_key
        return np.array([shown]), 0.0, self.clock == 6


class Drift(Toy):
    """The observation never changes. If it is above 0.4, step 4 is a crash that costs 10."""

    observation_space = gym.spaces.Box(-1.0, 1.0, (2,))

    def begin(self):
        self.value = self.random.uniform(-1, 1)
        return np.array([0.0, self.value])

    def advance(self, action):
        crashed = self.clock == 4 and self.value > 0.4
        return np.array([float(crashed), self.value]), -10.0 * crashed, self.clock == 4


class Coin(Toy):
    """Pays its action, for three steps."""

    def begin(self):
        return np.zeros(1)

    def advance(self, action):
        return np.array([float(action)]), float(action), self.clock == 3


def positive(observations):
    return observations[:, 0] > 0


CORRIDOR = Task(Corridor, {"goal": positive}, 100_000, (-1, 0))
KEY = Task(Key, {"key": lambda obs: obs[:, 0] < 0, "door": positive}, 10, (0, 1))
DRIFT = Task(Drift, {"crash": positive}, 10, (-10, 0))
CRASH = 'P=? [F "crash"]'


def refine(task, episodes, controller=None, **options):
    controller = controller or blind_controller(task)
    with Sampler(task, controller.act, 1) as sampler:
        return stage.refine(sampler, controller.policy, range(episodes), **options)


def play(controller, seeds):
    return stage.thinned(controller.policy, played(controller.task, seeds, controller.act))


def chance(refined, formula):
    return predicted(parse(f"P=? [{formula}]", refined.mdp.signature), refined.mdp)


def assert_sound(mdp):
    """No mass leaks, and only an end state has no choice."""
    np.testing.assert_allclose([*mdp.transitions.sum(1), *mdp.chain.sum(1), mdp.start.sum()], 1)
    assert (np.isin(np.arange(mdp.size), mdp.choice_states) != mdp.ended).all()
    assert (np.diff(mdp.choices) > 0).all()


@pytest.fixture(scope="module")
def key():
    return refine(KEY, 400)


@pytest.fixture(scope="module")
def drift():
    return refine(DRIFT, 900, properties=[parse(CRASH, signature_of(DRIFT))])


def test_a_corridor_gets_its_exact_length_from_a_tiny_budget():
    refined = refine(CORRIDOR, stage.episode_budget(20))
    assert_sound(refined.mdp)
    assert [chance(refined, f'F<={k} "goal"') for k in (11, 12)] == [0, 1]
    assert refined.mdp.size == refined.figures["states"] == 13
    assert refined.figures["error"] == 0
    assert refined.figures["value_error"] == pytest.approx(0, abs=1e-9)
    clocks = sorted(meaning["cases"][0]["clock"][0] for meaning in refined.meanings())
    assert clocks == [0, *range(12)]


def test_memory_links_a_label_to_what_follows_from_it(key):
    assert_sound(key.mdp)
    assert chance(key, '!"key" U "door"') == 0  # A chain without memory gives 1/4.
    assert chance(key, 'F "door"') == pytest.approx(chance(key, 'F "key"'))
    keys = [np.random.default_rng(seed).random() < 0.5 for seed in range(key.figures["episodes"])]
    assert chance(key, 'F "door"') == pytest.approx(np.mean(keys))
    assert key.mdp.size == 12  # The start, two branches of five, and the end.
    assert any(case["memory"] for meaning in key.meanings() for case in meaning["cases"])


def test_events_become_part_of_the_state():
    task = dataclasses.replace(DRIFT, labels={}, events={"crash": lambda step: step.reward < 0})
    refined = refine(task, 90)
    values = [np.random.default_rng(s).uniform(-1, 1) for s in range(refined.figures["episodes"])]
    assert chance(refined, 'F<=3 "crash"') == 0
    assert chance(refined, 'F<=4 "crash"') == pytest.approx(np.mean(np.array(values) > 0.4))
    loaded = Refined.from_arrays(refined.to_arrays(), refined.mdp.signature.without_events)
    tracker = EpisodeTracker(loaded, blind_controller(task).policy, task)
    tracker.reset([0, 0.9])
    assert tracker.predict('P=? [G<=0 "crash"]') == 1  # No step has been played yet.
    assert tracker.predict('P=? [G<=1 "crash"]') == 0
    state = tracker.step([1, 0.9], ended=True, events=["crash"])
    assert loaded.mdp.atoms[state].tolist() == [True, True]


def test_any_policy_is_refined_by_its_labels():
    task = Task(Coin, {"won": positive}, 3, (0, 1))
    policy = RowPolicy(signature_of(task), lambda rows, uniforms: uniforms < 0.75)
    with Sampler(task, policy, 1) as sampler:
        refined = stage.refine(sampler, Coding(policy.signature), range(600))
    np.testing.assert_array_equal(refined.mdp.rewards, refined.mdp.choices % 2)
    assert chance(refined, 'F<=2 "won"') == pytest.approx(1 - 0.25**2, abs=0.04)


def test_a_markov_chain_is_left_alone():
    refined = refine(HAZARD, 2000)
    assert (refined.mdp.size, refined.figures["last_clock"]) == (2, 0)
    assert chance(refined, 'F "failed"') == pytest.approx(1 - 0.9**5, abs=0.04)


def test_it_stops_early_when_nothing_is_left_to_learn():
    figures = refine(Task(Coin, {"won": positive}, 3, (0, 1)), 1800).figures
    assert (figures["episodes"], figures["held_out_episodes"], figures["error"]) == (400, 200, 0)


@pytest.mark.parametrize(("budget", "used"), [(900, 400), (180, 160)])
def test_an_error_that_stops_falling_ends_it_only_if_far_above_the_noise(budget, used):
    # Three states leave a bias of 0.62: 12 standard errors of 100 episodes, and 5.5 of 20.
    assert (
        refine(dataclasses.replace(CORRIDOR, horizon=20), budget, max_states=3).figures["episodes"]
        == used
    )


def test_cells_find_the_threshold_that_decides_the_future(drift):
    assert drift.figures["lookup_error"] == pytest.approx(2 * 0.3 * 0.7 * 10, rel=0.2)
    assert drift.figures["value_error"] < 0.5 * drift.figures["lookup_error"]
    tracker = EpisodeTracker(drift, blind_controller(DRIFT).policy, DRIFT)
    for value, risk in ((0.9, 1), (-0.5, 0)):
        tracker.reset(np.array([0, value]))
        assert tracker.predict(CRASH) == pytest.approx(risk, abs=0.1)
        assert tracker.predict('P=? [F<=3 "crash"]') == 0


def test_meanings_describe_exactly_the_rows_of_each_state(drift):
    episodes, meanings = play(blind_controller(DRIFT), range(5000, 5040)), drift.meanings()
    json.dumps(meanings, allow_nan=False)
    for row, state in enumerate(drift.state_map.states_of(episodes)):
        clock, names = episodes.clocks[row], {"obs": episodes.observations[row]}
        matching = [
            number
            for number, meaning in enumerate(meanings)
            for case in meaning["cases"]
            if (drift.mdp.atoms[number] == episodes.paths.atoms[row]).all()
            and case["clock"][0] <= clock <= case["clock"][1]
            and all(eval(condition, names) for condition in case["cell"])
        ]
        assert matching == [state]


@pytest.mark.parametrize("table_entries", [0, 10**6])
def test_the_tracker_agrees_with_the_batch_map_and_knows_the_risk(key, table_entries, monkeypatch):
    monkeypatch.setattr("vae_mdp.latent.refinement.tracker._MOST_TABLE_ENTRIES", table_entries)
    controller, door = blind_controller(KEY), 'P=? [F<={} "door"]'
    tracker = EpisodeTracker(key, controller.policy, controller.task)
    for seed in range(1000, 1006):
        episodes = play(controller, [seed])
        states, risks = [tracker.reset(episodes.observations[0])], []
        for time, observation in enumerate(episodes.observations[1:], 1):
            states.append(tracker.step(observation, ended=time == 6))
            risks.append(tracker.predict(door.format(10)))
            if time < 5:
                just_short, enough = (tracker.predict(door.format(k - time)) for k in (4, 5))
                assert (just_short, enough) == (0, risks[-1])
        assert states == key.state_map.states_of(episodes).tolist()
        beginning = episodes.codes[:4], episodes.observations[:4], episodes.events[:4]
        assert states[:4] == key.states_along(*beginning).tolist()
        assert (key.mdp.atoms[states] == episodes.paths.atoms).all()
        assert risks == [episodes.paths.atoms[1, 0]] * 5 + [0]


def test_the_map_is_total_and_the_tracker_refuses_misuse(key):
    tracker = EpisodeTracker(key, blind_controller(KEY).policy, KEY)
    with pytest.raises(InputError, match="call reset"):
        tracker.step([0.0])
    tracker.reset([1.0])  # No episode starts at the door, or lasts beyond step 6.
    for _ in range(9):
        assert key.mdp.labels[tracker.step([-1.0])].tolist() == [True, False]
    for observation in ([0.0, 0.0], [np.nan], "door"):
        with pytest.raises(InputError, match="observation"):
            tracker.step(observation)
    with pytest.raises(InputError, match="no event 'slip'"):
        tracker.step([0.0], events=["slip"])
    assert key.mdp.ended[tracker.step([1.0], ended=True)]
    with pytest.raises(InputError, match="is over"):
        tracker.step([0.0])


def test_a_state_seen_only_at_the_horizon_is_no_dead_end():
    class Endless(Corridor):
        def advance(self, action):
            return *super().advance(action)[:2], False

    task = Task(lambda: gym.wrappers.TimeLimit(Endless(), 12), {"late": positive}, 12, (-1, 0))
    small, full = refine(task, 20, max_states=2), refine(task, 20)
    for refined in (small, full):
        assert_sound(refined.mdp)
        np.testing.assert_allclose(refined.mdp.chain_rewards, -1)
    assert [chance(full, f'F<={k} "late"') for k in (11, 12)] == [0, 1]


def test_a_sampling_controller_keeps_its_choices():
    task = Task(Coin, {"won": positive}, 3, (0, 1))
    network = Mlp.from_weights([np.zeros((3, 2)), np.log([0.25, 0.75])])
    policy = dataclasses.replace(blind_controller(task).policy, policy=network, greedy=False)
    refined = refine(task, 600, Controller(policy, task))
    mdp = refined.mdp
    assert_sound(mdp)
    np.testing.assert_array_equal(mdp.rewards, mdp.choices % 2)
    np.testing.assert_array_equal(mdp.transitions @ mdp.labels[:, 0], mdp.choices % 2)
    assert chance(refined, 'F<=2 "won"') == pytest.approx(1 - 0.25**2, abs=0.04)
    assert set(mdp.usual_actions[~mdp.ended]) == {1}


@pytest.mark.parametrize("max_states", [4, 7, 10])
def test_max_states_is_kept(max_states):
    refined = refine(KEY, 60, max_states=max_states)
    assert_sound(refined.mdp)
    assert refined.mdp.size <= max_states


def test_impossible_requests_are_refused():
    with pytest.raises(InputError, match="4 combinations"):
        refine(KEY, 60, max_states=3)
    with pytest.raises(InputError, match="max_states"):
        refine(KEY, 60, max_states=0)
    with pytest.raises(InputError, match="at least 8 episodes"):
        refine(KEY, 3)


def test_it_is_stored_without_pickles(key, drift, tmp_path):
    for refined, task in ((key, KEY), (drift, DRIFT)):
        storage.write_arrays(tmp_path / "refined.npz", {}, refined.to_arrays())
        arrays = storage.read_arrays(tmp_path / "refined.npz")[1]
        loaded = Refined.from_arrays(arrays, refined.mdp.signature)
        episodes = play(blind_controller(task), range(2000, 2020))
        np.testing.assert_array_equal(
            loaded.state_map.states_of(episodes), refined.state_map.states_of(episodes)
        )
        assert (loaded.mdp.chain != refined.mdp.chain).nnz == 0
        assert (loaded.meanings(), loaded.figures) == (refined.meanings(), refined.figures)


def test_only_bisimilar_states_merge():
    # 1 and 2 are alike, and so are 4 and 5. 3 differs from 1 and 2 only in a probability.
    matrix = np.zeros((7, 7))
    matrix[0, 1:4], matrix[1, [4, 6]], matrix[2, 4:] = 1 / 3, 0.5, [0.2, 0.3, 0.5]
    matrix[3, [4, 6]], matrix[4, 5], matrix[5, 4] = [0.49, 0.51], 1, 1
    traits = np.array([0, 0, 0, 0, 1, 1, 2])[:, None]
    for layers in ([0, 1, 1, 1, 2, 2, 2], [0] * 7):
        groups = alike(sparse.csr_array(matrix), traits, np.array(layers)).tolist()
        assert [groups.index(group) for group in groups] == [0, 1, 1, 3, 4, 4, 6]


def test_cells_follow_the_target_and_need_the_held_out_rows_to_agree():
    features = np.random.default_rng(0).uniform(-1, 1, (4000, 3))
    target, fitted = 1.0 * (features[:, 0] > 0.3) * (features[:, 2] < 0), np.arange(4000) < 3000

    def grown(targets):
        sample = cells.Dataset(features, targets[:, None], fitted, ~fitted)
        return cells.grow(cells.Forest.of_roots(1), np.zeros(4000, int), sample, 4, 10)

    forest, leaves = grown(target)
    means = np.bincount(leaves, target) / np.bincount(leaves).clip(min=1)
    assert len(forest.leaves) <= 5
    assert abs(means[leaves] - target).mean() < 0.03
    assert 1 not in forest.columns
    assert grown(np.where(fitted, target, 1 - target))[0].size == 1
