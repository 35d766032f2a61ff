"""How often Taxi's default controller fails to deliver, beside its teacher. The study resumes."""

import argparse
import functools
from typing import Any

import vae_mdp
from benchmarks import taxi
from benchmarks.harness import RUNS, Row, print_table, remembered

# The stages after training do not change the controller.
SHORT: dict[str, Any] = {"controller_only": True, "episodes": 20, "replay": "local"}


def failures(seed: int, keep_properties: bool) -> Row:
    """Train one controller, and play it and its teacher on the same fresh episodes."""
    task, teacher = taxi.task, taxi.optimal_actions().take
    path = RUNS / "kept" / f"taxi-{seed}-{keep_properties}"
    run = vae_mdp.distill(task, teacher, path, seed=seed, keep_properties=keep_properties, **SHORT)
    certificate = vae_mdp.certify(task, run.controller, episodes=2000, baseline=teacher)
    claim, gain = certificate.properties[task.properties[0]], certificate.return_.difference
    assert claim.difference and gain
    return {
        "teacher": 1 - claim.difference.baseline,
        "controller": 1 - claim.estimate,
        "teacher_return": gain.baseline,
        "controller_return": gain.baseline + gain.estimate,
    }


def main() -> None:
    """Work out the missing rows and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--return_alone", action="store_true", help="Turn keep_properties off.")
    options, rows = parser.parse_args(), []
    for seed in options.seeds:
        keep = not options.return_alone
        row = remembered(f"kept/taxi-{seed}-{keep}", functools.partial(failures, seed, keep))
        cells = "{teacher:.2%} {controller:.2%} {teacher_return:.1f} {controller_return:.1f}"
        rows.append([str(seed), *cells.format(**row).split()])
    header = ["Seed", "Teacher fails", "Controller fails", "Teacher's return"]
    print_table([*header, "Controller's return"], rows)


if __name__ == "__main__":
    main()
