import dataclasses

import gym
import gymnasium
import numpy as np
import pytest
from scipy import stats

import vae_mdp
from tests.toys import SIGN, Sign, played, sign_teacher
from vae_mdp import InputError, Task
from vae_mdp._support.seeds import (
    random_seeds,
)
from vae_mdp.tasks.builtin import TASKS
from vae_mdp.tasks.spaces import Observations
from vae_mdp.tasks.task import label_bits


def episodes(task, seeds=range(5)):
    return played(task, seeds)


def same(first, second):
    np.testing.assert_equal(
        *(
            (part.observations, part.actions, part.rewards, part.terminated)
            for part in (first, second)
        )
    )


def test_gym_and_gymnasium_give_identical_transitions():
    old, new = (Task(f"{name}:CartPole-v1", reward_range=(0, 1)) for name in ("gym", "gymnasium"))
    same(episodes(old), episodes(new))
    assert all(episode.terminated[0] for episode in episodes(new))


@pytest.mark.parametrize("library", ["gym", "gymnasium"])
def test_truncation_is_not_termination(library):
    (episode,) = episodes(Task(f"{library}:MountainCar-v0", reward_range=(-1, 0)), [0])
    assert (len(episode.rewards), episode.terminated[0]) == (200, False)


@pytest.mark.parametrize("name", ["pendulum_wide", "acrobot_wide", "lunarlander"])
def test_a_seed_fixes_the_episode_whatever_ran_before(name):
    same(
        episodes(TASKS[name], [*range(64 if name == "lunarlander" else 2), 7])[-1:],
        episodes(TASKS[name], [7]),
    )


def test_an_environment_may_reuse_its_observation_array():
    class Reusing(Sign):
        def begin(self):
            vars(self).setdefault("shared", np.zeros(1))[:] = super().begin()
            return self.shared

    same(episodes(dataclasses.replace(SIGN, env=Reusing)), episodes(SIGN))


@pytest.mark.parametrize("s", [gym.spaces, gymnasium.spaces])
def test_structured_observations_come_back_in_their_own_structure(s):
    inner = s.Tuple([s.Discrete(3, start=2), s.MultiDiscrete([2, 2])])
    layout = Observations.of(s.Dict({"a": inner, "b": s.Box(0, 9, (2, 1), np.float16)}))
    rows = layout.stack([{"b": [[5], [6]], "a": (4, [0, 1])}])
    batch = layout.unflatten(rows)
    np.testing.assert_equal(batch, {"a": ([4], [[0, 1]]), "b": [[[5], [6]]]})
    assert batch["b"].dtype == np.float16
    np.testing.assert_equal(layout.flatten(batch), rows)
    np.testing.assert_equal(layout.features(rows), [[0, 0, 1, 1, 0, 0, 1, 5, 6]])


def test_lunar_lander_labels():
    rows = np.array(
        [[1, 0.2, 0, -0.5, 0, 0, 0, 0], [0, 0, 0, 0, 0.3, 0, 1, 0], [0, 1, 0, 0.1, 0.3, 0, 0, 0]]
    )
    expected = [[1, 0, 1, 0, 1, 0], [0, 1, 0, 0, 0, 1], [0, 0, 0, 1, 0, 0]]
    np.testing.assert_equal(label_bits(TASKS["lunarlander"], rows), expected)


def test_a_key_gives_uniform_independent_seeds_of_31_bits():
    seeds = random_seeds("2a", 20_000)
    # Stored certificates depend on these: the top bits of NumPy's PCG64(42).
    assert seeds[:2].tolist() == [14276969152011380360 >> 33, 8095878257575067585 >> 33]
    assert stats.kstest(seeds / 2**31, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(seeds[1:] % 1000, seeds[:-1] % 1000)[0, 1]) < 0.03


def variant(**members):
    return {"env": type("Variant", (Sign,), members)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"horizon": None}, "no horizon"),
        ({"horizon": 10**6}, "horizon must be"),
        ({"reward_range": None}, "needs reward_range"),
        ({"reward_range": (0, 0.5)}, "outside the declared"),
        ({"labels": {"large": lambda obs: obs > 0}}, "one boolean per observation"),
        ({"labels": {"large": lambda obs: obs[:, 0] > obs.mean()}}, "more than one observation"),
        ({"labels": dict.fromkeys(map(str, range(33)), bool)}, "limit of 32"),
        ({"observation_names": ["a", "b"]}, "a list of 1 names"),
        ({"env": "NoSuch-v0"}, "unknown environment"),
        (variant(begin=lambda self: np.array([np.nan])), "NaN or infinite observation"),
        (variant(advance=lambda self, a: ([0.0], np.nan, True)), "NaN or infinite reward"),
        (variant(observation_space=gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)), "image"),
        (variant(observation_space=gym.spaces.Discrete(10**9)), "features"),
        (variant(action_space=gym.spaces.MultiDiscrete([2, 600])), "limit of 1,024 in all"),
        (variant(action_space=gym.spaces.Box(-np.inf, np.inf, (1,))), "unbounded"),
    ],
)
def test_a_bad_task_is_named_before_anything_is_written(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        vae_mdp.distill(dataclasses.replace(SIGN, **change), sign_teacher, tmp_path / "run")
    assert not (tmp_path / "run").exists()
