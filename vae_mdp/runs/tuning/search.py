"""Keeps the workers busy with trials until the budget is spent."""

import contextlib
import secrets
import sys
import time
from collections.abc import Iterator
from concurrent import futures
from pathlib import Path

import loky

from vae_mdp.errors import InputError, RunError
from vae_mdp.runs.tuning import optimizer
from vae_mdp.runs.tuning.ledger import TRIALS, Ledger, Trial
from vae_mdp.runs.tuning.start import Start
from vae_mdp.runs.tuning.training import Problem, run_trial
from vae_mdp.sampling.workers import ProcessPerJob, Workers, pickled_as_it_is

_SECONDS_BETWEEN_SAVES = 5
_SECONDS_TO_STOP = 10
_MOST_FAILURES_IN_A_ROW = 3
_TICKET = ".ticket-"


class Search:
    """One call's share of a search. Hold the ledger's lock to run it.

    Args:
        ledger: It has trial 0, and all that earlier calls did.
        start: The user's own settings, and what is searched.
        seconds: The budget, over all calls. Only trial 0 may keep the search going past it.
        most_trials: The limit on their number, over all calls.
    """

    def __init__(self, ledger: Ledger, start: Start, seconds: float, most_trials: int) -> None:
        self._ledger, self._start = ledger, start
        self._budget, self._most_trials = seconds, most_trials
        self._running: dict[futures.Future, tuple[Trial, Path]] = {}
        self._failures_in_a_row = 0
        first = ledger.trials[0]
        if first.state == "failed":  # The cause may have been repaired, and it is the yardstick.
            ledger.trials[0] = Trial(0, first.settings)
        self._waiting = [one for one in ledger.trials[:most_trials] if one.state == "unfinished"]
        self._origin = time.monotonic() - ledger.seconds

    def run(self, problem: Problem, workers: Workers) -> None:
        """Search, and keep the ledger and the flag file up to date.

        Raises:
            InputError: A trial found a fault in the task or the teacher.
            RunError: Several trials failed in a row.
        """
        self._withdraw_tickets()  # Those of a killed call.
        with _executor_for(problem, workers) as (executor, slots, shipped):
            try:
                while self._in_time or self._ledger.trials[0].state == "unfinished":
                    while self._has_room(slots) and (trial := self._next()):
                        ticket = self._prepare(trial)
                        job = executor.submit(run_trial, shipped, self._ledger.path, trial, ticket)
                        self._running[job] = trial, ticket
                    if not self._running:
                        break
                    self._collect(futures.wait(self._running, 1, futures.FIRST_COMPLETED).done)
            finally:
                self._withdraw_tickets()
                self._save()
                stopped = futures.wait(self._running, _SECONDS_TO_STOP).done
            self._collect(stopped)

    @property
    def _spent(self) -> float:
        return time.monotonic() - self._origin

    @property
    def _in_time(self) -> bool:
        return self._spent < self._budget

    def _has_room(self, slots: int | None) -> bool:
        """An Executor's size is unknown and may change, so a few trials stay in its queue."""
        if slots is None:
            started = sum(bool(ticket.read_text()) for _, ticket in self._running.values())
            slots = started + 1 + started // 4
        return len(self._running) < slots

    def _next(self) -> Trial | None:
        trials = self._ledger.trials
        if self._waiting and (self._in_time or self._waiting[0].number == 0):
            return self._waiting.pop(0)
        if not self._in_time or len(trials) >= self._most_trials:
            return None
        settings = optimizer.propose(self._start.space, trials, self._start.request.config.seed)
        trials.append(Trial(len(trials), settings))
        self._save()
        return trials[-1]

    def _prepare(self, trial: Trial) -> Path:
        """Begin the trial's run, and return a new ticket for it."""
        folder = self._ledger.folder_of(trial)
        if not folder.started:
            folder.save_description(self._start.request_for(trial).description(folder))
        ticket = folder.path / f"{_TICKET}{secrets.token_hex(4)}"
        ticket.touch()
        return ticket

    def _withdraw_tickets(self) -> None:
        for ticket in self._ledger.path.glob(f"{TRIALS}/*/{_TICKET}*"):
            ticket.unlink()

    def _collect(self, done: set[futures.Future]) -> None:
        for job in sorted(done, key=lambda job: self._running[job][0].number):
            trial, ticket = self._running.pop(job)
            ticket.unlink(missing_ok=True)
            self._record(_outcome(job, trial), job.exception())
        if self._spent - self._ledger.seconds > _SECONDS_BETWEEN_SAVES:
            self._save()

    def _record(self, trial: Trial, cause: BaseException | None) -> None:
        self._ledger.trials[trial.number] = trial
        self._save()
        if trial is self._ledger.best:
            self._start.write_flags(self._ledger, trial)
        clock = f"{self._spent / 60:.1f} of {self._budget / 60:g} min"
        print(f"Trial {trial.number} ({clock}): {trial}", file=sys.stderr, flush=True)
        self._failures_in_a_row = self._failures_in_a_row + 1 if trial.error else 0
        if self._failures_in_a_row == _MOST_FAILURES_IN_A_ROW:
            raise RunError(
                f"{_MOST_FAILURES_IN_A_ROW} trials failed in a row, so their settings are hardly "
                f"the cause. The last: {trial.error}"
            ) from cause

    def _save(self) -> None:
        self._ledger.seconds = self._spent
        self._ledger.save()


def _outcome(job: futures.Future, trial: Trial) -> Trial:
    """An InputError is the task's fault and ends the search. Other errors only fail the trial."""
    error = job.exception()
    if error is None or isinstance(error, InputError):
        return job.result()
    died = isinstance(error, futures.BrokenExecutor)
    reason = "its process died" if died else f"{type(error).__name__}: {error}"
    return Trial(trial.number, trial.settings, "failed", error=reason)


@contextlib.contextmanager
def _executor_for(
    problem: Problem, workers: Workers
) -> Iterator[tuple[futures.Executor, int | None, Problem | bytes]]:
    """Where trials run, how many at once if that is known, and the problem as they receive it."""
    shipped = problem if workers == 1 else _pickled(problem, workers)
    if isinstance(workers, futures.Executor):
        yield workers, None, shipped
    elif shipped is problem:
        with futures.ThreadPoolExecutor(1) as thread:  # This thread keeps the time.
            yield thread, 1, problem
    else:
        with ProcessPerJob(count := workers or loky.cpu_count()) as processes:
            yield processes, count, shipped


def _pickled(problem: Problem, workers: Workers) -> Problem | bytes:
    """What cannot leave this process stays here, unless workers were asked for."""
    try:
        return pickled_as_it_is(problem)
    except Exception as error:  # Whatever the user's objects raise.
        if workers is None:
            return problem
        raise InputError(
            f"the task, teacher or objective cannot be sent to workers: {error}. "
            "workers=1 keeps the trials in this process"
        ) from error
