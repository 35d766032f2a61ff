"""Runs `vae-mdp` as a user would, and keeps each result so that a study can resume."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from vae_mdp._support import storage
from vae_mdp.runs.folder import RunFolder

TASKS = ("cartpole", "mountaincar", "acrobot", "pendulum", "lunarlander")
RUNS = Path("runs/benchmarks")

Row = dict[str, Any]


def measured(*arguments: str) -> Row:
    """The wall time of the whole process, and the CPU time and peak memory of its tree."""
    command, peak = [sys.executable, "-m", "vae_mdp", *arguments], 0
    with tempfile.TemporaryFile("w+") as log:
        started, used = time.monotonic(), sum(os.times()[2:4])
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)
        if process.returncode not in (0, 1):  # Status 1 is a verdict.
            log.seek(0)
            raise subprocess.SubprocessError(f"{arguments} failed:\n{log.read()[-2000:]}")
    seconds, cpu = time.monotonic() - started, sum(os.times()[2:4]) - used
    return {"seconds": seconds, "cpu": cpu, "gigabytes": peak / 1e9}


def remembered(name: str, compute: Callable[[], Row]) -> Row:
    path = RUNS / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        storage.write_json(path, compute())
    return storage.read_json(path)


def cost_of_training(name: str, *flags: str) -> Row:
    def train() -> Row:
        shutil.rmtree(RUNS / name, ignore_errors=True)  # A resumed run would look too fast.
        return measured("train", f"--run_dir={RUNS / name}", *flags)

    return remembered(name, train)


def trained(name: str, *flags: str) -> Row:
    cost, training = cost_of_training(name, *flags), RunFolder(RUNS / name).training
    means = {who: float(np.mean(returns)) for who, returns in training["returns"].items()}
    return {
        **cost,
        **means,
        "recovered": (means["controller"] - means["random"]) / (means["teacher"] - means["random"]),
        "transition_loss": training["transition_loss"]["count"],
        "states": training["latent_states"],
        **training["value_error"],
    }


def tuned(task: str, seed: int) -> tuple[RunFolder, Row]:
    """The folder and the figures of a shipped config's run, which several studies share."""
    name = f"tuned/{task}-{seed}"
    row = trained(name, f"--config={task}", f"--seed={seed}")
    return RunFolder(RUNS / name), row


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cells) + " |")
    print()
