"""Plays every candidate of a generation on one stream."""

import math
from collections.abc import Callable
from operator import itemgetter

import jax
import numpy as np
from jax import Array

from drlalloc.placement.sim.batched import run_candidates
from drlalloc.placement.sim.batched_loop import CannotBatchError
from drlalloc.placement.sim.compiled import CompiledPolicy, Played
from drlalloc.placement.sim.episode import Episode
from drlalloc.placement.sim.metrics import ALL_BALANCE_METRICS, Schedule
from drlalloc.placement.sim.policy import Params
from drlalloc.placement.sim.simulation import Prepared, Simulation
from drlalloc.placement.sim.streams import Stream
from drlalloc.runtime.batching import is_batched, note_one_by_one
from drlalloc.runtime.cores import THREADS, map_on_cores

_JOBS_A_BLOCK = 2**18  # bounds the memory of a block of candidates
_START = 1000  # starting a block takes about as long as this many decisions


class Population:
    """On a CPU each candidate is played alone, so the number of cores changes nothing."""

    def __init__(self, compiled: CompiledPolicy, unflatten: Callable[[Array], Params]) -> None:
        self._compiled, self._unflatten, self._can_batch = compiled, unflatten, True
        self._play, self._ranked = compiled.population(unflatten), compiled.order is not None

    def measure(
        self, candidates: np.ndarray, simulation: Simulation, stream: Stream, metric: str, key: np.ndarray
    ) -> np.ndarray:
        meter, prepared = simulation.meter, simulation.prepare(stream, key, ranked=self._ranked)
        if batch := self._side_by_side(candidates, (simulation, stream, prepared), metric):
            placed, values = batch
            if metric in values:
                return values[metric]
            return np.array([meter.objective(metric, each) for each in _schedules(stream, prepared, placed)])
        episode, events = prepared
        quick = meter.quick_objective(metric, stream, events)

        def measure(some: np.ndarray) -> np.ndarray:
            played = self._play(simulation.cluster_spec, some, episode)
            if quick is None or np.asarray(played.gave_nan).any():
                schedules = (simulation.schedule(stream, events, one) for one in _unstack(played))
                return np.array([meter.objective(metric, each) for each in schedules])
            return quick(np.asarray(played.placed))[metric]

        return np.concatenate(map_on_cores(measure, _in_blocks(candidates, episode)))

    def schedules(
        self, candidates: np.ndarray, simulation: Simulation, stream: Stream, key: np.ndarray
    ) -> list[Schedule]:
        episode, events = prepared = simulation.prepare(stream, key, ranked=self._ranked)
        if batch := self._side_by_side(candidates, (simulation, stream, prepared)):
            return _schedules(stream, prepared, batch[0])
        blocks = map_on_cores(
            lambda some: _unstack(self._play(simulation.cluster_spec, some, episode)),
            _in_blocks(candidates, episode),
        )
        return [simulation.schedule(stream, events, one) for block in blocks for one in block]

    def _side_by_side(
        self, candidates: np.ndarray, run: tuple[Simulation, Stream, Prepared], metric: str | None = None
    ) -> tuple[Array, dict[str, np.ndarray]] | None:
        if self._can_batch and is_batched():
            balance = tuple(name for name in ALL_BALANCE_METRICS if name == metric)
            try:
                return run_candidates(self._compiled, self._unflatten, candidates, run, balance)
            except CannotBatchError as reason:
                note_one_by_one(str(reason))
                self._can_batch = False
        return None


def _schedules(stream: Stream, prepared: Prepared, placed: Array) -> list[Schedule]:
    return [
        Schedule(stream, each, events=prepared.events) for each in np.asarray(placed)[:, 0, : len(stream)]
    ]


def _in_blocks(candidates: np.ndarray, episode: Episode) -> list[np.ndarray]:
    return np.split(candidates, _blocks(len(candidates), len(episode.kind)))


def _blocks(candidates: int, jobs: int) -> int:
    """The number of equal blocks of candidates that the cores finish soonest."""
    threads = THREADS.get()

    def duration(size: int) -> float:
        # The last term is the time for which one core waits for another.
        return math.ceil(candidates / size / threads) * (size + _START / jobs) + size / 8 * (threads > 1)

    sizes = [size for size in range(1, max(1, _JOBS_A_BLOCK // jobs) + 1) if candidates % size == 0]
    return candidates // min(sizes, key=duration)


def _unstack(played: Played) -> list[Played]:
    on_host = jax.tree.map(np.asarray, played)
    return [jax.tree.map(itemgetter(at), on_host) for at in range(len(on_host.placed))]
