"""`vae_mdp.certify`: any policy, a baseline, vector environments and formulas chosen afterwards."""

import dataclasses
import json
import re
import shlex
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit

import vae_mdp
from tests.test_independence import Curriculum
from tests.toys import ROOT, Risky, risky_task, zeros
from vae_mdp import Certificate, InputError
from vae_mdp.cli.main import main
from vae_mdp.runs.policies import policy_for
from vae_mdp.runs.replaying import replay

SAFE, FALLS = 'P>=0.8 [G !"fell"]', 'P=? [F "fell"]'


class Daring(Risky):
    """Action 1 pays double, and fails five times as often."""

    def step(self, action):
        failed = bool(self.chance() < (0.05 if action else 0.01))
        return self.show(failed), (1 + action) / 2, failed, False, {"cost": 2 * failed}


TASK = risky_task(
    Daring, events={"fell": lambda step: step.info["cost"] > 1}, properties=[SAFE, FALLS]
)


def ones(observations):
    return zeros(observations) + 1


def test_a_baseline_shows_where_the_policy_is_worse():
    certificate = vae_mdp.certify(TASK, ones, baseline=zeros, workers=1)
    content = certificate.to_dict()
    gains = content["return"]["difference"], content["properties"][SAFE]["difference"]
    truths = (1 - 0.95**10) / 0.05 - (1 - 0.99**10) / 0.02, 0.95**10 - 0.99**10
    for gain, truth in zip(gains, truths, strict=True):
        assert gain["lower"] <= truth <= gain["upper"] < gain["lower"] + abs(truth) / 2
    headline = " ".join(str(certificate).split())
    assert f"The policy is worse than the baseline on {SAFE}" in headline
    assert "which is worse if that is a failure" in headline
    assert "on mean return" not in headline
    shares = [content["return"], *content["properties"].values()]
    shares += [claim["difference"] for claim in shares] + [content["kept_paths"]]
    assert sum(claim["delta"] for claim in shares) == pytest.approx(0.005)


def test_a_policy_is_not_behind_itself():
    certificate = vae_mdp.certify(TASK, zeros, episodes=200, baseline=zeros)
    assert certificate.return_.difference.estimate == 0
    assert "No claim shows the policy behind the baseline." in str(certificate)


def test_without_a_threshold_each_outcome_has_an_episode_and_neither_is_a_counterexample():
    certificate = vae_mdp.certify(TASK, ones, FALLS, 50)
    claim = certificate.to_dict()["properties"][FALLS]
    last_events = {name: example["events"][-1] for name, example in claim["examples"].items()}
    assert (last_events, claim["counterexample"]) == ({"satisfying": [1], "violating": [0]}, None)
    assert "counterexample" not in certificate.details()


def test_a_range_that_widens_the_interval_is_named_with_a_better_one():
    loose = vae_mdp.certify(dataclasses.replace(TASK, reward_range=(-500, 1)), zeros, [], 200)
    advice = re.search(r"return_range=\((.*?), (.*?)\)", " ".join(loose.details().split()))
    declared = dataclasses.replace(TASK, reward_range=(-500, 1), return_range=advice.groups())
    tight = vae_mdp.certify(declared, zeros, [], 200).return_
    assert tight.upper - tight.lower < (loose.return_.upper - loose.return_.lower) / 100
    assert tight.suggested_range is None


def test_a_baselines_returns_are_never_clipped_in_silence():
    task = dataclasses.replace(TASK, env=type("Safe", (Daring,), {"chance": lambda _: 1}))
    loose = dataclasses.replace(task, reward_range=(-500, 500))
    low, high = vae_mdp.certify(loose, zeros, [], 50, baseline=ones).return_.suggested_range
    assert low < 5 < 10 < high
    tight = vae_mdp.certify(
        dataclasses.replace(task, return_range=(4, 6)), zeros, [], 50, baseline=ones
    )
    assert "50 of the baseline's were clipped" in " ".join(tight.details().split())


def test_formulas_chosen_afterwards_from_a_stored_certificate(tmp_path):
    vae_mdp.certify(TASK, ones, episodes=2000, output=tmp_path / "a")
    certificate = Certificate.load((tmp_path / "a").rename(tmp_path / "moved"))
    truths = {
        'P=? [F<=3 "fell"]': 1 - 0.95**3,
        'P=? [X X ("bad" & "end")]': 1 - 0.95**2,
        'P=? [G ("fell" => "bad")]': 1,
    }
    for text, truth in truths.items():
        lower, upper = certificate.bounds(text)
        assert lower <= truth <= upper < lower + 0.12
    declared = certificate.properties[FALLS]
    assert certificate.bounds('P>0.1 [ F ("fell") ]') == (declared.lower, declared.upper)
    (tmp_path / "moved/paths/0001.npz").write_bytes(b"")
    with pytest.raises(InputError, match="missing or damaged"):
        Certificate.load(tmp_path / "moved").bounds(FALLS)


def test_an_aborted_attempt_uses_up_its_seeds_and_is_counted(tmp_path):
    played = []

    class Aborting(Daring):
        def reset(self, *, seed=None, options=None):
            if seed > 1 and not played:
                played.append(seed)
                raise KeyboardInterrupt
            return super().reset(seed=seed)

    task = dataclasses.replace(TASK, env=Aborting)
    with pytest.raises(KeyboardInterrupt):
        vae_mdp.certify(task, zeros, [], 20, output=tmp_path)
    assert json.loads((tmp_path / "attempts.json").read_text())["seeds"][0][:2] == [played[0], 20]
    certificate = vae_mdp.certify(task, zeros, [], 21, output=tmp_path)
    assert (certificate.number, certificate.attempt) == (1, 2)
    assert played[0] not in certificate.seeds


def test_an_output_never_replaces_other_peoples_files(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    for output in (tmp_path, tmp_path / "report.html"):
        with pytest.raises(InputError, match="not from vae_mdp"):
            vae_mdp.certify(TASK, zeros, output=output)
    made = vae_mdp.certify(TASK, zeros, [], 5, output=tmp_path / "new.json")
    assert Certificate.load(tmp_path / "new.json").bounds(FALLS) == made.bounds(FALLS)
    (tmp_path / "new.html").write_text("mine")
    with pytest.raises(InputError, match="not from vae_mdp"):
        vae_mdp.certify(TASK, zeros, output=tmp_path / "new.html")


@pytest.mark.parametrize(
    "space", [gymnasium.spaces.MultiDiscrete([2, 3]), gymnasium.spaces.MultiBinary(2)]
)
def test_factored_actions(space):
    class Summing(Risky):
        action_space = space

        def step(self, action):
            assert space.contains(action)
            return [0], action.sum() / 2, False, False, {}

    certificate = vae_mdp.certify(risky_task(Summing), lambda obs: np.ones((len(obs), 2)), [], 5)
    assert certificate.return_.estimate == 10


def vector(mode=AutoresetMode.NEXT_STEP, env=Daring, limit=10):
    def make(copies):
        makers = [lambda: TimeLimit(env(), limit)] * copies
        return VectorWrapper(SyncVectorEnv(makers, autoreset_mode=mode))

    return make


class Restarting(Daring):
    def step(self, action):
        observation, reward, failed, _, info = super().step(action)
        last = {"terminal_observation": observation} if failed else {}
        return self.show(False), reward, failed, False, info | last


@pytest.mark.parametrize("env", [Daring, Restarting])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_gives_the_plain_ones_episodes(mode, env, monkeypatch):
    # Gymnasium takes a seed for each slot, so the same seeds must give the very same claims.
    monkeypatch.setattr("vae_mdp.pac.subject.fresh_key", lambda: "1")
    task = dataclasses.replace(TASK, env=env, vector_env=vector(mode, env))
    fast, plain = (vae_mdp.certify(one, ones, episodes=150, workers=1) for one in (task, TASK))
    assert (fast.properties, fast.return_) == (plain.properties, plain.return_)
    assert (fast.independence.in_vector, plain.independence.in_vector) == (True, False)


def test_a_counterexample_from_one_seed_for_all_slots_replays():
    task = vae_mdp.Task(
        "gymnasium:CartPole-v1",
        reward_range=(0, 1),
        properties='P>=0.5 [F<=9 "end"]',
        vector_env=lambda n: gymnasium.make_vec("CartPole-v1", n, "vector_entry_point"),
    )
    certificate = vae_mdp.certify(task, zeros, episodes=1100, workers=1)
    (claim,) = certificate.properties.values()
    assert claim.estimate == pytest.approx(
        vae_mdp.certify(dataclasses.replace(task, vector_env=None), zeros, workers=1)
        .properties[task.properties[0]]
        .estimate,
        abs=0.07,
    )
    again = replay(task, policy_for(zeros, task), claim.counterexample["seed"], [certificate])
    assert again.observations[:10].tolist() == claim.counterexample["observations"]


def test_a_cost_that_batching_would_cast_to_0_is_kept():
    class HalfCost(Risky):
        def step(self, action):
            *outcome, _ = super().step(action)
            return *outcome, {"cost": 0.5 if outcome[2] else 0}

    task = dataclasses.replace(TASK, env=HalfCost, events={"fell": lambda s: s.info["cost"] > 0})
    bare = dataclasses.replace(task, vector_env=lambda n: SyncVectorEnv([HalfCost] * n))
    wrapped = dataclasses.replace(task, vector_env=vector(env=HalfCost))
    for batched in (bare, wrapped):
        certificate = vae_mdp.certify(batched, zeros, episodes=400, workers=1)
        safe = [np.random.default_rng(seed).random(10).min() >= 0.01 for seed in certificate.seeds]
        assert certificate.properties[SAFE].estimate == np.mean(safe) < 0.97
    assert "the event 'fell' gave another answer" in certificate.independence.slower_because[0]


def test_a_vector_environment_does_not_hide_a_curriculum():
    task = dataclasses.replace(risky_task(Curriculum), vector_env=vector(env=Curriculum))
    assert "remembers" in vae_mdp.certify(task, zeros, episodes=500, workers=1).void


class Deaf(SyncVectorEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=42)


class Spread(Daring):
    def show(self, failed):
        return np.float32([0.6 * failed + 0.1 * self.np_random.random()])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vector_env": vector(limit=5)}, "another ending"),
        ({"vector_env": lambda n: gymnasium.make_vec("CartPole-v1", n)}, "its observations"),
        ({"vector_env": lambda n: vector()(3)}, "copies"),
        ({"env": Spread, "vector_env": lambda n: Deaf([Spread] * n)}, "another observation"),
        (
            {
                "env": type("Stray", (Daring,), {"chance": lambda _: np.random.random()}),
                "vector_env": vector(),
            },
            "share the draws of numpy.random",
        ),
    ],
)
def test_a_vector_environment_that_disagrees_is_not_used(changes, message):
    certificate = vae_mdp.certify(dataclasses.replace(TASK, **changes), zeros, episodes=300)
    (reason,), claim = certificate.independence.slower_because, certificate.properties[SAFE]
    assert (message in reason, certificate.independence.in_vector) == (True, False)
    assert claim.lower < 0.99**10 < claim.upper


def test_a_vector_environment_with_seeds_of_its_own_is_compared_by_its_counts():
    class Stuck(gymnasium.Wrapper):
        def reset(self, **keywords):
            result = self.env.reset(**keywords)
            self.stuck = self.np_random.random() < 0.04
            return result

        def step(self, action):
            return self.env.step(0 if self.stuck else action)

    task = vae_mdp.Task(
        lambda: Stuck(gymnasium.make("CartPole-v1")),
        events={"fell": lambda step: step.terminated},
        horizon=15,
        reward_range=(0, 1),
        vector_env=lambda n: gymnasium.make_vec("CartPole-v1", n, "vector_entry_point"),
    )
    arguments = lambda obs: obs[:, 2] + 0.3 * obs[:, 3] > 0, 'P>=0.99 [G !"fell"]'
    stuck = vae_mdp.certify(task, *arguments, workers=1)
    assert (stuck.passed, "differ from env's" in stuck.independence.slower_because[0]) == (
        False,
        True,
    )
    same = vae_mdp.certify(
        dataclasses.replace(task, env="gymnasium:CartPole-v1"), *arguments, workers=1
    )
    assert (same.passed, same.independence.in_vector) == (True, True)
    assert "could go unseen" in same.independence.checks[0]


def test_the_readmes_command_certifies_a_stable_baselines3_file_without_tensorflow(tmp_path):
    (command,) = re.findall(
        r"vae-mdp (certify --task.*?)\n```", (ROOT / "README.md").read_text(), re.S
    )
    (tmp_path / "agent.zip").write_bytes((ROOT / "tests/data/sb3/cartpole.zip").read_bytes())
    arguments = [*shlex.split(command.replace("\\\n", "")), "--episodes=100", "--details"]
    program = (
        f"import sys; from vae_mdp.cli.main import main; print(main({arguments!r}))\n"
        "assert 'tensorflow' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.split()[-1]) == (0, "0"), done.stderr
    assert "Stable-Baselines3 PPO agent.zip" in done.stdout
    assert 'src="data:image/png' in next(tmp_path.rglob("report.html")).read_text()


def test_a_teachers_printed_command_replays_its_episode(tmp_path, capsys):
    flags = ["--task=mountaincar", "--teacher=mountaincar", "--episodes=9", f"--output={tmp_path}"]
    (tmp_path / "mine.props").write_bytes(
        b'\xef\xbb\xbf// Soon.\r\n"fast": P>=0.9 [ F<=50 "goal" ];\r\n'
    )
    assert main(["certify", *flags, f"--properties={tmp_path / 'mine.props'}"]) == 1
    (line,) = re.findall("Replay a counterexample: vae-mdp (.*)", capsys.readouterr().out)
    assert main(shlex.split(line)) == 0
    (claim,) = Certificate.load(tmp_path).properties.values()
    assert f"return {claim.counterexample['return']:g}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("formula", "rarer"), [('F "fell"', "satisfying"), ('G !"fell"', "violating")]
)
def test_the_episode_offered_for_a_question_has_its_rarer_outcome(formula, rarer, capsys):
    flags = [f"--task={__file__}:TASK", f"--teacher={__file__}:zeros", "--episodes=200"]
    assert main(["certify", *flags, f"--property=P=? [{formula}]"]) == 0
    (seed,) = re.findall(rf"Replay a {rarer} episode: .*--seed=(\d+)", capsys.readouterr().out)
    env, fell = Daring(), False
    env.reset(seed=int(seed))
    for _ in range(10):
        fell |= env.step(0)[2]
    assert fell
