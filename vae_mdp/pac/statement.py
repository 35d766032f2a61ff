"""Turns the evidence of a certificate's episodes into its claims."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vae_mdp._support import storage
from vae_mdp._support.seeds import random_seeds
from vae_mdp.errors import InputError
from vae_mdp.latent import values
from vae_mdp.latent.checking import predictions
from vae_mdp.latent.refinement.battery import Battery
from vae_mdp.logic.paths import settled_at
from vae_mdp.logic.properties import Property
from vae_mdp.pac import behaviour, claims
from vae_mdp.pac.alarms import FOR_THE_POLICY
from vae_mdp.pac.certificate import ASSUMPTIONS, Certificate
from vae_mdp.pac.claims import Failure, Independence, KeptPaths, Player, PropertyClaim, ReturnClaim
from vae_mdp.pac.evidence import Evidence
from vae_mdp.pac.examples import actions_of
from vae_mdp.pac.model_error import ModelError, model_error
from vae_mdp.pac.model_fit import FitClaims
from vae_mdp.pac.plan import Asked, Plan
from vae_mdp.pac.provenance import Provenance
from vae_mdp.pac.subject import Attempt, Latent, Subject
from vae_mdp.policies.policy import Policy
from vae_mdp.sampling.checked import Audit
from vae_mdp.tasks.lookup import environment_of, library_of, name_of
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import origin_of, signature_of

_DISTINCT_AMONG, _LISTED_FAILURES = 4096, 10
_OUTCOMES = {"satisfying": True, "violating": False}


@dataclass(frozen=True)
class Statement:
    """Turns evidence into claims. A void certificate spends no delta, so its bounds are trivial."""

    subject: Subject
    asked: Plan
    attempt: Attempt
    audits: Sequence[Audit]  # The policy's, and then any baseline's.
    evidence: Evidence
    baseline: Evidence | None = None

    def certificate(self) -> Certificate:
        """All the claims, with the paths and the table that later questions need."""
        subject, plan, table = self.subject, self._plan, self.evidence.table
        signature, paths, cut = (
            self._signature,
            self.evidence.paths,
            table["steps"][table["_timed_out"]],
        )
        shown = {name: column for name, column in table.items() if not name.startswith("_")}
        if self.baseline:
            shown |= {f"baseline {name}": self.baseline.table[name] for name in shown}
        return Certificate(
            format=storage.FORMAT,
            number=self.attempt.number,
            attempt=self.attempt.tries,
            first_seed=int(self._seeds[0]),
            seed_key=self.attempt.key,
            episodes=len(self.evidence),
            steps=int(table["steps"].sum()),
            delta=self.asked.delta,
            until_decided=plan.until_decided or None,
            most_episodes=plan.episodes if plan.until_decided else None,
            max_drop=plan.max_drop,
            task=name_of(subject.task),
            environment=environment_of(subject.task),
            library=library_of(subject.task),
            provenance=Provenance.now(origin_of(subject.task)),
            signature=storage.as_json(signature.to_dict()),
            horizon=signature.horizon,
            earliest_time_out=int(cut.min()) if cut.size else None,
            clip_actions=bool(subject.task.clip_actions),
            discount=signature.discount,
            reward_range=[*signature.reward_range],
            policy=_player(subject.policy, self.evidence),
            baseline=_player(subject.baseline, self.baseline),
            assumptions=[*ASSUMPTIONS],
            void=self._void,
            seed_fixes_episode=not (self._void or self._assumed),
            independence=self._independence(),
            return_=self._return(),
            properties={one.text: self._property(one) for one in plan.properties},
            monitor=subject.monitor.claim(table, self._delta) if subject.monitor else None,
            # The bounds on later formulas need a number of episodes that was fixed beforehand.
            kept_paths=KeptPaths(len(paths), 0.0 if plan.until_decided else plan.other.delta),
            _paths=lambda: paths,
            _table=lambda: shown,
            **self._about_the_model(),
        )

    @property
    def _delta(self) -> float:
        return 0.0 if self._void else self.asked.delta

    @property
    def _plan(self) -> Plan:
        """The asked one, with the delta that any monitor's claims leave."""
        share = FOR_THE_POLICY if self.subject.monitor else 1
        return dataclasses.replace(self.asked, delta=share * self._delta)

    @property
    def _signature(self) -> Signature:
        return signature_of(self.subject.task)

    @functools.cached_property
    def _seeds(self) -> np.ndarray:
        return random_seeds(self.attempt.key, len(self.evidence))

    @property
    def _void(self) -> str | None:
        own, last = self.audits[0].finding.void, self.audits[-1].finding.void
        return own or (last and f"with the baseline, {last}")

    @property
    def _assumed(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (audit.finding.assumed for audit in self.audits))))

    def _independence(self) -> Independence:
        audit, compared = self.audits[0], self.evidence.table["_fingerprint"][:_DISTINCT_AMONG]
        together = claims.IN_VECTOR if audit.way.vector else claims.SIDE_BY_SIDE
        return Independence(
            played=claims.IN_TURN if audit.way.is_plain else together,
            batch=audit.way.width,
            new_env_per_episode=bool(self.subject.task.new_env_per_episode),
            checks=audit.checks,
            distinct=len(np.unique(compared)),
            distinct_among=len(compared),
            assumed=self._assumed,
            slower_because=list(
                dict.fromkeys(x for one in self.audits for x in one.slower_because)
            ),
            in_workers=audit.in_workers,
            replayable=audit.finding.replayable,
        )

    def _columns(self, name: str) -> tuple[np.ndarray, np.ndarray | None, Plan, Signature]:
        baseline = self.baseline.table[name] if self.baseline else None
        return self.evidence.table[name], baseline, self._plan, self._signature

    def _return(self) -> ReturnClaim:
        claim = behaviour.return_claim(*self._columns("return"))
        if latent := self.subject.latent:
            mdp = latent.mdps[latent.default]
            total = values.from_start(mdp, values.returns(mdp, 1.0), mdp.signature.horizon)
            claim = dataclasses.replace(claim, predicted=total)
        return claim

    def _property(self, asked: Asked) -> PropertyClaim:
        claim = behaviour.property_claim(asked, *self._columns(asked.text))
        if asked.requirement and not self._void:
            needed = behaviour.episodes_to_decide(asked, *self._columns(asked.text))
            failures = self._failures(asked, claim)
            claim = dataclasses.replace(claim, episodes_to_decide=needed, failures=failures)
        return (
            self._with_prediction(asked, self._with_examples(asked, claim))
            if isinstance(asked, Property)
            else claim
        )

    def _failures(self, asked: Asked, claim: PropertyClaim) -> list[Failure]:
        """The first episodes that went against a formula, or the worst of an unmet statistic."""
        column, paths = self.evidence.table[asked.text], self.evidence.paths
        if isinstance(asked, Property):
            return [
                Failure(
                    int(self._seeds[i]),
                    settled_at(asked.path, paths[i]) if i < len(paths) else None,
                )
                for i in np.flatnonzero(column != asked.desired)[:_LISTED_FAILURES].tolist()
            ]
        worst = np.argsort(column if asked.desired else -column, kind="stable")[:_LISTED_FAILURES]
        return [Failure(int(self._seeds[i])) for i in worst if claim.verdict != "holds"]

    def _with_examples(self, prop: Property, claim: PropertyClaim) -> PropertyClaim:
        kept = {
            one.satisfied: one.episode
            for one in self.evidence.examples.values()
            if one.text == prop.text
        }
        if prop.requirement:
            claim = dataclasses.replace(claim, counterexample=kept.get(not prop.desired))
        else:
            named = {name: kept[outcome] for name, outcome in _OUTCOMES.items() if outcome in kept}
            claim = dataclasses.replace(claim, examples=named)
        other = self.subject.baseline
        if not (other and other.reactive and not self._signature.observations.bulky):
            return claim
        try:
            advice = {name: actions_of(other, one) for name, one in claim.named_examples.items()}
        except InputError:  # A baseline need not know the states that only the policy visits.
            return claim
        return dataclasses.replace(claim, baseline_actions=advice)

    def _with_prediction(self, prop: Property, claim: PropertyClaim) -> PropertyClaim:
        if not (latent := self.subject.latent):
            return claim
        predicted = predictions.predicted(prop, latent.mdps[latent.default])
        agrees = predicted is None or claim.lower - 1e-9 <= predicted <= claim.upper + 1e-9
        gap = self._fit(latent).reach_gap(prop.text)
        return dataclasses.replace(
            claim, predicted=predicted, prediction_disagrees=not agrees, value_gap=gap
        )

    def _fit(self, latent: Latent) -> FitClaims:
        return FitClaims(latent.mdps["count"], self.evidence.table, self._plan.other)

    def _model_errors(self, latent: Latent) -> dict[str, ModelError]:
        """One band around the real probabilities covers every model, so they share one delta."""
        names, paths, delta = (
            self._signature.atom_names,
            self.evidence.paths,
            self._plan.other.delta,
        )
        battery = Battery(names, self._plan.formulas)
        hits = battery.count(paths.atoms[:, : len(names)], paths.lengths - 1)
        return {name: model_error(mdp, battery, hits, delta) for name, mdp in latent.mdps.items()}

    def _teacher_return(self, latent: Latent) -> ReturnClaim:
        returns = np.array(latent.teacher_returns)
        alone = Plan((), len(returns), self._plan.delta)
        claim = behaviour.return_claim(returns, None, alone, self._signature)
        return dataclasses.replace(claim, episodes=len(returns), suggested_range=None)

    def _about_the_model(self) -> dict[str, Any]:
        if not (latent := self.subject.latent):
            return {}
        is_fixed = not self.asked.until_decided
        return {
            **self._fit(latent).fields(self.asked.delta),
            "latent_states_used": len(self.evidence.codes) if is_fixed else None,
            "controller": latent.controller,
            "latent_bits": latent.coding.layout.bits,
            "model": latent.default,
            "model_sha256": latent.sha256,
            "model_error": self._model_errors(latent) if is_fixed and not self._void else None,
            "teacher_return": self._teacher_return(latent) if latent.controller else None,
            "_graph": latent.mdps["count"],
        }


def _player(policy: Policy | None, evidence: Evidence | None) -> Player | None:
    if not (policy and evidence):
        return None
    share = float(evidence.table["_out_of_bounds"].sum() / evidence.table["steps"].sum())
    return Player(policy.description, policy.sha256, share or None)
