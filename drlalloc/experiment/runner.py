"""Run fits, then cells, on any executor, storing each result as it arrives."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from itertools import groupby, islice
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from tqdm import tqdm

from drlalloc.experiment.identity import Digests, Identity
from drlalloc.experiment.store import Block, Store, StoredCell
from drlalloc.experiment.study import Batch, Cell, CellCall, Fit, Task, Trained
from drlalloc.experiment.work import PlannedCell
from drlalloc.experiment.workers import Tables, Workers, run_task, run_together, train_slice
from drlalloc.learn.checkpoint import Checkpoint
from drlalloc.messages import InputError, note

# A kill loses at most this much training per fit.
SLICE_SECONDS = 5.0
_TOGETHER = 4  # the most cells in one task, all of which a kill can lose

Name = TypeVar("Name")
Queue = deque[tuple[str, Callable[[], Any]]]


def run_fits(fits: Mapping[str, Fit], workers: Workers, store: Store, digests: Digests) -> dict[str, Trained]:
    """Train each fit, given by its folder name, from its last checkpoint."""
    trained: dict[str, Trained] = {}
    queue: Queue = deque()
    done = dict.fromkeys(fits, 0)

    def continue_from(name: str, checkpoint: Checkpoint) -> None:
        fit = fits[name]
        end = (
            min(checkpoint.converged_at or fit.iterations, fit.iterations)
            if fit.until_converged
            else fit.iterations
        )
        if checkpoint.iterations > end:
            raise InputError(
                f"This folder has already trained for {checkpoint.iterations} iterations, more than the "
                f"{end} asked for. Ask for at least that many, or choose another --out."
            )
        finished = checkpoint.begun and checkpoint.iterations == end
        reached = fit.iterations if finished else checkpoint.iterations
        progress.update(reached - done[name])
        done[name] = reached
        if finished:
            curve = pd.DataFrame({"iteration": np.arange(1, end + 1), **checkpoint.curve})
            trained[name] = Trained(checkpoint.weights, fit.info, curve, made_with=checkpoint.made_with)
            store.save_policy(name, trained[name])
        else:
            digest = digests.of_training(fit)
            # Fits under way go first: a worker keeps the compiled code of only a few.
            add = queue.appendleft if checkpoint.begun else queue.append
            add((name, partial(train_slice, fit, digest, checkpoint, SLICE_SECONDS)))

    with _progress("training", sum(fit.iterations for fit in fits.values()), "it") as progress:
        for name in fits:
            continue_from(name, store.checkpoint(name))
        for name, checkpoint in drain(queue, workers):
            store.save_checkpoint(name, checkpoint)
            continue_from(name, checkpoint)
    return trained


def run_cells(
    cells: Sequence[Cell], trained: Callable[[Fit], Trained], workers: Workers, store: Store, digests: Digests
) -> list[Tables]:
    """Each cell's tables, in the order of `cells`, for cells that belong to no experiment."""
    planned = [PlannedCell(cell, digests.of_cell(cell)) for cell in cells]
    finished = finish_cells(planned, trained, workers, store)
    return [finished[each.identity].tables(each.cell.runs) for each in planned]


def finish_cells(
    cells: Sequence[PlannedCell], trained: Callable[[Fit], Trained], workers: Workers, store: Store
) -> dict[Identity, StoredCell]:
    """Run whatever the store lacks: a whole cell, or its further runs."""
    longest: dict[str, PlannedCell] = {}
    for planned in cells:
        other = longest.setdefault(planned.identity.digest, planned)
        if (planned.cell.runs or 0) > (other.cell.runs or 0):
            longest[planned.identity.digest] = planned
    finished: dict[Identity, StoredCell] = {}
    calls: dict[str, tuple[Task, CellCall]] = {}
    for name, planned in longest.items():
        cell = planned.cell
        stored = finished[planned.identity] = store.cell(planned.identity) or StoredCell.of(planned)
        runs = None if cell.runs is None else range(stored.runs, cell.runs)
        if runs or not stored.blocks:
            fits = {role: trained(fit) if isinstance(fit, Fit) else fit for role, fit in cell.fits.items()}
            calls[name] = cell.function, CellCall(cell.args, fits, runs)

    batches = {name: batch for name in calls if workers.batched and (batch := longest[name].cell.batch)}
    shares = {name: longest[name].cell.shares for name in calls if name not in batches}

    def together(group: tuple[str, ...]) -> tuple[tuple[str, ...], Callable[[], Any]]:
        prepare = batches[group[0]].prepare if group[0] in batches else None
        return group, partial(run_together, [calls[name] for name in group], prepare)

    queue = deque(map(together, [*_batches(batches), *_groups(shares, workers.in_flight)]))
    with _progress("evaluating", len(calls), "cell") as progress:
        for group, (results, versions) in drain(queue, workers):
            for name, tables in zip(group, results, strict=False):
                planned = longest[name]
                stored = finished[planned.identity]
                block = Block(tables, (planned.cell.runs or 0) - stored.runs, versions)
                finished[planned.identity] = StoredCell.of(planned, *stored.blocks, block)
                store.save_cell(finished[planned.identity])
                progress.update()
            if rest := group[len(results) :]:
                queue.appendleft(together(rest))
    return finished


def _groups(shares: Mapping[str, object], in_flight: int) -> Iterator[tuple[str, ...]]:
    """Group neighbouring cells that share work. Groups shrink towards the end, so that the workers finish together."""
    left = len(shares)
    for _, alike in groupby(shares, lambda name: name if shares[name] is None else id(shares[name])):
        while group := tuple(islice(alike, min(_TOGETHER, math.ceil(2 * left / in_flight)))):
            left -= len(group)
            yield group


def _batches(batches: Mapping[str, Batch]) -> Iterator[tuple[str, ...]]:
    filling: defaultdict[Hashable, list[str]] = defaultdict(list)
    taken: defaultdict[Hashable, float] = defaultdict(float)
    for name, (_, key, share) in batches.items():
        if filling[key] and taken[key] + share > 1:
            yield tuple(filling.pop(key))
            del taken[key]
        filling[key].append(name)
        taken[key] += share
    yield from map(tuple, filling.values())


def drain(queue: deque[tuple[Name, Callable[[], Any]]], workers: Workers) -> Iterator[tuple[Name, Any]]:
    """Run the named tasks, and give each result as it arrives. The caller may add to the queue meanwhile."""
    running: dict[Future[Any], Name] = {}
    while queue or running:
        while queue and len(running) < workers.in_flight:
            name, task = queue.popleft()
            threads = workers.threads if queue or running else max(workers.threads, workers.threads_alone)
            running[workers.executor.submit(run_task, task, threads)] = name
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            result, notes = future.result()
            for text in notes:
                note(text)
            yield running.pop(future), result


def _progress(description: str, total: int, unit: str) -> Any:
    return tqdm(desc=description, total=total, unit=unit, disable=None if total else True, leave=False)
