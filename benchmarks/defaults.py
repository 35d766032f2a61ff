"""The default config, with no per-task setting, on the five tasks."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import TASKS, print_table, trained


def cells(task: str) -> list[str]:
    row = trained(f"default/{task}", f"--task={task}", "--episodes=1")
    returns = (f"{row[who]:.1f}" for who in ("random", "teacher", "controller"))
    model = f"{row['transition_loss']:.2f}", f"{row['states']:,}"
    return [task, *returns, f"{row['recovered']:.1%}", *model]


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        header = ["Task", "Random", "Teacher", "Controller", "Recovered", "L_P", "States"]
        print_table(header, reversed(list(pool.map(cells, reversed(TASKS)))))
