"""The waiting jobs of a batch queue, and the search for the first of them in the queue's order.

There is a slot for every job of the run, so the queue cannot overflow. The waiting jobs fill the first slots in no
particular order, and a search reads only those, a block at a time, so its time follows the queue's length.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from drlalloc.placement.sim import clock
from drlalloc.placement.sim.waiting import NO_JOB
from drlalloc.runtime.arrays import gather, materialize, pick, put

BLOCK = 32
_SEARCHED = 16  # slots at a time
_JOB, _PASSED_OVER, _SPAN, _LIMIT, _NEEDS = range(5)  # rows of the table; the keys follow the needs


class Slots(NamedTuple):
    table: Array  # [fields, slots] int32
    slot_of: Array  # [jobs]
    filled: Array  # how many slots hold a job


class Block(NamedTuple):
    """Some slots, with a value for each in every array."""

    job: Array
    passed_over: Array  # the last round in which it was considered and did not start
    span: Array  # float32
    limit: Array  # float32 ticks
    needs: list[Array]  # for each row of `ClusterSpec.needs`


def empty(jobs: int, rows: int, keys: int) -> Slots:
    """`keys` is the number of whole numbers that give a job's place in the order."""
    # With a length that is a power of two, all the fields of a slot would compete for one set of the cache.
    table = jnp.zeros((_NEEDS + rows + keys, jobs + BLOCK), jnp.int32)
    return Slots(table, jnp.zeros(jobs, jnp.int32), jnp.int32(0))


def add(slots: Slots, job: Array, needs: Array, span: Array, limit: Array) -> Slots:
    floats = lax.bitcast_convert_type(jnp.stack([span.astype(jnp.float32), clock.as_float(limit)]), jnp.int32)
    fields = jnp.concatenate([jnp.stack([job, jnp.int32(-1)]), floats, needs])
    return Slots(
        _write(slots.table, fields[:, None], 0, slots.filled),
        put(slots.slot_of, job, slots.filled),
        slots.filled + 1,
    )


def remove(slots: Slots, job: Array) -> Slots:
    """The last waiting job takes its slot."""
    slot, last = materialize((pick(slots.slot_of, job), pick(slots.table, slots.filled - 1, 1)))
    return Slots(put(slots.table, slot, last, 1), put(slots.slot_of, last[_JOB], slot), slots.filled - 1)


def pass_over(slots: Slots, job: Array, round_number: Array) -> Slots:
    table = _write(slots.table, round_number.reshape(1, 1), _PASSED_OVER, pick(slots.slot_of, job))
    return slots._replace(table=table)


def passed_over(slots: Slots, job: Array) -> Array:
    return pick(slots.table, pick(slots.slot_of, job), 1)[_PASSED_OVER]


def first_jobs(slots: Slots, width: int) -> Array:
    """[width] the job in each of the first slots, and NO_JOB in those that are empty."""
    return jnp.where(jnp.arange(width, dtype=jnp.int32) < slots.filled, slots.table[_JOB, :width], NO_JOB)


def with_keys(slots: Slots, keys: Array) -> Slots:
    """`keys` [keys, width] are for the first slots."""
    return slots._replace(table=_write(slots.table, keys, len(slots.table) - len(keys), 0))


def block_at(slots: Slots, start: Array | int, width: int, rows: int) -> Block:
    job, passed, span, limit, *needs = (_read(slots.table, row, start, width) for row in range(_NEEDS + rows))
    return Block(job, passed, *(lax.bitcast_convert_type(bits, jnp.float32) for bits in (span, limit)), needs)  # type: ignore[call-arg, arg-type]


def by_job(slots: Slots, rows: int, is_wanted: Callable[[Block], Array]) -> Array:
    """[jobs] which wait and are wanted. It reads every slot."""
    jobs, slot = jnp.arange(len(slots.slot_of)), slots.slot_of
    block = block_at(slots, 0, len(jobs), rows)
    return (slot < slots.filled) & (gather(block.job, slot) == jobs) & gather(is_wanted(block), slot)


def first_among(slots: Slots, rows: int, keys: int, is_wanted: Callable[[Block], Array]) -> Array:
    """The wanted job with the smallest keys, and the oldest among equals; or NO_JOB. With no keys it is the oldest."""

    def search(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        start, best = carry
        block = block_at(slots, start, _SEARCHED, rows)
        wanted = is_wanted(block) & (jnp.arange(_SEARCHED, dtype=jnp.int32) < slots.filled - start)
        words = [_read(slots.table, len(slots.table) - keys + at, start, _SEARCHED) for at in range(keys)]
        least = []
        for word in (*words, block.job):
            least.append(jnp.where(wanted, word, NO_JOB).min())
            wanted &= word == least[-1]
        return start + _SEARCHED, clock.earliest(jnp.stack(least), best)

    start = jnp.int32(0), jnp.full(keys + 1, NO_JOB)
    return lax.while_loop(lambda carry: carry[0] < slots.filled, search, start)[1][-1]


def _read(table: Array, row: int, start: Array | int, width: int) -> Array:
    at = jnp.uint32(row), jnp.asarray(start).astype(jnp.uint32)
    return lax.dynamic_slice(table, at, (1, width), allow_negative_indices=False)[0]


def _write(table: Array, values: Array, row: int, slot: Array | int) -> Array:
    at = jnp.uint32(row), jnp.asarray(slot).astype(jnp.uint32)
    return lax.dynamic_update_slice(table, values, at, allow_negative_indices=False)
