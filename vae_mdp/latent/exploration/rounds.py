"""Count-based exploration: plays episodes that seek out the latent actions tried least."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from vae_mdp._support.storage import Arrays
from vae_mdp.errors import InputError
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.exploration.explored import PROPOSED, Explored
from vae_mdp.latent.exploration.steering import Steered
from vae_mdp.latent.solver import value_iteration, with_steps_left
from vae_mdp.sampling.budget import StepBudget
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler

MOST_STEPS = 3_000_000

_ROUNDS = 12
_MOST_NUMBERS = 30_000_000  # Of the observations that are kept.
_DISCOUNT, _SWEEPS = 0.99, 300
# The policy's own rounds reach what only a good policy can. Their noise varies the way there.
_UNPLANNED_NOISE = {0: 0.5, 1: 0.1, 6: 0.2}
_NOISE, _BLIND_NOISES = 0.1, (0.5, 0.1, 0.25, 1.0)


def explore(sampler: Sampler, coding: Coding, seeds: Sequence[int]) -> Explored:
    """Explore in rounds, each of which plans on the counts of the earlier ones.

    Args:
        sampler: Plays the policy that exploration starts from.
        coding: Gives the latent actions, and the codes that are split into cells.
        seeds: At most one episode is played for each.

    Returns:
        The model that is counted on all the episodes.

    Raises:
        InputError: MOST_STEPS cannot hold an episode for each round, or there is no other action.
    """
    if coding.action_count == 1 and (why := sampler.signature.actions.beyond_networks):
        raise InputError(f"there is no other action to explore: {why}")
    budget = StepBudget(sampler, MOST_STEPS, "exploration", _ROUNDS)
    sampler.progress.expect(len(seeds), MOST_STEPS)
    random, explored = np.random.default_rng(seeds[0]), None
    room, parts = _MOST_NUMBERS // coding.signature.observations.size, list[Episodes]()
    for number, some in enumerate(np.array_split(seeds, _ROUNDS)):
        plan, noise = None, _UNPLANNED_NOISE.get(number, _NOISE)
        if coding.signals:  # No plan can be followed, since a step's cell is known only after it.
            noise = _BLIND_NOISES[number % len(_BLIND_NOISES)]
        elif explored and number not in _UNPLANNED_NOISE:
            plan = explored.cell_map, explored.by_cell(_curious_actions(explored, random))
        policy = Steered(sampler.task, sampler.policy, coding, plan, noise)
        share = max(1, min(budget.left, room) // (_ROUNDS - number))
        for part in budget.map(
            functools.partial(_kept, coding, share), some.tolist(), share, policy
        ):
            if room > 0:
                parts.append(part[part.first_steps < room])
                room -= len(part.rewards)
        if number + 1 not in _UNPLANNED_NOISE:
            parts = [Episodes.joined(parts)]
            count = functools.partial(_counted, parts[0], coding.action_count, random)
            arrays = sampler.memo.step("model", count, random)
            explored = Explored.from_arrays(arrays, coding.signature)
    assert explored
    return explored


def _counted(episodes: Episodes, width: int, random: np.random.Generator) -> Arrays:
    return Explored.counted(episodes, width, random).to_arrays()


def _curious_actions(explored: Explored, random: np.random.Generator) -> np.ndarray:
    """The best action in each state, if a step pays more the less often it was tried."""
    mdp, tries = explored.mdp, explored.tries
    bonus = np.where(mdp.stopped[:, None], 0, random.uniform(0.9, 1, tries.shape) / (1 + tries))
    worth = bonus / (1 - _DISCOUNT)  # An untried action is taken to lead somewhere just as new.

    def best(by_choice: np.ndarray) -> np.ndarray:
        worth.flat[mdp.choices] = by_choice
        return worth.max(axis=1)

    rewards = bonus.flat[mdp.choices]
    with_steps_left(
        value_iteration(mdp.transitions, best(rewards), rewards, _DISCOUNT, best), _SWEEPS
    )
    return worth.argmax(axis=1)


def _kept(coding: Coding, most_steps: float, episodes: Episodes) -> Episodes:
    episodes = episodes.cut(episodes.lengths.clip(max=int(most_steps)))
    coded = coding.coded(episodes, coding.seen(episodes))
    return dataclasses.replace(coded, extras={PROPOSED: episodes.extras[PROPOSED]})
