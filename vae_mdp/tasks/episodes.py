"""Runs whole episodes, each from its own seed, in batches."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.tasks.environments import EnvironmentBatch
from vae_mdp.tasks.task import Signature, Task, factory_of, signature_of

# Observation rows, and numbers in [0, 1) from each episode's own stream -> action rows.
Actor = Callable[[np.ndarray, np.ndarray], np.ndarray]

UNSEEDED = (
    "the environment has randomness or memory that reset(seed) does not set, so counterexamples "
    "cannot be replayed. If that makes episodes depend on each other, as a generator seeded in "
    "the constructor does, the guarantees are void"
)

_MOST_ENVIRONMENTS = 64
_MOST_BUFFERED_NUMBERS = 8_000_000
_TWINS = 16


@dataclass(frozen=True)
class Episode:
    seed: int
    observations: np.ndarray  # [T + 1, observation size]
    actions: np.ndarray  # [T, action size]
    rewards: np.ndarray  # [T]
    uniforms: np.ndarray  # [T, action size]: the actor's random numbers
    terminal: bool  # Ended by the environment, and not by reaching the horizon.


def run_episodes(task: Task, actor: Actor, seeds: Sequence[int]) -> Iterator[Episode]:
    """Yields one episode per seed in the order of the seeds, not in order of finishing."""
    signature = signature_of(task)
    width = _width(signature, len(seeds))
    with contextlib.closing(EnvironmentBatch(factory_of(task), width)) as environments:
        for first in range(0, len(seeds), width):
            yield from _run_together(environments, signature, actor, seeds[first : first + width])


def seed_fixes_episode(task: Task, actor: Actor, seed: int) -> bool:
    """Whether one seed gives one episode, in new environments and after more and more use."""
    signature = signature_of(task)
    seeds = [seed] * _width(signature, _TWINS)
    with contextlib.closing(EnvironmentBatch(factory_of(task), len(seeds))) as environments:
        episodes = list(_run_together(environments, signature, actor, seeds))
        # Generators seeded in the constructor move in step, until they have been drawn unequally.
        for slot in range(1, len(seeds)):
            environments.reset(range(slot, len(seeds)), seeds[slot:])
        episodes += _run_together(environments, signature, actor, seeds)
    first, *others = (np.append(episode.observations, episode.rewards) for episode in episodes)
    return all(other.shape == first.shape and np.allclose(other, first) for other in others)


def random_actor(task: Task) -> Actor:
    actions = signature_of(task).actions
    return lambda _, uniforms: actions.from_uniform(uniforms)


def episode_returns(task: Task, actor: Actor, seeds: Sequence[int]) -> np.ndarray:
    return np.array([episode.rewards.sum() for episode in run_episodes(task, actor, seeds)])


def past_horizon(horizon: int) -> InputError:
    return InputError(
        f"an episode ran past the horizon of {horizon} steps: raise the task's horizon, or "
        f"end episodes there with the TimeLimit(env, {horizon}) wrapper"
    )


def check_rewards(rewards: np.ndarray, signature: Signature) -> None:
    low, high = signature.reward_range
    # A float32 reward of 0.1 is slightly more than a declared 0.1.
    slack = 1e-6 * signature.reward_scale
    outside = rewards[(rewards < low - slack) | (rewards > high + slack)]
    if outside.size:
        raise InputError(
            f"a reward of {outside[0]:g} lies outside the declared reward_range "
            f"({low:g}, {high:g}), on which the guarantees rest: widen it"
        )


def _width(signature: Signature, wanted: int) -> int:
    fitting = _MOST_BUFFERED_NUMBERS // (signature.horizon * signature.observations.size)
    return max(1, min(_MOST_ENVIRONMENTS, fitting, wanted))


def _run_together(
    environments: EnvironmentBatch, signature: Signature, actor: Actor, seeds: Sequence[int]
) -> Iterator[Episode]:
    count, horizon = len(seeds), signature.horizon
    shape = (horizon, signature.actions.size)
    # The second entropy word keeps the actor's stream apart from the environment's.
    uniforms = np.array([np.random.default_rng([seed, 1]).random(shape) for seed in seeds])
    observations = np.empty((count, horizon + 1, signature.observations.size))
    actions, rewards = np.empty((count, *shape)), np.empty((count, horizon))
    lengths, terminal = np.zeros(count, int), np.zeros(count, bool)
    running = np.arange(count)
    observations[:, 0] = environments.reset(running.tolist(), seeds)
    for step in range(horizon):
        chosen = actor(observations[running, step], uniforms[running, step])
        successors, reward, terminated, ended = environments.step(running.tolist(), chosen)
        actions[running, step], rewards[running, step] = chosen, reward
        observations[running, step + 1], lengths[running] = successors, step + 1
        terminal[running] = terminated if step + 1 == horizon else ended
        running = running[~ended]
        if not running.size:
            break
    else:
        raise past_horizon(horizon)
    for slot, length in enumerate(lengths):
        check_rewards(rewards[slot, :length], signature)
        yield Episode(
            int(seeds[slot]),
            observations[slot, : length + 1].copy(),
            actions[slot, :length].copy(),
            rewards[slot, :length].copy(),
            uniforms[slot, :length].copy(),
            bool(terminal[slot]),
        )
