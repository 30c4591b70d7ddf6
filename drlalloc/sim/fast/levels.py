"""Time means of the balance metrics, from where each job was placed.

A level such as MRBI changes at one DC per event. Its mean is its starting value plus each change times
the share of the window that comes after it. Levels are whole numbers, so nothing drifts.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.learn.fusion import fused_jit
from drlalloc.sim.balance import balance_index, minimum_availability, minimum_utilization
from drlalloc.sim.episode import padded, room_for
from drlalloc.sim.events import Events
from drlalloc.sim.fast.arrays import apart, pick, put
from drlalloc.sim.streams import Stream
from drlalloc.sim.window import Window
from drlalloc.sim.world import World

LEVELS = ("mu", "mrbi", "ma", "reward")
_STEPS = 2**24  # levels are counted in 1 / _STEPS
_CHUNK = 256  # events whose levels are computed side by side


class _Ledger(NamedTuple):
    """The small tables of one cluster, each an array per resource so that XLA cannot interleave them.

    One more DC takes the blocked jobs. A value that all DCs share is a scalar, which needs no look-up.
    """

    units: list[Array]  # [dcs + 1] int32 when empty
    remainder: list[Array]  # [dcs + 1]
    whole: list[Array]  # [dcs + 1] capacity in units, or -1 for none
    changes: list[Array]  # [1 + 2 × kinds] nothing, then each kind's arrival and departure


class _Run(NamedTuple):
    kind: Array  # [jobs]
    codes: Array  # [2 × jobs] as in Events
    weight: Array  # [2 × jobs] float64, the share of the window after each event
    events: Array
    jobs: Array
    counted: Array


class _Trail(NamedTuple):
    """The cluster now, and a chunk of events so far."""

    units: list[Array]
    arrivals: Array
    before: list[Array]  # [events] free units on the DC that changed
    moves: Array  # [events] index into the ledger's changes
    earlier: Array  # [events] arrivals before each
    dcs: Array  # [events]


class LevelMeter:
    def __init__(self, world: World) -> None:
        """`world` is as `build_world` gives it."""
        resources, self._dcs = world.capacity.shape
        self._no_job, needs = len(world.needs) - 1, np.asarray(world.needs).T[:resources]
        tables = world.empty.free[:resources], world.remainder, world.share_of_unit > 0
        units, remainder, has = (np.column_stack([table, table[:, 0]]) for table in tables)
        floats = np.where(has, remainder, 1), np.where(has, units.astype(np.float32) + remainder, -1)
        shared = [[row[0] if (row == row[0]).all() else row for row in table] for table in floats]
        changes = np.pad(np.stack([-needs, needs], axis=-1).reshape(resources, -1), ((0, 0), (1, 0)))
        self._ledger = jax.device_put(_Ledger._make([list(units), *shared, list(changes)]))

    def means(
        self, stream: Stream, events: Events, window: Window, placed: np.ndarray, lowest: bool
    ) -> dict[str, np.ndarray]:
        """For `placed` [runs, jobs or more], each of LEVELS and with `lowest` also mrbi_min, as [runs]."""
        room = room_for(len(stream))
        if placed.shape[1] != room:
            placed = np.stack([padded(row[: len(stream)], room, np.int32) for row in placed])
        run = (
            padded(stream.kind, room, np.int32, self._no_job),
            padded(events.code, 2 * room, np.int32, 2 * room - 2),
            padded(window.share_after(events.time), 2 * room, np.float64),
            *np.array([len(events.code), len(stream), len(stream) - stream.warmup], np.int32),
        )
        with jax.enable_x64():
            sums = np.asarray(_compiled(lowest)(self._ledger, _Run._make(run), placed)).sum(axis=2).T / _STEPS
        mu, mrbi, ma, reward, *least = sums
        means = {"mu": mu / self._dcs, "mrbi": 1 + mrbi / self._dcs, "ma": 1 + ma / self._dcs}
        return means | ({"mrbi_min": 1 + least[0]} if lowest else {}) | {"reward": 2 * self._dcs + reward}


@cache
def _compiled(lowest: bool) -> Callable[[_Ledger, _Run, np.ndarray], Array]:
    def each_run(ledger: _Ledger, run: _Run, placed: Array) -> Array:
        sums: Array = lax.map(partial(_weighted_changes, lowest, ledger, run), placed)
        return sums

    return fused_jit(each_run, wide_vectors=True)


def _levels(shares: list[Array]) -> list[Array]:
    measures, present = (
        (minimum_utilization, balance_index, minimum_availability),
        [row >= 0 for row in shares],
    )
    return [(measure(shares, present) * _STEPS + 0.5).astype(jnp.int32) for measure in measures]


def _weighted_changes(lowest: bool, ledger: _Ledger, run: _Run, placed: Array) -> Array:
    """[levels, _CHUNK] sums, left apart so that adding to them is vectorised."""
    dcs, blank = len(ledger.units[0]) - 1, jnp.zeros(_CHUNK, jnp.int32)

    def chunk(index: Array, carry: tuple[_Trail, Array, list[Array]]) -> tuple[_Trail, Array, list[Array]]:
        trail, balance, sums = carry
        first = index * _CHUNK
        trail = lax.fori_loop(
            jnp.int32(0), jnp.int32(_CHUNK), partial(_move, ledger, run, placed, first), trail
        )
        before, after = apart([_levels(rows) for rows in _shares(ledger, trail)])
        mu, mrbi, ma = (new - old for old, new in zip(before, after, strict=True))
        weight = lax.dynamic_slice_in_dim(run.weight, first, _CHUNK, allow_negative_indices=False)
        # The share of the counted decisions that see each event's effect.
        seen = jnp.clip(run.jobs - trail.earlier, 0, run.counted).astype(jnp.float64) / run.counted
        terms = [mu * weight, mrbi * weight, ma * weight, (mrbi + ma) * seen]
        if lowest:
            balance, steps = lax.scan(_lower, balance, (trail.dcs, after[1]))
            terms.append(steps * weight)
        return trail, balance, [total + term for total, term in zip(sums, terms, strict=True)]

    sums = [jnp.zeros(_CHUNK, jnp.float64)] * (len(LEVELS) + lowest)
    start = (
        _Trail(ledger.units, jnp.int32(0), [blank] * len(ledger.units), blank, blank, blank),
        jnp.full(dcs, _STEPS, jnp.int32),
        sums,
    )
    return jnp.stack(lax.fori_loop(jnp.int32(0), (run.events + _CHUNK - 1) // _CHUNK, chunk, start)[-1])


def _move(ledger: _Ledger, run: _Run, placed: Array, first: Array, at: Array, trail: _Trail) -> _Trail:
    """The part that must go event by event. It only adds whole numbers, and leaves the rest to vectors."""
    code = pick(run.codes, first + at)
    dc, kind = pick(placed, code >> 1), pick(run.kind, code >> 1)
    dc = jnp.where(dc < 0, len(ledger.units[0]) - 1, dc)
    move = jnp.where(dc == len(ledger.units[0]) - 1, 0, 2 * kind + (code & 1) + 1)
    dc, move, *before = apart([dc, move, *(pick(row, dc) for row in trail.units)])
    return _Trail(
        [
            put(row, dc, units + pick(changes, move))
            for row, units, changes in zip(trail.units, before, ledger.changes, strict=True)
        ],
        trail.arrivals + 1 - (code & 1),
        [put(row, at, units) for row, units in zip(trail.before, before, strict=True)],
        put(trail.moves, at, move),
        put(trail.earlier, at, trail.arrivals),
        put(trail.dcs, at, dc),
    )


def _shares(ledger: _Ledger, trail: _Trail) -> list[list[Array]]:
    """[before and after][resources][events] free shares of the one DC that changed."""

    def gather(table: Array, index: Array) -> Array:
        return apart(table.at[index.astype(jnp.uint32)].get(mode="promise_in_bounds"))

    pairs = []
    for before, changes, rest, whole in zip(
        trail.before, ledger.changes, ledger.remainder, ledger.whole, strict=True
    ):
        rest, whole = (gather(table, trail.dcs) if table.ndim else table for table in (rest, whole))
        pairs.append(
            [
                (units.astype(jnp.float32) + rest) / whole
                for units in (before, before + gather(changes, trail.moves))
            ]
        )
    return apart([list(rows) for rows in zip(*pairs, strict=True)])


def _lower(before: Array, event: tuple[Array, Array]) -> tuple[Array, Array]:
    """Set one DC's MRBI, and give the change in the lowest."""
    after = jnp.where(jnp.arange(len(before), dtype=jnp.int32) == event[0], event[1], before)
    return after, after.min() - before.min()
