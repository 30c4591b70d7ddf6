"""Where tasks run (in this process, in local worker processes or on a Dask cluster), and how.

A task gets values, returns values and writes nothing. Every task enters a worker through `run_task`.
"""

import multiprocessing
import os
import signal
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from typing import Any, TypeVar

import pandas as pd

from drlalloc.experiment.study import CellCall, Fit, Task, Trained
from drlalloc.learn.checkpoint import Checkpoint
from drlalloc.messages import InputError, collect_notes
from drlalloc.runtime.batching import is_batched
from drlalloc.runtime.cores import (
    THREADS,
    available_cores,
    cancelling,
    collect_garbage_seldom,
    configure_backend,
    run_jax_inline,
    use_platform,
)
from drlalloc.runtime.sharing import sharing

CONNECT_SECONDS = 10
_MOST_THREADS = 4  # more would wait for each other's Python code

Result = TypeVar("Result")


@dataclass(frozen=True)
class Compute:
    """Where the user wants the work to run. With nothing set, every local core is used."""

    workers: int | None = None
    scheduler: str | None = None
    platform: str | None = None  # for Dask workers; local ones inherit it from this process
    in_process: bool = False  # for callers whose functions cannot be sent to another process


@dataclass(frozen=True)
class Workers:
    executor: Executor
    task_limit: Callable[[], int]  # asked afresh, since a cluster can grow
    threads: int = 1  # cores for each task
    threads_alone: int = 1  # for a task while there is no other, if that is more
    batched: bool = False  # whether to send cells in batches

    @property
    def in_flight(self) -> int:
        """How many tasks to have submitted at a time."""
        return self.task_limit()


class _InProcess(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@contextmanager
def open_workers(compute: Compute, tasks: int, threaded: bool = False) -> Iterator[Workers]:
    """With `threaded`, a few cores are threads of this process, which share their streams and compiled code."""
    cores = compute.workers or available_cores()
    opened: AbstractContextManager[Workers]
    if compute.scheduler:
        opened = _dask(compute.scheduler, compute.platform)
    elif compute.in_process or min(cores, tasks) <= 1:
        opened = nullcontext(Workers(_InProcess(), lambda: 1, cores))
    elif threaded and cores <= _MOST_THREADS:
        opened = _threads(cores)
    else:
        opened = _processes(min(cores, tasks), max(1, cores // tasks))
    with opened as workers:
        yield replace(workers, batched=is_batched(compute.platform or "cpu"))


@contextmanager
def _threads(count: int) -> Iterator[Workers]:
    pool = ThreadPoolExecutor(count + 1)  # one is often waiting for the interpreter, or for compiled code
    try:
        yield Workers(pool, lambda: 2 * count, threads_alone=count)
    finally:
        with cancelling():
            pool.shutdown(cancel_futures=True)


@contextmanager
def _processes(count: int, threads: int) -> Iterator[Workers]:
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield Workers(pool, lambda: 2 * count, threads)
    except BrokenProcessPool:
        raise OSError("A worker process died, perhaps for lack of memory. Try fewer --workers") from None
    finally:
        # Workers hold nothing worth waiting for, after an error or after the last result.
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    configure_backend()
    collect_garbage_seldom()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)


@dataclass(frozen=True)
class _Configuring(Executor):
    """Sends JAX's configuration with each task, so a Dask worker gets it whenever it joins or restarts."""

    cluster: Executor
    platform: str | None

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self.cluster.submit(_configure_and_run, partial(function, *args, **kwargs), self.platform)


def _configure_and_run(task: Callable[[], object], platform: str | None) -> object:
    configure_backend()
    if platform:
        use_platform(platform)
    return task()


@contextmanager
def _dask(address: str, platform: str | None) -> Iterator[Workers]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install drlalloc with its `dask` extra.") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {address}: {error}. Start one with `dask scheduler`.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * CONNECT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"--scheduler {address} has no workers. Start some with `dask worker`."
            ) from None
        executor = _Configuring(client.get_executor(pure=False), platform)
        yield Workers(executor, lambda: 4 * max(1, sum(client.nthreads().values())))


Tables = dict[str, pd.DataFrame]

_PACKAGES = ("drlalloc", "numpy", "pandas", "scipy", "jax", "jaxlib", "flax", "evosax", "optax")

# A learner holds compiled code, which the next slice of its fit needs again.
_LEARNERS_KEPT = 16
_learners: OrderedDict[str, Any] = OrderedDict()
_lock = threading.Lock()


@cache
def package_versions() -> Mapping[str, str]:
    return {name: metadata.version(name) for name in _PACKAGES}


def run_task(task: Callable[[], Result], threads: int = 1) -> tuple[Result, list[str]]:
    """The task's result, and the notes that it gave."""
    run_jax_inline()
    THREADS.set(threads)
    with collect_notes() as notes:
        return task(), notes


def run_together(
    cells: Sequence[tuple[Task, CellCall]], prepare: Task | None = None
) -> tuple[list[Tables], Mapping[str, str]]:
    """Run cells that share work. Gives their tables, and this worker's package versions.

    An error after the first task only ends the list, so that what was finished is kept.
    """
    with sharing() if len(cells) > 1 else nullcontext():
        if prepare and len(cells) > 1:
            prepare([call for _, call in cells])
        tables = (run_cell(function, *call) for function, call in cells)
        results = [next(tables)]
        with suppress(Exception):
            results.extend(tables)
    return results, package_versions()


def train_slice(fit: Fit, digest: str, start: Checkpoint, seconds: float) -> Checkpoint:
    """Train for about `seconds` more."""
    from drlalloc.learn.loop import advance

    with _lock:
        learner = _learners.pop(digest, None) or fit.learner(fit.args)
        _learners[digest] = learner
        if len(_learners) > _LEARNERS_KEPT:
            _learners.popitem(last=False)
    return advance(learner, start, fit.iterations, seconds, fit.until_converged).stamped(package_versions())


def run_cell(function: Task, args: object, fits: Mapping[str, Trained], runs: range | None = None) -> Tables:
    """A cell's tables. Its notes are one of them, so that they are stored and shown again on resuming."""
    with collect_notes() as notes:
        tables: Tables = dict(function(args, **fits, **({"runs": runs} if runs else {})))
    if runs and runs.start and "runs" in tables:
        tables["runs"] = tables["runs"].assign(run=tables["runs"]["run"] + runs.start)
    return tables | ({"notes": pd.DataFrame({"text": notes})} if notes else {})
