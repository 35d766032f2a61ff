"""The way from a task and a teacher to good settings, and a certified run with them."""

import sys
from pathlib import Path
from typing import Any

from vae_mdp._support.signals import sigterm_interrupts
from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError, RunError, require_train_extra
from vae_mdp.logic.parser import Texts
from vae_mdp.pac.plan import DEFAULT_DELTA, Plan
from vae_mdp.runs.distillation import asked_and_watched, run_stages, tried_out
from vae_mdp.runs.tuning.ledger import BEST, FLAGS, Ledger, Trial
from vae_mdp.runs.tuning.optimizer import load_optuna
from vae_mdp.runs.tuning.result import Tuning
from vae_mdp.runs.tuning.scoring import return_scale
from vae_mdp.runs.tuning.search import Search
from vae_mdp.runs.tuning.start import Start
from vae_mdp.runs.tuning.training import Problem
from vae_mdp.sampling.workers import Workers, checked_workers
from vae_mdp.tasks.task import Task

MAX_TRIALS = 1000


def tune(
    task: Task | str | None = None,
    teacher: Any = None,
    tune_dir: str | Path | None = None,
    *,
    minutes: float = 60,
    trials: int = MAX_TRIALS,
    config: str | Path | None = None,
    properties: Texts | None = None,
    episodes: int | None = None,
    epsilon: float | None = None,
    delta: float = DEFAULT_DELTA,
    workers: Workers = None,
    objective: Any = None,
    controller_only: bool = False,
    **fixed: Any,
) -> Tuning:
    """Search the main settings of `distill` with Optuna, then certify the best controller.

    The first trial is what `distill` would train with the same arguments. Trials see validation
    episodes only, and poor ones are pruned. The same call resumes the search, and one with more
    `minutes` or `trials` extends it.

    Args:
        task: As in `distill`.
        teacher: As in `distill`.
        tune_dir: The folder of the search. Required.
        minutes: The budget of wall time, which includes that of earlier calls. The first trial
            is finished even past it, and the winner's models and certificate come after it.
        trials: The most trials, including those of earlier calls.
        config: As in `distill`. Its values are where the search starts.
        properties: What the winner's certificate covers. Trials lose score by going against these
            or the task's own.
        episodes: As in `Run.certify`.
        epsilon: As in `Run.certify`.
        delta: As in `Run.certify`.
        workers: How many trials run at once, or an Executor whose workers all see `tune_dir`.
            Default: one per core. With 1 they stay in this process.
        objective: As in `distill`. Of objectives' own settings, only `Wasserstein`'s two
            betas are searched.
        controller_only: As in `distill`, for the winner.
        **fixed: Any setting of `distill`. Every trial has these values.

    Returns:
        The trials, the flag file of the best, and its certified run.

    Raises:
        InputError: An argument cannot be used, `tune_dir` holds another search, or the `tune` or
            the `train` extra is not installed.
        RunError: The trials failed, or the work could not go on. The same call resumes it.
    """
    load_optuna()
    require_train_extra("tuning")
    if tune_dir is None:
        raise InputError("tune_dir is required: the folder that the search is written to")
    seconds = 60 * checked("minutes", minutes, float, "(0, 1e6]")
    most_trials = checked("trials", trials, int, f"[1, {MAX_TRIALS}]")
    controller_only = checked("controller_only", controller_only, bool, None)
    ledger, workers = Ledger(tune_dir), checked_workers(workers)
    first = ledger.folder_of(Trial(0, {}))
    start = Start.of(task, teacher, config, objective, fixed, first)
    request = start.request
    asked, watched = asked_and_watched(request.task, properties)
    plan = Plan.of(asked, episodes, epsilon, delta)
    with sigterm_interrupts(), ledger.locked():
        ledger.open(start.asked(first) | {"properties": sorted(prop.text for prop in watched)})
        baseline = tried_out(request)
        request.keep_to_one_teacher(first, is_begun=bool(ledger.trials))
        if not ledger.trials:
            ledger.scale, ledger.trials = return_scale(request), [start.own_trial]
            ledger.save()
        print(f"Searching {', '.join(start.space)}.", file=sys.stderr, flush=True)
        problem = Problem(request.task, request.actor, request.objective.instance, watched)
        Search(ledger, start, seconds, most_trials).run(problem, workers)
        if not (best := ledger.best):
            raise RunError(f"no trial was completed. Your own settings {ledger.trials[0]}")
        start.write_flags(ledger, best)
        folder, link = ledger.folder_of(best), ledger.path / BEST
        winner = start.request_for(best)
        run = run_stages(winner, folder, plan, watched, baseline, workers, controller_only)
        link.unlink(missing_ok=True)
        link.symlink_to(folder.path.relative_to(ledger.path), target_is_directory=True)
    settings = start.settings_of(best)
    return Tuning(run, ledger.path / FLAGS, settings, best, ledger.trials, ledger.seconds / 60)
