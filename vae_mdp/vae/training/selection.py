"""Chooses between controllers by their episodes on the same seeds. No TensorFlow."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_CLEAR_DIFFERENCE = 1.5  # In standard errors. Three failures against none are clear.
_TRADED_RETURN = 0.1  # The share of the return that may be given for fewer failures.
_FIRST_ROUND = 1 / 8  # Of the seeds.


class Candidate(NamedTuple):
    """A controller that could be kept: the weights after `step` updates, and a kind of action."""

    step: int
    affine: bool
    parameters: np.ndarray


class Outcomes(NamedTuple):
    """For each of a candidate's episodes: its return, the properties it went against, its steps."""

    returns: np.ndarray
    failures: np.ndarray
    lengths: np.ndarray


def replaces(
    returns: np.ndarray,
    failures: np.ndarray,
    kept_return: float,
    kept_failures: np.ndarray,
    record: np.ndarray,
) -> bool:
    """Whether later weights replace the kept ones, which they do unless they are clearly worse.

    Later weights have better latent dynamics, so noise in the returns must not reject them.
    The record's spread caps that noise, or rare failures would widen their own tolerance.

    Args:
        returns: Of the later weights' episodes.
        failures: How many properties each of them went against.
        kept_return: The kept weights' mean return on the same seeds.
        kept_failures: Their failures.
        record: The returns of the earlier weights with the best mean.
    """
    gains, extra = returns - record, failures - kept_failures
    noise = min(gains.std(ddof=1), np.sqrt(2) * record.std(ddof=1))
    if extra.sum() <= 0 and returns.mean() >= kept_return:
        return True  # The record may be that of weights which were dropped for their failures.
    earns_enough = gains.mean() >= -2 * noise / np.sqrt(len(gains))
    slack, clear = _TRADED_RETURN * abs(record.mean()), _CLEAR_DIFFERENCE * np.linalg.norm(extra)
    if extra.sum() > clear:
        return bool(earns_enough and returns.mean() > kept_return + slack)
    if extra.sum() < -clear or (extra.any() and not failures.any()):
        return bool(earns_enough or gains.mean() >= -slack)
    return bool(earns_enough)


def favourite(outcomes: Sequence[Outcomes]) -> int:
    """The index of the candidate that is kept when each in turn may replace the earlier ones."""
    best, record = 0, outcomes[0].returns
    for index, (returns, failures, _) in enumerate(outcomes):
        kept = outcomes[best]
        if replaces(returns, failures, kept.returns.mean(), kept.failures, record):
            best = index
        if returns.mean() >= record.mean():
            record = returns
    return best


def successive_halving(
    candidates: Sequence[Candidate],
    play: Callable[[Candidate, Sequence[int]], Outcomes],
    seeds: Sequence[int],
    most_steps: int,
    length: float,
) -> tuple[Candidate | None, list[dict[str, Any]]]:
    """Drop the worse half of the candidates after each round, and double the episodes of the rest.

    This is successive halving (Karnin, Koren and Somekh, 2013). The last two play all the seeds.

    Args:
        candidates: In the order of `favourite`, so that a later one wins a tie.
        play: Plays a candidate's episodes.
        seeds: The most that one candidate plays.
        most_steps: Rounds are cut short so that all take about this many steps at most.
        length: A first guess at an episode's steps.

    Returns:
        The winner, or None if there was no contest, and what each candidate's episodes gave.
    """
    alive, seen, played = list(range(len(candidates))), dict[int, Outcomes](), 0
    while len(alive) > 1:
        wanted = len(seeds) if len(alive) == 2 else max(2, 2 * played, len(seeds) * _FIRST_ROUND)
        left = most_steps - sum(one.lengths.sum() for one in seen.values())
        rounds_left = math.ceil(math.log2(len(alive)))
        total = int(
            min(wanted, len(seeds), played + max(0, left) / rounds_left / len(alive) / length)
        )
        if total < 2:
            break
        for index in alive if total > played else ():
            parts = [*filter(None, [seen.get(index)]), play(candidates[index], seeds[played:total])]
            seen[index] = Outcomes(*map(np.concatenate, zip(*parts, strict=True)))
        played, length = total, np.mean([seen[index].lengths for index in alive])
        alive = _better_half(alive, seen)
    table = [
        {
            "step": candidates[index].step,
            "affine": candidates[index].affine,
            "episodes": len(one.returns),
            "return": float(one.returns.mean()),
            "failures": float(one.failures.mean()),
        }
        for index, one in seen.items()
    ]
    return candidates[alive[0]] if seen else None, table


def _better_half(alive: list[int], seen: dict[int, Outcomes]) -> list[int]:
    rest = list(alive)
    for _ in range(math.ceil(len(alive) / 2)):
        del rest[favourite([seen[index] for index in rest])]
    return [index for index in alive if index not in rest]
