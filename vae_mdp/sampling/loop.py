"""Plays a batch of episodes to their ends. With one seed at a time, this is the plain loop."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vae_mdp._support.streams import Stream
from vae_mdp.errors import InputError
from vae_mdp.policies.policy import Inputs, Latest, Policy
from vae_mdp.sampling.copies import as_seed, switches_of
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.tasks.actions import ObjectActions
from vae_mdp.tasks.environments import EnvironmentBatch
from vae_mdp.tasks.events import InfoKeys, Step
from vae_mdp.tasks.signals import check_signal
from vae_mdp.tasks.signature import REWARD, Signature
from vae_mdp.tasks.spaces import size_of
from vae_mdp.tasks.task import Task, factory_of, signal_values, signature_of, truths
from vae_mdp.tasks.vector import VectorBatch

Seeds = Sequence[int] | np.ndarray
# Given an episode's slot, its entry of the policy's state and a key, it reseeds its generators.
# If it returns True, it is called before the next step too, with no key unless there is a switch.
Redraw = Callable[[int, Any, tuple[int, ...] | None], bool]

SIDE_BY_SIDE = 128
_MOST_NUMBERS = 8_000_000
_OVERWRITTEN = (
    "the environment resets itself within its last step, so labels and events would see the next "
    "episode's start in place of this one's end. Leave the reset to the caller, or keep the last "
    'observation in info["final_obs"]. A VecEnv wrapper that changes observations must change '
    'info["terminal_observation"] alike'
)
_OUTLASTS = (
    "the environment declares a time limit of {0:,} steps, but an episode goes on past it. Pass "
    "horizon={0} to cut episodes there, or else remove that limit"
)


class _Tick(NamedTuple):
    """One step of the episodes that were still running."""

    running: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    observations: np.ndarray
    labels: np.ndarray
    events: np.ndarray
    signals: np.ndarray


def play(
    task: Task,
    environments: EnvironmentBatch | VectorBatch,
    policy: Policy,
    seeds: Seeds,
    most_steps: int | None = None,
    redraw: Redraw | None = None,
) -> Episodes:
    """Reset an environment for each seed, start the policy's state, and step them all to the end.

    Args:
        task: Gives the labels, the events, the signals and the horizon.
        environments: At least one for each seed.
        policy: Chooses the actions.
        seeds: One for each episode.
        most_steps: Stop after so many, without telling the events that time is up.
        redraw: Is called at each switch of a seed that is a `Copy`.

    Returns:
        The episodes, in the order of their seeds.

    Raises:
        InputError: The policy, a label, an event or the environment broke what the task declares.
        RunError: The environment raised an error.
    """
    named, seeds = np.array(list(map(as_seed, seeds)), object), [int(seed) for seed in seeds]
    switching = collections.defaultdict[int, dict[int, tuple[int, ...] | None]](dict)
    for slot, seed in enumerate(named):
        for switch in switches_of(seed):
            switching[switch[0]][slot] = int(seed), *switch
    signature, keys, uniforms = signature_of(task), InfoKeys(), Uniforms(signature_of(task), seeds)
    space, running = signature.actions, np.arange(len(seeds))
    terminated, truncated = np.zeros((2, len(seeds)), bool)
    slots, ticks, extras = running.tolist(), list[_Tick](), []
    seen, infos = environments.reset(slots, seeds)
    starts = seen.rows, truths("label", task.labels, seen.for_labels, len(slots))
    state = policy.start(seeds)
    for time in range(most_steps or signature.horizon):
        for slot, key in switching.get(time, {}).items():
            if slot in slots:
                assert redraw
                if key:
                    uniforms.switch(slot, key)
                if redraw(slot, None if state is None else state[slots.index(slot)], key):
                    switching[time + 1].setdefault(slot, None)
        draw = functools.partial(uniforms.at, running, time)
        masks = functools.partial(environments.action_masks, slots)
        latest = functools.partial(_latest, task, starts[1], ticks, running)
        given, state, extra = policy.act(Inputs(seen, infos, draw, masks, latest), state)
        actions = space.clipped(given) if task.clip_actions else given
        outcome = environments.step(slots, actions)
        if outcome.overwritten and (task.labels or task.events or task.signals):
            raise InputError(_OVERWRITTEN)
        if time + 1 == signature.horizon:
            is_own = task.horizon != signature.horizon and isinstance(
                environments, EnvironmentBatch
            )
            if is_own and not outcome.ended.all():
                raise InputError(_OUTLASTS.format(signature.horizon))
            outcome.ended[:] = True
        step = functools.partial(Step, space, seen, actions, outcome, keys)
        events = truths("event", task.events, step, len(slots))
        measured = signal_values(task, step, len(slots))
        seen, infos = outcome.observed, outcome.infos
        labels = truths("label", task.labels, seen.for_labels, len(slots))
        ticks.append(_Tick(running, given, outcome.rewards, seen.rows, labels, events, measured))
        extras.append(extra)
        if np.count_nonzero(outcome.ended):
            terminated[running] = outcome.terminated
            truncated[running] = outcome.ended & ~outcome.terminated
            going = np.flatnonzero(~outcome.ended)
            running, seen, infos = running[going], seen.take(going), _Some(infos, going)
            state = None if state is None else state[going]
            if not (slots := running.tolist()):
                break

    # What was recorded step by step is sorted into one episode after another.
    by_time = _Tick(*map(np.concatenate, zip(*ticks, strict=True)))
    order = np.argsort(by_time.running.astype(np.int16), kind="stable")  # A radix sort.
    steps = _Tick(*(column.take(order, axis=0) for column in by_time))
    check_rewards(steps.rewards, signature)
    signals = dict(zip(task.signals, steps.signals.T, strict=True))
    for name, values in signals.items():
        check_signal(name, values, signature.signal_ranges[name])
    recorded = {name: np.concatenate([one[name] for one in extras])[order] for name in extras[0]}
    if space.real.any():
        recorded["out_of_bounds"] = space.out_of_bounds(steps.actions)
    taken = space.clipped(steps.actions) if task.clip_actions else steps.actions
    if taken.dtype == object:
        recorded["given"] = taken
    lengths = np.bincount(steps.running)
    firsts = np.cumsum(lengths) - lengths
    return Episodes(
        signature,
        named if switching else np.array(seeds),
        lengths,
        terminated,
        truncated & (lengths < signature.horizon),
        np.insert(steps.observations, firsts, starts[0], axis=0),
        np.insert(steps.labels, firsts, starts[1], axis=0),
        np.insert(steps.events, firsts, False, axis=0),
        space.numbers(taken),
        steps.rewards,
        recorded,
        keys,
        signals=signals,
    )


def _latest(task: Task, labels: np.ndarray, ticks: list[_Tick], running: np.ndarray) -> Latest:
    """`labels` are those of the first state."""
    if not ticks:
        return Latest(labels, np.zeros((len(labels), len(task.events)), bool), {})
    kept = np.searchsorted(ticks[-1].running, running)
    last = _Tick(*(column[kept] for column in ticks[-1]))
    signals = dict(zip(task.signals, last.signals.T, strict=True))
    return Latest(last.labels, last.events, {**signals, REWARD: last.rewards})


def side_by_side(task: Task, policy: Policy, seeds: Seeds) -> Iterator[Episodes]:
    """Play in batches with no check against the plain loop, as training does for its own policies.

    No guarantee may rest on these episodes: that takes a `Sampler`.
    """
    width = min(batch_size(signature_of(task)), len(seeds))
    with contextlib.closing(EnvironmentBatch(factory_of(task), width)) as environments:
        for first in range(0, len(seeds), width):
            yield play(task, environments, policy, seeds[first : first + width])


def batch_size(signature: Signature, most: int = SIDE_BY_SIDE) -> int:
    """How many episodes are held at once: a power of two, and fewer if they are large."""
    observations, actions = signature.observations, signature.actions
    # An action that is an object takes as much memory as many numbers.
    by_step = observations.size + actions.size * (32 if isinstance(actions, ObjectActions) else 1)
    numbers = signature.horizon * by_step + sum(map(size_of, observations.bulky.values()))
    return 1 << max(0, min(most, _MOST_NUMBERS // numbers).bit_length() - 1)


def check_rewards(rewards: np.ndarray, signature: Signature) -> None:
    """Refuse rewards outside the range that the signature declares."""
    low, high = signature.reward_range
    # A float32 reward of 0.1 is slightly more than a declared 0.1.
    slack = 1e-6 * signature.reward_scale
    outside = rewards[(rewards < low - slack) | (rewards > high + slack)]
    if outside.size:
        raise InputError(
            f"a reward of {outside[0]:g} lies outside the declared reward_range "
            f"({low:g}, {high:g}), on which the guarantees rest: widen it"
        )


class Uniforms:
    """The numbers that a policy may draw in some episodes. They are made only if it does."""

    def __init__(self, signature: Signature, seeds: Seeds) -> None:
        self._shape = signature.horizon, signature.actions.size
        self._keys: list[tuple[int, ...]] = [(int(seed),) for seed in seeds]
        self._made: dict[Stream, np.ndarray] = {}

    def at(
        self, episodes: np.ndarray, time: int, stream: Stream = Stream.ACTOR, hold: int = 1
    ) -> np.ndarray:
        """Numbers in [0, 1), [episodes, action size], for `time`. Each lasts for `hold` steps."""
        if stream not in self._made:
            generators = (stream.generator(*key) for key in self._keys)
            self._made[stream] = np.array([one.random(self._shape) for one in generators])
        return self._made[stream][episodes, time - time % hold]

    def switch(self, episode: int, key: tuple[int, ...]) -> None:
        """From now on, give one episode the numbers of another key."""
        self._keys[episode] = key
        for stream, made in self._made.items():
            made[episode] = stream.generator(*key).random(self._shape)


class _Some(Sequence):
    """Some items of a sequence. A vector environment's infos are costly, and rarely read."""

    def __init__(self, items: Sequence, indices: np.ndarray) -> None:
        self._items, self._indices = items, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> object:  # type: ignore[override]
        return self._items[self._indices[index]]
