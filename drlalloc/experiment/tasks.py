"""What a worker does. It gets values, returns values and writes nothing."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cache
from importlib import metadata
from typing import Any

import pandas as pd

from drlalloc.experiment.study import Fit, Task, Trained, resolve
from drlalloc.learn.checkpoint import Checkpoint
from drlalloc.learn.cores import THREADS, run_jax_inline
from drlalloc.messages import collect_notes
from drlalloc.sharing import sharing

Tables = dict[str, pd.DataFrame]

_PACKAGES = ("drlalloc", "numpy", "pandas", "scipy", "jax", "jaxlib", "flax", "evosax", "optax")

# A learner holds compiled code, which the next slice of its fit needs again.
_LEARNERS_KEPT = 16
_learners: OrderedDict[str, Any] = OrderedDict()
_lock = threading.Lock()


@cache
def package_versions() -> Mapping[str, str]:
    return {name: metadata.version(name) for name in _PACKAGES}


def run_together(tasks: Sequence[Callable[[], Tables]]) -> tuple[list[Tables], Mapping[str, str]]:
    """Results, with the versions of the worker that made them, which may not be the client's.

    An error after the first task only ends the list, so that what was finished is kept.
    """
    with sharing() if len(tasks) > 1 else nullcontext():
        results = [tasks[0]()]
        with suppress(Exception):
            results.extend(task() for task in tasks[1:])
    return results, package_versions()


def train_slice(
    fit: Fit, digest: str, start: Checkpoint, seconds: float, threads: int
) -> tuple[Checkpoint, list[str]]:
    run_jax_inline()
    from drlalloc.learn.loop import advance

    THREADS.set(threads)
    with collect_notes() as notes:
        with _lock:
            learner = _learners.pop(digest, None) or resolve(fit.learner.code)(fit.args)
            _learners[digest] = learner
            if len(_learners) > _LEARNERS_KEPT:
                _learners.popitem(last=False)
        checkpoint = advance(learner, start, fit.iterations, seconds, fit.until_level)
    return checkpoint.stamped(package_versions()), notes


def run_cell(
    function: Task, args: object, fits: Mapping[str, Trained], threads: int, runs: range | None = None
) -> Tables:
    run_jax_inline()
    THREADS.set(threads)
    with collect_notes() as notes:
        tables: Tables = dict(resolve(function.code)(args, **fits, **({"runs": runs} if runs else {})))
    if runs and runs.start and "runs" in tables:
        tables["runs"] = tables["runs"].assign(run=tables["runs"]["run"] + runs.start)
    return tables | ({"notes": pd.DataFrame({"text": notes})} if notes else {})
