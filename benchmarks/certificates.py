"""Times seed 0 of each tuned config, and certifies 10,000 episodes. Run it on an idle machine."""

import functools

from benchmarks.harness import TASKS, Row, measured, print_table, remembered, tuned
from vae_mdp import Certificate
from vae_mdp.pac.wording import at_least, at_most
from vae_mdp.runs.folder import RunFolder


def certified(task: str, episodes: int) -> Row:
    def certify(folder: RunFolder) -> Row:
        cost = measured("certify", f"--run_dir={folder.path}", f"--episodes={episodes}")
        return {**cost, **Certificate.load(folder.path).to_dict()}

    folder, run = tuned(task, 0)
    row = remembered(f"certificates/{task}-{episodes}", functools.partial(certify, folder))
    return {**row, "distance": run["teacher"] - run["random"], "run": run}


def _interval(claim: Row) -> str:
    return f"{at_least(claim['lower'], 5)} to {at_most(claim['upper'], 5)}"


def _behaviour(task: str, row: Row) -> list[str]:
    width = (row["return"]["upper"] - row["return"]["lower"]) / row["distance"]
    claims = "<br>".join(f"`{k}` {_interval(v)}" for k, v in row["properties"].items())
    return [task, _interval(row["return"]), f"{width:.1%}", claims]


def _cost(task: str, row: Row) -> list[str]:
    run = row["run"]
    return [task, f"{run['seconds']:.0f}", f"{run['gigabytes']:.2f}", f"{row['seconds']:.0f}"]


def _fit(task: str, row: Row) -> list[str]:
    paper, reach = row["paper_bounds"], [c["value_gap"] for c in row["properties"].values()]
    claims = [
        *(row["transition_loss"], max(reach, key=lambda claim: claim["upper"])),
        *(paper["reachability_gap"], row["value_gap"], paper["return_gap"], row["support_graph"]),
    ]
    return [task, *(at_most(claim["upper"], 3) for claim in claims)]


def main() -> None:
    rows = {task: certified(task, 10_000) for task in TASKS}
    header = ["Task", "Mean return", "Width", "Properties"]
    print_table(header, [_behaviour(*item) for item in rows.items()])
    header = ["Task", "L_P", "Reachability gap", "The paper's", "Return gap", "The paper's"]
    print_table([*header, "Leaves the graph"], [_fit(*item) for item in rows.items()])
    header = ["Task", "A whole run: seconds", "GB", "Certifying 10,000 episodes: seconds"]
    print_table(header, [_cost(*item) for item in rows.items()])


if __name__ == "__main__":
    main()
