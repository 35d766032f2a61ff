"""The way from a policy and a requirement to a certified shield."""

import math
from dataclasses import dataclass
from typing import Any

from vae_mdp._support.journal import Journal
from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError
from vae_mdp.logic.parser import parse
from vae_mdp.logic.properties import Property
from vae_mdp.pac.certification import certify, check_certifiable
from vae_mdp.pac.plan import Plan
from vae_mdp.pac.subject import Attempt, Subject
from vae_mdp.policies.policy import Policy
from vae_mdp.runs.folder import RunFolder
from vae_mdp.safety.shield.cell_rule import CERTAIN, CellRule
from vae_mdp.safety.shield.shielded import Shielded
from vae_mdp.safety.shield.trials import Candidate, allowed_failures
from vae_mdp.safety.shield.tuning import ShieldSearch
from vae_mdp.safety.shield.verdict import StoredShield
from vae_mdp.sampling.sampler import resuming
from vae_mdp.sampling.workers import Workers
from vae_mdp.tasks.task import Task, signature_of

_LEAST_EPISODES, _MOST_EPISODES, _EXPECTED_FAILURES = 2000, 100_000, 30
# Where episodes are long, a certificate has about so many steps, or else these expected failures.
_CERTIFIED_STEPS, _FEWEST_EXPECTED_FAILURES = 600_000, 10
_TRIAL_EPISODES = 20


@dataclass(frozen=True)
class ShieldRequest:
    """A user's arguments to `Run.shield`, checked and loaded.

    Attributes:
        is_sized: The user gave the certificate's episodes. Otherwise their length will decide.
    """

    task: Task
    policy: Policy
    plan: Plan
    max_return_loss: float
    exploring_episodes: int
    is_sized: bool
    memory: bool

    @classmethod
    def of(
        cls,
        task: Task,
        policy: Policy,
        text: str,
        max_return_loss: float,
        exploring_episodes: int,
        episodes: int | None,
        delta: float,
        memory: bool,
    ) -> "ShieldRequest":
        """Refuse what cannot be used, before any long work."""
        if not isinstance(text, str):
            raise InputError("a shield takes one property, as a text. Join several with & in one P")
        signature = signature_of(task)
        if why := signature.observations.beyond_networks or signature.actions.beyond_networks:
            raise InputError(f"a shield works on short rows of numbers, but {why}")
        prop = parse(text, signature)
        plan = Plan.of([prop], _enough_for(prop, 1) if episodes is None else episodes, None, delta)
        loss = checked("max_return_loss", max_return_loss, float, "[0, 1e6]")
        budget = checked("exploring_episodes", exploring_episodes, int, "[96, 1e6]")
        may_remember = checked("memory", memory, bool, None)
        return cls(task, policy, plan, loss, budget, episodes is not None, may_remember)


def make_shield(folder: RunFolder, request: ShieldRequest, workers: Workers) -> StoredShield:
    """Search for a shield, certify it against the unshielded policy, and store both.

    Args:
        folder: The run, locked. It keeps the unfinished work, and gets the shield.
        request: The policy, the requirement and the budgets.
        workers: As in `Sampler`.

    Raises:
        InputError: The episodes are too long or not independent, or the unfinished work's differ.
        RunError: The environment raised an error, or a worker died. The same call goes on.
    """
    task, policy, prop = request.task, request.policy, request.plan.formulas[0]
    budget, loss = request.exploring_episodes, request.max_return_loss
    folder.shield_store.attempts()  # A damaged record is refused before the search.
    command = ["shield", policy.description, prop.text, budget, loss, request.memory]
    journal = Journal(folder.path, command)
    with resuming(task, policy, workers, "Shielding", journal) as sampler:
        search = ShieldSearch(sampler, prop, budget, loss, folder.seed)
        trial = min(_TRIAL_EPISODES, search.trials.episodes_in_a_look)
        sampler.memo.step("audit", lambda: check_certifiable(task, policy, trial, "shield"))
        tuned = search.run(request.memory)
        rule = tuned.chosen.rule
        watched, overridden_share, rows, overridden = search.watched(rule)
        sampler.memo.save()  # The search is needed again if the certificate is interrupted.
    sha256 = folder.save_rule(rule)

    def reserve(command: Any, episodes: int) -> Attempt:
        """Another rule's unfinished certificate is another attempt."""
        return folder.shield_store.reserve([command, sha256], episodes)

    subject = Subject(task, Shielded(policy, rule, sha256=sha256), policy)
    plan = request.plan
    if not request.is_sized:
        plan = Plan.of([prop], _enough_for(prop, tuned.chosen.steps.mean()), None, plan.delta)
    certificate = certify(subject, plan, reserve, workers)
    record = {
        "property": prop.text,
        "max_return_loss": loss,
        "overridden": overridden_share,
        "overridden_episodes": watched,
        "exploring_episodes": tuned.explored,
        "floor": tuned.floor,
        "chosen": [candidate.rule for candidate in tuned.candidates].index(rule),
        "candidates": [_figures(candidate) for candidate in tuned.candidates],
    }
    stored = folder.save_shield(StoredShield(rule, certificate, record, rows, overridden))
    journal.clear()
    return stored


def _enough_for(prop: Property, steps: float) -> int:
    """Enough episodes of so many steps to certify a third of the failures that are allowed."""
    allowed = allowed_failures(prop) or math.inf  # No number of episodes shows that none fails.
    needed, fewest = (
        math.ceil(round(failures / allowed, 3))
        for failures in (_EXPECTED_FAILURES, _FEWEST_EXPECTED_FAILURES)
    )
    affordable = max(fewest, 100 * math.ceil(_CERTIFIED_STEPS / steps / 100))
    return min(max(needed, _LEAST_EPISODES), affordable, _MOST_EPISODES)


def _figures(candidate: Candidate) -> dict[str, Any]:
    choice = candidate.rule.choice
    is_cells = isinstance(choice, CellRule)
    return {
        "kind": "cells" if is_cells else "correction",
        "memory": bool(candidate.rule.memory),
        "tolerance": choice.tolerance / CERTAIN if is_cells else choice.tolerance,
        "episodes": len(candidate.failed),
        "failures": float(candidate.failed.mean()),
        "return": float(candidate.returns.mean()),
        "overridden": float(candidate.overrides.sum() / candidate.steps.sum()),
    }
