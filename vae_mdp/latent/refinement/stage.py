"""The refinement stage: plays episodes until the error stops falling, and builds the model."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.refinement.partition import Problem
from vae_mdp.latent.refinement.refined import Refined
from vae_mdp.latent.refinement.state_map import kept_columns
from vae_mdp.latent.refinement.timing import TimingSearch
from vae_mdp.latent.refinement.valuing import CellSearch
from vae_mdp.latent.value_error import lookup_error, value_error
from vae_mdp.logic.properties import Property, Statistic
from vae_mdp.sampling.budget import StepBudget
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler

_LEAST_EPISODES = 8
_LEAST_STEP_BUDGET = 100_000
_STEPS_PER_SEED = (300, 1250)  # An eighth of the horizon, within this range.
_TESTED_ONE_IN = 9
_STAGES = (0.25, 0.5, 1)  # Shares of the budget after which the error is looked at.
_GOOD_ENOUGH = 0.005
_BEYOND_NOISE = 10  # Standard errors.


def episode_budget(fitting_episodes: int) -> int:
    """The most episodes that refinement plays: 9 for each fitting episode, or 2 in a tiny run."""
    return max(_LEAST_EPISODES, fitting_episodes * min(9, max(2, fitting_episodes // 100)))


def step_budget(episodes: int, horizon: int) -> int:
    """The steps after which a budget of `episodes` is spent."""
    return max(_LEAST_STEP_BUDGET, episodes * int(np.clip(horizon // 8, *_STEPS_PER_SEED)))


def checked_max_states(max_states: Any) -> int | None:
    """The `max_states` argument, refused unless it is None or a sensible number."""
    return None if max_states is None else checked("max_states", max_states, int, "[1, 10000000]")


def refine(
    sampler: Sampler,
    coding: Coding,
    seeds: Sequence[int],
    max_states: int | None = None,
    properties: Sequence[Property | Statistic] = (),
    most_steps: int | None = None,
) -> Refined:
    """Build a latent model of a policy's episodes that gets their timing right.

    Args:
        sampler: Plays the policy. Its task gives the events.
        coding: Gives the latent actions, and the free bits that cells may test.
        seeds: The budget: at most one episode is played for each, and fewer if episodes are
            long (see `step_budget`). A ninth is kept back to measure the result.
        max_states: The most states. Default: 100,000.
        properties: The user's own, which join the battery.
        most_steps: About the most to play. Default: the `step_budget` of the seeds.

    Returns:
        The model, with its figures on the episodes that were kept back.

    Raises:
        InputError: There are too few seeds, or `max_states` is less than the number of
            combinations of labels and events that occur.
    """
    max_states = checked_max_states(max_states)
    if len(seeds) < _LEAST_EPISODES:
        raise InputError(f"refinement needs at least {_LEAST_EPISODES} episodes, not {len(seeds)}")
    budget, job = StepBudget(sampler, math.inf, "refinement"), functools.partial(thinned, coding)

    def play(some: Sequence[int], steps: float) -> Episodes:
        return Episodes.joined(list(budget.map(job, some, steps, least=2)))

    def search_on(episodes: Episodes) -> TimingSearch:
        return TimingSearch(Problem(episodes, coding.layout, properties, max_states), sampler.memo)

    tested = max(1, len(seeds) // _TESTED_ONE_IN)
    steps = (most_steps or step_budget(len(seeds), sampler.signature.horizon)) / _TESTED_ONE_IN
    sampler.progress.expect(len(seeds), steps * _TESTED_ONE_IN)
    search, history = _searched(search_on, play, seeds[:-tested], (_TESTED_ONE_IN - 1) * steps)
    problem = search.problem
    refined = Refined.counted(problem, CellSearch(search).best(), coding.action_count)
    figures = _measured(refined, problem, play(seeds[len(problem.episodes) :][:tested], steps))
    return dataclasses.replace(refined, figures=figures | {"history": history})


def thinned(coding: Coding, episodes: Episodes) -> Episodes:
    """Coded episodes, with as much of the observations as cells may test."""
    rows = coding.seen(episodes)
    return coding.coded(episodes, rows[:, kept_columns(rows.shape[1])].astype(np.float32))


def _measured(refined: Refined, problem: Problem, held_out: Episodes) -> dict[str, Any]:
    """A refined model's figures on episodes that it has not seen."""
    mdp, battery = refined.mdp, problem.battery
    gap = battery.error(mdp, battery.count(held_out.paths.atoms, held_out.lengths))
    return {
        "error": gap.error,
        "worst_formula": gap.formula,
        "left_out": battery.left_out,
        "value_error": value_error(mdp, held_out, refined.state_map.states_of(held_out)),
        "lookup_error": lookup_error(problem.episodes, held_out),
        "states": mdp.size,
        "episodes": len(problem.episodes),
        "held_out_episodes": len(held_out),
        "last_clock": refined.state_map.last_clock,
        "memory": list(refined.state_map.memory),
        "max_states": problem.max_states,
    }


def _searched(
    search_on: Callable[[Episodes], TimingSearch],
    play: Callable[[Sequence[int], float], Episodes],
    seeds: Sequence[int],
    most_steps: float,
) -> tuple[TimingSearch, list[dict[str, Any]]]:
    """Double the episodes until the held-out error is tiny, or is no longer their fault."""
    parts: list[Episodes] = []
    history: list[dict[str, Any]] = []
    for share in _STAGES:
        wanted = seeds[sum(map(len, parts)) : max(2, math.ceil(share * len(seeds)))]
        steps = share * most_steps - sum(len(part.rewards) for part in parts)
        if not len(wanted) or steps <= 0:
            continue
        parts = [Episodes.joined([*parts, play(wanted, steps)])]
        search = search_on(parts[0])
        error = float(search.best.held_out.max())
        stalled = bool(history) and error >= history[-1]["error"] and _is_beyond_noise(search)
        history.append({"episodes": len(parts[0]), "error": error})
        if stalled or (error <= _GOOD_ENOUGH and len(parts[0]) >= 1 / _GOOD_ENOUGH):
            break
    return search, history


def _is_beyond_noise(search: TimingSearch) -> bool:
    """Whether the states' own bias is too large for more episodes to change the search.

    Nearer to the held-out noise, they can confirm a split that the noise refused.
    """
    largest_standard_error = 0.5 / math.sqrt(search.problem.held_out.sum())
    return bool(search.best.bias.max() > _BEYOND_NOISE * largest_standard_error)
