"""The tables of docs/search.md. It resumes.

python -m benchmarks.search ledge queue braking
python -m benchmarks.search hopper --agents=rl-trained-agents
"""

import argparse
import contextlib
import functools
import time
from typing import Any
from unittest import mock

import vae_mdp
from benchmarks import legged, noisy, rare
from benchmarks.harness import RUNS, Row, print_table, remembered
from vae_mdp.pac.examples import example_of
from vae_mdp.runs.policies import policy_for
from vae_mdp.runs.search import Search
from vae_mdp.runs.searching import SearchRequest, make_search
from vae_mdp.runs.store import Store
from vae_mdp.safety.search.course import FailureSearch

TOYS: dict[str, tuple[vae_mdp.Task, Any, Any]] = {
    "ledge": (noisy.ledge, rare.careful, rare.ledge_rate),
    "queue": (rare.queue_task(15), rare.idle, functools.partial(rare.queue_rate, 15)),
    "braking": (rare.braking_task(6.1), rare.brake, functools.partial(rare.braking_rate, 6.1)),
}


class FoundError(Exception):
    """Ends a search at its first failure."""


def searched(name: str, task: vae_mdp.Task, policy: Any, episodes: int, seed: int) -> Row:
    """Search in a folder with no stored risk, so that the provoked episodes count."""
    store, started = Store(RUNS / name), time.process_time()
    request = SearchRequest.of(task, policy_for(policy, task), task.properties[0], episodes)
    with store.locked():
        found = make_search(
            store, request, seed, 1, functools.partial(example_of, codes=None), True
        )
    return Search(found).to_dict() | {"seconds": time.process_time() - started}


def until_the_first(name: str, task: vae_mdp.Task, policy: Any, episodes: int, seed: int) -> Row:
    """Like `searched`, but it stops once a failure has been played again in the plain loop."""
    note, row = FailureSearch._note, dict[str, Any]()

    def noting(search: FailureSearch, *arguments: Any) -> None:
        note(search, *arguments)
        if search.found:
            search._keep(1)
            failure, step = search.failures[0]
            row.update(
                first_found_after=search.first_found,
                failures=[{"seed": failure["seed"], "step": step}],
            )
            raise FoundError

    with mock.patch.object(FailureSearch, "_note", noting), contextlib.suppress(FoundError):
        return searched(name, task, policy, episodes, seed)
    return row


def main() -> None:
    """Print a row for each task and seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=[*TOYS, "hopper"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--agents", help="A folder that is laid out as rl-trained-agents' is.")
    options, rows = parser.parse_args(), []
    for name in options.tasks:
        for seed in options.seeds:
            key = f"search-{name}-{seed}"
            if name == "hopper":
                given = legged.task_of("Hopper", 0.05), legged.agent_of("Hopper", options.agents)
                row = remembered(key, functools.partial(until_the_first, key, *given, 2000, seed))
                figures = ["unknown", "", "", ""]
            else:
                task, policy, rate = TOYS[name]
                truth = remembered(f"search-{name}", lambda: {"rate": rate()})["rate"]  # noqa: B023
                row = remembered(key, functools.partial(searched, key, task, policy, 10_000, seed))
                spread = f"{min(row['estimates']):.1e} to {max(row['estimates']):.1e}"
                figures = [
                    f"{truth:.1e}",
                    f"{row['estimate']:.1e}",
                    spread,
                    f"{row['seconds']:.0f}",
                ]
            rows.append([name, str(seed), str(row["first_found_after"]), *figures])
    header = "Task", "Seed", "First failure after", "True rate", "Estimate", "Repeats", "CPU s"
    print_table(header, rows)


if __name__ == "__main__":
    main()
