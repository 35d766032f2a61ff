"""Processes that play episodes, and that die with their parent."""

import collections
import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import loky

from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError, RunError
from vae_mdp.tasks.user_files import is_users

# A number of local processes, an Executor, or None for every core if the work is long enough.
Workers = int | Executor | None

_PR_SET_PDEATHSIG = 1


def checked_workers(workers: Workers, plain_loop: bool = False) -> Workers:
    """The `workers` argument, refused unless it is None, an Executor or a sensible number."""
    if checked("plain_loop", plain_loop, bool, None) and workers not in (None, 1):
        raise InputError("plain_loop plays in this process, so it takes no workers")
    if workers is None or isinstance(workers, Executor):
        return workers
    return checked("workers", workers, int, "[1, 1024]")


def local_pool(size: int) -> loky.ProcessPoolExecutor:
    """A pool of `size` processes, which leave Ctrl-C to their parent."""
    threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    return loky.ProcessPoolExecutor(size, initializer=_follow, initargs=(os.getpid(),), env=threads)


class ProcessPerJob(ThreadPoolExecutor):
    """Runs each job in a new process, so that one that is killed takes no other with it."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._pools: list[loky.ProcessPoolExecutor] = []

    def submit(self, function: Callable, /, *arguments: Any, **keywords: Any) -> Future:
        """Start the job, once fewer than `size` others run."""
        self._pools.append(pool := local_pool(1))

        def run_alone() -> Any:
            with pool:
                return pool.submit(function, *arguments, **keywords).result()

        return super().submit(run_alone)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Drop the jobs that wait, and kill those that run."""
        super().shutdown(wait=False, cancel_futures=True)
        for pool in self._pools:
            pool.shutdown(kill_workers=True)


def pickled_as_it_is(job: Any) -> bytes:
    """Pickle a job with the user's own modules by value.

    A worker that imported them anew would lose the weights and settings given since their import.
    """
    known = cloudpickle.list_registry_pickle_by_value()
    modules = [one for name, one in list(sys.modules.items()) if name not in known]
    with contextlib.ExitStack() as registered:
        for module in set(filter(is_users_module, modules)):
            cloudpickle.register_pickle_by_value(module)
            registered.callback(cloudpickle.unregister_pickle_by_value, module)
        pickled = cloudpickle.dumps(job)
    return pickled


def in_order(executor: Executor, function: Callable, items: Iterable, ahead: int) -> Iterator[Any]:
    """Yields `function` of each item in turn, with at most `ahead` under way.

    Raises:
        RunError: A worker died.
    """
    pending: collections.deque[Future] = collections.deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) == ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise RunError(f"a worker process died. workers=1 stays in this one. {error}") from error
    finally:
        for future in pending:
            future.cancel()


def is_users_module(module: Any) -> bool:
    """Whether it is Python source that is neither Python's own, installed, nor this library."""
    if type(module) is not ModuleType or sys.modules.get(module.__name__) is not module:
        return False
    path = Path(vars(module).get("__file__") or "")
    return path.suffix == ".py" and is_users(module.__name__, path)


def _follow(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # The kernel can end a worker that holds the GIL in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=watch, daemon=True).start()
