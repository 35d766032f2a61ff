"""Trains configs by seeds, and draws each config's figures over its seeds."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor
from pathlib import Path
from typing import Any

import loky

from vae_mdp._support import storage
from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError, require_train_extra
from vae_mdp.policies.files import SHIPPED, located
from vae_mdp.report import progress
from vae_mdp.runs.distillation import distill
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.request import AlreadyDoneError
from vae_mdp.sampling.workers import ProcessPerJob, Workers, checked_workers
from vae_mdp.tasks.lookup import from_any_folder
from vae_mdp.vae.config import flagfiles
from vae_mdp.vae.config.objective import check_settings
from vae_mdp.vae.config.training import Config

Arguments = dict[str, Any]


def run_sweep(
    folder: Path, configs: Sequence[str], seeds: int, overrides: Arguments, workers: Workers
) -> dict[str, str | None]:
    """Train every config on every seed, and return why each run failed, or None.

    On a cluster, every worker must see `folder`.
    """
    count, workers = checked("seeds", seeds, int, "[1, 1000]"), checked_workers(workers)
    named = _read_configs(configs, overrides)
    if not isinstance(workers, Executor):  # A cluster's workers have their own install.
        require_train_extra("a sweep")
    jobs = {
        f"{name}/seed{seed}": {
            **values,
            "seed": seed,
            "run_dir": folder.absolute() / name / f"seed{seed}",
        }
        for seed in range(count)
        for name, values in named.items()
    }
    failures = dict(zip(jobs, _run_all(list(jobs.values()), workers), strict=True))
    for name in named:
        done = [job for job in jobs if job.startswith(f"{name}/") and not failures[job]]
        if done:
            _draw(folder / name, [RunFolder(folder / job).training for job in done])
    return failures


def _read_configs(configs: Sequence[str], overrides: Arguments) -> dict[str, Arguments]:
    named = {}
    for config in configs:
        path = flagfiles.locate(config)
        family = path.parent.name
        name = f"{family}-{path.stem}" if family in flagfiles.FAMILIES else path.stem
        if name in named:
            raise InputError(f"two configs are both named {name}")
        values = flagfiles.read(path, Config) | overrides
        check_settings(values)
        named[name] = {"config": _portable(config), **overrides, **_files_named_in(values)}
    return named


def _portable(config: str) -> str | Path:
    """A shipped config goes by its name, since a worker may have the package elsewhere."""
    path = Path(config).expanduser()
    return path.absolute() if path.is_file() else config


def _files_named_in(values: Arguments) -> Arguments:
    """The task and the teacher, if they are files. A worker's working folder is not ours."""
    found: Arguments = {}
    if ":" in values.get("task", ""):
        found["task"] = from_any_folder(values["task"])
    if str(teacher := values.get("teacher", "")).lower() not in ("", *SHIPPED):
        found["teacher"] = located(teacher)
    return found


def _run_all(jobs: list[Arguments], workers: Workers) -> list[str | None]:
    if isinstance(workers, Executor):
        return [_outcome(future) for future in [workers.submit(_train, job) for job in jobs]]
    with ProcessPerJob(workers or loky.cpu_count()) as processes:
        return _run_all(jobs, processes)


def _outcome(future: Any) -> str | None:
    try:
        return future.result()
    except BrokenExecutor:
        return "failed: its process died"
    except (Exception, SystemExit) as error:
        return f"failed: {error}"


def _train(arguments: Arguments) -> None:
    with contextlib.suppress(AlreadyDoneError):
        distill(**arguments, workers=1)


def _draw(folder: Path, runs: list[dict[str, Any]]) -> None:
    storage.write_bytes(folder / "curves.png", progress.curves(runs)._repr_png_())
    use = progress.state_use(runs[0], "first finished seed")
    storage.write_bytes(folder / "state_use.png", use._repr_png_())
