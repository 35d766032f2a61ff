"""Takes one ingredient at a time out of two tuned recipes."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import print_table, trained

TASKS = ("mountaincar", "pendulum")
REMOVALS = {
    "nothing": [],
    "relabelling": ["--relabel=0"],
    "term weights": ["--action_weight=1", "--state_weight=1", "--reward_weight=1"],
    "standardisation": ["--standardize=false"],
    "value term": ["--value_weight=0"],
    "penalties": ["--indecision_weight=0", "--surprise_weight=0"],
}


def cell(task: str, removed: str) -> str:
    flags = [f"--config={task}", "--replay=local", "--episodes=1", *REMOVALS[removed]]
    row = trained(f"ablation/{task}-{removed}", *flags)
    return f"{row['controller']:.1f} / {row['transition_loss']:.2f} / {row['latent']:.1f}"


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        cells = {name: pool.map(cell, TASKS, [name] * len(TASKS)) for name in REMOVALS}
        header = ["Removed", *(f"{task}: return / L_P / value error" for task in TASKS)]
        print_table(header, [[name, *row] for name, row in cells.items()])
