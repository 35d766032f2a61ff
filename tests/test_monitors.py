"""Monitors: their rates against a plain loop and known truths, their files, and their exports."""

import ctypes
import dataclasses
import random
import shutil
import subprocess

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
from scipy import stats

import vae_mdp
from tests.planning_toys import untrained_run
from tests.test_export_controller import MATRIX, random_case
from tests.toys import ROOT
from vae_mdp._support import seeds
from vae_mdp.cli.main import main
from vae_mdp.export import monitor_files
from vae_mdp.logic.parser import parse
from vae_mdp.pac.alarms import FAILED_AT, FIRST_ALARM, AlarmMeter
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.monitor import Monitor
from vae_mdp.runs.monitoring import MonitorStore, goal_of
from vae_mdp.runs.policies import policy_for
from vae_mdp.safety.monitor import Alarm
from vae_mdp.safety.monitor_training import THRESHOLD_DELTA, threshold_of
from vae_mdp.sampling.workers import local_pool
from vae_mdp.tasks.task import signature_of

SAFE, HORIZON = 'P>=0.9 [G !"burst"]', 16
BRIEF = {"lead": 3, "false_alarms": 0.3, "training_episodes": 60, "episodes": 80, "workers": 1}
STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]


class Boiler(gymnasium.Env):
    """A valve may stick, and then the pressure climbs. Action 0 heats, and makes that possible."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)
    steps, stops_at = 0, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pressure, self.is_stuck = 0.0, False
        return self.seen(), {}

    def step(self, action):
        Boiler.steps += 1
        if Boiler.steps == Boiler.stops_at:
            raise KeyboardInterrupt
        self.is_stuck |= bool(self.np_random.random() < 0.035 and action == 0)
        self.pressure = self.pressure + 0.17 if self.is_stuck else 0.0
        info = {"pressure": self.pressure}
        return self.seen(), 0.0, self.pressure > 1, False, info

    def seen(self):
        return np.array([self.pressure, 0]) + 0.1 * self.np_random.normal(size=2)


def boiler(env=Boiler, **changes):
    events = {"burst": lambda step: step.terminated}
    return vae_mdp.Task(env, {}, HORIZON, (0, 1), events=events, **changes)


TASK = boiler(observation_names=["pressure", "<b>$hum"])


@pytest.fixture(autouse=True)
def quickly(monkeypatch, few_replays):
    monkeypatch.setattr("vae_mdp.runs.reporting.write_report", lambda *_: None)
    monkeypatch.setattr(Boiler, "stops_at", None)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    run = untrained_run(TASK, tmp_path_factory.mktemp("boiler"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(seeds, "_entropy", random.Random(0))
        patch.setattr("vae_mdp.report.page._image", lambda figure: "")
        return run, run.monitor(SAFE, 3, 0.3, training_episodes=300, episodes=400, workers=1)


@pytest.fixture
def run(tmp_path):
    return untrained_run(TASK, tmp_path / "run")


def test_a_plain_loop_gets_the_certified_counts(made):
    monitor, env, announced, false_alarms = made[1], Boiler(), [], []
    for seed in monitor.certificate.seeds:
        observation, alarms, burst = env.reset(seed=seed)[0], [], False
        while not burst and len(alarms) < HORIZON:
            alarms.append(monitor([observation])[0])
            observation, _, burst, _, _ = env.step(0)
        if burst:
            announced.append(any(alarms[: len(alarms) - 3 + 1]))
        else:
            false_alarms.append(any(alarms))
    found = monitor.to_dict()
    recall, wrong = found["recall"], found["false_alarms"]
    assert (recall["count"], recall["episodes"]) == (sum(announced), len(announced))
    assert (wrong["count"], wrong["episodes"]) == (sum(false_alarms), len(false_alarms))
    exact = stats.binomtest(sum(announced), len(announced), alternative="greater")
    assert recall["lower"] == pytest.approx(exact.proportion_ci(1 - 0.45 * 0.005).low)
    assert monitor.passed and recall["lower"] > 0.8 and wrong["upper"] <= 0.3
    assert dict(found["drivers"])["pressure"] > 0.7
    certificate = monitor.certificate
    others = certificate.properties[SAFE], certificate.return_, certificate.kept_paths
    assert recall["delta"] + wrong["delta"] + sum(x.delta for x in others) == pytest.approx(0.005)


def claim_of(first_alarms, failures, delta=0.005):
    meter = AlarmMeter(None, parse(SAFE, signature_of(TASK)), lead=3, allowed=0.1)
    return meter.claim({FIRST_ALARM: np.array(first_alarms), FAILED_AT: np.array(failures)}, delta)


def test_an_alarm_counts_from_exactly_the_lead():
    claim = claim_of([7, 8, 0, 0, 9, -1, 4, -1], [10, 10, 3, 2, 5, 10, -1, -1])
    assert (claim.recall.count, claim.recall.episodes, claim.false_alarms.count) == (2, 6, 1)
    assert (claim.announced_at_start, claim.failed_before_lead) == (1, 1)
    assert claim.steps_ahead == [3, 3, 3]


def test_a_monitor_that_is_silent_or_always_sounds_fails():
    failures = [9] * 200 + [-1] * 200
    assert [claim_of([step] * 400, failures).verdict for step in (-1, 0)] == ["failed"] * 2


def test_both_rates_are_covered_together_although_the_number_of_failures_is_random():
    random, misses = np.random.default_rng(0), 0
    for _ in range(1500):
        fails = random.random(150) < 0.2
        sounds = random.random(150) < np.where(fails, 0.7, 0.15)
        claim = claim_of(np.where(sounds, 0, -1), np.where(fails, 5, -1), delta=0.2)
        covers = claim.recall.lower <= 0.7 <= claim.recall.upper
        misses += not (covers and claim.false_alarms.lower <= 0.15 <= claim.false_alarms.upper)
    assert 0.05 < misses / 1500 < 0.2


@pytest.mark.parametrize(("count", "episodes"), [(90, 10**6), (1000, 10**7), (1000, 2000)])
def test_the_threshold_keeps_to_the_rate_and_a_certificate_is_likely_to_show_it(count, episodes):
    # With uniform peaks, the rate above the k-th greatest has the law Beta(k, count + 1 - k).
    peaks = np.arange(count, dtype=float)
    rank = int((peaks > threshold_of(peaks, 0.05, episodes, 0.005)).sum()) + 1
    assert stats.beta.sf(0.05, rank, count + 1 - rank) <= THRESHOLD_DELTA
    counts = stats.betabinom.rvs(episodes, rank, count + 1 - rank, size=2000, random_state=0)
    shown = stats.beta.isf(0.45 * 0.005, counts + 1, episodes - counts) <= 0.05
    assert shown.mean() > 0.95
    assert rank >= 0.05 * count // 3


def test_a_policy_that_never_fails_gets_no_recall_and_is_told_so(run):
    monitor = run.monitor(SAFE, policy=lambda obs: np.ones(len(obs), int), **BRIEF | {"lead": 1})
    found = monitor.to_dict()
    assert found["learnt_from"]["failures"] >= 3
    assert [found["recall"][key] for key in ("episodes", "lower", "estimate")] == [0, 0, None]
    assert not monitor.passed and "too few failures to bound" in repr(monitor)
    assert run.figures()["monitor 1"].axes[0].get_title() == "A provoked failure"


@pytest.mark.parametrize(
    ("text", "changes", "message"),
    [
        ('P=? [F "burst"]', {}, "which outcome is the failure"),
        ([SAFE, SAFE], {}, "one property"),
        (SAFE, {"lead": 0}, "lead must lie"),
        (SAFE, {"lead": 17}, "more than the 16 steps"),
        (SAFE, {"false_alarms": 5}, "false_alarms must lie"),
        (SAFE, {"false_alarms": 0.05}, "training_episodes of 90 or more"),
        ("P>=0.9 [G (reward < 1)]", {}, "only 0 of 60 episodes went against"),
        ("P>=0.9 [F (reward > 1)]", {"training_episodes": 13}, "only 0 of 130 episodes met"),
    ],
)
def test_what_cannot_be_monitored_is_refused_and_leaves_nothing(run, text, changes, message):
    with pytest.raises(vae_mdp.InputError, match=message):
        run.monitor(text, **BRIEF | changes)
    assert not run.monitors and not list(run.path.rglob("unfinished"))


class Ageing(Boiler):
    age = 0

    def seen(self):
        self.age += 1
        return super().seen() + self.age / 100


@pytest.mark.long
def test_memory_between_episodes_is_refused_early_or_else_voids_the_rates(tmp_path, monkeypatch):
    run = untrained_run(boiler(Ageing), tmp_path)
    with pytest.raises(vae_mdp.InputError, match="monitor's certificate would be void"):
        run.monitor(SAFE, **BRIEF)
    monkeypatch.setattr("vae_mdp.runs.monitoring.check_certifiable", lambda *_: None)
    monitor = run.monitor(SAFE, **BRIEF)
    found = monitor.to_dict()
    assert (found["recall"]["lower"], found["false_alarms"]["upper"]) == (0, 1)
    assert found["void"] and not monitor.passed and repr(monitor).startswith("VOID")


@pytest.mark.long
def test_it_goes_on_after_interruptions_and_counts_attempts(run, monkeypatch):
    twin = vae_mdp.load(shutil.copytree(run.path, run.path.with_name("twin")), TASK)
    unbroken = twin.monitor(SAFE, **BRIEF)
    monkeypatch.setattr(seeds, "_entropy", random.Random(0))
    Boiler.stops_at = Boiler.steps + 1500
    with pytest.raises(KeyboardInterrupt):
        run.monitor(SAFE, **BRIEF)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("vae_mdp.pac.certification.Statement", lambda *_: 1 / 0)
        run.monitor(SAFE, **BRIEF)
    with monkeypatch.context() as patch:
        patch.setattr("vae_mdp.safety.monitor_training.fit_risk", None)
        resumed = run.monitor(SAFE, **BRIEF)
    assert (resumed.to_dict(), resumed.certificate.attempt) == (unbroken.to_dict(), 1)
    assert not list(run.path.rglob("unfinished"))
    assert "attempt 2" in repr(run.monitor(SAFE, **BRIEF))


def test_a_stored_monitor_opens_alone_and_a_changed_file_is_refused(made, tmp_path):
    path, rows = shutil.copytree(made[0].path, tmp_path / "moved"), [[0, 0], [0.8, 0]]
    (stored,) = vae_mdp.load(path).monitors
    assert stored.to_dict() == made[1].to_dict() and stored(rows).tolist() == [False, True]
    with pytest.raises(vae_mdp.InputError, match=r"shape \(batch, 2\)"):
        stored(rows[0])
    page = (path / "report.html").read_text()
    assert "Monitor 1" in page and "failures were announced at least 3 steps ahead" in page
    assert vae_mdp.load(path).figures()["monitor 1"]._repr_png_()
    with open(path / "monitors/0001.npz", "ab") as file:
        file.write(b" ")
    with pytest.raises(vae_mdp.InputError, match="not the monitor that was certified"):
        _ = vae_mdp.load(path).monitors


def test_the_command_writes_a_monitor_and_its_verdict(run, tmp_path, capsys):
    (tmp_path / "task.py").write_text("from tests.test_monitors import TASK")
    flags = [f"--run_dir={run.path}", f"--task={tmp_path}/task.py:TASK", f"--property={SAFE}"]
    flags += [f"--{name}={value}" for name, value in BRIEF.items()]
    status = main(["monitor", *flags, f"--output={tmp_path}/a.c", f"--junit={tmp_path}/a.xml"])
    assert repr(run.monitors[0]) in capsys.readouterr().out
    assert (
        status == (not run.monitors[0].passed) == ("<failure" in (tmp_path / "a.xml").read_text())
    )
    assert main(["export", flags[0], "--monitor=1", f"--output={tmp_path}/b.c"]) == 0
    assert (tmp_path / "a.c").read_text() == (tmp_path / "b.c").read_text()
    assert main(["export", flags[0], "--monitor=2", f"--output={tmp_path}/b.c"]) == 2


def assert_exports_agree(alarm, rows, folder):
    rows[:5, 0], rows[5:10, -1] = [[np.nan, np.inf, -np.inf, 1e308, -1e99]] * 2
    risks = alarm.risks(rows)
    alarms = alarm.sounds(risks)
    assert alarms[0] and np.isnan(risks[0]) and 0.1 < alarms.mean() < 0.9
    content = monitor_files.onnx_bytes(alarm)
    onnx.checker.check_model(content, full_check=True)
    feed = {"signals" if alarm.signals else "observations": rows}
    in_onnx = onnxruntime.InferenceSession(content).run(["alarm", "risk"], feed)
    (folder / "monitor.c").write_bytes(monitor_files.c_source(alarm))
    sources = [path.name for path in folder.glob("*.c")]
    subprocess.run([*STRICT, *sources, "-o", "all.so", "-lm"], cwd=folder, check=True)
    function, written = (
        ctypes.CDLL(str(folder / "all.so")).vae_mdp_monitor,
        np.empty((len(rows), 1)),
    )
    in_c = [function(row.ctypes, risk.ctypes) for row, risk in zip(rows, written, strict=True)]
    assert function(rows[0].ctypes, None) == 1
    for found, found_risks in (in_onnx, (in_c, written[:, 0])):
        np.testing.assert_array_equal(found, alarms)
        np.testing.assert_allclose(found_risks, risks, 1e-9, 1e-9)


def test_the_exports_agree_and_link_with_a_controller_and_a_shield(made, tmp_path):
    vae_mdp.load(ROOT / "tests/data/format3").shields[0].export(tmp_path / "shield.c")
    made[0].export(tmp_path / "controller.c")
    rows = np.random.default_rng(0).normal(0.3, 0.3, (2000, 2))
    assert_exports_agree(RunFolder(made[0].path).monitors()[0].alarm, rows, tmp_path)


def test_the_exports_agree_on_one_hot_features(tmp_path):
    policy, rows, _ = random_case(MATRIX, True, (), "relu")
    kernel, bias = policy.encoder.layers[-1]
    alarm = Alarm(policy.signature, (), policy.encoder.with_last_layer(kernel[:, :1], bias[:1]), 0)
    threshold = float(np.median(alarm.risks(rows))) + 1e-6
    assert_exports_agree(dataclasses.replace(alarm, threshold=threshold), rows, tmp_path)


class FilmedBoiler(Boiler):
    observation_space = gymnasium.spaces.Box(0, 255, (8, 8), np.uint8)

    def seen(self):
        return np.zeros((8, 8), np.uint8)


def test_with_images_it_reads_the_signals_or_is_refused(tmp_path):
    with pytest.raises(vae_mdp.InputError, match="Give the task signals="):
        goal_of(signature_of(boiler(FilmedBoiler)), SAFE, 3, 0.3, None, None, 0.005)
    signals = {"pressure": lambda step: step.info["pressure"], "reach": lambda s: s.reward + np.inf}
    task = boiler(FilmedBoiler, signals=signals)
    policy = policy_for(lambda obs: np.zeros(len(obs), int), task)
    goal = goal_of(signature_of(task), SAFE, 3, 0.3, 100, 200, 0.005)
    stored = MonitorStore(tmp_path).make(task, policy, goal, 0, 1)
    monitor = Monitor(stored)
    assert monitor({"pressure": [0, 0.68], "reach": [np.inf] * 2}).tolist() == [False, True]
    assert monitor.to_dict()["recall"]["estimate"] == 1
    with pytest.raises(vae_mdp.InputError, match="reads signals"):
        monitor(np.zeros((1, 8, 8)))
    rows = np.column_stack([np.linspace(0, 0.6, 200), np.full(200, np.inf)])
    assert_exports_agree(stored.alarm, rows, tmp_path)


@pytest.mark.long
def test_a_worker_gives_the_same_monitor_and_counts(run, monkeypatch):
    alone = run.monitor(SAFE, **BRIEF).to_dict()
    shutil.rmtree(run.path / "monitors")
    monkeypatch.setattr(seeds, "_entropy", random.Random(0))
    with local_pool(1) as pool:
        monitor = run.monitor(SAFE, **BRIEF | {"workers": pool})
    assert monitor.certificate.independence.in_workers
    for key in ("threshold", "recall", "false_alarms"):
        assert monitor.to_dict()[key] == pytest.approx(alone[key])
