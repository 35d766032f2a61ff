"""Reads and writes flag files, and finds the shipped ones by name."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vae_mdp._support.validation import checked_path, suggestion
from vae_mdp.errors import InputError
from vae_mdp.vae.config.fields import base_type, from_text
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.config.wasserstein import WassersteinSettings

MAX_BYTES = 1_000_000

_PACKAGE = Path(__file__).parents[2]
# A wheel carries configs/ inside the package. A checkout has it beside the package.
CONFIGS = next(filter(Path.is_dir, [_PACKAGE / "configs", _PACKAGE.parent / "configs"]))
FAMILIES = ("paper", "wae")  # Folders of configs/, whose files are named FOLDER/NAME.


def read(name: str | Path, settings: type, folder: str = "") -> dict[str, Any]:
    """Read a flag file's `--name=value` lines.

    Args:
        name: A path, or the name of a shipped file.
        settings: The dataclass whose fields may be set, besides `task` and `teacher`. With
            `Config` come `objective`, and the settings of the Wasserstein one.
        folder: Where under configs/ the shipped files are.

    Returns:
        The values by name, each of its field's type.

    Raises:
        InputError: If there is no such file, or a line of it cannot be used.
    """
    path = locate(name, folder)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"the flag file {path} is larger than {MAX_BYTES:,} bytes")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"the flag file {path} is not UTF-8 text: save it as UTF-8") from error
    kinds, texts = [settings], ["task", "teacher"]
    if settings is Config:
        kinds.append(WassersteinSettings)
        texts.append("objective")
    fields = {field.name: field for kind in kinds for field in dataclasses.fields(kind)}
    values: dict[str, Any] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith(("#", "//")):
            try:
                values.update([_entry(line, fields, texts)])
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
    return values


def text_of(values: Mapping[str, Any], comments: Iterable[str] = ()) -> str:
    """The flag file that `read` gives these values from."""
    lines = [f"# {line}" for comment in comments for line in comment.splitlines()]
    for name, value in values.items():
        if isinstance(value, tuple):  # One number with no comma would mean two layers.
            value = ",".join(map(str, value)) + ("," if len(value) == 1 else "")
        lines.append(f"--{name}={str(value).lower() if isinstance(value, bool) else value}")
    return "\n".join(lines) + "\n"


def locate(name: str | Path, folder: str = "") -> Path:
    """The path of a flag file, or of the shipped one with this name under configs/`folder`."""
    if (given := checked_path("config", name)).is_file():
        return given
    root = CONFIGS / folder
    shipped = {
        path.relative_to(root).with_suffix("").as_posix(): path
        for path in sorted(root.rglob("*.flags"))
        if path.parent == root or path.parent.name in FAMILIES
    }
    if (key := str(name).lower().removesuffix(".flags")) not in shipped:
        raise InputError(
            f"the config {str(name)!r} is no file, nor one of {', '.join(shipped)}."
            + suggestion(key, shipped)
        )
    return shipped[key]


def _entry(line: str, fields: dict[str, dataclasses.Field], texts: list[str]) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in line.lstrip("-").partition("="))
    name, text = name.lower(), text.strip("\"'")
    switch = fields.get(name.removeprefix("no"))
    if not equals and switch and base_type(switch) is bool:
        return switch.name, not name.startswith("no")
    if not equals:
        raise InputError(f"expected --name=value, not {line!r:.100}")
    if name in texts:
        return name, text
    if name not in fields:
        raise InputError(f"unknown flag --{name}.{suggestion(name, [*fields, *texts])}")
    return name, from_text(fields[name], text)
