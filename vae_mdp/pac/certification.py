"""Makes a certificate: plays fresh episodes, tests them, and states the claims."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

from vae_mdp._support.seeds import Purpose, episode_seeds, random_seeds
from vae_mdp.errors import InputError
from vae_mdp.pac.certificate import Certificate
from vae_mdp.pac.evidence import Evidence, Summariser
from vae_mdp.pac.gathering import Gathering, Side
from vae_mdp.pac.model_fit import FitMeter
from vae_mdp.pac.plan import Plan
from vae_mdp.pac.statement import Statement
from vae_mdp.pac.subject import Attempt, Subject
from vae_mdp.pac.wording import sentence
from vae_mdp.policies.diagnosis import SAMPLES, scaling_warnings
from vae_mdp.policies.policy import Policy
from vae_mdp.sampling.checked import audited
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.sampling.workers import Workers
from vae_mdp.tasks.task import Task, signature_of
from vae_mdp.vae.controller import ControllerActor


def certify(
    subject: Subject,
    plan: Plan,
    reserve: Callable[[Any, int], Attempt],
    workers: Workers,
    plain_loop: bool = False,
) -> Certificate:
    """Play fresh episodes, test them, and state the claims.

    Args:
        subject: What to certify.
        plan: The properties, the number of episodes and delta.
        reserve: Gives the attempt at a command with so many episodes, new or unfinished. It is
            called after the trial episodes.
        workers: As in `Sampler`.
        plain_loop: As in `Sampler`.

    Returns:
        The certificate, which may be void.

    Raises:
        InputError: An episode broke what the task declares, or an unfinished attempt's differ.
        RunError: The environment raised an error, or a worker died.
    """
    task, latent = subject.task, subject.latent
    meter = FitMeter(latent.mdps["count"], latent.coding, plan.formulas) if latent else None
    plan = dataclasses.replace(
        plan,
        with_baseline=subject.baseline is not None,
        model_claims=meter.claim_count + 1 if meter else 0,  # The last is the models' error.
    )
    kept = plan.kept_episodes(signature_of(task).horizon)
    with contextlib.ExitStack() as samplers:
        own = samplers.enter_context(Sampler(task, subject.policy, workers, None, plain_loop))
        sides = [Side(own, Summariser(plan.properties, meter, subject.monitor), Evidence(kept))]
        if subject.baseline:
            other = Sampler(task, subject.baseline, workers, None, plain_loop, beside=own)
            samplers.enter_context(other)
            sides.append(Side(other, Summariser(plan.properties), Evidence(0)))
        if not isinstance(subject.policy, ControllerActor):
            for concern in scaling_warnings(subject.policy, sides[0].sampler.trial.actions):
                warnings.warn(concern, stacklevel=3)
        attempt = reserve(_command(subject, plan), plan.episodes)
        seeds = random_seeds(attempt.key, plan.episodes)
        audits = Gathering(sides, plan, seeds, attempt.journal).audits()
    if any(audit.finding.void for audit in audits):
        return Statement(subject, plan, attempt, audits, sides[0].evidence).certificate()
    keys = sides[0].info_keys | sides[-1].info_keys
    keys.check(task.optional_info, len(sides[0].evidence))
    if audits[0].finding.of_policy and audits[0].finding.assumed:
        warnings.warn(SAMPLES, stacklevel=3)
    return Statement(subject, plan, attempt, audits, *(x.evidence for x in sides)).certificate()


def check_certifiable(task: Task, policy: Policy, episodes: int, product: str) -> None:
    """Refuse at once, from a few episodes, to make a `product` whose certificate would be void."""
    with Sampler(task, policy, 1) as sampler:
        _, audit = audited(sampler, episode_seeds(Purpose.TRAINING, 0, episodes))
    if void := audit.finding.void:
        raise InputError(f"a {product}'s certificate would be void. {sentence(void)}")


def _command(subject: Subject, plan: Plan) -> Any:
    """What tells one request for a certificate from another."""
    signature, policies = (
        signature_of(subject.task),
        filter(None, (subject.policy, subject.baseline)),
    )
    return {
        **vars(plan),
        "properties": [one.text for one in plan.properties],
        "policies": [policy.description for policy in policies],
        "ranges": [signature.reward_range, signature.return_range],
        "models": subject.latent and subject.latent.sha256,
    }
