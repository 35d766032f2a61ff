"""Default settings on MuJoCo's robots: `python -m benchmarks.robots FOLDER [ROBOT ...]`.

FOLDER has the agents, laid out as rl-trained-agents' is. Each of three seeds is one whole
`vae-mdp train`, so run it on an idle machine. The returns and falls are those of its certificate,
in which the controller and the teacher play the same 1,000 fresh episodes.
"""

import sys
from pathlib import Path

import vae_mdp
from benchmarks import legged
from benchmarks.harness import RUNS, print_table, trained
from vae_mdp.runs.folder import RunFolder

AGENTS = {**legged.AGENTS, "HalfCheetah": "sac-HalfCheetah-v3/HalfCheetah-v3.zip"}
SEEDS = range(3)
_FALLS = 'P=? [F "fell"]'
_HEADER = ["Robot", "Seed", "Action", "Teacher", "Controller", "Share", "Teacher's falls"]
_HEADER += ["Controller's falls", "States", "Minutes"]


def _task(robot: str) -> vae_mdp.Task:
    return vae_mdp.Task(
        f"{robot}-v4",
        events={"fell": lambda step: step.terminated},
        reward_range=(-20, 25),
        properties=[_FALLS],
        clip_actions=True,
    )


Hopper, Walker2d, HalfCheetah = map(_task, ("Hopper", "Walker2d", "HalfCheetah"))


def cells(agents: Path, robot: str, seed: int) -> list[str]:
    name = f"robots/{robot}/seed{seed}"
    flags = f"--task={__file__}:{robot}", f"--teacher={agents / AGENTS[robot]}", f"--seed={seed}"
    row, folder = trained(name, *flags), RunFolder(RUNS / name)
    certificate = folder.latest()
    assert certificate
    claims = certificate.to_dict()
    (teacher, own), falls = (
        (claim["estimate"] - claim["difference"]["estimate"], claim["estimate"])
        for claim in (claims["return"], claims["properties"][_FALLS])
    )
    return [
        *(robot, str(seed), "affine" if folder.policy.gain else "constant"),
        *(f"{teacher:,.0f}", f"{own:,.0f}", f"{own / teacher:.1%}"),
        *(f"{share:.1%}" for share in falls),
        *(f"{row['states']:,}", f"{row['seconds'] / 60:.1f}"),
    ]


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(AGENTS):
        sys.exit(__doc__)
    asked = sys.argv[2:] or AGENTS
    print_table(_HEADER, [cells(Path(sys.argv[1]), one, seed) for one in asked for seed in SEEDS])
