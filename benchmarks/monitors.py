"""A monitor's two rates on a legged robot with noisy motors: the table of docs/monitors.md."""

import argparse
import functools
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import legged
from benchmarks.harness import RUNS, Row, print_table, remembered
from vae_mdp.pac.plan import DEFAULT_DELTA
from vae_mdp.pac.wording import at_least, at_most
from vae_mdp.runs.monitor import Monitor
from vae_mdp.runs.monitoring import MonitorStore, goal_of
from vae_mdp.runs.policies import policy_for
from vae_mdp.tasks.task import signature_of


def monitor_row(options: argparse.Namespace, seed: int, name: str) -> Row:
    """What `run.monitor` gives in a run with this seed. It needs no latent model."""
    task, started = legged.task_of(options.robot, options.noise), time.process_time()
    policy = policy_for(legged.agent_of(options.robot, options.agents), task)
    budgets = options.training_episodes, options.episodes, DEFAULT_DELTA
    goal = goal_of(signature_of(task), task.properties[0], options.lead, 0.05, *budgets)
    store = MonitorStore(RUNS / name)
    with store.locked():
        monitor = Monitor(store.make(task, policy, goal, seed, workers=1))
    print(monitor, flush=True)
    return {**monitor.to_dict(), "cpu": time.process_time() - started}


def main() -> None:
    """Work out the missing rows."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", type=Path, help="A folder that is laid out as legged.py says.")
    parser.add_argument("--robot", choices=list(legged.AGENTS), default="Walker2d")
    parser.add_argument("--noise", type=float, default=0.12)
    parser.add_argument("--lead", type=int, default=15)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--training_episodes", type=int)
    parser.add_argument("--episodes", type=int)
    options, rows = parser.parse_args(), []
    for seed in options.seeds:
        sizes = f"{options.training_episodes}-{options.episodes}"
        name = f"monitors/{options.robot}-{options.noise}-{options.lead}-{sizes}-{seed}"
        row = remembered(name, functools.partial(monitor_row, options, seed, name))
        recall, wrong, counts = row["recall"], row["false_alarms"], "{count} of {episodes}"
        cells = [counts.format(**recall), f"{at_least(100 * recall['lower'], 3)}%"]
        cells += [counts.format(**wrong), f"{at_most(100 * wrong['upper'], 2)}%"]
        ahead = ", ".join(map(str, row["steps_ahead"]))
        rows.append([str(seed), *cells, ahead, f"{row['cpu']:.0f}"])
    header = ["Seed", "Announced", "At least", "False alarms", "At most", "Steps ahead", "CPU s"]
    print_table(header, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
