"""Whatever stops a run, its last good state stays and nothing is left running."""

import dataclasses
import errno
import json
import os
import signal
import subprocess
import time

import psutil
import pytest

import vae_mdp
from tests.test_distill import listening_ports
from tests.toys import BRIEF, SIGN, Sign, as_flags, command, sign_teacher
from vae_mdp import InputError, RunError
from vae_mdp._support import storage
from vae_mdp.cli.main import main
from vae_mdp.runs.folder import RunFolder
from vae_mdp.vae.training.checkpoint import Checkpoint


def saved_step(folder):
    path = folder / "checkpoint.npz"
    return Checkpoint.load(path).step if path.exists() else -1


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.long
def test_signals_then_resume(tmp_path, capsys):
    settings = BRIEF | {"steps": 1200, "validations": 12}
    arguments = ["train", "--config=cartpole", f"--run_dir={tmp_path}", *as_flags(settings)]
    for number, status in [(signal.SIGKILL, -9), (signal.SIGTERM, 130), (signal.SIGINT, 130)]:
        before = max(0, saved_step(tmp_path))
        with subprocess.Popen(
            command(*arguments),
            stderr=subprocess.PIPE,
            text=True,
            # A suite started in the background would hand down an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            wait_until(lambda before=before: saved_step(tmp_path) > before, process)
            with pytest.raises(InputError, match="another process"), RunFolder(tmp_path).locked():
                pass
            process.send_signal(number)
            assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == status
    history = Checkpoint.load(tmp_path / "checkpoint.npz").history
    (tmp_path / ".checkpoint.npz.0.vae_mdp-partial").write_bytes(b"PK cut short by kill -9")
    with pytest.raises(InputError, match="has not finished"):
        vae_mdp.load(tmp_path)
    assert main([*arguments, "--seed=1"]) == 2
    assert "seed was 0, and is now 1" in capsys.readouterr().err
    assert main(arguments) == 0
    finished = RunFolder(tmp_path).training["history"]
    assert finished[: len(history)] == history
    assert [entry["step"] for entry in finished] == list(range(100, 1201, 100))
    assert not list(tmp_path.glob("*partial"))
    assert (main(arguments), "finished run" in capsys.readouterr().err) == (2, True)


def test_killing_certify_leaves_no_worker_and_the_old_certificate(cartpole):
    before = (cartpole / "certificate.json").read_text()
    arguments = command("certify", f"--run_dir={cartpole}", "--episodes=1000000", "--workers=2")
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        parent = psutil.Process(process.pid)
        wait_until(
            lambda: sum("LokyProcess" in str(c.cmdline()) for c in parent.children()) == 2, process
        )
        children = parent.children()
        process.kill()
    _, alive = psutil.wait_procs(children, timeout=20)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert (cartpole / "certificate.json").read_text() == before


@pytest.mark.long
def test_a_full_disk_and_a_failing_environment(tmp_path, monkeypatch):
    class Fragile(Sign):
        broken = True

        def advance(self, action):
            if self.broken and (tmp_path / "logs").exists():
                raise ZeroDivisionError
            return super().advance(action)

    def full(_):
        if list(tmp_path.glob(".checkpoint.npz.*partial")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def train():
        return vae_mdp.distill(
            dataclasses.replace(SIGN, env=Fragile), sign_teacher, tmp_path, **BRIEF
        )

    with pytest.raises(vae_mdp.RunError, match="ZeroDivisionError"):
        train()
    Fragile.broken = False
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"No space.*checkpoint\.npz"):
            train()
    assert (saved_step(tmp_path), listening_ports(), list(tmp_path.glob("*partial"))) == (
        50,
        [],
        [],
    )
    assert train().certificate


def test_a_reward_out_of_range_resumes_once_the_range_is_widened(tmp_path):
    class Bonus(Sign):
        def advance(self, action):
            observation, reward, done = super().advance(action)
            return observation, reward + (tmp_path / "logs").exists(), done

    task = dataclasses.replace(SIGN, env=Bonus)
    with pytest.raises(InputError, match="widen"):
        vae_mdp.distill(task, sign_teacher, tmp_path, **BRIEF)
    assert saved_step(tmp_path) > 0
    vae_mdp.distill(dataclasses.replace(task, reward_range=(0, 2)), sign_teacher, tmp_path, **BRIEF)
    assert RunFolder(tmp_path).signature.reward_range == (0, 2)


def test_a_non_finite_loss_keeps_the_last_checkpoint(tmp_path):
    class Huge(Sign):
        def begin(self):
            return super().begin() * 1e38

    with pytest.raises(RunError, match="NaN or infinite"):
        vae_mdp.distill(
            dataclasses.replace(SIGN, env=Huge), sign_teacher, tmp_path, standardize=False, **BRIEF
        )
    assert (saved_step(tmp_path), listening_ports()) == (0, [])


def test_a_folder_with_other_peoples_files_is_refused(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not from a run"):
        vae_mdp.distill(SIGN, sign_teacher, tmp_path)


@pytest.mark.parametrize(
    "name", ["run.json", "training.json", "controller.npz", "latent.npz", "certificate.json"]
)
def test_a_truncated_file_is_named(cartpole, name):
    path = cartpole / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        vae_mdp.load(cartpole).report()


def test_a_newer_format_asks_for_an_upgrade(cartpole):
    (cartpole / "run.json").write_text(json.dumps({"format": storage.FORMAT + 1}))
    with pytest.raises(InputError, match="upgrade"):
        vae_mdp.load(cartpole)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("run.json", "signature"),
        ("run.json", "builtin_task"),
        ("training.json", "returns"),
        ("certificate.json", "delta"),
        ("certificate.json", "return"),
    ],
)
def test_a_missing_key_is_named(cartpole, name, key):
    content = json.loads((cartpole / name).read_text())
    del content[key]
    (cartpole / name).write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"{name} is truncated or damaged: it has no '{key}'"):
        vae_mdp.load(cartpole).report()
