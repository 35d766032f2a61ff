"""Builds the objective that a user names, and describes it as data. It imports no TensorFlow."""

import contextlib
import copy
import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from vae_mdp._support.quiet import load_tensorflow
from vae_mdp._support.validation import checked, suggestion
from vae_mdp.errors import InputError
from vae_mdp.vae.config.fields import build
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.config.wasserstein import WassersteinSettings

OBJECTIVES = ("elbo", "wasserstein")  # Those that a flag can name.
# What a run records of the default objective.
DEFAULT_RECORD: Mapping[str, Any] = {"name": "Elbo", "settings": {}}
_DEFAULT_CLASS = "vae_mdp.vae.model.objectives", "Elbo"
_WASSERSTEIN_CLASS = "vae_mdp.vae.model.wasserstein", "Wasserstein"
_WASSERSTEIN_NAME = "vae_mdp.Wasserstein"  # A class of the user's may be called Wasserstein too.
_RUN_SETTINGS = [field.name for field in fields(Config)]
_WASSERSTEIN_SETTINGS = [field.name for field in fields(WassersteinSettings)]


@dataclass(frozen=True)
class ChosenObjective:
    """An objective with its settings applied.

    Attributes:
        instance: The object whose `loss` is minimised, or None for the default one.
        record: Its "name" and "settings", as a run stores them.
        run_settings: The defaults that it gives to the run's own settings.
    """

    instance: Any
    record: Mapping[str, Any]
    run_settings: Mapping[str, Any]

    @property
    def is_elbo(self) -> bool:
        """Whether it is the ELBO or builds on it, so that the ELBO's defaults suit it."""
        bases = {(kind.__module__, kind.__name__) for kind in type(self.instance).__mro__}
        return self.instance is None or _DEFAULT_CLASS in bases


def choose_objective(objective: Any, values: dict[str, Any]) -> ChosenObjective:
    """Build the objective, and take its own settings out of `values`.

    Args:
        objective: A class with a `loss` method, an instance of one, "wasserstein", or
            "elbo" or None for the ELBO.
        values: Settings by name. Those that are not the run's own go to a class: to its
            constructor if that names them, and otherwise to its attributes.

    Returns:
        The objective, with what a run records of it.

    Raises:
        InputError: If it is no objective, or a setting is unknown or is not plain data.
    """
    objective = _named(objective) if isinstance(objective, str) else objective
    kind = objective if isinstance(objective, type) else type(objective)
    if objective is None or (kind.__module__, kind.__name__) == _DEFAULT_CLASS:
        if foreign := values.keys() & _WASSERSTEIN_SETTINGS:
            raise InputError(
                f"{min(foreign)} is a setting of objective=wasserstein, not the ELBO's"
            )
        return ChosenObjective(None, DEFAULT_RECORD, {})
    if not callable(getattr(objective, "loss", None)):
        raise InputError(
            f"the objective {getattr(objective, '__name__', objective)!r:.100} has no loss method: "
            "pass a subclass of vae_mdp.Elbo, or a class with the same interface"
        )
    own = {name: values.pop(name) for name in list(values) if name not in _RUN_SETTINGS}
    if own and objective is not kind:
        raise InputError(
            f"unknown setting {min(own)!r}: to give an objective its settings as keywords, pass "
            f"the class {kind.__name__} and not an instance.{suggestion(min(own), _RUN_SETTINGS)}"
        )
    instance = _built(kind, own) if objective is kind else copy.copy(objective)
    settings = _settings_of(instance) | _plain_or_refused(kind, own)
    if shared := sorted(values.keys() & {*settings, *_parameters_of(kind)}):
        raise InputError(
            f"{shared[0]} is a setting of both the run and the objective {kind.__name__}: "
            "rename the objective's"
        )
    # The module tells a class of the user's that is also called Elbo from the default one.
    name = f"{kind.__module__}.Elbo" if kind.__name__ == "Elbo" else kind.__name__
    if (kind.__module__, kind.__name__) == _WASSERSTEIN_CLASS:
        name = _WASSERSTEIN_NAME
    return ChosenObjective(instance, {"name": name, "settings": settings}, _run_settings(instance))


def stored_settings(record: Mapping[str, Any] | None, objective: Any) -> dict[str, Any]:
    """The settings of a begun Wasserstein run, unless `objective` asks for something else."""
    if not record or record.get("name") != _WASSERSTEIN_NAME:
        return {}
    is_same = objective is None or _named("wasserstein") is (
        _named(objective) if isinstance(objective, str) else objective
    )
    return record["settings"] if is_same else {}


def check_settings(values: Mapping[str, Any]) -> None:
    """Refuse what a flag file and flags say, if training would. It builds no objective."""
    rest = {name: value for name, value in values.items() if name not in ("task", "teacher")}
    if checked("objective", rest.pop("objective", "elbo"), str, OBJECTIVES) == "wasserstein":
        own = {name: rest.pop(name) for name in _WASSERSTEIN_SETTINGS if name in rest}
        rest = {**WassersteinSettings(**own).run_settings(), **rest}
    build(Config, rest)


def _named(name: str) -> type | None:
    if checked("objective", name, str, OBJECTIVES) == "elbo":
        return None
    load_tensorflow("the Wasserstein objective")
    from vae_mdp.vae.model.wasserstein import Wasserstein

    return Wasserstein


def _run_settings(instance: Any) -> dict[str, Any]:
    try:
        defaults = dict(instance.run_settings()) if hasattr(instance, "run_settings") else {}
        build(Config, defaults)
    except Exception as error:
        raise InputError(
            f"the run_settings() of the objective {type(instance).__name__} cannot be used: {error}"
        ) from error
    return defaults


def _built(kind: type, given: dict[str, Any]) -> Any:
    parameters = _parameters_of(kind)
    try:
        instance = kind(**{name: value for name, value in given.items() if name in parameters})
    except Exception as error:
        raise InputError(f"the objective {kind.__name__} cannot be built: {error!r}") from error
    known = [*parameters, *_settings_of(instance)]
    for name in given.keys() - parameters:
        if name not in known:
            raise InputError(
                f"unknown setting {name!r}: neither the run nor the objective {kind.__name__} "
                f"has it.{suggestion(name, known + _RUN_SETTINGS)}"
            )
        object.__setattr__(instance, name, given[name])
    return instance


def _parameters_of(kind: type) -> list[str]:
    parameters = inspect.signature(kind).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def _settings_of(instance: Any) -> dict[str, Any]:
    """The public attributes, of the instance or its class, that hold plain data."""
    settings = {}
    for name in dir(instance):
        if not (name.startswith("_") or isinstance(getattr(type(instance), name, None), property)):
            with contextlib.suppress(AttributeError, TypeError):
                settings[name] = _plain(getattr(instance, name))
    return settings


def _plain_or_refused(kind: type, given: dict[str, Any]) -> dict[str, Any]:
    try:
        return _plain(given)
    except TypeError as error:
        raise InputError(
            f"the run records the settings of the objective {kind.__name__}, so they must be "
            f"numbers, text, or lists and dicts of them: {error}"
        ) from error


def _plain(value: Any) -> Any:
    """The value as it reads back from JSON, which has no infinity. Other types are a TypeError."""
    return json.loads(json.dumps(value, default=_from_numpy), parse_constant=str)


def _from_numpy(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"a {type(value).__name__} is none of those")
    return value.tolist()
