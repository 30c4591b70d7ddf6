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
from drlalloc.sim.fast.arrays import pick, put
from drlalloc.sim.streams import Stream
from drlalloc.sim.window import Window
from drlalloc.sim.world import World

LEVELS = ("mu", "mrbi", "ma", "reward")
_STEPS = 2**24  # levels are counted in 1 / _STEPS
_CHUNK = 128  # events whose levels are computed side by side


class _Ledger(NamedTuple):
    """The small tables of one cluster, a row per DC and one more that takes the blocked jobs."""

    units: Array  # [dcs + 1, resources] int32 when empty
    remainder: Array  # [dcs + 1, resources]
    whole: Array  # [dcs + 1, resources] capacity in units, or -1 for none
    needs: Array  # [kinds + 1, resources]


class _Run(NamedTuple):
    kind: Array  # [jobs]
    codes: Array  # [2 × jobs] as in Events
    weight: Array  # [2 × jobs] float64, the share of the window after each event
    events: Array
    jobs: Array
    counted: Array


class LevelMeter:
    def __init__(self, world: World) -> None:
        """`world` is as `build_world` gives it."""
        resources, self._dcs = world.capacity.shape
        units, has = np.asarray(world.empty.free)[:resources].T, np.asarray(world.share_of_unit).T > 0
        remainder = np.asarray(world.remainder).T
        tables = units, np.where(has, remainder, 1), np.where(has, units.astype(np.float32) + remainder, -1)
        rows = [np.vstack([table, table[:1]]) for table in tables]
        self._ledger = _Ledger(*map(jnp.asarray, (*rows, world.needs[:, :resources])))

    def means(
        self, stream: Stream, events: Events, window: Window, placed: np.ndarray, lowest: bool
    ) -> dict[str, np.ndarray]:
        """For `placed` [runs, jobs or more], each of LEVELS and with `lowest` also mrbi_min, as [runs]."""
        room = room_for(len(stream))
        if placed.shape[1] != room:
            placed = np.stack([padded(row[: len(stream)], room, np.int32) for row in placed])
        run = (
            padded(stream.kind, room, np.int32, len(self._ledger.needs) - 1),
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


def _levels(shares: Array) -> list[Array]:
    measures = (minimum_utilization, balance_index, minimum_availability)
    return [(measure(shares, shares >= 0) * _STEPS + 0.5).astype(jnp.int32) for measure in measures]


def _weighted_changes(lowest: bool, ledger: _Ledger, run: _Run, placed: Array) -> Array:
    """[levels, _CHUNK] sums, left apart so that adding to them is vectorised."""
    spare, resources = len(ledger.units) - 1, ledger.units.shape[1]

    def chunk(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        units, arrivals, balance, sums = carry
        codes, weight = (lax.dynamic_slice_in_dim(each, index * _CHUNK, _CHUNK) for each in run[1:3])

        def move(at: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            units, arrivals, shares, facts = carry
            code = pick(codes, at)
            job, leaving = code >> 1, code & 1
            dc = pick(placed, job)
            change = pick(ledger.needs, pick(run.kind, job)) * jnp.where(dc < 0, 0, 2 * leaving - 1)
            dc = jnp.where(dc < 0, spare, dc)
            units = put(units, dc, pick(units, dc) + change)
            both = pick(units, dc) - change * jnp.array([[1], [0]], jnp.int32)
            share = (both.astype(jnp.float32) + pick(ledger.remainder, dc)) / pick(ledger.whole, dc)
            return (
                units,
                arrivals + 1 - leaving,
                put(shares, at, share.T, 2),
                put(facts, at, jnp.stack([arrivals, dc]), 1),
            )

        blank = jnp.zeros((resources, 2, _CHUNK), jnp.float32), jnp.zeros((2, _CHUNK), jnp.int32)
        units, arrivals, shares, (earlier, dcs) = lax.fori_loop(
            jnp.int32(0), jnp.int32(_CHUNK), move, (units, arrivals, *blank)
        )
        levels = lax.optimization_barrier(_levels(jnp.moveaxis(shares, 0, -1)))
        mu, mrbi, ma = (level[1] - level[0] for level in levels)
        # The share of the counted decisions that see each event's effect.
        seen = jnp.clip((run.jobs - earlier).astype(jnp.float64) / run.counted, 0, 1)
        terms = [mu * weight, mrbi * weight, ma * weight, (mrbi + ma) * seen]
        if lowest:
            balance, steps = lax.scan(_lower, balance, (dcs, levels[1][1]))
            terms.append(steps * weight)
        return units, arrivals, balance, sums + jnp.stack(terms)

    sums = jnp.zeros((len(LEVELS) + lowest, _CHUNK), jnp.float64)
    start = ledger.units, jnp.int32(0), jnp.full(spare, _STEPS, jnp.int32), sums
    sums = lax.fori_loop(jnp.int32(0), (run.events + _CHUNK - 1) // _CHUNK, chunk, start)[-1]
    return sums


def _lower(before: Array, event: tuple[Array, Array]) -> tuple[Array, Array]:
    """Set one DC's MRBI, and give the change in the lowest."""
    after = jnp.where(jnp.arange(len(before), dtype=jnp.int32) == event[0], event[1], before)
    return after, after.min() - before.min()
