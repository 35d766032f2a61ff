"""The environments of one process, and the ways to play a policy in them."""

import contextlib
import copy
import dataclasses
import functools
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.policies.policy import Decision, Inputs, Policy
from vae_mdp.sampling import generators
from vae_mdp.sampling.copies import as_seed, switches_of
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.generators import Generators, changed, held_by, reseed, states_of
from vae_mdp.sampling.loop import Redraw, Seeds, Uniforms, play
from vae_mdp.sampling.switching import Switcher
from vae_mdp.tasks.environments import EnvironmentBatch
from vae_mdp.tasks.spaces import Observed
from vae_mdp.tasks.task import Task, factory_of
from vae_mdp.tasks.vector import VectorBatch

FEW_COPIES = 4
_SEEDS_TO_UNSTICK = 64


class DisagreementError(Exception):
    """A faster way is not the plain loop. The message says how that showed."""


class Way(NamedTuple):
    """How one process plays. The default is the plain loop.

    Attributes:
        width: The episodes that are played at once.
        vector: Whether the task's vector environment plays them.
    """

    width: int = 1
    vector: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it plays one episode at a time, in the one environment."""
        return self.width == 1 and not self.vector


class Runner:
    """Owns the one environment of the plain loop, and those of any faster way.

    The plain loop gives each stray generator, one that reset(seed) does not set, a state of its own
    for every episode. So their draws are fresh, and yet a seed replays its episode.

    Args:
        task: The task.
        policy: The policy.
        beside: A runner of the same task, whose one environment this one borrows. Some simulators
            can run only once at a time.

    Attributes:
        first: A trial episode, the first that the environment and the policy played.
        strays: The paths of the generators that reset(seed) does not set.
        stuck: The states of those that reset always sets alike, whatever the seed.
        drawn: The paths of those, stray, stuck or shared, that episodes were seen to draw from.
        vector_takes_seeds: The vector environment, once played, took a seed for each copy.
        episodes: How many it has played, and `steps` in them.
        build_seconds: The time that building an environment took.
    """

    def __init__(self, task: Task, policy: Policy, beside: "Runner | None" = None) -> None:
        self.task, self.policy, self.episodes, self.steps = task, policy, 0, 0
        self.stuck: dict[str, bytes] = {}
        self.drawn: set[str] = set()
        self._drawing_seeds: list[int] = []  # Where a stuck generator was first seen to move.
        self.vector_takes_seeds = False
        self._shared = generators.global_generators() | held_by(policy.source, "policy")
        self._users = dict(self._shared), states_of(self._shared)
        self._many: EnvironmentBatch | None = None
        self._many_strays: Generators = {}
        self._processes: VectorBatch | None = None
        started = time.perf_counter()
        self._lender = lender = None if task.new_env_per_episode else beside
        self._one: EnvironmentBatch = (
            lender._one if lender else EnvironmentBatch(factory_of(task), 1)
        )
        self.build_seconds: float = (
            lender.build_seconds if lender else time.perf_counter() - started
        )
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            self._survey()
            on_error.pop_all()

    @property
    def environment(self) -> Any:
        """The user's own environment that the plain loop plays in."""
        return self._one.members[0].env

    @property
    def environment_seconds(self) -> float:
        """The time that the plain loop's environment has spent in its steps and resets."""
        return self._one.seconds

    def play(self, seeds: Seeds, way: Way, policy: Policy | None = None) -> Episodes:
        """Play one episode for each seed.

        Args:
            seeds: The seeds. Without a vector environment, any may be a `Copy`.
            way: How to play them.
            policy: A variant of the runner's policy, such as one with noise, to play in its place.

        Raises:
            DisagreementError: A vector environment's batch drew from a stray generator.
            InputError: Something broke what the task declares. The message names the seed.
            RunError: The environment raised an error. The message names the seed.
        """
        policy, batches = policy or self.policy, []
        for first in range(0, len(seeds), way.width):
            some = seeds[first : first + way.width]
            batch = None if way.is_plain else self._together(some, way, policy)
            batches += [batch] if batch else self._in_turn(some, policy)
        return Episodes.joined(batches)

    def vector_has_processes(self) -> bool:
        """Whether each copy in the task's vector environment costs a process."""
        with self._vector(range(FEW_COPIES)) as vector:
            return vector.has_processes

    def replay(
        self, episode: Episodes, steps: int | None = None, salt: int | None = None
    ) -> Episodes:
        """Play an episode again in the plain loop, taking its recorded actions.

        So rounding in the policy cannot grow, and each difference has one source.

        Args:
            episode: One episode.
            steps: Stop after so many. Default: the episode's own.
            salt: Gives the stray generators other states than the seed alone does.

        Returns:
            What came of it, with the actions that the policy asked for this time.
        """
        following = _Following(self.policy, episode.taken)
        seed = as_seed(episode.seeds[0])
        again = self._alone(seed, following, steps or len(episode.rewards), salt)
        return self._with_actions(again, again.extras["asked"])

    def ask_again(self, episode: Episodes, steps: int | None = None) -> Episodes:
        """Like `replay`, with no environment: a reactive policy gets the recorded observations."""
        reseed(self._shared, int(episode.seeds[0]))
        uniforms, actions = (
            Uniforms(episode.signature, episode.seeds.tolist()),
            episode.taken.copy(),
        )
        state = self.policy.start(episode.seeds.tolist())
        for step, row in enumerate(episode.observations[: steps or len(actions)]):
            seen = Observed(episode.signature.observations, row[None])
            inputs = Inputs(seen, (), lambda: uniforms.at(np.array([0]), step))  # noqa: B023
            asked, state, _ = self.policy.act(inputs, state)
            actions[step] = asked[0]
        return self._with_actions(episode, actions)

    def wear(self, episode: Episodes) -> None:
        """Take an episode's actions in the one environment, for memory that shows only with use."""
        member, space = self._one.members[0], episode.signature.actions
        actions = (
            episode.extras["given"] if "given" in episode.extras else space.typed(episode.actions)
        )
        # If it goes another way, `replay` will tell.
        with contextlib.suppress(Exception, SystemExit):
            member.reset(int(episode.seeds[0]))
            for action in space.one_by_one(actions):
                if any(member.env.step(action)[2:-1][-2:]):
                    break

    def first_observations(self, seeds: Seeds) -> np.ndarray:
        """[seeds, observation size] How their episodes would begin. No step is taken."""
        strays = self._own | self._shared
        before, seen = states_of(strays), []
        self._one.reset([0], [int(seeds[0])])
        # Reseeding a generator costs more than most resets, so only those in use get that.
        used = {path: strays[path] for path in changed(before, states_of(strays)) & self.strays}
        for seed in map(int, seeds):
            if self.task.new_env_per_episode:
                self._begin(seed)
            else:
                reseed(used, seed)
            seen.append(
                copy.deepcopy(self._one.members[0].reset(seed)[0])
            )  # It may reuse its array.
        return self.first.signature.observations.observed(seen).rows

    def still_stuck(self, paths: set[str]) -> set[str]:
        """Those of the `stuck` generators that many other seeds also set alike."""
        for seed in (*self._drawing_seeds, *range(2, _SEEDS_TO_UNSTICK)):
            if not paths:
                break
            self._begin(seed)
            self._one.reset([0], [seed])
            paths = paths - changed(self.stuck, states_of(self._shared | self._held(paths)))
        return paths

    def close(self) -> None:
        """Close the environments, and leave the user's own generators as they were."""
        generators.restore(*self._users)
        for environments in (None if self._lender else self._one, self._many, self._processes):
            if environments:
                environments.close()

    def _survey(self) -> None:
        """Play the trial episode, and then sort the generators by what a seed does to them."""
        self._own = self._held()
        self.strays = at_first = {*self._own, *self._shared}
        self.first = self._alone(0, self.policy)
        self._shared |= held_by(self.policy.source, "policy")  # Some are made at their first use.
        at_end, states, self.strays = states_of(self._shared | self._held()), [], set()
        for stirred, seed in ((1, 0), (2, 0), (2, 1)):
            self._own = self._held()
            self._begin(stirred)
            self._one.reset([0], [seed])
            states.append(states_of(self._shared | self._held()))
        self.strays = changed(states[0], states[1])
        self._drawing = changed(states[1], at_end) - self.strays  # In the trial episode's steps.
        fixed = states[2].keys() - self.strays - changed(states[1], states[2])
        self.stuck = {path: states[2][path] for path in fixed}
        self._own = self._held(self.strays)
        if not self.strays <= at_first or self.task.new_env_per_episode:
            self.first = self._alone(0, self.policy)

    @functools.cached_property
    def _switchable(self) -> set[str]:
        """The paths of the generators that every seed sets otherwise.

        One that is set alike, or by one of a few levels, is part of what the task is. Switching it
        would give episodes that cannot happen.
        """
        found = []
        # Scattered, since consecutive seeds would each pick another of `seed % 100` levels.
        for seed in random.Random(0).sample(range(1 << 31), _SEEDS_TO_UNSTICK):
            self._begin(seed)
            self._one.reset([0], [seed])
            state = self.policy.start([seed])
            in_state = held_by(None if state is None else state[0], "state")
            found.append(states_of(self._shared | self._held() | in_state))
        paths = set.intersection(*map(set, found))
        return {path for path in paths if len({one[path] for one in found}) == len(found)}

    def _redrawing(self, seeds: Seeds, many: EnvironmentBatch | None = None) -> Redraw | None:
        """What switches the generators of these seeds' episodes. Call it before they begin."""
        if not any(map(switches_of, seeds)):
            return None
        # A batch may not draw from a stray generator, and would seem to if that were switched.
        paths = self._switchable - self.strays if many else self._switchable
        shared, by_slot = {id(one) for one in self._shared.values()}, dict[int, Switcher]()

        def redraw(slot: int, state: Any, key: tuple[int, ...] | None) -> bool:
            if slot not in by_slot:
                member = (many or self._one).members[slot]
                member.when = f"in the episode of seed {seeds[slot]}"
                own = held_by(member.env, "env") | held_by(state, "state")
                own = {path: one for path, one in own.items() if id(one) not in shared}
                found = (own if many else own | self._shared).items()
                moved = {path: one for path, one in found if path in paths}
                by_slot[slot] = Switcher(moved, self._drawing)
            return by_slot[slot].before_step(key)

        return redraw

    def _held(
        self, paths: set[str] | None = None, slot: tuple[EnvironmentBatch, int] | None = None
    ) -> Generators:
        """The generators of the one environment, or of another slot: all, or those with `paths`."""
        if paths is not None and paths <= self._shared.keys():
            return {}
        environments, index = slot or (self._one, 0)
        found = held_by(environments.members[index].env, "env").items()
        return {path: one for path, one in found if paths is None or path in paths}

    def _begin(self, *seed: int) -> None:
        reseed(self._own | self._shared, *seed)
        if self.task.new_env_per_episode:
            self._one.close()
            self._one = EnvironmentBatch(factory_of(self.task), 1)
            self._own = self._held(self.strays)
            reseed(self._own, *seed)

    def _alone(
        self, seed: int, policy: Policy, steps: int | None = None, salt: int | None = None
    ) -> Episodes:
        redraw = self._redrawing([seed])
        self._begin(int(seed), *([] if salt is None else [salt]))
        watched = {} if salt is None else self._own | self._shared
        before = states_of(watched)
        try:
            return self._counted(play(self.task, self._one, policy, [seed], steps, redraw))
        except InputError as error:
            raise InputError(f"{error} (in the episode of seed {seed})") from error.__cause__
        finally:
            self.drawn |= changed(before, states_of(watched)) & self.strays

    def _counted(self, episodes: Episodes) -> Episodes:
        self.episodes += len(episodes)
        self.steps += len(episodes.rewards)
        return episodes

    def _in_turn(self, seeds: Seeds, policy: Policy) -> list[Episodes]:
        played = []
        for seed in seeds:
            played.append(self._alone(as_seed(seed), policy))
            if self.stuck:
                now = states_of(self._shared | self._held(set(self.stuck)))
                if moved := (changed(self.stuck, now) & self.stuck.keys()) - self.drawn:
                    self.drawn |= moved
                    self._drawing_seeds.append(int(seed))
        return played

    def _together(self, seeds: Seeds, way: Way, policy: Policy) -> Episodes | None:
        """A batch, or None if it drew from a generator whose draws its episodes would share."""
        if way.vector:
            with self._vector(seeds) as vector:
                vector.check_spaces(self.first.signature)
                self.vector_takes_seeds = vector.loops_over_copies
                if episodes := self._watched(vector.unbatched(), policy, seeds, self._shared):
                    return episodes
            raise DisagreementError(f"its episodes would share the draws of {min(self.drawn)}")
        if not self._many or len(self._many.members) < len(seeds) or self.task.new_env_per_episode:
            self._build(len(seeds))
        assert self._many
        redraw, watched = self._redrawing(seeds, self._many), self._shared | self._many_strays
        try:
            return self._watched(self._many, policy, seeds, watched, redraw)
        except InputError as error:
            self._in_turn(seeds, policy)  # If the plain loop has the fault too, it names the seed.
            raise DisagreementError(str(error)) from error

    @contextlib.contextmanager
    def _vector(self, seeds: Seeds) -> Iterator[VectorBatch]:
        """A vector environment for these seeds. Only one with processes is kept for the next."""
        assert self.task.vector_env
        vector, self._processes = self._processes, None
        if vector and vector.env.num_envs != len(seeds):
            vector.close()
            vector = None
        vector = vector or VectorBatch(self.task.vector_env, list(seeds))
        with contextlib.ExitStack() as closing:
            closing.callback(vector.close)
            yield vector
            if vector.has_processes and not self.task.new_env_per_episode:
                self._processes = vector
                closing.pop_all()

    def _watched(
        self,
        environments: EnvironmentBatch | VectorBatch,
        policy: Policy,
        seeds: Seeds,
        watched: Generators,
        redraw: Redraw | None = None,
    ) -> Episodes | None:
        before = states_of(watched)
        episodes = self._counted(play(self.task, environments, policy, seeds, redraw=redraw))
        drawn = {path.partition("\n")[0] for path in changed(before, states_of(watched))}
        self.drawn |= drawn
        return None if drawn else episodes

    def _build(self, size: int) -> None:
        if self._many:
            self._many.close()
        self._many = many = EnvironmentBatch(factory_of(self.task), size)
        self._many_strays = {
            f"{path}\n{index}": generator
            for index in range(size)
            for path, generator in self._held(self.strays, (many, index)).items()
        }

    def _with_actions(self, episode: Episodes, asked: np.ndarray) -> Episodes:
        space = episode.signature.actions
        actions = space.clipped(asked) if self.task.clip_actions else asked
        return dataclasses.replace(episode, actions=space.numbers(actions))


class _Following(Policy):
    """Asks a policy at each step, notes its answer, and takes the recorded action instead."""

    def __init__(self, policy: Policy, actions: np.ndarray) -> None:
        self._policy, self._actions = policy, iter(actions)

    def start(self, seeds: Sequence[int]) -> np.ndarray | None:
        return self._policy.start(seeds)

    def act(self, inputs: Inputs, state: np.ndarray | None) -> Decision:
        asked, state, _ = self._policy.act(inputs, state)
        return Decision(next(self._actions)[None].astype(asked.dtype), state, {"asked": asked})
