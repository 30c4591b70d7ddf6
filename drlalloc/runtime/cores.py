"""How a process uses the machine: its platform, single-threaded XLA, a compilation cache, and threads of its own."""

import atexit
import ctypes
import gc
import os
import platform
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from drlalloc.files import cache_folder
from drlalloc.messages import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_PARTIAL_COLLECTIONS = 200  # between two full ones; Python's own number is 10
_IMPORT_SECONDS = 2.5  # of CPU time, with no collection at all
_UNREADABLE_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '([^']*)'")

# The cores that the current task may use for itself.
THREADS: ContextVar[int] = ContextVar("threads", default=1)
_cancelled = threading.Event()


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def configure_backend() -> None:
    """Call before JAX is imported. The user's own environment variables win."""
    folder = cache_folder() / "jax"
    defaults = {
        # A GPU has been slower for every command measured, so it is used only on request.
        "JAX_PLATFORMS": "cpu",
        # Hand-offs between threads cost more than they save in small steps, and reorder float sums.
        "PJRT_NPROC": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
        # Several workers may share one GPU.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            defaults["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    except OSError:
        pass  # a read-only home costs only the cache
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    _keep_freed_memory()
    _replace_unreadable_cache_entries()


def use_platform(name: str) -> None:
    """ "cpu" or "gpu", whatever the environment says. Call before JAX is imported; workers inherit it."""
    # Empty lets JAX take a GPU of any make, and keeps the CPU too.
    os.environ["JAX_PLATFORMS"] = "" if name == "gpu" else name
    if name != "gpu":
        return
    import jax

    # Only batches are sent to the GPU. It would wait for the host at every turn of any other loop.
    os.environ["JAX_DEFAULT_DEVICE"] = "cpu"
    jax.config.update("jax_default_device", "cpu")
    run_jax_inline()
    try:
        found = jax.default_backend()
    except RuntimeError as error:
        found = f"one that does not start ({error})"
    if found != "gpu":
        raise InputError(
            f"--platform gpu: expected a GPU, and JAX's platform here is {found}. Install the driver and JAX for it, "
            "as with `.venv/bin/pip install 'jax[cuda12]'`, or leave out --platform."
        )


@cache
def collect_garbage_seldom() -> None:
    """For a process of our own. Imports make many lasting objects, which Python would search again and again."""
    # Young objects are searched as often as ever, since a few of them can hold large arrays.
    gc.set_threshold(*gc.get_threshold()[:2], _PARTIAL_COLLECTIONS)
    atexit.register(gc.freeze)
    gc.disable()
    threading.Thread(target=_collect_after_imports, daemon=True).start()


def _collect_after_imports() -> None:
    while (left := _IMPORT_SECONDS - time.process_time()) > 0:
        time.sleep(max(left, 0.1))
    gc.enable()


def run_jax_inline() -> None:
    """Call before JAX first computes. It ignores this variable, and would queue every call on one thread."""
    if os.environ.get("JAX_CPU_ENABLE_ASYNC_DISPATCH") == "false":
        import jax

        jax.config.update("jax_cpu_enable_async_dispatch", False)


@cache
def _replace_unreadable_cache_entries() -> None:
    """JAX warns of a cache entry that it cannot read and compiles again, but never writes over the entry.

    So that warning deletes the entries of the function that it names, and is not shown.
    """
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *args: Any, **keywords: Any) -> None:
        unreadable = _UNREADABLE_ENTRY.match(str(message))
        folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
        if unreadable and folder:
            for entry in Path(folder).glob(f"{unreadable[1]}-*"):
                with suppress(OSError):
                    entry.unlink()
        else:
            show(message, *args, **keywords)

    warnings.showwarning = delete_or_show
    warnings.filterwarnings("always", _UNREADABLE_ENTRY.pattern)


def _keep_freed_memory() -> None:
    """glibc hands each run's arrays back to the system, and faulting them in again nearly doubles a sweep."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**27)


@contextmanager
def cancelling() -> Iterator[None]:
    """A thread cannot be killed, so meanwhile every `map_on_cores` ends before its next item."""
    _cancelled.set()
    try:
        yield
    finally:
        _cancelled.clear()


def map_on_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Compiled code releases the interpreter lock, so threads run it side by side."""

    def function(item: Item) -> Result:
        if _cancelled.is_set():
            raise CancelledError
        return work(item)

    if min(THREADS.get(), len(items)) <= 1:
        return [function(item) for item in items]

    def on_one_core(item: Item) -> Result:
        THREADS.set(1)
        return function(item)

    # The pool's threads get the caller's context, so that their notes reach its listener.
    futures = [_pool(THREADS.get() - 1).submit(copy_context().run, on_one_core, item) for item in items]
    try:
        # The caller takes items too, from the other end: waking a thread costs a good share of a small batch.
        own = {at: function(items[at]) for at in reversed(range(len(items))) if futures[at].cancel()}
        return [own[at] if at in own else future.result() for at, future in enumerate(futures)]
    finally:
        for future in futures:
            future.cancel()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)
