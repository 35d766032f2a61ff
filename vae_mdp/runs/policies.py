"""Certifies any policy as it is, with no training."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vae_mdp._support import storage
from vae_mdp._support.signals import sigterm_interrupts
from vae_mdp._support.validation import checked_path
from vae_mdp.errors import InputError
from vae_mdp.latent.exploration.optimal_policy import OptimalPolicy
from vae_mdp.logic.parser import Texts, parse_all
from vae_mdp.pac import certification
from vae_mdp.pac.certificate import Certificate
from vae_mdp.pac.examples import example_of
from vae_mdp.pac.plan import DEFAULT_DELTA, Plan
from vae_mdp.pac.subject import Attempt, Subject
from vae_mdp.policies.loading import from_python_file, load_policy
from vae_mdp.policies.policy import Policy, RowPolicy
from vae_mdp.report import replay_command
from vae_mdp.runs import replaying
from vae_mdp.runs.store import ATTEMPTS, CERTIFICATE_FILES, LATEST, REPORT, Store
from vae_mdp.sampling.workers import Workers, checked_workers
from vae_mdp.tasks.lookup import find_task, running_files_once
from vae_mdp.tasks.task import Task, signature_of
from vae_mdp.vae.controller import Controller

_SINGLE_FILES = {".json": LATEST, ".html": REPORT}


@running_files_once()
def certify(
    task: Task | str,
    policy: Any,
    properties: Texts | None = None,
    episodes: int | None = None,
    delta: float = DEFAULT_DELTA,
    *,
    epsilon: float | None = None,
    until_decided: bool = False,
    baseline: Any = None,
    max_drop: float | None = None,
    output: str | os.PathLike[str] | None = None,
    workers: Workers = None,
    plain_loop: bool = False,
) -> Certificate:
    """Certify a policy's return and properties on fresh episodes. Nothing is trained.

    Args:
        task: A Task, a built-in task's name, or "file.py:variable".
        policy: A live model with Stable-Baselines3's `predict`, a PyTorch module, an `Agent`, a
            run's controller, "file.py:variable", or whatever else `distill` takes as a teacher.
        properties: In PRISM's syntax, or a pathlib.Path to a file of them. Default: the task's.
        episodes: 1,000 unless it, or epsilon, is given.
        delta: The chance that any claim of this certificate is wrong.
        epsilon: Play enough episodes for each property's interval to have this half-width.
        until_decided: Stop as soon as every requirement is decided. `episodes` is then the most.
        baseline: Another policy, played on the same seeds. The certificate then also bounds the
            policy's return and probabilities minus the baseline's.
        max_drop: Pass only if the policy is also certified to be at most this much worse than the
            baseline on each requirement: in probability, or as a share of the baseline's number.
        output: A folder for certificate.json, episodes.csv and report.html. It keeps earlier
            certificates, counts the attempts, and lets the same call resume after a kill.
            A name that ends in .json or .html gets that
            file, with such a folder beside it.
        workers: A number of processes, or an Executor. Default: every core, if it pays.
        plain_loop: Play one episode at a time in this process, with no faster way.

    Returns:
        The certificate. It is void if the episodes are seen not to be independent.

    Raises:
        InputError: An argument cannot be used, or an episode breaks the task's declarations.
        RunError: The environment or a worker process gave up.

    Examples:
        >>> import vae_mdp
        >>> certificate = vae_mdp.certify("mountaincar", "mountaincar", 'P>=0.9 [F "goal"]', 100)
        >>> certificate.passed
        True
        >>> lower, upper = certificate.bounds('P=? [G ("goal" => "right_side")]')
    """
    given_task, task, workers = task, find_task(task), checked_workers(workers, plain_loop)
    parsed = parse_all(task.properties if properties is None else properties, signature_of(task))
    plan = Plan.of(parsed, episodes, epsilon, delta, until_decided, max_drop, baseline is not None)
    target = None if output is None else checked_path("output", output).absolute()
    store = None if target is None else _output_store(target)
    subject = Subject(
        task, policy_for(policy, task), None if baseline is None else policy_for(baseline, task)
    )
    with sigterm_interrupts():
        if not (store and target):
            return certification.certify(subject, plan, Attempt.unrecorded, workers, plain_loop)
        with store.locked():
            # Of out.json and out.html, one that is not asked for now must not keep an old verdict.
            copies = {x for x in map(target.with_suffix, _SINGLE_FILES) if _is_copy(x, store)}
            certificate = store.add(
                certification.certify(subject, plan, store.reserve, workers, plain_loop)
            )
            flags = replay_command.flags_for_policy(store.path, given_task, policy)
            write_report(certificate, store, flags)
            for file in {target, *copies} if target.suffix.lower() in _SINGLE_FILES else ():
                latest = store.path / _SINGLE_FILES[file.suffix.lower()]
                storage.write_bytes(file, latest.read_bytes())
    return certificate


@running_files_once()
def replay(
    task: Task | str,
    policy: Any,
    seed: int | str,
    certificate: Certificate | str | os.PathLike[str] | None = None,
    video: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Play a policy's episode for one seed, such as that of a failure, and perhaps film it.

    Args:
        task: As in `certify`.
        policy: As in `certify`.
        seed: The episode's seed, or the "seed" of a failure from `Run.search`.
        certificate: The one that the seed is from, or its folder or file. The episode is then
            played in the way that it was, and checked against its length and return there.
        video: A .gif file, or an .mp4 file if ffmpeg is installed. It gets at most 300 frames of
            640 pixels a side, so a long episode shows every so many steps.

    Returns:
        Lists over its T steps: "observations", "labels" and "events" [T + 1], and "actions" and
        "rewards" [T]. Also its "seed", "steps", "return" and "ended".

    Raises:
        InputError: An argument cannot be used, the episode is not the certificate's, the
            environment cannot render, or `video` holds a file of another kind.
        RunError: The environment gave up.

    Examples:
        >>> import vae_mdp
        >>> vae_mdp.replay("cartpole", "cartpole", 7)["steps"]
        200
    """
    task, earlier = find_task(task), _certificates(certificate)
    played = replaying.replay(task, policy_for(policy, task), seed, earlier, video, strict=True)
    return example_of(played, None)


def policy_for(policy: Any, task: Task) -> Policy:
    """Load whatever a user gave as a policy for this task, which may be a run's controller."""
    signature, policy = signature_of(task), from_python_file(policy)
    if isinstance(policy, OptimalPolicy) and (planned := policy._in_episodes()):
        own = planned.signature
        if (own.observations, own.actions) != (signature.observations, signature.actions):
            raise InputError("the policy was planned for other spaces than this task's")
        return planned
    if not isinstance(policy, Controller):
        return load_policy(policy, signature)
    own = policy.policy.signature
    if (own.observations, own.actions) != (signature.observations, signature.actions):
        raise InputError("the controller was distilled for other spaces than this task's")
    # Only its actions: the labels to certify are this task's, not those in its codes.
    playing = RowPolicy(signature, policy.act, "a distilled controller")
    playing.sha256 = policy.sha256
    return playing


def output_folder(output: Path) -> Path:
    """The folder that `certify` keeps for this output."""
    return output.with_suffix("") if output.suffix.lower() in _SINGLE_FILES else output


def _output_store(output: Path) -> Store:
    """The store for this output. It is refused if that would replace a file of the user's."""
    store = Store(output_folder(output))
    if store.path.is_file():
        raise InputError(f"the output {store.path} is a file, and a folder is needed")
    if store.has("run.json"):
        raise InputError(f"{store.path} holds a run. Choose another output folder.")
    if store.has("request.json", "cells"):
        raise InputError(f"{store.path} holds a comparison. Choose another output folder.")
    foreign = []
    if not (store.has(ATTEMPTS) or store.numbers()):
        foreign += [store.path / name for name in (*CERTIFICATE_FILES, REPORT)]
    if output.suffix.lower() in _SINGLE_FILES and not _is_copy(output, store):
        foreign.append(output)
    for path in filter(Path.exists, foreign):
        raise InputError(f"{path} is not from vae_mdp. Choose another output.")
    return store


def _is_copy(file: Path, store: Store) -> bool:
    """Whether a named output, such as out.json, is the store's latest file of that kind."""
    latest = store.path / _SINGLE_FILES[file.suffix.lower()]
    return file.is_file() and storage.sha256(file) == storage.sha256(latest)


def write_report(
    certificate: Certificate, store: Store, replay_flags: Mapping[str, str], title: str = ""
) -> None:
    """Write the page about a policy's certificate into its store."""
    from vae_mdp.report.page import render_certificate

    storage.write_text(store.path / REPORT, render_certificate(certificate, replay_flags, title))


def _certificates(given: Certificate | str | os.PathLike[str] | None) -> list[Certificate]:
    if given is None or isinstance(given, Certificate):
        return [given] if given else []
    path = checked_path("certificate", given)
    return (path.is_dir() and Store(path).certificates()) or [Certificate.load(path)]
