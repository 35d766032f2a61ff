"""Default settings on MuJoCo's robots. The same command resumes.

python -m benchmarks.robots --agents rl-trained-agents --seeds 0 1 2

Each row is one `vae-mdp train`, so run it on an idle machine. The returns and falls are those of
its certificate, in which the controller and the teacher play the same fresh episodes.
"""

import argparse
from pathlib import Path

import vae_mdp
from benchmarks import legged
from benchmarks.harness import RUNS, cost_of_training, print_table
from vae_mdp.runs.folder import RunFolder

AGENTS = {**legged.AGENTS, "HalfCheetah": "sac-HalfCheetah-v3/HalfCheetah-v3.zip"}
_FALLS = 'P=? [F "fell"]'
_HEADER = ["Robot", "Seed", "Action", "Episodes", "Teacher", "Controller", "Share"]
_HEADER += ["Teacher's falls", "Controller's falls", "Minutes", "CPU minutes", "GB"]


def _task(robot: str) -> vae_mdp.Task:
    return vae_mdp.Task(
        f"{robot}-v4",
        events={"fell": lambda step: step.terminated},
        reward_range=(-20, 25),
        properties=[_FALLS],
        clip_actions=True,
    )


Hopper, Walker2d, HalfCheetah = map(_task, ("Hopper", "Walker2d", "HalfCheetah"))


def cells(agents: Path, robot: str, seed: int, brief: bool) -> list[str]:
    """One row. A run that is there already is not made again, whether it is brief or whole."""
    name = f"robots/{robot}/seed{seed}"
    flags = [f"--task={__file__}:{robot}", f"--teacher={agents / AGENTS[robot]}", f"--seed={seed}"]
    flags += ["--controller_only", "--episodes=400", "--workers=1"] if brief else []
    cost, folder = cost_of_training(name, *flags), RunFolder(RUNS / name)
    certificate = folder.latest()
    assert certificate
    claims = certificate.to_dict()
    (teacher, own), falls = (
        (claim["estimate"] - claim["difference"]["estimate"], claim["estimate"])
        for claim in (claims["return"], claims["properties"][_FALLS])
    )
    return [
        *(robot, str(seed), "affine" if folder.policy.gain else "constant"),
        f"{certificate.episodes:,}",
        *(f"{teacher:,.0f}", f"{own:,.0f}", f"{own / teacher:.1%}"),
        *(f"{share:.1%}" for share in falls),
        *(f"{cost[key] / 60:.1f}" for key in ("seconds", "cpu")),
        f"{cost['gigabytes']:.1f}",
    ]


def main() -> None:
    """Work out the missing rows."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=Path, required=True, help="The folder of the agents.")
    parser.add_argument("--robots", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--brief",
        action="store_true",
        help="The same controller, with no latent model and a certificate of 400 episodes.",
    )
    asked = parser.parse_args()
    runs = ((robot, seed) for robot in asked.robots for seed in asked.seeds)
    print_table(_HEADER, [cells(asked.agents, *run, asked.brief) for run in runs])


if __name__ == "__main__":
    main()
