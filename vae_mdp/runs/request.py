"""Works out what a call of `distill` asks for, and whether a folder's run is that same one."""

import dataclasses
import importlib.metadata
import platform
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vae_mdp._support import migration, storage
from vae_mdp.errors import InputError
from vae_mdp.logic.parser import distinct_texts
from vae_mdp.policies.files import shipped_name
from vae_mdp.policies.loading import file_of, load_policy, sampling
from vae_mdp.policies.policy import Policy
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.recording import Recording
from vae_mdp.tasks.lookup import builtin_name, env_id, find_task, running_files_once
from vae_mdp.tasks.task import Task, signature_of
from vae_mdp.vae.config import fields, flagfiles
from vae_mdp.vae.config.objective import ChosenObjective, choose_objective, stored_settings
from vae_mdp.vae.config.robots import robot_settings
from vae_mdp.vae.config.training import Config, resolve
from vae_mdp.version import __version__

_RECORDED_PACKAGES = ("numpy", "scipy", "gym", "tensorflow", "tensorflow-probability", "tf-agents")
# Weights depend on these parts of a task. The others may change when a run resumes.
_LEARNT = ("observations", "actions", "label_names", "horizon", "discount")
_RECORDED_EPISODES = 20


class AlreadyDoneError(InputError):
    """The folder holds the finished run that was asked for."""


@dataclass(frozen=True)
class Request:
    """The run that a call asks for.

    Attributes:
        config: All its settings, resolved.
        chosen: The names of the settings that the user gave, as opposed to a shipped config.
        recipe: The shipped config's name and the compression, which resolving folds away.
        unresolved: The settings before any was derived.
    """

    task: Task
    teacher: Policy
    config: Config
    objective: ChosenObjective
    chosen: frozenset[str]
    recipe: dict[str, Any]
    unresolved: Config

    @classmethod
    @running_files_once()
    def of(
        cls,
        task: Task | str | None,
        teacher: Any,
        config: str | Path | None,
        objective: Any,
        settings: dict[str, Any],
        folder: RunFolder,
    ) -> "Request":
        """Check the arguments of `distill`. A begun run supplies its task and teacher if it can."""
        from_file = flagfiles.read(config, Config) if config is not None else {}
        shipped = _shipped_name(config)
        values, own = from_file | settings, settings if shipped else from_file | settings
        stored = folder.description if folder.started else {}
        if stored and not folder.is_distilled:
            raise InputError(f"{folder.path} holds a run of abstract: choose another run_dir")
        task = _task(task, values.pop("task", None), stored)
        teacher = _first(teacher, own.get("teacher"), shipped_name(stored.get("teacher_sha256")))
        teacher = _first(teacher, values.pop("teacher", None), _teacher_of(task))
        if teacher is None:
            raise InputError("no teacher: give the policy to distil")
        objective = _first(objective, values.pop("objective", None))
        if begun := stored_settings(stored.get("objective"), objective):
            # Like the run's settings, these outlast a change to a shipped config or a default.
            objective = "wasserstein"
            values |= {name: value for name, value in begun.items() if name not in own}
        chosen_objective = choose_objective(objective, values)
        signature, defaults = signature_of(task), chosen_objective.run_settings
        if chosen_objective.is_elbo and not shipped:
            defaults = {**robot_settings(signature), **defaults}
            if values.get("action_error_weight") == 0:  # Nothing would train an affine action.
                defaults["affine"] = False
        asked = fields.build(Config, {**defaults, **values})
        resolved = resolve(asked, signature)
        recipe = {"shipped_config": shipped, "compression": asked.compression}
        loaded = load_policy(teacher, signature)
        return cls(task, loaded, resolved, chosen_objective, frozenset(own), recipe, asked)

    def continuing(self, folder: RunFolder, controller_only: bool = False) -> "Request":
        """The request under the settings stored in `folder`, if that holds a begun run.

        Raises:
            InputError: The run is finished, or the user asked for something that contradicts it.
        """
        if not folder.started:
            return self
        conflicts = "; ".join(self._conflicts(folder))
        if folder.finished or (controller_only and folder.finished_without_model):
            raise (InputError if conflicts else AlreadyDoneError)(
                f"{folder.path} holds a finished run{' with other settings' * bool(conflicts)}: "
                "choose another run_dir, or delete this one"
            )
        if conflicts:
            raise InputError(
                f"{folder.path} holds a run that was started otherwise ({conflicts}): "
                "repeat its command to resume it, or choose another run_dir"
            )
        if kept := [f"{name}={was}" for name, was, _ in self._changed_settings(folder)]:
            warnings.warn(f"The run resumes with its own settings: {', '.join(kept)}", stacklevel=3)
        return dataclasses.replace(self, config=folder.config)

    def keep_to_one_teacher(self, folder: RunFolder, is_begun: bool) -> None:
        """A function has no hash, so record some of its actions, and refuse others once begun."""
        task, teacher = self.task, self.actor
        if self.teacher.sha256:
            return
        earlier = folder.optional(folder.recording) if is_begun and folder.has_recording else None
        if not earlier:
            recording = Recording.of(task, teacher, _RECORDED_EPISODES)
            folder.save_recording(recording.knowing(task, teacher))
        elif difference := earlier.difference(task, teacher):
            raise InputError(
                f"{folder.path} was started with another teacher: {difference}. Give that one to "
                "resume, or choose another folder"
            )

    @property
    def actor(self) -> Policy:
        """The teacher as the settings play it. Raises InputError if it cannot sample as asked."""
        return sampling(self.teacher) if self.config.sample_teacher else self.teacher

    def description(self, folder: RunFolder) -> dict[str, Any]:
        """The content of run.json. What a begun run says about its beginning stays."""
        stored = folder.description if folder.started else None
        return {
            "builtin_task": builtin_name(self.task),
            "env": env_id(self.task),
            "teacher": self.actor.description,
            "teacher_sha256": self.teacher.sha256,
            "properties": distinct_texts(self.task.properties),
            "signature": signature_of(self.task).to_dict(),
            "config": dataclasses.asdict(self.config),
            "objective": dict(self.objective.record),
            "recipe": stored["recipe"] if stored else self.recipe,
            "versions": stored["versions"] if stored else versions_of(_RECORDED_PACKAGES),
        }

    def _conflicts(self, folder: RunFolder) -> Iterator[str]:
        stored, signature = folder.description, storage.as_json(signature_of(self.task).to_dict())
        pairs = [
            ("builtin_task", stored["builtin_task"], builtin_name(self.task)),
            ("objective", stored["objective"], self.objective.record),
            *((name, stored["signature"][name], signature[name]) for name in _LEARNT),
        ]
        if not builtin_name(self.task):  # A built-in task's id depends on what is installed.
            pairs.append(("env", stored["env"], env_id(self.task)))
        file = file_of(self.teacher)
        if stored["teacher_sha256"] not in migration.teacher_hashes(
            stored, self.teacher.sha256, file
        ):
            pairs.append(("teacher_sha256", stored["teacher_sha256"], self.teacher.sha256))
        chosen = set(self.chosen)
        if recipe := stored["recipe"]:
            given = {"shipped_config"} if self.recipe["shipped_config"] else set()
            pairs += [
                (name, recipe[name], self.recipe[name]) for name in recipe.keys() & (chosen | given)
            ]
        elif "compression" in chosen:
            chosen.add("steps")
        pairs += [pair for pair in self._changed_settings(folder) if pair[0] in chosen]
        return (f"{name} was {was}, and is now {now}" for name, was, now in pairs if was != now)

    def _changed_settings(self, folder: RunFolder) -> list[tuple[str, Any, Any]]:
        was, now = dataclasses.asdict(folder.config), dataclasses.asdict(self.config)
        return [(name, was[name], now[name]) for name in was if was[name] != now[name]]


def _first(*candidates: Any) -> Any:
    return next((candidate for candidate in candidates if candidate is not None), None)


def _shipped_name(config: str | Path | None) -> str | None:
    path = flagfiles.locate(config).resolve() if config else None
    if path and path.is_relative_to(root := flagfiles.CONFIGS.resolve()):
        return path.relative_to(root).with_suffix("").as_posix()
    return None


def _task(given: Task | str | None, configured: str | None, stored: dict[str, Any]) -> Task:
    if (task := _first(given, configured, stored.get("builtin_task"))) is None:
        raise InputError("no task: give a config such as cartpole, or a task and a teacher")
    return find_task(task)


def _teacher_of(task: Task) -> str | None:
    """The shipped teacher of a built-in task."""
    return (builtin_name(task) or "").removesuffix("_wide") or None


def versions_of(packages: Iterable[str]) -> dict[str, str]:
    """Those that a run records: this library's, Python's and these packages'."""
    versions = {"vae_mdp": __version__, "python": platform.python_version()}
    return versions | {name: importlib.metadata.version(name) for name in packages}
