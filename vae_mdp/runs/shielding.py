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
from vae_mdp.safety.rule import CERTAIN, Shielded
from vae_mdp.safety.tuning import Candidate, ShieldSearch
from vae_mdp.safety.verdict import StoredShield
from vae_mdp.sampling.sampler import resuming
from vae_mdp.sampling.workers import Workers
from vae_mdp.tasks.task import Task, signature_of

_LEAST_EPISODES, _MOST_EPISODES, _EXPECTED_FAILURES = 2000, 100_000, 30
_TRIAL_EPISODES = 20


@dataclass(frozen=True)
class ShieldRequest:
    """A user's arguments to `Run.shield`, checked and loaded."""

    task: Task
    policy: Policy
    plan: Plan
    max_return_loss: float
    exploring_episodes: int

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
    ) -> "ShieldRequest":
        """Refuse what cannot be used, before any long work."""
        if not isinstance(text, str):
            raise InputError("a shield takes one property, as a text. Join several with & in one P")
        prop = parse(text, signature_of(task))
        plan = Plan.of([prop], _enough_for(prop) if episodes is None else episodes, None, delta)
        loss = checked("max_return_loss", max_return_loss, float, "[0, 1e6]")
        budget = checked("exploring_episodes", exploring_episodes, int, "[96, 1e6]")
        return cls(task, policy, plan, loss, budget)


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
    journal = Journal(folder.path, ["shield", policy.description, prop.text, budget, loss])
    with resuming(task, policy, workers, "Shielding", journal) as sampler:
        search = ShieldSearch(sampler, prop, budget, loss, folder.seed)
        trial = min(_TRIAL_EPISODES, search.episodes_in_a_look)
        sampler.memo.step("audit", lambda: check_certifiable(task, policy, trial, "shield"))
        tuned = search.run()
        rule = tuned.chosen.rule
        watched, overridden_share, rows, overridden = search.watched(rule)
        sampler.memo.save()  # The search is needed again if the certificate is interrupted.
    sha256 = folder.save_rule(rule)

    def reserve(command: Any, episodes: int) -> Attempt:
        """Another rule's unfinished certificate is another attempt."""
        return folder.shield_store.reserve([command, sha256], episodes)

    subject = Subject(task, Shielded(policy, rule, sha256=sha256), policy)
    certificate = certify(subject, request.plan, reserve, workers)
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


def _enough_for(prop: Property) -> int:
    """Enough episodes to certify a policy that fails a third as often as the threshold allows."""
    if prop.requirement is None:
        return _LEAST_EPISODES
    allowed = 1 - prop.requirement.threshold if prop.desired else prop.requirement.threshold
    if allowed <= 0:  # No number of episodes shows that.
        return _LEAST_EPISODES
    needed = math.ceil(round(_EXPECTED_FAILURES / allowed, 3))
    return min(max(needed, _LEAST_EPISODES), _MOST_EPISODES)


def _figures(candidate: Candidate) -> dict[str, float]:
    return {
        "tolerance": candidate.rule.tolerance / CERTAIN,
        "episodes": len(candidate.failed),
        "failures": float(candidate.failed.mean()),
        "return": float(candidate.returns.mean()),
        "overridden": float(candidate.overrides.sum() / candidate.steps.sum()),
    }
