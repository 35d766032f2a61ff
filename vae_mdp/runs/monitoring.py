"""The way from a policy and a requirement to a certified monitor, and the files that keep it."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from vae_mdp._support import storage
from vae_mdp._support.journal import Journal
from vae_mdp._support.seeds import Purpose
from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError
from vae_mdp.latent.risk import View
from vae_mdp.logic.parser import parse
from vae_mdp.pac.alarms import AlarmMeter
from vae_mdp.pac.certification import certify, check_certifiable
from vae_mdp.pac.plan import Plan
from vae_mdp.pac.subject import Attempt, Subject
from vae_mdp.policies.policy import Policy
from vae_mdp.runs.store import Store
from vae_mdp.safety.monitor import Alarm, StoredMonitor
from vae_mdp.safety.monitor_training import (
    Goal,
    NoMonitorError,
    least_safe_episodes,
    train_monitor,
)
from vae_mdp.sampling.sampler import resuming
from vae_mdp.sampling.workers import Workers
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import Task, signature_of

# By default, the allowed false alarms are 100 episodes of the certificate, or where episodes are
# short up to 500, which needs less of a margin and so announces more.
_FEWEST_ALLOWED, _MOST_ALLOWED, _CHEAP_STEPS, _LEAST_EPISODES = 100, 500, 1_000_000, 2000
_TRIAL_STEPS = 5000


def goal_of(
    signature: Signature,
    text: str,
    lead: int,
    false_alarms: float,
    training_episodes: int | None,
    episodes: int | None,
    delta: float,
) -> Goal:
    """A user's arguments to `Run.monitor`. What cannot be used is refused, before any long work."""
    if not isinstance(text, str):
        raise InputError("a monitor takes one property, as a text. Join several with & in one P")
    prop, _ = parse(text, signature), View.of(signature)
    if prop.requirement is None:
        raise InputError(
            f"{text.strip()} does not say which outcome is the failure. Write P>=0.99 for a "
            "formula that ought to hold, or P<=0.01 for one that ought not to"
        )
    lead = checked("lead", lead, int, "[1, inf)")
    if lead > signature.horizon:
        raise InputError(f"lead={lead} is more than the {signature.horizon:,} steps of an episode")
    rate = checked("false_alarms", false_alarms, float, "[0.0001, 0.5]")
    cheap = min(_CHEAP_STEPS / signature.horizon, _MOST_ALLOWED / rate)
    usual = math.ceil(max(_LEAST_EPISODES, _FEWEST_ALLOWED / rate, cheap))
    plan = Plan.of([prop], usual if episodes is None else episodes, None, delta)
    training = usual // 2 if training_episodes is None else training_episodes
    training = checked("training_episodes", training, int, "[1, 1e6]")
    if training < (least := least_safe_episodes(rate)):
        raise InputError(f"false_alarms={rate:g} needs training_episodes of {least:,} or more")
    return Goal(prop, lead, rate, training, plan.episodes, plan.delta)


class MonitorStore(Store):
    """A run's monitors. Monitor n belongs to certificate n, and they share a count of attempts.

    The run's lock covers it.
    """

    def make(
        self, task: Task, policy: Policy, goal: Goal, seed: int, workers: Workers
    ) -> StoredMonitor:
        """Learn a monitor, certify it on fresh episodes, and store both.

        Raises:
            InputError: The episodes are not independent, no monitor can be learnt from them, or
                the unfinished work's differ.
            RunError: The environment raised an error, or a worker died. The same call goes on.
        """
        self.attempts()  # A damaged record is refused before the long work.
        # What is learnt does not depend on the certificate's size, so that may change on the way.
        asked = goal.prop.text, goal.lead, goal.false_alarms, goal.training_episodes
        journal = Journal(self.path, ["monitor", policy.description, *asked])
        trial = int(np.clip(_TRIAL_STEPS // signature_of(task).horizon, 5, 20))
        audit = functools.partial(check_certifiable, task, policy, trial, "monitor")
        try:
            with resuming(task, policy, workers, "Learning a monitor", journal) as sampler:
                sampler.memo.step("audit", audit)
                random = np.random.default_rng([seed, Purpose.MONITOR])
                alarm, record, examples = train_monitor(sampler, goal, random)
                sampler.memo.save()  # It is needed again if the certificate is interrupted.
        except NoMonitorError:
            journal.clear()  # Going on would end in the same refusal.
            raise
        path = self._file(self.next_number())
        arrays = alarm.to_arrays() | storage.prefixed("examples", examples)
        storage.write_arrays(path, {"record": record}, arrays)
        meter = AlarmMeter(alarm, goal.prop, goal.lead, goal.false_alarms, storage.sha256(path))

        def reserve(command: Any, episodes: int) -> Attempt:
            """Another monitor's unfinished certificate is another attempt."""
            return self.reserve([command, goal.lead, alarm.threshold], episodes)

        plan = Plan([goal.prop], goal.episodes, goal.delta)
        subject = Subject(task, policy, monitor=meter)
        number = self.add(certify(subject, plan, reserve, workers)).number
        journal.clear()
        return self.monitor(number)

    def monitor(self, number: int) -> StoredMonitor:
        """The finished monitor with this number."""
        certificate, path = self.numbered(number), self._file(number)
        if not certificate.monitor or storage.sha256(path) != certificate.monitor.sha256:
            raise storage.DamagedFileError(path, "it is not the monitor that was certified")
        with storage.reading(path, "monitor") as (header, arrays):
            alarm = Alarm.from_arrays(arrays, Signature.from_dict(certificate.signature or {}))
            examples = storage.under("examples", arrays)
            return StoredMonitor(alarm, certificate, header["record"], examples)

    def _file(self, number: int) -> Path:
        return self.path / f"{number:04}.npz"
