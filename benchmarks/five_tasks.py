"""The tuned configs on seeds 0 to 4, beside a decision tree."""

import functools
import sys

import numpy as np

from benchmarks.harness import TASKS, Row, print_table, remembered, tuned
from benchmarks.tree import rival_of

SEEDS = range(5)
_OURS = {
    "Teacher": ("teacher", ".1f"),
    "Controller": ("controller", ".1f"),
    "Gap": ("gap", "+.1f"),
    "L_P": ("transition_loss", ".3f"),
    "States": ("states", ",.0f"),
    "Value error": ("latent", ".2f"),
    "Lookup error": ("label_lookup", ".2f"),
}
_TREE = {
    "Tree return": ("tree_return", ".1f"),
    "Tree L_P": ("tree_transition_loss", ".3f"),
    "Tree value error": ("tree_value_error", ".2f"),
}


def main(tasks: list[str]) -> None:
    made = {(task, seed): tuned(task, seed) for seed in SEEDS for task in tasks}
    runs = {}
    for (task, seed), (folder, row) in made.items():
        tree = remembered(f"tree/{task}-{seed}", functools.partial(rival_of, folder))
        runs[task, seed] = {**row, "gap": row["controller"] - row["teacher"], **tree}
    columns = _OURS | _TREE
    print_table(
        ["Task", "Seed", *columns],
        (
            [task, seed, *(format(row[key], style) for key, style in columns.values())]
            for task in tasks
            for seed, row in _with_median([runs[task, seed] for seed in SEEDS]).items()
        ),
    )
    print(f"The worst seed recovers {min(row['recovered'] for row in runs.values()):.1%}.")


def _with_median(rows: list[Row]) -> dict[str, Row]:
    median = {key: np.median([row[key] for row in rows]) for key in rows[0]}
    return {**dict(zip(map(str, SEEDS), rows, strict=True)), "**median**": median}


if __name__ == "__main__":
    main(sys.argv[1:] or list(TASKS))
