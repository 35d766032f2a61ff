"""Steps per second of a CartPole certificate, beside a bare loop. Run it on an idle machine.

With the argument `long` it also certifies each seed's safety at 0.99999, on every core.
"""

import dataclasses
import sys
import time
from typing import Any

import gym
import gymnasium

import vae_mdp
from benchmarks.five_tasks import SEEDS
from benchmarks.harness import measured, print_table, tuned
from vae_mdp.pac.wording import between
from vae_mdp.tasks.builtin import TASKS

_REQUIRED = 'P>=0.99999 [G "safe_position" & "safe_angle"]'
_EPISODES_FOR_IT = 670_000


def _vector_cartpole(copies: int) -> Any:
    return gymnasium.make_vec("CartPole-v1", copies, "vector_entry_point")


vector_task = dataclasses.replace(TASKS["cartpole"], vector_env=_vector_cartpole)


def bare_rate(steps: int = 1_000_000) -> float:
    """The environment alone, under a rule that keeps the pole up."""
    env = gym.make("CartPole-v0")
    observation, started = env.reset(seed=0), time.perf_counter()
    for _ in range(steps):
        observation, _, done, _ = env.step(int(observation[2] > -observation[3]))
        if done:
            observation = env.reset()
    return steps / (time.perf_counter() - started)


def certifying_rate(task: vae_mdp.Task, episodes: int) -> float:
    """The whole call on one core: the audit, the episodes, the claims and the files."""
    folder, _ = tuned("cartpole", 0)
    run, started = vae_mdp.load(folder.path, task), time.perf_counter()
    return run.certify(episodes=episodes, workers=1).steps / (time.perf_counter() - started)


def long_certificates() -> None:
    """Print the verdicts at 0.99999, after that of a shorter certificate to compare the memory."""
    flags = f"--task={__file__}:vector_task", f"--property={_REQUIRED}"
    rows = []
    for seed, episodes in [(0, _EPISODES_FOR_IT // 5), *((s, _EPISODES_FOR_IT) for s in SEEDS)]:
        folder, _ = tuned("cartpole", seed)
        cost = measured("certify", f"--run_dir={folder.path}", *flags, f"--episodes={episodes}")
        claim = vae_mdp.Certificate.load(folder.path).properties[_REQUIRED]
        figures = f"{cost['seconds']:.0f}", f"{cost['gigabytes']:.2f}"
        rows.append([str(seed), f"{episodes:,}", str(claim.verdict), between(claim), *figures])
    print_table(["Seed", "Episodes", "Verdict", "Probability", "Seconds", "GB"], rows)


def main(arguments: list[str]) -> None:
    rates = {
        "A bare loop": bare_rate(),
        "Certifying 10,000 episodes": certifying_rate(TASKS["cartpole"], 10_000),
        "Certifying 100,000 with `vector_env`": certifying_rate(vector_task, 100_000),
    }
    bare = rates["A bare loop"]
    rows = [[name, f"{rate:,.0f}", f"{rate / bare:.2f}"] for name, rate in rates.items()]
    print_table(["On one core", "Steps/s", "Times the bare loop"], rows)
    if "long" in arguments:
        long_certificates()


if __name__ == "__main__":
    main(sys.argv[1:])
