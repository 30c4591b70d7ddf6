"""Time means of the balance metrics, from where each job was placed.

An event changes a metric such as MRBI at one DC only. So its mean is its starting value, plus each change times
the share of the window that comes after it. Values are rounded to whole steps, so that no error builds up.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.placement.sim.balance import balance_index, minimum_availability, minimum_utilization
from drlalloc.placement.sim.cluster_spec import ClusterSpec
from drlalloc.placement.sim.episode import padded, padded_length
from drlalloc.placement.sim.streams import Events, Stream, Window
from drlalloc.runtime.arrays import gather, materialize, on_device, pick, put
from drlalloc.runtime.fusion import fused_jit
from drlalloc.runtime.sharing import shareable

Sum = TypeVar("Sum", np.ndarray, Array)

BALANCE_METRICS = ("mu", "mrbi", "ma", "reward")
_STEPS = 2**24  # the metrics are counted in 1 / _STEPS
_CHUNK = 256  # events whose metrics are computed side by side


class Tables(NamedTuple):
    """The small tables of one cluster. One more DC takes the blocked jobs.

    Each list has an array per resource, so that XLA cannot interleave them. A value that all DCs share is a scalar.
    """

    units: list[Array]  # [dcs + 1] int32 when empty
    remainder: list[Array]  # [dcs + 1]
    whole: list[Array]  # [dcs + 1] capacity in units, or -1 for none
    needs: list[Array]  # [kinds + 1] as in ClusterSpec


class Timeline(NamedTuple):
    """What all runs of one stream share."""

    kind: Array  # [jobs]
    codes: Array  # [2 × jobs] as in Events
    weight: Array  # [2 × jobs] float64, the share of the window after each event
    events: Array
    jobs: Array
    counted: Array


Means = Callable[[np.ndarray], dict[str, np.ndarray]]


class BalanceMeter:
    def __init__(self, cluster_spec: ClusterSpec) -> None:
        """`cluster_spec` holds NumPy arrays."""
        resources, self._dcs = cluster_spec.capacity.shape
        self._no_job, needs = len(cluster_spec.needs) - 1, np.asarray(cluster_spec.needs).T[:resources]
        tables = cluster_spec.empty.free[:resources], cluster_spec.remainder, cluster_spec.share_of_unit > 0
        units, remainder, has = (np.column_stack([table, table[:, 0]]) for table in tables)
        floats = np.where(has, remainder, 1), np.where(has, units.astype(np.float32) + remainder, -1)
        shared = [[row[0] if (row == row[0]).all() else row for row in table] for table in floats]
        self.tables = on_device(Tables._make([list(units), *shared, list(needs)]))

    def on(self, stream: Stream, events: Events, window: Window, names: tuple[str, ...]) -> Means:
        """A function from `placed` [runs, jobs or more] to each of these metrics' means, as [runs]."""
        length, dcs = padded_length(len(stream)), self._dcs
        timeline = _timeline(stream, events, window.start, window.end, self._no_job)

        def means(placed: np.ndarray) -> dict[str, np.ndarray]:
            if placed.shape[1] != length:
                placed = np.stack([padded(row[: len(stream)], length, np.int32) for row in placed])
            with jax.enable_x64():
                sums = np.asarray(_compiled(names)(self.tables, timeline, placed)).sum(axis=2).T
            return {name: _mean(name, total, dcs) for name, total in zip(names, sums, strict=True)}

        return means


def _mean(name: str, changes: Sum, dcs: int) -> Sum:
    empty = {"mu": 0, "mrbi": 1, "ma": 1, "mrbi_min": 1, "reward": 2 * dcs}[name]
    mean: Sum = empty + changes / _STEPS / (1 if name in ("reward", "mrbi_min") else dcs)
    return mean


@shareable
def _timeline(stream: Stream, events: Events, start: int, end: int, no_job: int) -> Timeline:
    length = padded_length(len(stream))
    fields = (
        padded(stream.kind, length, np.int32, no_job),
        padded(events.code, 2 * length, np.int32, 2 * length - 2),
        padded(Window(start, end).share_after(events.time), 2 * length, np.float64),
        *np.array([len(events.code), len(stream), len(stream) - stream.warmup], np.int32),
    )
    return Timeline._make(fields)


@cache
def _compiled(names: tuple[str, ...]) -> Callable[[Tables, Timeline, np.ndarray], Array]:
    def each_run(cluster: Tables, timeline: Timeline, placed: Array) -> Array:
        sums: Array = lax.map(partial(_weighted_changes, names, cluster, timeline), placed)
        return sums

    return fused_jit(each_run, wide_vectors=True)


class _Sums(NamedTuple):
    units: list[Array]  # as in Tables, after the events so far
    arrivals: Array
    balance: Array  # [dcs] each DC's MRBI, for the lowest
    totals: list[Array]  # [_CHUNK] for each metric, kept separate so that adding to them is vectorised


def _weighted_changes(names: tuple[str, ...], cluster: Tables, timeline: Timeline, placed: Array) -> Array:
    """[names, _CHUNK] sums."""
    dcs = len(cluster.units[0]) - 1

    def chunk(index: Array, sums: _Sums) -> _Sums:
        codes, weight = (
            lax.dynamic_slice_in_dim(each, index * _CHUNK, _CHUNK, allow_negative_indices=False)
            for each in (timeline.codes, timeline.weight)
        )
        dc, changes = _changes(cluster, timeline.kind, placed, codes)
        units, left, arrivals = _in_order(sums.units, sums.arrivals, dc, changes, 1 - (codes & 1))
        moves = _Moves(codes, weight, dc, changes, left, arrivals)
        terms, balance = _terms(names, cluster, timeline, moves, sums.balance)
        totals = [total + terms[name] for total, name in zip(sums.totals, names, strict=True)]
        return _Sums(units, arrivals[-1], balance, totals)

    zeros = [jnp.zeros(_CHUNK, jnp.float64)] * len(names)
    start = _Sums(cluster.units, jnp.int32(0), jnp.full(dcs, _STEPS, jnp.int32), zeros)
    return jnp.stack(
        lax.fori_loop(jnp.int32(0), (timeline.events + _CHUNK - 1) // _CHUNK, chunk, start).totals
    )


def from_units_left(
    names: tuple[str, ...], cluster: Tables, timeline: Timeline, placed: Array, left: Array
) -> dict[str, Array]:
    """The means of a run that kept `left` [events, resources], its DC's free units after each event."""
    codes, dcs = timeline.codes, len(cluster.units[0]) - 1
    dc, changes = _changes(cluster, timeline.kind, placed, codes)
    moves = _Moves(codes, timeline.weight, dc, changes, list(left.T), (1 - (codes & 1)).cumsum())
    terms, _ = _terms(names, cluster, timeline, moves, jnp.full(dcs, _STEPS, jnp.int32))
    return {name: _mean(name, terms[name].sum(), dcs) for name in names}


class _Moves(NamedTuple):
    """Some events. Each list has an array for each resource."""

    codes: Array
    weight: Array
    dc: Array
    changes: list[Array]
    left: list[Array]  # that DC's free units after the event
    arrivals: Array  # so far


def _changes(cluster: Tables, kinds: Array, placed: Array, codes: Array) -> tuple[Array, list[Array]]:
    """Each event's DC, and the change in its free units."""
    dc, kind, dcs = _gather(placed, codes >> 1), _gather(kinds, codes >> 1), len(cluster.units[0]) - 1
    dc, sign = materialize((jnp.where(dc < 0, dcs, dc), jnp.where(dc < 0, 0, 2 * (codes & 1) - 1)))
    return dc, materialize([sign * _gather(needs, kind) for needs in cluster.needs])


def _terms(
    names: tuple[str, ...], cluster: Tables, timeline: Timeline, moves: _Moves, balance: Array
) -> tuple[dict[str, Array], Array]:
    """What each event adds to each metric's mean, and `balance` after these events."""
    codes, weight, dc, changes, left, arrivals = moves
    before, after = materialize([_balance_of(rows) for rows in _shares(cluster, dc, left, changes)])
    mu, mrbi, ma = (new - old for old, new in zip(before, after, strict=True))
    # The share of the counted decisions that see each event's effect.
    earlier = arrivals - 1 + (codes & 1)
    seen = jnp.clip(timeline.jobs - earlier, 0, timeline.counted).astype(jnp.float64) / timeline.counted
    terms = {"mu": mu * weight, "mrbi": mrbi * weight, "ma": ma * weight, "reward": (mrbi + ma) * seen}
    if "mrbi_min" in names:
        balance, steps = lax.scan(_lower, balance, (dc, after[1]))
        terms["mrbi_min"] = steps * weight
    return terms, balance


_Moved = tuple[list[Array], list[Array], Array, Array]


def _in_order(
    units: list[Array], arrived: Array, dcs: Array, changes: list[Array], is_arrival: Array
) -> tuple[list[Array], list[Array], Array]:
    """Apply the events one by one. Gives the final units, and after each event its DC's units and the arrivals."""

    def move(at: Array, carry: _Moved) -> _Moved:
        units, left, arrived, arrivals = carry
        # Reading after the write keeps the tables in place.
        dc, arrived = pick(dcs, at), arrived + pick(is_arrival, at)
        units = [put(row, dc, pick(row, dc) + pick(by, at)) for row, by in zip(units, changes, strict=True)]
        left = [put(trail, at, pick(row, dc)) for trail, row in zip(left, units, strict=True)]
        return units, left, arrived, put(arrivals, at, arrived)

    blank = jnp.zeros(_CHUNK, jnp.int32)
    start = units, [blank] * len(units), arrived, blank
    units, left, _, arrivals = lax.fori_loop(jnp.uint32(0), jnp.uint32(_CHUNK), move, start)
    return units, left, arrivals


def _gather(table: Array, index: Array) -> Array:
    return materialize(gather(table, index))


def _shares(cluster: Tables, dcs: Array, left: list[Array], changes: list[Array]) -> list[list[Array]]:
    """[before and after][resources][events] free shares of the one DC that changed."""
    pairs = []
    for after, change, *tables in zip(left, changes, cluster.remainder, cluster.whole, strict=True):
        rest, whole = (_gather(table, dcs) if table.ndim else table for table in tables)
        pairs.append([(units.astype(jnp.float32) + rest) / whole for units in (after - change, after)])
    return materialize([list(rows) for rows in zip(*pairs, strict=True)])


def _balance_of(shares: list[Array]) -> list[Array]:
    measures, present = (
        (minimum_utilization, balance_index, minimum_availability),
        [row >= 0 for row in shares],
    )
    return [(measure(shares, present) * _STEPS + 0.5).astype(jnp.int32) for measure in measures]


def _lower(before: Array, event: tuple[Array, Array]) -> tuple[Array, Array]:
    """Set one DC's MRBI, and give the change in the lowest."""
    after = jnp.where(jnp.arange(len(before), dtype=jnp.int32) == event[0], event[1], before)
    return after, after.min() - before.min()
