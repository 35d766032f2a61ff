"""`tune`: its choices against values worked out by hand, and whole searches with real training."""

import dataclasses
import json
import math
import shutil
import subprocess
import sys
import threading

import distributed
import numpy as np
import pytest

import vae_mdp
from tests.test_robots import ARM, arm_teacher
from tests.test_sweep import ON_LOOPBACK
from tests.toys import BRIEF, HAZARD, ROOT, SIGN, Sign, as_flags, command, sign_teacher
from vae_mdp import InputError, RunError
from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp.cli.main import main
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.request import Request
from vae_mdp.runs.tuning import optimizer, search
from vae_mdp.runs.tuning.ledger import Ledger, Trial
from vae_mdp.runs.tuning.scoring import return_scale, score_of
from vae_mdp.runs.tuning.space import search_space
from vae_mdp.runs.tuning.start import Start
from vae_mdp.runs.tuning.training import Problem, run_trial
from vae_mdp.tasks.task import signature_of
from vae_mdp.vae.config import flagfiles
from vae_mdp.vae.config.training import Config, resolve
from vae_mdp.vae.training.checkpoint import Checkpoint

TINY = BRIEF | {"steps": 300, "validations": 3, "evaluation_episodes": 50, "replay": "local"}
NAMED = f"{ROOT}/tests/toys.py:SIGN", f"{ROOT}/tests/toys.py:sign_teacher"


def call(folder, **changes):
    """A search from settings that never learn the teacher's action."""
    (config := folder.parent / "own.flags").write_text("--action_weight=0\n--hidden_units=24")
    arguments = {"config": config, "trials": 2, "workers": 1, **TINY, **changes}
    return vae_mdp.tune(*NAMED, folder, **arguments)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("vae_mdp.report.page._image", lambda figure: "")
        return call(tmp_path_factory.mktemp("tuned") / "search")


@pytest.fixture
def copied(found, tmp_path):
    return shutil.copytree(found.config.parent, tmp_path / "moved", symlinks=True)


def ledger_in(folder, *properties):
    ledger = Ledger(folder)
    ledger.asked = {"properties": properties}
    return ledger


def complete(number, curve):
    return Trial(number, {}, "complete", curve, curve[-1])


def test_a_search_beats_poor_settings_and_certifies_only_the_winner(found, copied):
    own, best = found.trials
    assert (own.settings["action_weight"], own.state, found.best) == (0, "complete", best)
    assert own.measured["return"] < 4 < best.measured["return"]
    assert "hidden_units" not in best.settings
    assert found.settings["hidden_units"] == 16
    assert "action_weight: 0 -> " in str(found)
    files = {path.name for path in (copied / "trials/0000").glob("[!.]*")}
    assert files == {"run.json", "checkpoint.npz", "logs", "recordings"}
    run = vae_mdp.load(copied / "best", SIGN)
    assert run.certificate.seed_key == found.run.certificate.seed_key
    assert run.certificate.baseline

    seeds, total = episode_seeds(Purpose.TUNING, 0, 50), 0
    for seed in seeds:
        observation, done = (env := Sign()).reset(seed=seed), False
        while not done:
            observation, reward, done, _ = env.step(run.controller([observation])[0])
            total += reward
    assert best.measured["return"] == pytest.approx(total / 50)
    assert not {*seeds} & {*run.certificate.seeds}


def test_the_flag_file_trains_what_the_winner_was(found, tmp_path):
    request = Request.of(None, None, found.config, None, {}, RunFolder(tmp_path))
    assert request.config == RunFolder(found.run.path).config
    assert request.teacher.description.endswith("sign_teacher")


def test_the_winner_can_do_without_a_latent_model(tmp_path):
    run = call(tmp_path / "search", trials=1, steps=3, controller_only=True).run
    assert run.certificate and RunFolder(run.path).is_controller_only


def test_time_already_spent_counts(found, copied):
    again = call(copied, minutes=found.minutes / 2, trials=50)
    assert again.trials == found.trials
    assert again.minutes >= found.minutes
    assert again.run.certificate.seed_key == found.run.certificate.seed_key


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 400}, "steps was 300, and is now 400"),
        ({"relabel": 0.5}, "searched was"),
        ({"properties": 'P>=0.5 [G !"large"]'}, "properties was"),
        ({"minutes": 0}, "minutes must lie in"),
        ({"trials": 1001}, "trials must lie in"),
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
    ],
)
def test_another_search_or_bad_input_is_refused_and_loses_nothing(copied, changes, message):
    before = (copied / "tuning.json").read_bytes()
    with pytest.raises(InputError, match=message):
        call(copied, **changes)
    assert (copied / "tuning.json").read_bytes() == before


def test_another_function_is_refused_as_the_teacher(copied):
    arguments = {"config": copied.parent / "own.flags", "trials": 2, "workers": 1, **TINY}
    arguments["config"].write_text("--action_weight=0\n--hidden_units=24")
    with pytest.raises(InputError, match="started with another teacher"):
        vae_mdp.tune(NAMED[0], lambda obs: 1 - sign_teacher(obs), copied, **arguments)


def test_a_damaged_ledger_and_other_peoples_files_are_refused(copied):
    path = copied / "tuning.json"
    path.write_text(path.read_text().replace('"complete"', '"pruned"'))
    with pytest.raises(InputError, match=r"tuning\.json is truncated or damaged"):
        call(copied)
    path.unlink()
    with pytest.raises(InputError, match=r"holds best\.flags, but no tuning\.json"):
        call(copied)


def test_a_missing_extra_is_named(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert main(["tune", "--config=cartpole", f"--tune_dir={tmp_path}/new"]) == 2
    assert 'pip install ".[tune]"' in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def test_a_poor_trial_is_pruned_in_training(found, copied):
    ledger, poor = Ledger(copied).read(), Trial(2, found.trials[0].settings)
    folder = ledger.folder_of(poor)
    folder.save_description(ledger.folder_of(found.trials[0]).description)
    (ticket := folder.path / "ticket").touch()
    request = Request.of(SIGN, sign_teacher, None, None, {}, folder)
    poor = run_trial(Problem(SIGN, request.actor, None, []), copied, poor, ticket)
    assert (poor.state, poor.score, len(poor.curve)) == ("pruned", None, 1)
    assert Checkpoint.load(folder.path / "checkpoint.npz").step < 300


def test_the_median_rule_waits_for_a_third_and_allows_for_noise():
    others = [complete(number, [score] * 10) for number, score in enumerate([0.2, 0.8, 0.9])]
    others.append(Trial(3, {}, "pruned", [0.0] * 4))
    assert not optimizer.is_poor([0.1] * 3, 10, others)
    assert optimizer.is_poor([0.77] * 4, 10, others)
    assert not optimizer.is_poor([0.79] * 4, 10, others)
    assert not optimizer.is_poor([0.1, 0.85, 0.1, 0.1], 10, others)  # Its best weights are kept.
    assert not optimizer.is_poor([0.1] * 9, 10, others[3:])


def test_proposals_stay_in_range_and_learn_from_scores():
    signature = signature_of(SIGN)
    own = resolve(Config(action_weight=0, latent_bits=40, hidden_units=(8, 4)), signature)
    space = search_space(dataclasses.asdict(own), signature, ["relabel"])
    assert not space.keys() & {"relabel", "hidden_units", "latent_actions"}
    trials = [Trial(0, {name: getattr(own, name) for name in space}, "failed")]
    misses = []
    for number in range(1, 41):
        settings = optimizer.propose(space, trials, 0)
        resolve(Config(**settings), signature)
        assert all(one.low <= settings[name] <= one.high for name, one in space.items())
        misses.append(abs(math.log(settings["learning_rate"] / 1e-3)))
        trials.append(Trial(number, settings, "complete", score=-misses[-1]))
    # Blind draws, uniform on the logarithm from 5e-4 to 1e-2, miss by 0.97 on average.
    assert np.mean(misses[20:]) < 0.5


def test_the_score(tmp_path):
    measured = {"return": -150, "failures": 0.1, "transition_loss": 0.5}
    assert score_of(measured, (-1100, -100)) == pytest.approx(0.95 - 0.1 - 0.01)
    many, folder = {"validation_episodes": 200}, RunFolder(tmp_path)
    low, high = return_scale(Request.of(SIGN, sign_teacher, None, None, many, folder))
    assert (low, high) == (pytest.approx(2.5, abs=0.25), 5)
    # No action matters here, and higher returns must still score higher.
    low, high = return_scale(Request.of(HAZARD, sign_teacher, None, None, many, folder))
    assert high - low > 1


@pytest.mark.parametrize("widths", [7, (7,), (7, 5)])
def test_a_flag_file_reads_back(widths, tmp_path):
    values = {"task": "a b.py:task", "hidden_units": widths, "xla": False, "learning_rate": 1e-7}
    (tmp_path / "x.flags").write_text(flagfiles.text_of(values, ["one\n--steps=1"]))
    assert flagfiles.read(tmp_path / "x.flags", Config) == values


@pytest.mark.parametrize("objective", [None, "wasserstein", vae_mdp.Wasserstein])
def test_a_trial_is_the_run_that_its_flag_file_asks_for(objective, tmp_path):
    folder, fixed = RunFolder(tmp_path / "run"), {"compression": 4, "hidden_units": (8,)}
    start = Start.of("pendulum", None, None, objective, fixed, folder)
    assert start.request_for(start.own_trial).config == start.request.config
    assert (
        ("transition_weight" in start.space)
        == ("rate_weight" not in start.space)
        == bool(objective)
    )
    trial = Trial(1, optimizer.propose(start.space, [start.own_trial], 0))
    start.write_flags(ledger_in(tmp_path), trial)
    again = Request.of(None, None, tmp_path / "best.flags", None, {}, folder)
    assert again.description(folder) == start.request_for(trial).description(folder)
    used = dataclasses.asdict(again.config) | again.objective.record["settings"]
    assert trial.settings.items() <= used.items()


def test_a_shipped_config_on_a_robot_keeps_its_settings_in_the_flag_file(tmp_path):
    folder, text = RunFolder(tmp_path / "run"), "P>=0.5 [G true]"
    start = Start.of(ARM, arm_teacher, "lunarlander", None, {}, folder)
    start.write_flags(ledger_in(tmp_path, text), start.own_trial)
    again = Request.of(ARM, arm_teacher, tmp_path / "best.flags", None, {}, folder)
    assert again.config == start.request.config and not again.config.affine
    assert text in (tmp_path / "best.flags").read_text()


def test_a_flag_file_never_stands_for_another_teacher(tmp_path):
    start = Start.of("cartpole", sign_teacher, "cartpole", None, {}, RunFolder(tmp_path))
    start.write_flags(ledger_in(tmp_path), start.own_trial)
    with pytest.raises(InputError, match="no task"):
        vae_mdp.distill(config=tmp_path / "best.flags", run_dir=tmp_path / "run")


def test_a_broken_environment_ends_the_search_and_its_own_settings_are_tried_again(tmp_path):
    class Broken(Sign):
        def advance(self, action):
            if threading.current_thread() is not threading.main_thread():
                raise OSError("no licence")
            return super().advance(action)

    arguments = dataclasses.replace(SIGN, env=Broken), sign_teacher, tmp_path
    with pytest.raises(RunError, match=r"3 trials failed in a row.*no licence"):
        vae_mdp.tune(*arguments, workers=1, **TINY)
    with pytest.raises(RunError, match=r"no trial was completed.*no licence"):
        vae_mdp.tune(*arguments, workers=1, trials=3, **TINY)
    assert [trial.state for trial in Ledger(tmp_path).read().trials] == ["failed"] * 3


def test_what_cannot_be_sent_stays_here_unless_workers_were_asked_for():
    problem = Problem(SIGN, threading.Lock(), None, [])
    with search._executor_for(problem, None) as (_, slots, shipped):
        assert (slots, shipped is problem) == (1, True)
    with pytest.raises(InputError, match="cannot be sent"), search._executor_for(problem, 2):
        pass


@pytest.mark.long
def test_a_killed_search_goes_on_under_dask(copied, capsys):
    (config := copied / "own.flags").write_text("--action_weight=0")
    flags = [f"--tune_dir={copied}", f"--config={config}", *as_flags(TINY)]
    flags += [f"--task={NAMED[0]}", f"--teacher={NAMED[1]}"]
    before = Ledger(copied).read()
    killed = command("tune", *flags, "--trials=3", "--workers=2")
    with subprocess.Popen(killed, stderr=subprocess.PIPE, text=True) as process:
        while not (copied / "trials/0002/checkpoint.npz").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.kill()
    after = json.loads((copied / "tuning.json").read_text())
    assert after["trials"][2]["state"] == "unfinished"
    assert after["seconds"] > before.seconds

    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}
    with distributed.LocalCluster(**options, **ON_LOOPBACK) as cluster:
        status = main(["tune", *flags, "--trials=4", f"--scheduler={cluster.scheduler_address}"])
    trials = Ledger(copied).read().trials
    assert (status, trials[:2]) == (0, before.trials)
    assert trials[2].settings == after["trials"][2]["settings"]
    assert [trial.state in ("complete", "pruned") for trial in trials] == [True] * 4
    assert "Your own settings: score" in capsys.readouterr().out
    assert not list(copied.glob("trials/*/.ticket*"))
