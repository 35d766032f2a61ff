"""The code that goes with a run's folder: its task and its policy, which no file holds."""

import functools
from typing import Any

from vae_mdp.errors import InputError
from vae_mdp.pac.certificate import Certificate
from vae_mdp.policies.files import shipped_name
from vae_mdp.policies.policy import Policy
from vae_mdp.runs import replaying
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.policies import policy_for
from vae_mdp.sampling.trial import check_same_labels, check_same_signature
from vae_mdp.tasks.lookup import are_other_environments, environment_of, find_task
from vae_mdp.tasks.task import Task
from vae_mdp.vae.controller import Controller, ControllerActor


class Live:
    """Holds what a user gave with a run against what its folder keeps.

    Args:
        folder: The run.
        task: The user's, if any. A built-in one is found by its name.
        policy: For a run of `abstract`, the user's, if any. A shipped one is found by its hash.
    """

    def __init__(self, folder: RunFolder, task: Task | None, policy: Any = None) -> None:
        self._folder, self.given_task, self._given_policy = folder, task, policy

    @functools.cached_property
    def task(self) -> Task:
        """The run's task. Raises InputError if it is missing, or is another."""
        folder, builtin = self._folder, self._folder.description["builtin_task"]
        if self.given_task is None and builtin is None:
            raise InputError(
                "this needs the run's own task, because labels are code: pass task= to load, "
                "or --task=file.py:variable"
            )
        task, coding = self.given_task or find_task(builtin), folder.coding
        check_same_signature(task, folder.signature)
        for name in (name for name in coding.signals if name not in task.signals):
            raise InputError(f"this is not the run's task: it lacks the signal {name!r}")
        if not coding.signals:
            rows, codes = folder.visited
            check_same_labels(task, rows, coding.layout.labels(codes), folder.labels_cast)
        return task

    @functools.cached_property
    def controller(self) -> Controller:
        """The distilled policy. Raises InputError if the run has none."""
        return Controller(self._folder.policy, self.task, self._folder.coding_sha256)

    def playing(self, given: Any = None) -> Policy:
        """The run's own policy, or a `given` one. Only a distilled run takes any other.

        A user's own is checked at every call, since it may have changed since the last.
        """
        if self._folder.is_distilled:
            controller = self.controller
            if given is not None and given is not controller:
                return policy_for(given, self.task)
            return ControllerActor(controller.policy, controller.task, controller.sha256)
        policy = self._own if given is None else policy_for(given, self.task)
        if policy is None:
            raise InputError(
                f"this plays the run's policy ({self._folder.player.description}), and a run "
                "stores no code: pass policy= to load, or --teacher"
            )
        check_is_the_runs(self._folder, self.task, policy)
        return policy

    def is_subject_of(self, certificate: Certificate) -> bool:
        """Whether one of the run's certificates is about this task and this policy."""
        folder, task = self._folder, self.given_task
        described = folder.description
        own = environment_of(task) if task else described["builtin_task"] or described["env"]
        if are_other_environments(own, certificate.environment):
            return False
        has_changed = described["builtin_task"] and own != certificate.environment
        if certificate.void or not (task or has_changed or self._given_policy is not None):
            return True
        # With damaged files there is no telling, so nothing is quoted for this task.
        if policy := self.controller.act if folder.is_distilled else self._own:
            return bool(folder.optional(replaying.reproduces, self.task, policy, certificate))
        recording = folder.optional(folder.recording, certificate.number)
        return bool(recording and recording.is_of(self.task))

    @functools.cached_property
    def _own(self) -> Policy | None:
        given = self._given_policy
        given = shipped_name(self._folder.player.sha256) if given is None else given
        return None if given is None else policy_for(given, self.task)


def check_is_the_runs(folder: RunFolder, task: Task, policy: Policy) -> None:
    """Refuse a policy that is not the one which `abstract` got. That one gets its old name."""
    stored = folder.player
    policy.check_unchanged()
    if policy.sha256 != stored.sha256:
        now, then = ((sha256 or "none")[:12] for sha256 in (policy.sha256, stored.sha256))
        difference: str | None = f"its hash is {now}, and not {then}"
    else:
        difference = folder.recording().difference(task, policy)
    if difference:
        raise InputError(
            f"this is not the run's policy ({stored.description}) in the run's environment: "
            f"{difference}. Another policy needs a run of its own"
        )
    policy.description = stored.description
