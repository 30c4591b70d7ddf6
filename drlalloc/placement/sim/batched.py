"""Gathers runs into one batch, and gives back the schedules and metrics that they would have had one by one."""

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from drlalloc.placement.sim.batched_loop import CannotBatchError, Outcome, play_batch
from drlalloc.placement.sim.batched_metrics import measure_batch
from drlalloc.placement.sim.compiled import CompiledPolicy
from drlalloc.placement.sim.episode import Episode, padded_length
from drlalloc.placement.sim.metrics import Schedule, balance_metrics
from drlalloc.placement.sim.policy import Params
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.placement.sim.simulation import Prepared, Simulation
from drlalloc.placement.sim.streams import Stream
from drlalloc.runtime.arrays import stack_trees

_LENGTHS = 16  # scans have one of this many lengths for each length of episode, so few are compiled


class Runs(NamedTuple):
    """Some runs of one scenario under one set of weights."""

    simulation: Simulation
    params: Params
    streams: Sequence[Stream]
    numbers: Sequence[int]

    @property
    def shapes(self) -> object:
        """Sets with equal shapes can be in one batch."""
        leaves, structure = jax.tree.flatten((self.simulation.cluster_spec, self.params))
        source = self.simulation.scenario.source
        return structure, *map(np.shape, leaves), len(self.streams), id(source)


def run_side_by_side(
    compiled: CompiledPolicy, sets: Sequence[Runs], extras: Collection[str] = ()
) -> list[list[Schedule]]:
    """Raises CannotBatchError, or FloatingPointError if a checked policy gave NaN. `extras` are as for `Meter.all`."""
    for each in sets:
        refuse_unbatchable(each.simulation.scenario)
    length = padded_length(max(len(stream) for each in sets for stream in each.streams))
    prepared = [
        [
            each.simulation.prepare(stream, each.simulation.key(run), length)
            for stream, run in zip(each.streams, each.numbers, strict=True)
        ]
        for each in sets
    ]
    episodes = jax.device_put(episodes_of(prepared), jax.devices()[0])
    cluster, params = stack_trees([(each.simulation.cluster_spec, each.params) for each in sets])
    outcome = _checked(play_batch(compiled, cluster, params, episodes))

    def schedules(at: int) -> list[Schedule]:
        own, one = sets[at], jax.tree.map(itemgetter(slice(at, at + 1)), outcome)
        runs = jax.tree.map(itemgetter(at), episodes)
        values = measure_batch(
            own.simulation.meter, own.streams, runs, one.placed, one.left, balance_metrics(extras)
        )
        rows = np.stack(list(values.values()), axis=-1)[0].tolist()
        return [
            Schedule(
                stream, placed[: len(stream)], events=events, measured=dict(zip(values, row, strict=True))
            )
            for stream, (_, events), placed, row in zip(
                own.streams, prepared[at], np.asarray(one.placed)[0], rows, strict=True
            )
        ]

    return list(map(schedules, range(len(sets))))


def run_candidates(
    compiled: CompiledPolicy,
    unflatten: Callable[[Array], Params],
    candidates: np.ndarray,
    runs: tuple[Simulation, Stream, Prepared],
    balance: tuple[str, ...],
) -> tuple[Array, dict[str, np.ndarray]]:
    """Each candidate on one run: where the jobs went, as [candidates, 1, jobs or more], and the metrics."""
    simulation, stream, prepared = runs
    refuse_unbatchable(simulation.scenario)
    episodes = jax.tree.map(itemgetter(0), episodes_of([[prepared]]))
    outcome = _checked(play_batch(compiled, simulation.cluster_spec, candidates, episodes, unflatten))
    values = measure_batch(simulation.meter, [stream], episodes, outcome.placed, outcome.left, balance)
    return outcome.placed, {name: each[:, 0] for name, each in values.items()}


def refuse_unbatchable(scenario: Scenario) -> None:
    if scenario.queue:
        raise CannotBatchError("their jobs can wait in a queue")
    if scenario.source.span is not None:
        raise CannotBatchError("their jobs can span machines")


def _checked(outcome: Outcome) -> Outcome:
    if np.asarray(outcome.gave_nan).any():
        raise FloatingPointError
    return outcome


def episodes_of(sets: Sequence[Sequence[Prepared]]) -> Episode:
    """With the first axes [sets, runs], and without most of the events that only pad them."""
    episodes = stack_trees([stack_trees([run.episode for run in runs]) for runs in sets])
    assert episodes.codes is not None
    most = max(len(run.events.code) for runs in sets for run in runs if run.events is not None)
    return episodes._replace(
        codes=episodes.codes[..., : most + -most % (episodes.codes.shape[-1] // _LENGTHS)]
    )
