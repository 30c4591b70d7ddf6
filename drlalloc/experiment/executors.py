"""Where tasks run: in this process, in local worker processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from drlalloc.learn.cores import available_cores, collect_garbage_seldom, configure_backend
from drlalloc.messages import InputError

CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Compute:
    """The user's choice. With neither set, every local core is used."""

    workers: int | None = None
    scheduler: str | None = None
    in_process: bool = False  # for callers whose functions cannot be sent to another process


@dataclass(frozen=True)
class Workers:
    executor: Executor
    room: Callable[[], int]  # asked afresh, since a cluster can grow
    threads: int = 1  # cores for each task

    @property
    def in_flight(self) -> int:
        """How many tasks to have submitted at a time."""
        return self.room()


class _InProcess(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@contextmanager
def open_workers(compute: Compute, tasks: int) -> Iterator[Workers]:
    cores = compute.workers or available_cores()
    if compute.scheduler:
        with _dask(compute.scheduler) as workers:
            yield workers
    elif compute.in_process or min(cores, tasks) <= 1:
        yield Workers(_InProcess(), lambda: 1, cores)
    else:
        with _processes(min(cores, tasks), max(1, cores // tasks)) as workers:
            yield workers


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
    """Each task brings the configuration along, so a worker gets it whenever it joins or restarts."""

    cluster: Executor

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self.cluster.submit(_configure_and_run, partial(function, *args, **kwargs))


def _configure_and_run(task: Callable[[], object]) -> object:
    configure_backend()
    return task()


@contextmanager
def _dask(address: str) -> Iterator[Workers]:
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
        executor = _Configuring(client.get_executor(pure=False))
        yield Workers(executor, lambda: 4 * max(1, sum(client.nthreads().values())))
