"""Certifies several policies on several tasks, with one delta for the whole grid."""

import contextlib
import functools
import hashlib
import json
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vae_mdp._support import layouts, storage
from vae_mdp._support.signals import sigterm_interrupts
from vae_mdp._support.validation import checked, checked_path
from vae_mdp.errors import InputError, RunError
from vae_mdp.logic.parser import Texts, distinct_texts, parse_all
from vae_mdp.pac import certification, junit
from vae_mdp.pac.certificate import Certificate
from vae_mdp.pac.plan import DEFAULT_DELTA, Plan
from vae_mdp.pac.subject import Attempt, Subject
from vae_mdp.report import replay_command
from vae_mdp.report.grid import Cell, Grid, name_of
from vae_mdp.runs import replaying
from vae_mdp.runs.policies import policy_for, write_report
from vae_mdp.runs.store import ATTEMPTS, LATEST, REPORT, Store
from vae_mdp.sampling.agreement import measures
from vae_mdp.sampling.edits import edition_of
from vae_mdp.sampling.runner import Runner
from vae_mdp.sampling.workers import Workers, checked_workers
from vae_mdp.tasks.lookup import find_task, running_files_once
from vae_mdp.tasks.task import Task, origin_of, playing_settings, signature_of

MAX_CELLS, MAX_NAME_LENGTH = 256, 200
RESULT, REQUEST, CELLS = "comparison.json", "request.json", "cells"
_SHARE_PLAYED_AGAIN = 0.05  # Of a finished cell's episodes, to see that it is still the same.


class Comparison(Mapping[Cell, Certificate]):
    """The certificates of `compare`, by task and policy: `grid["mass 1.1", "step 40k"]`.

    All their claims hold together with probability at least 1 - delta. Print it to read it.

    Attributes:
        tasks: The names of the tasks.
        policies: The names of the policies.
        delta: The chance that any claim of any cell is wrong.
        verdict: "passed" if every cell has, and else the first of "failed", "void" and
            "undecided" that a cell has.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid, self.delta, self.verdict = grid, grid.delta, grid.verdict
        self.tasks, self.policies = grid.tasks, grid.policies

    def __getitem__(self, cell: Cell) -> Certificate:
        return self._grid.cells[cell]

    def __iter__(self) -> Iterator[Cell]:
        return iter(self._grid.cells)

    def __len__(self) -> int:
        return len(self._grid.cells)

    @property
    def passed(self) -> bool:
        """Whether every cell has passed."""
        return self.verdict == "passed"

    def to_dict(self) -> dict[str, Any]:
        """The grid as plain data.

        Returns:
            The content of comparison.json, as the manual's page on formats describes it.
        """
        cells = [
            {"task": task, "policy": policy, "folder": folder_of((task, policy))}
            | {"verdict": one.verdict, "certificate": one.to_dict()}
            for (task, policy), one in self.items()
        ]
        outcome = {"verdict": self.verdict, "passed": self.passed, "delta": self.delta}
        names = {"tasks": [*self.tasks], "policies": [*self.policies]}
        return {"format": storage.FORMAT, **outcome, **names, "cells": cells}

    def junit(self, path: str | os.PathLike[str]) -> Path:
        """Write a JUnit XML file with a test suite for each cell, as `Certificate.junit` does.

        Args:
            path: The file.

        Returns:
            The path written.

        Raises:
            InputError: It cannot be written, or holds something else than a JUnit file.
        """
        suites = [(name_of(cell), junit.cases_of(one)) for cell, one in self.items()]
        return junit.write(path, suites)

    def __repr__(self) -> str:
        return self._grid.as_text()


@running_files_once()
def compare(
    tasks: Mapping[str, Task | str],
    policies: Mapping[str, Any],
    properties: Texts | None = None,
    episodes: int | None = None,
    delta: float = DEFAULT_DELTA,
    *,
    epsilon: float | None = None,
    until_decided: bool = False,
    output: str | os.PathLike[str] | None = None,
    workers: Workers = None,
    plain_loop: bool = False,
) -> Comparison:
    """Certify every policy on every task, so that the best cell may be chosen afterwards.

    Each cell gets an equal share of delta (Bonferroni's correction), and its own fresh seeds.

    Args:
        tasks: By name, whatever `certify` takes as a task.
        policies: By name, whatever `certify` takes as a policy.
        properties: As in `certify`. Default: each task's own.
        episodes: For each cell, as in `certify`.
        delta: The chance that any claim of any cell is wrong.
        epsilon: As in `certify`.
        until_decided: Stop each cell as soon as its requirements are decided.
        output: A folder for comparison.json, report.html with its heat maps, and a folder for each
            cell. The same call resumes there, and keeps the cells that are finished.
        workers: A number of processes, or an Executor, for one cell after another.
        plain_loop: As in `certify`.

    Returns:
        The certificates, by the names of their task and their policy.

    Raises:
        InputError: An argument cannot be used, there are over 256 cells, an episode breaks its
            task's declarations, or `output` holds cells of another call, task or policy.
        RunError: An environment or a worker process gave up.

    Examples:
        >>> import vae_mdp
        >>> policies = {"trained": "mountaincar", "idle": lambda obs: [1] * len(obs)}
        >>> grid = vae_mdp.compare({"hill": "mountaincar"}, policies, 'P>=0.5 [F "goal"]', 20)
        >>> grid["hill", "trained"].passed, grid.passed
        (True, False)
    """
    count = len(_checked_names("tasks", tasks)) * len(_checked_names("policies", policies))
    if count > MAX_CELLS:
        raise InputError(f"{count:,} cells are past the limit of {MAX_CELLS}")
    delta = checked("delta", delta, float, f"[{count * 1e-12:g}, 1)")
    workers = checked_workers(workers, plain_loop)
    store = None if output is None else _output_store(output)
    found, plans = {}, {}
    properties = (
        None if properties is None else distinct_texts(properties)
    )  # It may be an iterator.
    for name, given in tasks.items():
        with _naming(f"the task {name!r}"):
            found[name] = task = find_task(given)
            texts = task.properties if properties is None else properties
            parsed = parse_all(texts, signature_of(task))
            plans[name] = Plan.of(parsed, episodes, epsilon, delta / count, until_decided)
    jobs = [
        _Job((name, other), tasks[name], found[name], policy, plans[name], store)
        for name in tasks
        for other, policy in policies.items()
    ]
    with sigterm_interrupts():
        for job in jobs:
            job.try_out()
        with store.locked() if store else contextlib.nullcontext():
            if store:
                _resume(store, jobs)
            cells = {}
            for number, job in enumerate(jobs, 1):
                kept = ", finished earlier" if job.finished else ""
                print(f"Cell {number} of {count}: {name_of(job.cell)}{kept}", file=sys.stderr)
                cells[job.cell] = job.certificate(workers, plain_loop)
            grid = Grid(cells, delta)
            if store:
                _publish(store, grid)
    return Comparison(grid)


def folder_of(cell: Cell) -> str:
    """A cell's folder within the output. Its name is short, portable, and no other cell's."""
    words = ("-".join(re.findall("[a-z0-9]+", name.lower()))[:30] for name in cell)
    digest = hashlib.sha256(json.dumps(cell).encode()).hexdigest()[:12]
    return f"{CELLS}/{'_'.join(filter(None, [*words, digest]))}"


@dataclass
class _Job:
    """One cell's work. Its policy is loaded only while it is needed, since there may be many."""

    cell: Cell
    given_task: Task | str
    task: Task
    given_policy: Any
    plan: Plan
    grid_store: Store | None
    finished: Certificate | None = None

    def __post_init__(self) -> None:
        self.store = self.grid_store and Store(self.grid_store.path / folder_of(self.cell))

    def try_out(self) -> None:
        """Load the policy and play one episode, which also tells this cell from a changed one."""
        with _naming(name_of(self.cell)):
            policy = policy_for(self.given_policy, self.task)
            with contextlib.closing(Runner(self.task, policy)) as runner:
                self.trial, self.edition = measures(runner.first)[0].tolist(), edition_of(runner)
        self.identity = storage.as_json(
            {
                "policy": [policy.description, policy.sha256],
                "environment": str(origin_of(self.task)),
                "signature": signature_of(self.task).to_dict(),
                "settings": playing_settings(self.task),
            }
        )

    @property
    def request(self) -> dict[str, Any]:
        """What is asked of this cell, as plain data."""
        plan = self.plan
        texts = [one.text for one in plan.properties]
        budget = {name: vars(plan)[name] for name in ("episodes", "delta", "until_decided")}
        return {"properties": texts, **budget}

    def take_over(self, earlier: Mapping[str, Any]) -> None:
        """Keep the cell's certificate, if it has a valid one. Refuse it if the cell has changed."""
        assert self.store
        with _naming(name_of(self.cell)):
            if not (found := self.store.latest()) or found.void:
                return
            asked = found.delta, [*found.properties], bool(found.until_decided)
            if asked != (self.plan.delta, self.request["properties"], self.plan.until_decided):
                raise InputError(f"{self.store.path} holds a certificate of another call")
            changed = [name for name, now in self.identity.items() if earlier.get(name) != now]
            if changed or not self._plays_as_before(found, earlier):
                raise InputError(
                    "it is no longer the task and the policy that were certified: its "
                    f"{(changed or ['episodes'])[0]} changed. Choose another output, or delete "
                    f"{self.store.path}"
                )
        self.finished = found

    def certificate(self, workers: Workers, plain_loop: bool) -> Certificate:
        """The cell's certificate, which is made now unless it is finished."""
        with _naming(name_of(self.cell)):
            if not (store := self.store):
                subject = self._subject()
                return certification.certify(
                    subject, self.plan, Attempt.unrecorded, workers, plain_loop
                )
            with store.locked():
                made = self.finished or store.add(
                    certification.certify(
                        self._subject(), self.plan, store.reserve, workers, plain_loop
                    )
                )
                if not (self.finished and store.has(REPORT)):
                    given = store.path, self.given_task, self.given_policy
                    flags = replay_command.flags_for_policy(*given)
                    write_report(made, store, flags, name_of(self.cell))
        return made

    def _subject(self) -> Subject:
        policy = policy_for(self.given_policy, self.task)
        if [policy.description, policy.sha256] != self.identity["policy"]:
            raise InputError("the policy changed while the cells before it were played")
        return Subject(self.task, policy)

    def _plays_as_before(self, certificate: Certificate, earlier: Mapping[str, Any]) -> bool:
        is_fixed = bool(certificate.independence and certificate.independence.replayable)
        if is_fixed and not np.allclose(self.trial, earlier["trial"], rtol=1e-6):
            return False
        same = functools.partial(
            replaying.reproduces, self.task, self._subject().policy, certificate
        )
        if earlier["edition"] != self.edition:  # An edit may change only rare episodes.
            return is_fixed and same(seconds=math.inf)
        return same(int(certificate.episodes * _SHARE_PLAYED_AGAIN) + 1 if is_fixed else None)


def _resume(store: Store, jobs: list[_Job]) -> None:
    """Take over the cells that are finished, and record what every cell is before it is played."""
    asked = {folder_of(job.cell): job.request for job in jobs}
    if store.has(REQUEST):
        with storage.reading(store.path / REQUEST) as (earlier, _):
            layouts.check_data(earlier, {"asked": dict, "cells": dict})
            for name in earlier["asked"]:
                layouts.check_data(earlier["cells"][name], {"trial": [int | float], "edition": str})
        if earlier["asked"] == asked:
            for job in jobs:
                job.take_over(earlier["cells"][folder_of(job.cell)])
        elif any(store.path.glob(f"{CELLS}/*/{LATEST}")):
            raise InputError(
                f"{store.path} holds a comparison with other names, properties, episodes or delta, "
                "and one delta cannot cover both. Choose another output"
            )
    cells = {
        folder_of(job.cell): {**job.identity, "trial": job.trial, "edition": job.edition}
        for job in jobs
    }
    storage.write_json(store.path / REQUEST, {"asked": asked, "cells": cells})
    for name in (RESULT, REPORT):  # If this call fails, no older verdict may stand for it.
        (store.path / name).unlink(missing_ok=True)


def _publish(store: Store, grid: Grid) -> None:
    from vae_mdp.report.page import render_grid

    storage.write_json(store.path / RESULT, Comparison(grid).to_dict())
    links = {cell: f"{folder_of(cell)}/{REPORT}" for cell in grid.cells}
    storage.write_text(store.path / REPORT, render_grid(grid, links))


def _output_store(output: str | os.PathLike[str]) -> Store:
    """The store for this output. It is refused if that would replace a file of another's."""
    store = Store(checked_path("output", output), "output")
    if store.path.is_file():
        raise InputError(f"the output {store.path} is a file, and a folder is needed")
    taken = ("run.json", ATTEMPTS, *(() if store.has(REQUEST) else (RESULT, REPORT, CELLS)))
    for name in filter(store.has, taken):
        raise InputError(f"{store.path / name} is not from a comparison. Choose another output.")
    return store


def _checked_names(argument: str, named: Any) -> Mapping[str, Any]:
    if not (isinstance(named, Mapping) and named):
        raise InputError(f"{argument} must be a dict by name, with at least one entry")
    for name in named:
        if not (isinstance(name, str) and name.strip() and len(name) <= MAX_NAME_LENGTH):
            raise InputError(
                f"a name in {argument} must be a text of 1 to {MAX_NAME_LENGTH} characters, "
                f"not {name!r:.80}"
            )
    return named


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        kind = InputError if isinstance(error, InputError) else RunError
        raise kind(f"{name}: {error}") from error.__cause__
