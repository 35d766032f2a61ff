"""Plays a certificate's episodes again, in the way that it played them."""

import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Sequence

import numpy as np

from vae_mdp._support.seeds import random_seeds
from vae_mdp.errors import InputError
from vae_mdp.logic.paths import Paths
from vae_mdp.logic.signals import AGGREGATES, EpisodeQuantity
from vae_mdp.pac.certificate import Certificate
from vae_mdp.pac.claims import Example
from vae_mdp.policies.policy import Policy
from vae_mdp.sampling import vector_check
from vae_mdp.sampling.agreement import are_apart, replayed
from vae_mdp.sampling.copies import checked_seed, switches_of, written
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.runner import DisagreementError, Runner, Way
from vae_mdp.tasks.task import Task

_SECONDS_TO_COMPARE = 3
_FALSE_ALARMS = 1e-4


def replay(
    task: Task,
    policy: Policy,
    seed: int | str,
    certificates: Sequence[Certificate],
    video: str | os.PathLike[str] | None = None,
    strict: bool = False,
    failures: Sequence[Example] = (),
) -> Episodes:
    """The episode that a seed gave in the latest certificate that has it, or else gives now.

    The seeds that were played with it are played again too: a vector environment may have one seed
    for them all, and a float32 policy rounds by its batch.

    Args:
        task: The task.
        policy: The policy.
        seed: The episode's seed, or the text that a search gave for one.
        certificates: Oldest first.
        video: A file to film the episode to.
        strict: Refuse an episode with another length, return or labels than its certificate has.
            That is always done before filming.
        failures: Those of searches. The seed of one must give that very episode.

    Raises:
        InputError: The seed is malformed or needs a vector environment that the task lacks, the
            episode is not the certificate's, or it cannot be filmed.
    """
    seed, way = checked_seed(seed), Way()
    company, certificates = [seed], () if switches_of(seed) else certificates
    if certificate := next((one for one in reversed(certificates) if seed in one.seeds), None):
        seeds, way = _played_seeds(certificate), _way_of(certificate)
        company = seeds[seeds.index(seed) // way.width * way.width :][: way.width]
        task = dataclasses.replace(task, clip_actions=certificate.clip_actions)
    if way.vector and not task.vector_env:
        raise InputError(f"seed {seed} was played in a vector_env, and this task has none")
    how, film = certificate and certificate.independence, None
    was_fixed = not how or how.replayable is not False
    if video is not None:
        if not was_fixed:
            raise InputError("no seed fixes this certificate's episodes, so none can be filmed")
        from vae_mdp.runs.filming import Film  # It imports Matplotlib.

        film = Film(task, video)
    with contextlib.closing(Runner(task, policy)) as runner:
        episode = runner.play(company, way)[company.index(seed)]
        _check_found(episode, [one for one in failures if one["seed"] == written(seed)])
        if not was_fixed or (not way.vector and replayed(runner.replay, episode)):
            warnings.warn("No seed fixes these episodes, so this is another one.", stacklevel=3)
        elif (strict or film) and certificate and not certificate.void:
            _check_recorded(episode, certificate, policy)
    if film:
        film.shoot(task, policy, episode)
    return episode


def reproduces(
    task: Task,
    policy: Policy,
    certificate: Certificate,
    most: int | None = None,
    seconds: float = _SECONDS_TO_COMPARE,
) -> bool:
    """Whether a task still gives a certificate's episodes, as far as some `seconds` of play show.

    Where no seed fixes them, they are compared as samples. Only the names that both know count.
    It stops at the batch that reaches `most` episodes.
    """
    if not certificate._paths:
        return True
    stored, way, seeds = certificate._paths(), _way_of(certificate), _played_seeds(certificate)
    if way.vector and not task.vector_env:
        way = Way()
    table = certificate._table() if certificate._table else {}
    columns = {
        f"{k}({name})": EpisodeQuantity(k, name) for name in task.signals for k in AGGREGATES
    }
    columns["return"] = EpisodeQuantity("total", "reward")
    shared = {column: quantity for column, quantity in columns.items() if column in table}
    measured: dict[str, list[float]] = {column: [] for column in shared}
    parts, deadline = [], time.monotonic() + seconds
    with contextlib.closing(Runner(task, policy)) as runner:
        for first in range(0, min(len(stored), most or len(stored)), way.width):
            episodes = runner.play(seeds[first : first + way.width], way)
            parts.append(episodes.paths)
            for column, quantity in shared.items():
                measured[column] += episodes.quantity(quantity).tolist()
            if time.monotonic() > deadline:
                break
    found = Paths.concatenate(parts)[: len(stored)]
    names = [name for name in found.names if name in stored.names]
    found, stored = (_only(paths, names) for paths in (found, stored))
    own = {column: np.array(values[: len(found)]) for column, values in measured.items()}
    how = certificate.independence
    if how and how.replayable is not False and way == _way_of(certificate):
        stored = stored[: len(found)]
        if any(are_apart(values, table[name][: len(found)]).any() for name, values in own.items()):
            return False
        return np.array_equal(found.lengths, stored.lengths) and (found.atoms == stored.atoms).all()
    try:
        now, then = map(vector_check.path_features, (found, stored))
        now |= {name: np.nan_to_num(values, posinf=0, neginf=0) for name, values in own.items()}
        then |= {name: np.nan_to_num(table[name], posinf=0, neginf=0) for name in own}
        vector_check.compare([now], [then], _FALSE_ALARMS)
    except DisagreementError:
        return False
    return True


def _check_recorded(episode: Episodes, certificate: Certificate, policy: Policy) -> None:
    """The episode may be the policy's or the baseline's."""
    try:
        table = certificate.table()
    except InputError:  # It kept none.
        return
    seed, found = int(episode.seeds[0]), (len(episode.rewards), float(episode.returns[0]))
    row = certificate.seeds.index(seed)
    other = certificate.baseline
    is_baseline = other and (other.description, other.sha256) == (policy.description, policy.sha256)
    sides = ("", "baseline ") if is_baseline and "baseline steps" in table else ("",)
    recorded = [(table[f"{side}steps"][row], table[f"{side}return"][row]) for side in sides]
    if not any(np.allclose(found, one, rtol=1e-4, atol=1e-6) for one in recorded):
        raise InputError(
            "this is not the certificate's task and policy: seed {} gave {} steps and a return of "
            "{:g}, where it has {} and {:g}. To play the seed anyway, leave the certificate "
            "out".format(seed, *found, *recorded[0])
        )
    if not is_baseline and certificate._paths and row < len(kept := certificate._paths()):
        for name in (name for name in kept.names if name in episode.paths.names):
            then, now = (_only(paths, [name]).atoms for paths in (kept[row], episode.paths))
            if not np.array_equal(then, now):
                raise InputError(
                    f'this is not the certificate\'s task and policy: with seed {seed}, "{name}" '
                    "holds at other steps. To play the seed anyway, leave the certificate out"
                )


def _check_found(episode: Episodes, failures: Sequence[Example]) -> None:
    """Refuse an episode that is none of the failures, if there are any, with its seed."""
    found = [len(episode.rewards), episode.returns[0], *episode.observations[-1]]
    ends = [[one["steps"], one["return"], *one["observations"][-1]] for one in failures]
    if ends and not any(np.allclose(found[: len(end)], end, 1e-4, 1e-4) for end in ends):
        raise InputError(
            f"a search stored a failure with seed {episode.seeds[0]}, but this task and policy "
            "give another episode. Pass those of the search to vae_mdp.replay, or to `vae-mdp "
            "replay` with no --run_dir. That plays any seed"
        )


def _played_seeds(certificate: Certificate) -> list[int]:
    """Its seeds, and any others of the batch within which it stopped."""
    if not (certificate.seed_key and certificate.most_episodes):
        return certificate.seeds
    count = min(certificate.most_episodes, certificate.episodes + _way_of(certificate).width)
    return random_seeds(certificate.seed_key, count).tolist()


def _way_of(certificate: Certificate) -> Way:
    how = certificate.independence
    return Way(how.batch, how.in_vector) if how else Way()


def _only(paths: Paths, names: list[str]) -> Paths:
    columns = [paths.names.index(name) for name in names]
    return Paths(tuple(names), paths.atoms[:, columns], paths.lengths)
