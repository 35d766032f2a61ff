"""Real learning, from task and teacher to certificate."""

import dataclasses
import json
import re

import gym
import gymnasium
import numpy as np
import psutil
import pytest
import tensorflow as tf

import vae_mdp
from tests.toys import BRIEF, SIGN, sign_teacher
from vae_mdp import InputError, Task
from vae_mdp.runs.folder import RunFolder

LEARN = BRIEF | {"steps": 600, "hidden_units": 32, "episodes": 100}


def listening_ports():
    return [c for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]


def test_cartpole_is_learnt_through_reverb(script_run):
    folder, output = script_run("cartpole")
    certificate, training = (
        json.loads((folder / "certificate.json").read_text()),
        RunFolder(folder).training,
    )
    assert certificate["return"]["lower"] >= 195
    assert certificate["latent_bits"] == 9
    assert certificate == vae_mdp.load(folder).certificate.to_dict()
    losses = training["log_loss"]
    assert losses["network"] < min(losses["stay_put"], losses["ignore_state"])
    assert "PASSED: " in output and "99.5% confidence" in output
    assert (certificate["task"], certificate["seed_fixes_episode"]) == ("cartpole", True)
    assert not re.search(
        r"(?i)tensorflow|gym|cuda|reverb|warn(?!ing: outside)|pygame",
        output.replace(str(folder), ""),
    )
    events = (
        e for path in folder.glob("logs/*") for e in tf.compat.v1.train.summary_iterator(str(path))
    )
    tags = {value.tag for event in events for value in event.summary.value}
    assert tags >= {
        "distortion",
        "rate",
        "elbo",
        "return",
        "transition_loss",
        "reward_loss",
        "latent_states",
    }


@pytest.mark.long
def test_equal_seeds_give_identical_runs_with_the_local_buffer(tmp_path):
    ports = []

    def teacher(observations):
        ports.extend(listening_ports() if len(ports) < 5 and np.random.random() < 0.05 else [])
        return sign_teacher(observations)

    settings = BRIEF | {"replay": "local", "priority": "bucket", "steps": 300}
    runs = [
        vae_mdp.distill(SIGN, teacher, tmp_path / name, seed=seed, **settings)
        for name, seed in zip("abc", (1, 1, 2), strict=True)
    ]
    first, second, third = (RunFolder(run.path) for run in runs)
    np.testing.assert_equal(first.policy.to_arrays(), second.policy.to_arrays())
    assert (first.training, first.model_sha256) == (second.training, second.model_sha256)
    # A retraining must not be certified on episodes that the user has already seen.
    assert abs(first.certificate().first_seed - second.certificate().first_seed) >= 10
    assert first.training != third.training
    assert not ports


class Choice(gymnasium.Env):
    """One step, with structured observations, and actions that start at -1."""

    spaces = gymnasium.spaces
    observation_space = spaces.Dict(
        {
            "kind": spaces.Discrete(3, start=5),
            "rest": spaces.Tuple(
                [spaces.MultiDiscrete([2, 2]), spaces.Box(0, 1, (2, 2), np.float64)]
            ),
        }
    )
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rest = self.np_random.integers(2, size=2), self.np_random.random((2, 2))
        self.seen = {"kind": self.np_random.integers(5, 8), "rest": rest}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.seen["kind"] - 6), True, False, {}


def test_a_one_step_gymnasium_task_with_no_labels(tmp_path):
    task = Task(Choice, horizon=1, reward_range=(0, 1))
    run = vae_mdp.distill(task, lambda obs: obs["kind"] - 6, tmp_path, replay="local", **LEARN)
    assert run.certificate.to_dict()["return"]["estimate"] == 1
    batch = {"kind": [7, 5], "rest": (np.zeros((2, 2)), np.full((2, 2, 2), 0.5))}
    assert run.controller(batch).tolist() == [1, -1]
    assert run.check(engine="storm").to_dict()["discounted_return"] == pytest.approx(1)


class Track(gym.Env):
    """Pays for an action near 10 + 4x, where x wanders."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(5, 15, (1,))

    def reset(self, *, seed=None, **_):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1)
        return self.x

    def step(self, action):
        reward = -abs(action[0] - 10 - 4 * self.x[0])
        self.x = (self.x + self.np_random.normal(0, 0.1)).clip(-1, 1)
        return self.x, reward, False, {}


@pytest.mark.parametrize("summed", [True, False])
def test_continuous_actions_are_learnt_with_loss_priorities(tmp_path, summed):
    name = "<script>alert(1)</script> $x^$"
    task = Task(
        lambda: gym.wrappers.TimeLimit(Track(), 10),
        {name: lambda obs: obs[:, 0] > 0},
        None,
        (-10, 0),
    )
    settings = LEARN | {
        "priority": "loss",
        "sum_latent_actions": summed,
        "properties": f'P=? [G "{name}"]',
    }
    run = vae_mdp.distill(task, lambda obs: 10 + 4 * obs, tmp_path, **settings)
    # The label alone would give -10, and a random policy -31.
    assert run.certificate.to_dict()["return"]["estimate"] > -7
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page + run._repr_html_()
    assert not listening_ports()


def test_a_custom_run_needs_its_own_task_only_to_act(sign_run):
    bare = vae_mdp.load(sign_run)
    assert bare.check().to_dict()["properties"].keys() == {'P=? [F "large"]'}
    with pytest.raises(InputError, match="labels are code"):
        bare.certify()
    for labels, message in [
        ({"big": np.sign}, "label_names"),
        ({"large": lambda o: o[:, 0] > 0}, "has changed"),
    ]:
        with pytest.raises(InputError, match=message):
            vae_mdp.load(sign_run, dataclasses.replace(SIGN, labels=labels))
    wider = vae_mdp.load(sign_run, dataclasses.replace(SIGN, reward_range=(0, 2)))
    assert wider.certify(episodes=5).to_dict()["return"]["range"] == [0, 10]
    with pytest.raises(InputError, match="shape"):
        wider.controller(np.zeros(1))
