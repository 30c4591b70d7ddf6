"""The metrics of a batch of runs, computed where the runs were played. They equal those of `Meter`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drlalloc.placement.sim import balance_means
from drlalloc.placement.sim.episode import Episode, padded
from drlalloc.placement.sim.metrics import Meter
from drlalloc.placement.sim.streams import Stream
from drlalloc.runtime.batching import tracing_a_batch


class _Tables(NamedTuple):
    """The first three have a row for each size of job, and one of zeros for no job."""

    in_class: Array  # [sizes + 1, classes] 1 or 0
    largest_share: Array  # [sizes + 1]
    shares: Array  # [sizes + 1, resources] of the whole cluster
    cluster: balance_means.Tables


class _Times(NamedTuple):
    arrival: Array  # [jobs] int64 ticks
    duration: Array
    warmup: Array


def measure_batch(
    meter: Meter,
    streams: Sequence[Stream],
    episodes: Episode,
    placed: Array,
    left: Array,
    balance: tuple[str, ...],
) -> dict[str, np.ndarray]:
    """Each metric as [sets of weights, runs], and NaN where no job counts towards it.

    `episodes` has a first axis over runs. `placed` and `left` are as in an `Outcome`. `balance` names metrics.
    """
    scenario, length = meter.scenario, placed.shape[-1]
    shares = scenario.source.total_sizes / np.maximum(scenario.cluster.capacity.sum(axis=0), 1e-300)
    by_size = np.eye(len(meter.class_names))[meter.class_of], meter.largest_share, shares
    tables = _Tables._make([*(np.insert(table, len(table), 0, 0) for table in by_size), meter.balance_tables])
    times = _Times._make(
        [
            np.stack([padded(stream.arrival, length, np.int64) for stream in streams]),
            np.stack([padded(stream.duration, length, np.int64) for stream in streams]),
            np.array([stream.warmup for stream in streams], np.int32),
        ]
    )
    with jax.enable_x64():
        inputs = tables, times, episodes.last, episodes.kind, episodes.codes
        sums = jax.device_get(_sums(balance, *jax.device_put(inputs, placed.sharding), placed, left))
    with np.errstate(invalid="ignore"):
        by_class = np.moveaxis(sums.lost / sums.jobs, -1, 0)
        return {
            "blocking": sums.lost.sum(axis=-1) / sums.jobs.sum(axis=-1),
            "blocking_weighted": sums.lost_work / sums.work,
            **sums.balance,
            **{
                f"utilization_{name}": sums.used[..., at]
                for at, name in enumerate(scenario.cluster.resources)
            },
            **{f"blocking:{name}": each for name, each in zip(meter.class_names, by_class, strict=True)},
            "allocated": sums.allocated[..., scenario.filled],
        }


class _Sums(NamedTuple):
    jobs: Array  # [classes] that count
    lost: Array  # [classes]
    work: Array
    lost_work: Array
    used: Array  # [resources] the mean share in use
    allocated: Array  # [resources] the share that all placed jobs asked for
    balance: dict[str, Array]


@partial(jax.jit, static_argnums=0)
def _sums(balance: tuple[str, ...], tables: _Tables, *arrays: Any) -> _Sums:
    with tracing_a_batch():
        of_runs = jax.vmap(partial(_sums_of_run, balance, tables))
        return jax.vmap(of_runs, (None, None, None, None, 0, 0))(*arrays)


def _sums_of_run(
    balance: tuple[str, ...],
    tables: _Tables,
    times: _Times,
    jobs: Array,
    kind: Array,
    codes: Array,
    placed: Array,
    left: Array,
) -> _Sums:
    start, end = times.arrival[times.warmup], times.arrival[jobs - 1]

    def share_after(time: Array) -> Array:
        """As in `Window`."""
        return jnp.where(
            start == end, time <= end, jnp.clip((end - time) / jnp.maximum(end - start, 1), 0, 1)
        )

    counted, ran = (jnp.arange(len(kind)) >= times.warmup).astype(float), (placed >= 0).astype(float)
    lost, work = counted * (1 - ran), tables.largest_share[kind] * times.duration
    held = share_after(times.arrival) - share_after(times.arrival + times.duration)
    in_class, shares = tables.in_class[kind], tables.shares[kind]
    weight = share_after(times.arrival[codes >> 1] + (codes & 1) * times.duration[codes >> 1])
    timeline = balance_means.Timeline(kind, codes, weight, jnp.int32(len(codes)), jobs, jobs - times.warmup)

    def total(of_jobs: Array, table: Array) -> Array:
        return (of_jobs[:, None] * table).sum(axis=0)

    return _Sums(
        jobs=total(counted, in_class),
        lost=total(lost, in_class),
        work=(counted * work).sum(),
        lost_work=(lost * work).sum(),
        used=total(ran * held, shares),
        allocated=total(ran, shares),
        balance=balance_means.from_units_left(balance, tables.cluster, timeline, placed, left),
    )
