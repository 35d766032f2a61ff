"""What a worker does for one trial: it trains, stops early if it is poor, and is scored."""

import dataclasses
import gc
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from threadpoolctl import threadpool_limits

from vae_mdp._support.quiet import load_tensorflow
from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp.errors import InputError
from vae_mdp.logic.properties import Property, Statistic
from vae_mdp.policies.policy import Policy
from vae_mdp.runs import stages
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.tuning import optimizer
from vae_mdp.runs.tuning.ledger import LEDGER, Ledger, Trial
from vae_mdp.runs.tuning.scoring import MEASURES, score_of
from vae_mdp.tasks.task import Task
from vae_mdp.vae.config.objective import choose_objective, stored_settings
from vae_mdp.vae.controller import Controller
from vae_mdp.vae.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from vae_mdp.vae.training.freeze import freeze_checkpoint, training_finished


class Problem(NamedTuple):
    """What all trials share: the arguments of the training stage."""

    task: Task
    teacher: Policy
    objective: Any
    watched: Sequence[Property | Statistic]


class _Stopped(KeyboardInterrupt):
    """The trainer saves its checkpoint on this, as on Ctrl-C."""


def run_trial(problem: Problem | bytes, path: Path, trial: Trial, ticket: Path) -> Trial:
    """Train a trial or go on with it, and return it as it then stands.

    Args:
        problem: Pickled, if it comes from another process.
        path: The search's folder.
        trial: Its own folder has its settings.
        ticket: An empty file. The worker writes to it when it starts, and the search deletes it to
            make the worker stop: an Executor can neither tell the one nor do the other.
    """
    if not (path / LEDGER).exists():
        raise InputError(f"a worker cannot see {path}: all must share one file system")
    try:
        with ticket.open("r+") as file:
            file.write("started")
    except FileNotFoundError:
        return trial
    load_tensorflow()
    gc.collect()  # An earlier trial's graphs and threads hang on reference cycles.
    shared = pickle.loads(problem) if isinstance(problem, bytes) else problem
    ledger = Ledger(path).read()
    folder, curve = ledger.folder_of(trial), list[float]()
    if own := stored_settings(folder.description["objective"], None):
        shared = shared._replace(objective=choose_objective("wasserstein", dict(own)).instance)

    def check_ticket() -> None:
        if not ticket.exists():
            raise _Stopped("unfinished")

    def watch(state: Checkpoint) -> None:
        check_ticket()
        if len(state.history) > len(curve):
            curve[:] = [score_of(entry, ledger.scale) for entry in state.history]
            validations = folder.config.validations
            if trial.number and optimizer.is_poor(curve, validations, ledger.read().trials):
                raise _Stopped("pruned")

    # A cluster's worker outlives a killed search, and may still be on this trial: wait for it.
    with filelock.FileLock(folder.path / ".trial.lock"), folder.locked():
        try:
            if not training_finished(folder.path, folder.config):
                task, teacher, objective, watched = shared
                stages.train(folder, task, teacher, objective, watched, watch)
            measured = _measure(shared, folder, check_ticket)
        except _Stopped as stopped:
            return dataclasses.replace(trial, state=str(stopped), curve=curve)
        history = Checkpoint.load(folder.path / CHECKPOINT_FILE).history
    curve = [score_of(entry, ledger.scale) for entry in history]
    score = score_of(measured, ledger.scale)
    return Trial(trial.number, trial.settings, "complete", curve, score, measured)


def _measure(problem: Problem, folder: RunFolder, check: Callable[[], None]) -> dict[str, float]:
    """Play the kept weights on other episodes than those that chose them, which flatter them."""
    from vae_mdp.vae.training.failures import Expectations
    from vae_mdp.vae.training.validation import summarize

    task, config = problem.task, folder.config
    policy, _ = freeze_checkpoint(folder.path, config, folder.signature)
    seeds = episode_seeds(Purpose.VALIDATION, config.seed, config.validation_episodes)
    watched = problem.watched if config.keep_properties else ()
    expected = Expectations.of(task, watched, problem.teacher, seeds)
    seeds = episode_seeds(Purpose.TUNING, config.seed, config.evaluation_episodes)
    with threadpool_limits(1, "blas"):
        outcomes, episodes = expected.play(Controller(policy, task), seeds, check)
    measured = summarize(episodes, policy.action_count)
    measured["failures"] = float(outcomes.failures.mean())
    return {name: measured[name] for name in MEASURES}
