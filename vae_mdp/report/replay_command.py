"""The command that replays an episode, as a report shows it: with no machine's paths."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vae_mdp.policies.files import Teacher
from vae_mdp.tasks.lookup import builtin_name, names_variable

FOLDER, TASK, POLICY = "FOLDER", "FILE.py:TASK", "FILE.py:POLICY"


def command(flags: Mapping[str, Any], seed: int | str) -> str:
    """`vae-mdp replay` with those of the flags that have a value, quoted for a shell."""
    given = (f"--{name}={value}" for name, value in flags.items() if value not in (None, ""))
    return shlex.join(["vae-mdp", "replay", *given, f"--seed={seed}"])


def flags_for_policy(folder: Path, task: Any, policy: Any) -> dict[str, str]:
    """The flags for a task and a policy as a user gave them, with placeholders for the rest."""
    flags = {"run_dir": relative(folder) or FOLDER}
    flags["task"] = (relative(task) if isinstance(task, str) else builtin_name(task)) or TASK
    path, options = (policy.path, policy.options) if isinstance(policy, Teacher) else (policy, {})
    named = {"teacher": relative(path)}
    for name, value in options.items():
        if name == "vecnormalize":
            named[name] = "none" if value is False else relative(value)
        else:
            named[f"teacher_{name}"] = _option(value)
    given = {name: text for name, text in named.items() if text is not None}
    return flags | (given if given == named else {"teacher": POLICY})


def relative(given: Any) -> str | None:
    """A name, a path or `file.py:variable` as seen from the current folder, if it lies within."""
    if not isinstance(given, str | os.PathLike):
        return None
    text, variable = os.fspath(given), ""
    if names_variable(text):
        text, variable = text.rpartition(":")[0], ":" + text.rpartition(":")[2]
    path, here = Path(text).expanduser(), Path.cwd()
    if path.is_absolute():
        if here.parent == here or not path.is_relative_to(here):
            return None
        text = str(path.relative_to(here))
    return text + variable if (text + variable).isprintable() else None


def _option(value: Any) -> str | None:
    if not isinstance(value, Mapping):
        return str(value)
    if not all(isinstance(one, str | int | float) for one in value.values()):
        return None
    return ",".join(f"{name}={one}" for name, one in value.items()) or None
