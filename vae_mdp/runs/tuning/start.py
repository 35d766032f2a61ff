"""The user's own settings, from which every trial and the flag file differ in a few values."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from vae_mdp._support import storage
from vae_mdp.errors import InputError
from vae_mdp.policies.files import shipped_name
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.request import Request
from vae_mdp.runs.tuning.ledger import FLAGS, Ledger, Trial
from vae_mdp.runs.tuning.space import Space, search_space
from vae_mdp.tasks.lookup import builtin_name
from vae_mdp.tasks.task import Task, signature_of
from vae_mdp.vae.config import flagfiles
from vae_mdp.vae.config.objective import choose_objective, stored_settings
from vae_mdp.vae.config.robots import robot_settings
from vae_mdp.vae.config.training import Config, resolve


@dataclass(frozen=True)
class Start:
    """Where a search starts from.

    Attributes:
        request: The run that `distill` would make of the same arguments.
        given: The names of the settings that the config and the keywords set.
        named: The task and the teacher, as far as a flag file can name them.
        space: What is searched.
    """

    request: Request
    given: list[str]
    named: dict[str, str]
    space: Space

    @classmethod
    def of(
        cls,
        task: Task | str | None,
        teacher: Any,
        config: str | Path | None,
        objective: Any,
        fixed: dict[str, Any],
        folder: RunFolder,
    ) -> "Start":
        """Check the arguments of `tune`. `folder` is that of trial 0."""
        request = Request.of(task, teacher, config, objective, fixed, folder)
        left_alone = set(fixed)
        if wasserstein := _wasserstein_settings(request):
            left_alone.add("rate_weight")  # Its loss has no rate.
            if not isinstance(objective, str | type | None):  # An instance is used as it is.
                left_alone |= wasserstein.keys()
        space = search_space(_settings(request), signature_of(request.task), left_alone)
        if not space:
            raise InputError(
                "every setting that could be searched is fixed. To start from values and not fix "
                "them, put them in a flag file, and give that as the config"
            )
        values = (flagfiles.read(config, Config) if config is not None else {}) | fixed
        task = builtin_name(request.task) or (values.get("task") if task is None else task)
        teacher = values.get("teacher") if teacher is None else teacher
        teacher = shipped_name(request.teacher.sha256) or teacher
        return cls(request, list(values), _named(task, teacher), space)

    @property
    def own_trial(self) -> Trial:
        """Trial 0."""
        return Trial(0, {name: _settings(self.request)[name] for name in self.space})

    def asked(self, folder: RunFolder) -> dict[str, Any]:
        """All that decides a trial's training but its own settings. Ranges do not."""
        description = self.request.description(folder)
        signature = description["signature"]
        return {
            **{key: description[key] for key in ("builtin_task", "env", "teacher_sha256")},
            **{key: value for key, value in signature.items() if "range" not in key},
            **description["config"],
            "objective": description["objective"],
            "searched": list(self.space),
        }

    def request_for(self, trial: Trial) -> Request:
        """The run that a trial is."""
        request, settings = self.request, dict(trial.settings)
        if wasserstein := _wasserstein_settings(request):
            settings = wasserstein | settings  # The objective takes its own out again.
            request = replace(request, objective=choose_objective("wasserstein", settings))
        unresolved = replace(request.unresolved, **settings)
        config = resolve(unresolved, signature_of(request.task))
        return replace(request, config=config, unresolved=unresolved)

    def settings_of(self, trial: Trial) -> dict[str, Any]:
        """The keywords that make `distill` train as this trial did."""
        request = self.request_for(trial)
        values, names = asdict(request.unresolved), [*self.given, *trial.settings]
        settings = {name: values[name] for name in names if values.get(name) is not None}
        if request.recipe["shipped_config"]:  # It had no robot's defaults, and a flag file would.
            for name in robot_settings(signature_of(request.task)):
                settings.setdefault(name, getattr(request.config, name))
        if wasserstein := _wasserstein_settings(request):
            settings |= {"objective": "wasserstein", **wasserstein}
        return settings

    def write_flags(self, ledger: Ledger, trial: Trial) -> None:
        """Write the flag file that makes `vae-mdp train` train as this trial did."""
        settings = self.settings_of(trial)
        notes = [f"Trial {trial.number} of `vae-mdp tune`: {trial}."]
        if "task" not in self.named:
            notes.append("Give the task and the teacher yourself, as you did to tune.")
        if self.request.objective.instance is not None and "objective" not in settings:
            notes.append(f"Give the objective yourself: {dict(self.request.objective.record)}")
        if own := sorted({*ledger.asked["properties"]} - {*self.request.task.properties}):
            notes.append(f"Give these properties yourself. They steered the training: {own}")
        storage.write_text(ledger.path / FLAGS, flagfiles.text_of(self.named | settings, notes))


def _wasserstein_settings(request: Request) -> dict[str, Any]:
    """Those of the built-in Wasserstein objective. Any other objective gives none."""
    return dict(stored_settings(request.objective.record, None))


def _settings(request: Request) -> dict[str, Any]:
    return asdict(request.config) | _wasserstein_settings(request)


def _named(task: Any, teacher: Any) -> dict[str, str]:
    """Both or neither, because a built-in task alone would mean its shipped teacher."""
    given = {"task": task, "teacher": teacher}
    if not all(isinstance(one, str | os.PathLike) for one in given.values()):
        return {}
    texts = {name: os.fspath(one) for name, one in given.items()}
    is_plain = all(text.isprintable() and text == text.strip("\"' ") for text in texts.values())
    return texts if is_plain else {}
