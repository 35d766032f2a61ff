"""What a team releases on: early stopping, numbers, the gate, the table, resuming and the gist."""

import csv
import dataclasses
import itertools
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import vae_mdp
from tests.toys import Risky, zeros
from vae_mdp import InputError
from vae_mdp._support.seeds import random_seeds
from vae_mdp.export.spreadsheet import as_csv

SAFE = 'P>=0.99 [G !"bad"]'


class Dice(Risky):
    """One step, with a uniform cost. It fails if that is below the action, in percent."""

    action_space = type(Risky.action_space)(101)

    def step(self, action):
        cost = self.chance()
        return self.show(cost < action / 100), 1 - cost, True, False, {"cost": cost}


def failing(percent):
    return lambda observations: zeros(observations) + percent


TASK = vae_mdp.Task(
    Dice,
    {"bad": lambda obs: obs[:, 0] > 0.5},
    1,
    (0, 1),
    signals={
        "cost": vae_mdp.Signal(lambda step: step.info["cost"], range=(0, 1)),
        "=odds": lambda step: 1 / step.info["cost"],
    },
    name="dice",
)


def costs(certificate):
    return np.array([np.random.default_rng(seed).random() for seed in certificate.seeds])


def all_deltas(content):
    own = [content["delta"]] if "delta" in content and "format" not in content else []
    return own + [
        x for part in content.values() if isinstance(part, dict) for x in all_deltas(part)
    ]


def test_it_stops_when_decided_and_at_the_same_episode_with_workers(monkeypatch):
    monkeypatch.setattr("vae_mdp.pac.subject.fresh_key", lambda: "7")
    good = vae_mdp.certify(TASK, zeros, SAFE, 5000, until_decided=True)
    assert (good.passed, 528 < good.episodes <= 650) == (True, True)
    bad = vae_mdp.certify(TASK, failing(10), SAFE, 5000, until_decided=True)
    with ThreadPoolExecutor(1) as threads:
        again = vae_mdp.certify(TASK, failing(10), SAFE, 5000, until_decided=True, workers=threads)
    assert (bad.verdict, bad.episodes < 200, bad.properties) == ("failed", True, again.properties)
    assert bad.properties[SAFE].estimate == np.mean(costs(bad) >= 0.1)
    # Bounds on later formulas need a fixed number of episodes.
    assert good.bounds('P=? [F "end"]') == (0, 1)


def test_an_undecided_verdict_says_how_many_episodes_would_decide_it():
    for text in (SAFE, "mean(total(cost)) <= 0.6", "quantile(0.05, least(cost)) >= 0.001"):
        short = vae_mdp.certify(TASK, zeros, text, 40)
        needed = short.properties[text].episodes_to_decide
        assert short.verdict == "undecided"
        assert f"About {needed - 40:,} more episodes ({needed:,} in all)" in str(short)
    assert vae_mdp.certify(TASK, zeros, SAFE, 541).passed
    assert vae_mdp.certify(TASK, zeros, SAFE, 540).properties[SAFE].episodes_to_decide == 541


def test_statistics_cover_their_truths_and_are_judged():
    truths = {
        "mean(total(cost)) <= 0.6": (0.5, "holds"),
        'quantile(0.5, greatest("=odds")) >= 3': (2, "fails"),
        "cvar(0.2, total(reward)) =?": (0.1, None),
        "cvar(0.2, -total(cost)) >= -0.99": (-0.9, "holds"),
        "P<=0.5 [total(cost) > 0.75]": (0.25, "holds"),
    }
    found = vae_mdp.certify(TASK, zeros, list(truths), baseline=zeros, max_drop=0.5)
    for text, (truth, verdict) in truths.items():
        claim = found.properties[text]
        assert (claim.lower <= truth <= claim.upper, claim.verdict) == (True, verdict), text
        assert claim.difference.lower <= 0 == claim.difference.estimate <= claim.difference.upper
    assert found.properties["mean(total(cost)) <= 0.6"].estimate == pytest.approx(
        costs(found).mean()
    )
    content = found.to_dict()
    assert sum(all_deltas(content)) == pytest.approx(0.005)
    assert json.loads(json.dumps(content, allow_nan=False)) == content


def test_a_return_outside_its_range_is_not_clipped_into_a_pass():
    narrow = dataclasses.replace(TASK, return_range=(0.4, 1))
    with pytest.raises(InputError, match=r"rests on the declared range \(0.4, 1\)"):
        vae_mdp.certify(narrow, zeros, "mean(total(reward)) >= 0.52")


@pytest.mark.parametrize(
    ("percent", "max_drop", "verdict"),
    [(0, 0.02, "passed"), (2, 0.02, "undecided"), (10, 0.02, "failed"), (10, None, "passed")],
)
def test_max_drop_gates_a_regression(percent, max_drop, verdict):
    text = 'P>=0.8 [G !"bad"]'
    found = vae_mdp.certify(TASK, failing(percent), text, 700, baseline=zeros, max_drop=max_drop)
    gain = found.properties[text].difference
    assert (found.verdict, found.properties[text].verdict) == (verdict, "holds")
    assert gain.lower <= -percent / 100 <= gain.upper
    assert percent < 10 or "is worse than the baseline" in str(found).splitlines()[1]


def test_max_drop_with_no_requirement_is_about_the_return():
    class Paid(Dice):
        def step(self, action):
            return self.show(False), 1 - action / 100, True, False, {"cost": 1}

    def verdict(percent, *text):
        task, policy = dataclasses.replace(TASK, env=Paid), failing(percent)
        return vae_mdp.certify(
            task, policy, text, baseline=zeros, max_drop=0.1, until_decided=not text
        ).verdict

    assert (verdict(2), verdict(30), verdict(30, SAFE), verdict(9, SAFE)) == (
        "passed",
        "failed",
        "failed",
        "passed",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_drop": 0.1}, "needs a baseline"),
        ({"properties": 'P=? [F "bad"]', "until_decided": True}, "needs a requirement"),
        ({"properties": SAFE, "until_decided": True, "epsilon": 0.1}, "epsilon alone"),
        ({"plain_loop": True, "workers": 2}, "takes no workers"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        vae_mdp.certify(TASK, zeros, **options)


def test_the_table_has_a_row_for_each_episode_and_names_stay_text(tmp_path):
    found = vae_mdp.certify(TASK, failing(50), SAFE, 30, baseline=zeros, output=tmp_path)
    table = vae_mdp.Certificate.load(tmp_path).table()
    np.testing.assert_equal(table, found.table())
    np.testing.assert_allclose([table["total(cost)"], 1 - table["return"]], [costs(found)] * 2)
    np.testing.assert_equal(table[SAFE], costs(found) >= 0.5)
    assert table[f"baseline {SAFE}"].all()
    with open(tmp_path / "episodes.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [(int(row["seed"]), row[SAFE] == "1") for row in rows] == [
        *zip(found.seeds, table[SAFE], strict=True)
    ]
    assert as_csv({"=1+1": np.array([-1.5])}) == b"'=1+1\r\n-1.5\r\n"


def test_the_gist_starts_with_the_verdict_in_counts():
    found = vae_mdp.certify(TASK, failing(3), 'P>=0.95 [G !"bad"]', 86, 0.05)
    count, claim = int((costs(found) < 0.03).sum()), next(iter(found.properties.values()))
    first, second, _ = str(found).splitlines()
    assert (
        first == "UNDECIDED: the requirement is not decided. "
        "86 episodes of dice, horizon 1, 95% confidence."
    )
    assert f": {count} of 86 episodes went against it. The true rate is " in second
    low, high = (
        float(part.split("%")[0]) / 100 for part in second.split("rate is ")[1].split(" to ")[:2]
    )
    assert low <= 1 - claim.upper < 1 - claim.lower <= high < 1.1 * (1 - claim.lower)
    assert [(one.seed, one.step) for one in claim.failures] == [
        (seed, 1) for seed in np.array(found.seeds)[costs(found) < 0.03]
    ]


def test_on_a_slow_simulator_checks_cost_at_most_a_quarter():
    counts = {"built": 0, "steps": 0}

    class Slow(Risky):
        def __init__(self):
            counts["built"] += 1

        def step(self, action):
            counts["steps"] += 1
            time.sleep(0.004)
            return self.show(False), 1.0, False, False, {}

    task = dataclasses.replace(TASK, env=Slow, signals={}, horizon=8)
    found = vae_mdp.certify(task, zeros, 'P>=0.95 [G !"bad"]', 62, 0.05, workers=1)
    assert (found.passed, counts["built"] <= 4, counts["steps"] <= 1.25 * found.steps) == (
        True,
    ) * 3


class Stopping(Dice):
    """It is interrupted at the reset with this number."""

    left = None

    def reset(self, *, seed=None, options=None):
        if Stopping.left is not None:
            Stopping.left -= 1
            if not Stopping.left:
                raise KeyboardInterrupt
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    "options", [{}, {"until_decided": True, "baseline": failing(1), "max_drop": 0.2}]
)
def test_an_interrupted_certificate_goes_on_to_the_same_result(options, tmp_path, monkeypatch):
    def certify(policy, **more):
        task, text = dataclasses.replace(TASK, env=Stopping), 'P>=0.93 [G !"bad"]'
        return vae_mdp.certify(task, policy, text, 700, workers=1, **options, **more)

    monkeypatch.setattr(Stopping, "left", 450)
    with pytest.raises(KeyboardInterrupt):
        certify(failing(3), output=tmp_path)
    with pytest.raises(
        InputError, match=r"no longer give the same episodes. To start again, delete"
    ):
        certify(failing(4), output=tmp_path)
    resumed = certify(failing(3), output=tmp_path)
    monkeypatch.setattr("vae_mdp.pac.subject.fresh_key", lambda: resumed.seed_key)
    unbroken = certify(failing(3))
    assert (resumed.properties, resumed.return_) == (unbroken.properties, unbroken.return_)
    np.testing.assert_equal(resumed.table(), unbroken.table())
    assert (resumed.attempt, (tmp_path / "unfinished").exists()) == (1, False)


def test_an_edit_that_changes_one_saved_episode_is_refused(tmp_path, monkeypatch):
    class Shown(Stopping):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.array([seed % 1000 / 2000], np.float32), {}

    def certify(low, high):
        def policy(observations):
            return 100 * ((low < observations[:, 0]) & (observations[:, 0] < high))

        task = dataclasses.replace(TASK, env=Shown)
        return vae_mdp.certify(task, policy, SAFE, 700, output=tmp_path, plain_loop=True)

    monkeypatch.setattr("vae_mdp.sampling.checked._CHEAP_STEPS", 0)
    monkeypatch.setattr("vae_mdp.runs.store.fresh_key", lambda: "1" * 32)
    monkeypatch.setattr(Stopping, "left", 600)
    with pytest.raises(KeyboardInterrupt):
        certify(2.0, 3.0)
    late = random_seeds("1" * 32, 700)[100] % 1000 / 2000
    with pytest.raises(InputError, match="no longer give the same episodes"):
        certify(late - 1e-4, late + 1e-4)
    assert certify(4.0, 5.0).attempt == 1  # This edit changes nothing.


def test_an_error_in_the_policy_keeps_long_work(tmp_path, monkeypatch):
    calls = itertools.count()

    def policy(observations):
        if next(calls) == 400:
            raise TimeoutError("the inference server")
        return zeros(observations)

    monkeypatch.setattr("vae_mdp._support.journal.SECONDS_BETWEEN_ENTRIES", 0)
    with pytest.raises(InputError, match="the inference server"):
        vae_mdp.certify(TASK, policy, SAFE, 600, output=tmp_path, plain_loop=True)
    assert list(tmp_path.glob("unfinished/*/*.npz"))
    assert vae_mdp.certify(TASK, policy, SAFE, 600, output=tmp_path, plain_loop=True).attempt == 1


def test_a_cvar_with_an_upper_limit_is_refused():
    with pytest.raises(InputError, match=r"negate both sides, as in cvar\(0.05, -total"):
        vae_mdp.certify(TASK, zeros, "cvar(0.05, total(cost)) <= 0.5")


def test_a_statistic_does_not_keep_later_formulas_from_their_bounds():
    certificate = vae_mdp.certify(TASK, failing(50), "mean(total(cost)) <= 0.9", 300)
    lower, upper = certificate.bounds('P=? [F "bad"]')
    assert 0.2 < lower < 0.5 < upper < 0.8


def test_a_baseline_shares_the_one_simulator_and_need_not_know_the_policys_states():
    running = []

    def only_one():
        assert not running, "the simulator is already running"
        running.append(lake := gymnasium.make("FrozenLake-v1", is_slippery=False))
        lake.close = running.clear
        return lake

    def by(table):
        return lambda cells: np.array([table[cell] for cell in cells])

    task = vae_mdp.Task(only_one, {"goal": lambda cells: cells == 15}, reward_range=(0, 1))
    left, right = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}, {0: 2, 1: 2, 2: 1, 6: 1, 10: 1, 14: 2}
    found = vae_mdp.certify(
        task, by(left), 'P=? [F "goal"]', 9, baseline=by(right), plain_loop=True
    )
    assert (found.return_.estimate, found.return_.difference.baseline) == (1, 1)


def test_a_certificate_that_stopped_within_a_vector_batch_replays():
    task = vae_mdp.Task(
        "gymnasium:CartPole-v1",
        horizon=30,
        reward_range=(0, 1),
        events={"fell": lambda step: step.terminated},
        vector_env=lambda n: gymnasium.make_vec("CartPole-v1", n, "vector_entry_point"),
    )
    found = vae_mdp.certify(task, zeros, 'P>=0.9 [G !"fell"]', 300, until_decided=True, workers=1)
    assert found.independence.in_vector and found.episodes < 20
    again = [vae_mdp.replay(task, zeros, seed, found)["steps"] for seed in found.seeds]
    assert again == found.table()["steps"].tolist()


def test_a_killed_command_does_not_play_its_saved_episodes_again(tmp_path):
    (tmp_path / "task.py").write_text("""
import time
import gymnasium, numpy, vae_mdp
from vae_mdp._support import journal
journal.SECONDS_BETWEEN_ENTRIES = 0
class Slow(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        print(seed, flush=True)
        return seed % 2, {}
    def step(self, action):
        time.sleep(0.02)
        return 0, action, True, False, {}
task = vae_mdp.Task(Slow, horizon=1, reward_range=(0, 1))
vae_mdp.certify(task, lambda obs: obs, episodes=150, output="out", workers=1)
""")
    options = {
        "cwd": tmp_path,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
        "text": True,
    }
    with subprocess.Popen([sys.executable, "task.py"], **options) as process:
        assert all(process.stdout.readline() for _ in range(120))
        process.kill()
    again = subprocess.run([sys.executable, "task.py"], **options, check=True).stdout.split()
    found = vae_mdp.Certificate.load(tmp_path / "out")
    assert (found.attempt, len(set(map(int, again))) < 100) == (1, True)
    assert found.return_.estimate == pytest.approx(np.mean(np.array(found.seeds) % 2))
