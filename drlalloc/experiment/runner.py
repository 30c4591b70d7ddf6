"""Run fits, then cells, on any executor, storing each result as it arrives."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from drlalloc.experiment.executors import Workers
from drlalloc.experiment.identity import Digests
from drlalloc.experiment.store import Store
from drlalloc.experiment.study import Cell, Fit, Trained
from drlalloc.experiment.tasks import Tables, run_cell, train_slice
from drlalloc.learn.checkpoint import Checkpoint
from drlalloc.messages import InputError, note

# A kill loses at most this much training per fit.
SLICE_SECONDS = 5.0

Queue = deque[tuple[str, Callable[[], Any]]]


def run_fits(fits: Mapping[str, Fit], workers: Workers, store: Store, digests: Digests) -> dict[str, Trained]:
    """Train each fit, given by its folder name, from its last checkpoint."""
    trained: dict[str, Trained] = {}
    queue: Queue = deque()
    done = dict.fromkeys(fits, 0)

    def carry_on(name: str, checkpoint: Checkpoint) -> None:
        fit = fits[name]
        if checkpoint.iterations > fit.iterations:
            raise InputError(
                f"This folder has already trained for {checkpoint.iterations} iterations, more than the "
                f"{fit.iterations} asked for. Ask for at least that many, or choose another --out."
            )
        progress.update(checkpoint.iterations - done[name])
        done[name] = checkpoint.iterations
        if checkpoint.iterations < fit.iterations:
            digest = digests.of_training(fit)
            queue.append(
                (name, partial(train_slice, fit, digest, checkpoint, SLICE_SECONDS, workers.threads))
            )
        else:
            curve = pd.DataFrame({"iteration": np.arange(1, fit.iterations + 1), **checkpoint.curve})
            trained[name] = Trained(checkpoint.weights, fit.info, curve)
            store.save_policy(name, trained[name])

    with _progress("training", sum(fit.iterations for fit in fits.values()), "it") as progress:
        for name in fits:
            carry_on(name, store.checkpoint(name))
        for name, (checkpoint, notes) in _drain(queue, workers):
            store.save_checkpoint(name, checkpoint)
            for text in notes:
                note(text)
            carry_on(name, checkpoint)
    return trained


def run_cells(
    cells: Sequence[Cell], trained: Callable[[Fit], Trained], workers: Workers, store: Store, digests: Digests
) -> list[Tables]:
    """Each cell's tables, in the order of `cells`."""
    names = [digests.of((cell.function, cell.args, cell.fits)) for cell in cells]
    finished: dict[str, Tables] = {}
    queue: Queue = deque()
    for name, cell in dict(zip(names, cells, strict=True)).items():
        stored = store.cell(name)
        if stored is not None:
            finished[name] = stored
        else:
            fits = {role: trained(fit) if isinstance(fit, Fit) else fit for role, fit in cell.fits.items()}
            queue.append((name, partial(run_cell, cell.function, cell.args, fits, workers.threads)))
    with _progress("evaluating", len(queue), "cell") as progress:
        for name, tables in _drain(queue, workers):
            store.save_cell(name, tables)
            finished[name] = tables
            progress.update()
    return [finished[name] for name in names]


def _drain(queue: Queue, workers: Workers) -> Iterator[tuple[str, Any]]:
    """Results as they finish. The caller may add to the queue meanwhile."""
    running: dict[Future[Any], str] = {}
    while queue or running:
        while queue and len(running) < workers.in_flight:
            name, task = queue.popleft()
            running[workers.executor.submit(task)] = name
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()


def _progress(description: str, total: int, unit: str) -> Any:
    return tqdm(desc=description, total=total, unit=unit, disable=None if total else True, leave=False)
