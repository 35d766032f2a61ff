"""Shields for MuJoCo's robots, with default settings. The same command resumes.

python -m benchmarks.legged_shields --agents rl-trained-agents --seeds 0 1 2
"""

import argparse
import functools
import shutil
from pathlib import Path

import vae_mdp
from benchmarks import legged
from benchmarks.harness import RUNS, Row, measured, print_table, remembered

HOPPER, WALKER = legged.task_of("Hopper", 0.15), legged.task_of("Walker2d", 0.2)
TASKS = {"Hopper": ("HOPPER", HOPPER), "Walker2d": ("WALKER", WALKER)}


def shield_row(robot: str, seed: int, agents: Path, *options: str) -> Row:
    """The certificate of the command's shield, with what the whole command cost."""
    (variable, task), path = TASKS[robot], RUNS / "legged" / f"{robot}-{seed}"
    agent, text = legged.agent_of(robot, agents), task.properties[0]
    shutil.rmtree(path, ignore_errors=True)  # A resumed search would look too fast.
    # A shield reads nothing of the run's latent model, so that is as small as can be.
    vae_mdp.abstract(task, agent, path, seed, episodes=2, workers=1, fitting_episodes=2)
    flags = f"--run_dir={path}", f"--task={__file__}:{variable}", f"--teacher={agent}"
    cost = measured("shield", *flags, f"--property={text}", *options)
    shield = vae_mdp.load(path).shields[-1]
    claim, gain, record = (
        shield.certificate.properties[text],
        shield.certificate.return_.difference,
        shield.to_dict(),
    )
    assert claim.difference and gain
    return {
        **cost,
        "episodes": shield.certificate.episodes,
        "before": 1 - claim.difference.baseline,
        "after": 1 - claim.estimate,
        "upper": 1 - claim.lower,
        "return_before": gain.baseline,
        "return_after": gain.baseline + gain.estimate,
        "overridden": record["overridden"],
        "kind": record["candidates"][record["chosen"]]["kind"],
    }


def main() -> None:
    """Work out the missing rows."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=Path, required=True, help="The folder of the agents.")
    parser.add_argument("--robots", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--episodes", type=int, help="For each certificate. Default: the command's."
    )
    options, rows = parser.parse_args(), []
    flags = [
        f"--{name}={value}" for name in ("workers", "episodes") if (value := vars(options)[name])
    ]
    cells = ["{kind}", "{episodes}", "{before:.1%} to {after:.1%}", "{upper:.1%}"]
    cells += ["{return_before:,.0f} to {return_after:,.0f}", "{overridden:.1%}"]
    cells += ["{seconds:.0f}", "{cpu:.0f}", "{gigabytes:.2f}"]
    for robot, seed in ((robot, seed) for robot in options.robots for seed in options.seeds):
        work = functools.partial(shield_row, robot, seed, options.agents, *flags)
        row = remembered(f"legged/{robot}-{seed}", work)
        rows.append([robot, str(seed), *(cell.format(**row) for cell in cells)])
    header = ["Robot", "Seed", "Kind", "Episodes", "Falls", "Certified at most", "Return"]
    print_table([*header, "Overridden", "Seconds", "CPU seconds", "GB"], rows)


if __name__ == "__main__":
    main()
