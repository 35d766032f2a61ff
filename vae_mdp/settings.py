"""Declares and validates the fields of configuration dataclasses."""

import dataclasses
import difflib
import math
import numbers
import typing
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from vae_mdp.errors import InputError

Settings = TypeVar("Settings")


def setting(default: Any, meaning: str, allowed: str | tuple[str, ...] | None = None) -> Any:
    """A field. `allowed` is an interval such as "(0, 1]", or a tuple of words."""
    return dataclasses.field(default=default, metadata={"help": meaning, "allowed": allowed})


def base_type(field: dataclasses.Field) -> type:
    """The field's type, without `| None`."""
    return (typing.get_args(field.type) or (field.type,))[0]


def validate(settings: Any) -> None:
    """Check every field of a frozen dataclass, and give it its plain Python type."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if value is not None or field.default is not None:
            value = checked(field.name, value, base_type(field), field.metadata["allowed"])
            object.__setattr__(settings, field.name, value)


def checked(name: str, value: Any, kind: type, allowed: str | tuple[str, ...] | None) -> Any:
    accepted = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
    if not isinstance(value, accepted) or (kind is not bool and isinstance(value, bool)):
        raise InputError(f"{name} must be of type {kind.__name__}, not {value!r}")
    if isinstance(allowed, tuple):
        if str(value).lower() not in allowed:
            raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
        return str(value).lower()
    if allowed and not _within(value, allowed):
        raise InputError(f"{name} must lie in {allowed}, not {value!r}")
    return kind(value)


def build(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    names = [field.name for field in dataclasses.fields(typing.cast(Any, kind))]
    for name in values:
        if name not in names:
            raise InputError(f"unknown setting {name!r}.{suggestion(name, names)}")
    return kind(**values)


def suggestion(typed: str, known: Iterable[str]) -> str:
    by_lowercase = {name.lower(): name for name in known}
    close = difflib.get_close_matches(typed.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[close[0]]!r}?" if close else ""


def _within(value: Any, interval: str) -> bool:
    low, high = map(float, interval[1:-1].split(","))
    above = value > low if interval[0] == "(" else value >= low
    below = value < high if interval[-1] == ")" else value <= high
    return above and below and math.isfinite(value)
