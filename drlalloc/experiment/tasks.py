"""What a worker does. It gets values, returns values and writes nothing."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from drlalloc.experiment.study import Fit, Trained, resolve
from drlalloc.learn.checkpoint import Checkpoint
from drlalloc.learn.cores import THREADS, run_jax_inline
from drlalloc.messages import collect_notes

Tables = dict[str, pd.DataFrame]

# A learner holds compiled code, which the next slice of its fit needs again.
_LEARNERS_KEPT = 16
_learners: OrderedDict[str, Any] = OrderedDict()
_lock = threading.Lock()


def train_slice(
    fit: Fit, digest: str, start: Checkpoint, seconds: float, threads: int
) -> tuple[Checkpoint, list[str]]:
    run_jax_inline()
    from drlalloc.learn.loop import advance

    THREADS.set(threads)
    with collect_notes() as notes:
        with _lock:
            learner = _learners.pop(digest, None) or resolve(fit.learner)(fit.args)
            _learners[digest] = learner
            if len(_learners) > _LEARNERS_KEPT:
                _learners.popitem(last=False)
        return advance(learner, start, fit.iterations, seconds), notes


def run_cell(function: str, args: Any, fits: Mapping[str, Trained], threads: int) -> Tables:
    run_jax_inline()
    THREADS.set(threads)
    with collect_notes() as notes:
        tables: Tables = dict(resolve(function)(args, **fits))
    return tables | ({"notes": pd.DataFrame({"text": notes})} if notes else {})
