"""Seeds in, episodes out, in the fastest way that is seen to agree with the plain loop."""

import contextlib
import dataclasses
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import loky
import numpy as np
from threadpoolctl import threadpool_limits

from vae_mdp._support.journal import Journal
from vae_mdp.errors import InputError, RunError
from vae_mdp.logic.properties import Property
from vae_mdp.policies.policy import Policy
from vae_mdp.sampling import vector_check
from vae_mdp.sampling.agreement import measures
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.independence import Replays
from vae_mdp.sampling.jobs import Chunk, Job, Sample, Shipment, WorkerDisagreementError, in_worker
from vae_mdp.sampling.loop import Seeds, batch_size
from vae_mdp.sampling.memo import Group, Memo
from vae_mdp.sampling.progress import Progress
from vae_mdp.sampling.runner import FEW_COPIES, DisagreementError, Runner, Way
from vae_mdp.sampling.workers import Workers, in_order, local_pool, pickled_as_it_is
from vae_mdp.tasks.task import Task, playing_settings, signature_of

Result = TypeVar("Result")

# Shorter work than this is played in the plain loop alone, which nothing can disagree with.
SECONDS_WORTH_BATCHES, _SECONDS_WORTH_A_POOL = 2.0, 10.0
_OPENING_SECONDS, CHUNK_SECONDS = 0.1, 0.5
_TRIAL_WIDTH, _VECTOR_WIDTH = 32, 1024
_SLOW_STEP_SECONDS = 2e-4
_TIMES_THE_SHARED, _BATCH_SECONDS = 12, 1.0


class Pace(NamedTuple):
    """What the plain loop's first episodes cost: each one, in seconds and in steps."""

    seconds: float
    environment_seconds: float
    steps: float

    @property
    def is_simulator_bound(self) -> bool:
        """Whether a slow environment takes most of the time, so that batches would gain nothing."""
        is_slow = self.environment_seconds > _SLOW_STEP_SECONDS * self.steps
        return is_slow and self.environment_seconds > 2 / 3 * self.seconds

    @property
    def useful_width(self) -> int:
        """The widest batch that is worth playing.

        A batch shares what is not the environment's time. Once that is a small part, a wider batch
        of slow episodes only takes memory, and leaves other workers without work.
        """
        in_environment = max(self.environment_seconds, 1e-9)
        shared = self.seconds - self.environment_seconds
        return int(max(_TIMES_THE_SHARED * shared, _BATCH_SECONDS) / in_environment) + 8


class Sampler:
    """Plays one policy on one task. Use it in a `with` block.

    The plain loop defines the episodes: for each seed, reset the one environment, start the
    policy's state, and step to the end, one row at a time. Batches, workers and a vector
    environment are used only as long as they are seen to give the same. Models take their
    episodes from `map`, and guarantees from a `CheckedRun`.

    Args:
        task: The task. One trial episode is played at once, which shows most faults of the input.
        policy: The policy.
        workers: A number of processes, an Executor, or None for every core if the work is long.
        title: That of the progress bar of `map`. None for no bar.
        plain_loop: Use no faster way.
        beside: A sampler of the same task, which lends its environment and is closed later.

    Attributes:
        runner: The environments of this process.
        way: How each process plays. `env_way` is the same without the vector environment.
        opening: The first episodes of the plain loop, one by one. `pace` is what they cost.
        slower_because: Why a faster way is not used.
        checking_steps: The steps that `map` has played so far besides those of its seeds.
        memo: Where `map` and the search that calls it note their results. See `resuming`.
        progress: The bar of `map`.
        most_workers: No more processes than this are started. With 1, an Executor is idle too.
    """

    def __init__(
        self,
        task: Task,
        policy: Policy,
        workers: Workers = None,
        title: str | None = None,
        plain_loop: bool = False,
        beside: "Sampler | None" = None,
    ) -> None:
        self.runner: Runner = Runner(task, policy, beside.runner if beside else None)
        self._open = contextlib.ExitStack()
        self._open.callback(self.runner.close)
        self._open.enter_context(threadpool_limits(1, "blas"))
        self.task, self.policy, self.signature = task, policy, signature_of(task)
        self._workers, self.checking_steps = 1 if plain_loop else workers, 0
        self.memo, self.progress = Memo(), Progress(title)
        self._open.callback(self.progress.close)
        self._plain_loop = plain_loop
        self.way = self.env_way = Way()
        self.opening: list[Episodes] = []
        self.slower_because: list[str] = []
        self._executor: Executor | None = None
        self._started, self.most_workers = time.monotonic(), sys.maxsize
        self._shipped: tuple[Job | None, bytes] = None, b""

    def __enter__(self) -> "Sampler":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the workers, and close the environments."""
        self._open.close()

    @property
    def trial(self) -> Episodes:
        """The trial episode."""
        return self.runner.first

    @property
    def has_workers(self) -> bool:
        """Whether other processes are playing."""
        return self._executor is not None

    def map(
        self,
        summary: Callable[[Episodes], Result],
        seeds: Seeds,
        variant: Policy | None = None,
    ) -> Iterator[Result]:
        """Play episodes for a model. A faster way is checked before use, and not afterwards.

        Args:
            summary: Reduces a group of episodes, in whichever process played them.
            seeds: One for each episode.
            variant: A policy built on the sampler's own, such as one with noise, to play instead.

        Yields:
            The summaries in order. The groups do not depend on the way or on the workers, unless
            there is a journal: then they are smaller where episodes are slow.

        Raises:
            InputError: An episode broke what the task declares, or the journal's differ.
            RunError: The environment raised an error, or a worker died.
        """
        if not self.opening:
            self.choose_way(seeds, is_long=True)
            self.checking_steps += self.runner.steps
        done = 0
        while done < len(seeds) and self.memo.is_recalling:
            group = self._recalled(seeds, done, variant)
            done += len(group.measures)
            self.progress.advance(group.measures[:, 1], len(seeds) - done, is_recalled=True)
            yield group.summary
        job = Job(functools.partial(_measured, summary), self._group_size(), self.way, variant)
        while done < len(seeds):
            try:
                for _, results, _ in self.played(job, seeds, done):
                    for measured, result in results:
                        group = Group(measured, result, job.way, self.checking_steps)
                        self.memo.note(_step_name(seeds, done), group)
                        done += len(measured)
                        self.progress.advance(measured[:, 1], len(seeds) - done)
                        yield result
            except DisagreementError as error:
                self.fall_back(error)
                job = dataclasses.replace(job, way=self.way, group=self._group_size())

    def _group_size(self) -> int:
        width, most = self.way.width, batch_size(self.signature)
        if self.way.vector:
            return width
        if not self.memo.is_kept:
            return most
        return width * int(np.clip(CHUNK_SECONDS / self._episode_seconds, width, most) // width)

    def _recalled(self, seeds: Seeds, done: int, variant: Policy | None) -> Group:
        group = Group(*self.memo.recall(_step_name(seeds, done)))
        some, way = seeds[done : done + len(group.measures)], Way(*group.way)
        if way.vector and not self.task.vector_env:
            raise self.memo.refusal("the task has lost its vector_env")
        self.memo.spot_check(group.measures, lambda: self.runner.play(some, way, variant), not done)
        self.checking_steps = group.checking_steps
        return group

    def choose_way(
        self, seeds: Seeds, properties: Sequence[Property] = (), is_long: bool = False
    ) -> None:
        """Time the plain loop on the first seeds, and try the faster ways that would pay, once.

        Args:
            seeds: Those that are about to be played.
            properties: Those whose counts a vector environment must share with `env`.
            is_long: More will follow, so that batches pay however few these are.
        """
        if self.opening:
            return
        runner, signature = self.runner, self.signature
        started, in_environment = time.perf_counter(), 0.0
        for seed in seeds[: batch_size(signature)]:
            before = 0 if self.task.new_env_per_episode else runner.environment_seconds
            self.opening.append(runner.play([seed], Way()))
            in_environment += runner.environment_seconds - before
            if (seconds := time.perf_counter() - started) > _OPENING_SECONDS:
                break
        steps = sum(len(one.rewards) for one in self.opening)
        self.pace = pace = Pace(*np.array([seconds, in_environment, steps]) / len(self.opening))
        self._episode_seconds, plain_seconds = pace.seconds, pace.seconds * len(seeds)
        pays = (is_long or plain_seconds > SECONDS_WORTH_BATCHES) and not pace.is_simulator_bound
        if self._plain_loop or not (pays or self.task.vector_env):
            return
        # Building the environments must not cost more than a tenth of the plain loop.
        affordable = max(4, int(max(plain_seconds, 1) / 10 / runner.build_seconds))
        width = batch_size(signature, min(affordable, pace.useful_width, batch_size(signature)))
        with self._trying("Batches"):
            batch = runner.play(seeds[:_TRIAL_WIDTH], Way(width))
            if runner.drawn:
                raise DisagreementError(f"they would share the draws of {min(runner.drawn)}")
            Replays.of(runner, list(batch[: max(2, len(self.opening))])).insist()
            self.way = self.env_way = Way(width)
            self._episode_seconds = pace.environment_seconds + pace.seconds / 20
        if self.task.vector_env and not self.slower_because:
            with self._trying("vector_env"):
                most = FEW_COPIES if runner.vector_has_processes() else _VECTOR_WIDTH
                way = Way(batch_size(signature, most), vector=True)
                self._try_vector(way, batch, properties)
                self.way = way

    def _try_vector(self, way: Way, batch: Episodes, properties: Sequence[Property]) -> None:
        runner = self.runner
        theirs = runner.play(batch.seeds.tolist(), way)
        if runner.vector_takes_seeds:
            Replays.of(runner, list(theirs[: max(2, len(self.opening))])).insist()
        else:
            vector_check.check_seeding(runner, batch.seeds.tolist(), measures(batch))
            own, other = (vector_check.features(one, properties) for one in (batch, theirs))
            vector_check.compare([own], [other])

    @contextlib.contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        """Whatever goes wrong in a faster way's trial rules that way out."""
        try:
            yield
        except (DisagreementError, InputError, RunError) as error:
            self.slower_because.append(f"{name} disagreed with the plain loop: {error}")

    def fall_back(self, error: DisagreementError) -> None:
        """Give up the faster way that disagreed, and note why."""
        if isinstance(error, WorkerDisagreementError):
            name, self._workers, self._executor = "Workers", 1, None
        elif self.way.vector:
            name, self.way = "vector_env", self.env_way
        else:
            name = "Batches" if self.way.width > 1 else "Workers"
            self.way, self._workers, self._executor = Way(), 1, None
        self.slower_because.append(f"{name} disagreed with the plain loop: {error}")

    def played(self, job: Job, seeds: Seeds, done: int) -> Iterator[tuple[int, list[Any], Sample]]:
        """For each chunk of the seeds after the first `done`: its size, summaries and sample."""
        executor = self._executor_for(len(seeds) - done)
        groups = min(CHUNK_SECONDS / self._episode_seconds, len(seeds) / 8) // job.group
        size = job.group * (max(1, int(groups)) if executor else 1)
        chunks = [Chunk(seeds[at : at + size], at) for at in range(done, len(seeds), size)]
        outcomes: Iterator = (job(self.runner, chunk) for chunk in chunks)
        if executor:
            ahead = 64 if executor is self._workers else 2 * self._pool_size
            if self._shipped[0] is not job:  # Workers check each new shipment anew.
                self._shipped = job, self._shipment(job)
            play = functools.partial(in_worker, self._shipped[1])
            outcomes = in_order(executor, play, chunks, ahead)
            replayed = sum(len(episode.rewards) for episode in (self.trial, *self.opening))
            self.checking_steps += replayed * min(len(chunks), ahead // 2)  # By each worker.
        for chunk, (results, sample) in zip(chunks, outcomes, strict=True):
            yield len(chunk.seeds), results, sample

    def _executor_for(self, episodes: int) -> Executor | None:
        if self.most_workers == 1:
            return None
        if isinstance(self._workers, Executor):
            self._executor = self._workers
        elif not self._executor:
            seconds = time.monotonic() - self._started + episodes * self._episode_seconds
            # Each worker would spend some ten seconds on importing PyTorch.
            is_long = seconds > _SECONDS_WORTH_A_POOL * (6 if "torch" in sys.modules else 1)
            wanted = self._workers or (min(loky.cpu_count(), episodes) if is_long else 1)
            self._pool_size = min(wanted, self.most_workers)
            if self._pool_size > 1:
                self._executor = pool = local_pool(self._pool_size)
                self._open.callback(pool.shutdown, kill_workers=True)
        return self._executor

    def _shipment(self, job: Job) -> bytes:
        shipment = Shipment(self.task, self.runner.policy, self.opening, job)
        # Threads share the user's modules, whose classes a copy by value would overwrite.
        in_threads = isinstance(self._executor, ThreadPoolExecutor)
        try:
            return (cloudpickle.dumps if in_threads else pickled_as_it_is)(shipment)
        except Exception as error:  # Each library refuses with an error of its own.
            raise WorkerDisagreementError(f"they cannot be sent a copy ({error!r})") from error


@contextlib.contextmanager
def resuming(
    task: Task, policy: Policy, workers: Workers, title: str, journal: Journal
) -> Iterator[Sampler]:
    """A `Sampler` for a search that goes on from its journal. Clear that once the result is stored.

    The search must be deterministic, given its episodes and the steps of the sampler's `memo`.

    Raises:
        InputError: The journal is damaged, or is that of another task or other weights.
    """
    signature = signature_of(task)
    memo = Memo(journal, signature, [signature.to_dict(), playing_settings(task), policy.sha256])
    started = -math.inf if memo.is_recalling else time.monotonic()
    with Sampler(task, policy, workers, title) as sampler:
        sampler.memo = memo
        try:
            yield sampler
        except BaseException as error:
            journal.after_error(error, time.monotonic() - started, memo.save)
            raise
        sampler.progress.finish()


def _measured(summary: Callable[[Episodes], Any], episodes: Episodes) -> tuple[np.ndarray, Any]:
    return measures(episodes), summary(episodes)


def _step_name(seeds: Seeds, done: int) -> str:
    return f"{len(seeds) - done} episodes from seed {seeds[done]}"
