"""The description of what is to be distilled and certified."""

import contextlib
import functools
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.tasks.actions import Actions
from vae_mdp.tasks.environments import Environment
from vae_mdp.tasks.origin import Origin
from vae_mdp.tasks.registry import EnvFactory, factory_for_id
from vae_mdp.tasks.signals import Signal
from vae_mdp.tasks.signature import END, REWARD, Range, Signature, checked_range
from vae_mdp.tasks.spaces import Observations

MAX_HORIZON = 100_000
MAX_LABELS = 32
MAX_LABEL_LENGTH = 100

_HINTS = {
    "label": ". It receives a batch: write obs[:, 2], not obs[2]",
    "step": '. If info has a dict or an array only at times, give a default: info.get("key", {})',
}


@dataclass(frozen=True, eq=False)
class Task:
    """An environment, with the labels, events, signals and ranges that guarantees are stated in.

    Args:
        env: A gym or Gymnasium id, or a function that returns a new environment. That may be a
            Stable-Baselines3 VecEnv of one copy, or a PettingZoo parallel environment.
        labels: Name -> function from a batch of observations to booleans [batch]. The controller
            reads the labels, so they cannot change after training.
        horizon: The most steps that an episode takes: it is ended there. The default, and the
            most, is the environment's time limit.
        reward_range: The least and greatest reward of one step. Required.
        return_range: Tightens the return's interval. Returns outside it are clipped and counted.
        properties: What a certificate covers by default, in PRISM's syntax.
        discount: The discount factor gamma of values.
        events: Name -> function from a batch of steps to booleans [batch]. A step has
            `observation`, `action`, `reward`, `next_observation`, `terminated`, `truncated` and
            `info`. An event holds in the state that its step leads to. Events may be added after
            training.
        vector_env: A function from a number n to a Gymnasium or Stable-Baselines3 vector
            environment of n copies of `env`, which makes certificates faster. If it has a
            parameter `seed`, it gets one.
        observation_names: A name for each number of an observation, for figures and exports.
        new_env_per_episode: Build a new environment for every episode. Set it only if the policy
            is deployed that way: it hides whatever an environment remembers between episodes.
        clip_actions: Clip continuous actions to their bounds before the environment gets them. Set
            it only if that is done where the policy is deployed. The certificate records it.
        optional_info: Keys that events or signals read, and that `info` has only at times. Any
            other key that no step has is refused, since a typo would look like perfect safety.
        signals: Name -> function from a batch of steps to numbers [batch], or a `Signal`, which
            adds a range. Properties compare them with numbers. "reward" is built in. Signals may
            be added after training.
        name: What certificates call the task. Default: its environment's id.

    Raises:
        InputError: An argument is of the wrong kind, or past a limit.

    Examples:
        >>> task = Task(
        ...     "CartPole-v1",
        ...     labels={"upright": lambda obs: abs(obs[:, 2]) < 0.15},
        ...     events={"fell": lambda step: step.terminated},
        ...     reward_range=(0, 1),
        ...     properties=['P>=0.99 [G !"fell"]'],
        ... )
        >>> [*task.labels, *task.events]
        ['upright', 'fell']
    """

    env: str | EnvFactory
    labels: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    horizon: int | None = None
    reward_range: Range | None = None
    return_range: Range | None = None
    properties: Sequence[str] = ()
    discount: float = 0.99
    events: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    vector_env: Callable[..., Any] | None = None
    observation_names: Sequence[str] | None = None
    new_env_per_episode: bool = False
    clip_actions: bool = False
    optional_info: Sequence[str] = ()
    signals: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    name: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.env, str) or callable(self.env)):
            raise InputError("env must be an id, or a function that returns a new environment")
        if not (self.vector_env is None or callable(self.vector_env)):
            raise InputError(
                "vector_env must be a function from a number of copies to a vector env"
            )
        _check_functions("label", self.labels, "observations")
        _check_functions("event", self.events, "steps")
        if taken := self.events.keys() & {*self.labels, END}:
            raise InputError(f"the event name {min(taken)!r} is taken by a label, or built in")
        _check_functions("signal", self.signals, "steps")
        if taken := self.signals.keys() & {*self.labels, *self.events, END, REWARD}:
            raise InputError(
                f"the signal name {min(taken)!r} is taken by a label or an event, or built in"
            )
        if self.name is not None:
            _check_task_name(self.name)
        if self.reward_range is None:
            raise InputError("the task needs reward_range=(least, greatest) for one step's reward")
        for name in ("reward_range", "return_range"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checked_range(name, getattr(self, name)))
        if self.horizon is not None:
            _check_horizon(self.horizon)
        if not (isinstance(self.discount, numbers.Real) and 0 < self.discount < 1):
            raise InputError(f"discount must lie strictly between 0 and 1, not {self.discount!r}")
        for name in ("new_env_per_episode", "clip_actions"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}")
        for name in ("properties", "optional_info"):
            if isinstance(getattr(self, name), str | os.PathLike):
                object.__setattr__(self, name, (getattr(self, name),))

    @functools.cached_property
    def _factory(self) -> EnvFactory:
        return factory_for_id(self.env) if isinstance(self.env, str) else self.env

    @functools.cached_property
    def _signature(self) -> Signature:
        return self._probed[0]

    @functools.cached_property
    def _probed(self) -> tuple[Signature, Origin]:
        with contextlib.closing(Environment(self._factory)) as probe:
            origin = Origin.of(probe.env)
            horizon = min(filter(None, (self.horizon, probe.time_limit())), default=None)
        if horizon is None:
            raise InputError(
                "no horizon: the environment declares no time limit, so pass horizon=, "
                "the most steps that an episode takes"
            )
        _check_horizon(horizon)
        assert self.reward_range is not None
        observations = replace(
            Observations.of(probe.env.observation_space), wrappers=probe.wrappers
        )
        signature = Signature(
            observations,
            Actions.of(probe.env.action_space),
            tuple(self.labels),
            int(horizon),
            self.reward_range,
            self.return_range,
            float(self.discount),
            tuple(self.events),
            _checked_names(self.observation_names, observations.numbers),
            {k: v.range if isinstance(v, Signal) else None for k, v in self.signals.items()},
        )
        return signature, origin


def signature_of(task: Task) -> Signature:
    """The task's data. The first call builds one environment, to read its spaces and limit."""
    return task._signature


def origin_of(task: Task) -> Origin:
    """How the task's environment was made, from the one that `signature_of` builds."""
    return task._probed[1]


def factory_of(task: Task) -> EnvFactory:
    """The function that builds the task's environment."""
    return task._factory


def label_bits(task: Task, rows: np.ndarray, cast: bool = False) -> np.ndarray:
    """Which labels hold: observation rows [batch, size] -> booleans [batch, labels].

    With `cast` the labels see the space's types, and not what the environment returned.
    """
    space = task._signature.observations
    batch = space.as_declared if cast else space.as_returned
    return truths("label", task.labels, lambda: batch(rows), len(rows))


def truths(
    kind: str, functions: Mapping[str, Callable], argument: Callable[[], Any], count: int
) -> np.ndarray:
    """Booleans [count, functions] from the user's labels or events. Each gets its own argument."""
    bits = np.empty((count, len(functions)), bool)
    for column, (name, function) in enumerate(functions.items()):
        values = _called(kind, name, function, argument, count)
        is_boolean = values.dtype == bool or np.isin(values, (0, 1)).all()
        if values.shape != (count,) or not is_boolean:
            raise _misshapen(kind, name, values, count)
        bits[:, column] = values
    return bits


def signal_values(task: Task, step: Callable[[], Any], count: int) -> np.ndarray:
    """Floats [count, signals] from the task's own signals. Each gets its own batch of steps."""
    found = np.empty((count, len(task.signals)))
    for column, (name, function) in enumerate(task.signals.items()):
        values = _called("signal", name, function, step, count)
        if values.shape != (count,) or values.dtype.kind not in "biuf":
            raise _misshapen("signal", name, values, count)
        found[:, column] = values
    return found


def _called(
    kind: str, name: str, function: Callable, argument: Callable[[], Any], count: int
) -> np.ndarray:
    try:
        return np.asarray(function(argument()))
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError):
            raise InputError(f"{kind} {name!r} failed: {error}") from error
        hint = _HINTS["label" if kind == "label" else "step"]
        problem = f"{kind} {name!r} failed on a batch of {count}: {error!r}"
        raise InputError(problem + (hint if isinstance(error, IndexError) else "")) from error


def _misshapen(kind: str, name: str, values: np.ndarray, count: int) -> InputError:
    each, seen = ("observation", "obs") if kind == "label" else ("step", "step.observation")
    wanted = "number" if kind == "signal" else "boolean"
    return InputError(
        f"{kind} {name!r} must return one {wanted} per {each}, shape ({count},), "
        f"but returned {values.dtype} of shape {values.shape}. It receives a batch: "
        f"write {seen}[:, 2], not {seen}[2]"
    )


def _check_functions(kind: str, functions: Any, argument: str) -> None:
    if not isinstance(functions, Mapping):
        raise InputError(f"{kind}s must be a dict from names to functions")
    if len(functions) > MAX_LABELS:
        raise InputError(f"{len(functions)} {kind}s are past the limit of {MAX_LABELS}")
    for name, function in functions.items():
        _check_name(kind, name)
        if not callable(function):
            raise InputError(f"{kind} {name!r} must be a function of a batch of {argument}")


def _check_name(kind: str, name: Any) -> None:
    printable = isinstance(name, str) and name.isprintable() and '"' not in name
    if not (printable and 0 < len(name) <= MAX_LABEL_LENGTH):
        raise InputError(
            f"{kind} name {name!r:.120} must be 1 to {MAX_LABEL_LENGTH} printable "
            "characters with no double quote"
        )


def _check_task_name(name: Any) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_LABEL_LENGTH):
        raise InputError(
            f"name must be 1 to {MAX_LABEL_LENGTH} printable characters, not {name!r:.120}"
        )


def _checked_names(names: Sequence[str] | None, size: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str) or len(names) != size:
        raise InputError(f"observation_names must be a list of {size} names, one for each number")
    for name in names:
        _check_name("observation", name)
    return tuple(names)


def _check_horizon(horizon: Any) -> None:
    if not (isinstance(horizon, numbers.Integral) and 1 <= int(horizon) <= MAX_HORIZON):
        raise InputError(f"horizon must be an integer from 1 to {MAX_HORIZON:,}, not {horizon!r}")


def playing_settings(task: Task) -> list[bool]:
    """What changes a task's episodes and is not in its signature. Unfinished work compares it."""
    return [bool(task.clip_actions), bool(task.new_env_per_episode)]
