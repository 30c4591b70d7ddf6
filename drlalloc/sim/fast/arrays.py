"""Indexing, branching and reductions in the forms that XLA compiles well inside a loop of small steps."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from drlalloc.sim.fast.lanes import LANES

Carry = TypeVar("Carry")

NO_RANK = -(2**31)  # below the rank of every float


def pick(array: Array, index: Array, axis: int = 0) -> Array:
    """`array[index]` without the handling of negative indices, which shows in a loop this tight."""
    picked: Array = lax.dynamic_index_in_dim(
        array, _unsigned(index), axis, keepdims=False, allow_negative_indices=False
    )
    return picked


def put(array: Array, index: Array, value: Array, axis: int = 0) -> Array:
    updated: Array = lax.dynamic_update_index_in_dim(
        array, jnp.asarray(value, array.dtype), _unsigned(index), axis, allow_negative_indices=False
    )
    return updated


def _unsigned(index: Array) -> Array:
    """It needs half the clamping. -1 then reads the last item."""
    return jnp.asarray(index).astype(jnp.uint32)


def add_to_column(array: Array, column: Array, change: Array) -> Array:
    """Column -1 matches none."""
    at = jnp.maximum(column, 0)
    return put(array, at, pick(array, at, 1) + jnp.where(column < 0, 0, change), 1)


def when(condition: Array, change: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """A branch that updates in place. `lax.cond` would copy every large array that passes through it."""
    return lax.while_loop(
        lambda state: state[0], lambda state: (jnp.bool_(False), change(state[1])), (condition, carry)
    )[1]


def apart(values: Carry) -> Carry:
    """`values`, computed once and before whatever follows.

    XLA would otherwise fold them into each use, and copy any table that changes in between. It moves
    nothing across a loop, and cannot tell that this one never runs.
    """
    return when(
        lax.optimization_barrier(jnp.bool_(False)), lambda kept: jax.tree.map(jnp.negative, kept), values
    )


def first(marked: Array) -> Array:
    """The first true index, or -1."""
    count = len(marked)
    found = jnp.where(marked, jnp.arange(count, dtype=jnp.int32), count).min()
    return jnp.where(found < count, found, -1)


def rank(values: Array) -> Array:
    """Whole numbers in the order of these floats. Unlike floats they are compared without a branch."""
    bits = lax.bitcast_convert_type(values, jnp.int32)
    return ((bits & 0x7FFFFFFF) ^ (bits >> 31)) - (bits >> 31)


def of_rank(ranks: Array) -> Array:
    return lax.bitcast_convert_type(jnp.abs(ranks) | (ranks & NO_RANK), jnp.float32)


def largest(values: Array) -> Array:
    return of_rank(rank(values).max())


def ranks_among(values: Array, marked: Array) -> Array:
    """The rank of each marked value, and NO_RANK for the others. A short row may come back longer."""
    ranks = jnp.where(marked, rank(values), NO_RANK)
    # Reading back the end of a partly filled vector stalls the processor.
    return apart(jnp.pad(ranks, (0, max(0, LANES - len(ranks))), constant_values=NO_RANK))


@jax.jit
def on_device(tables: Carry) -> Carry:
    """`jax.device_put`, which takes many times as long over a score of small arrays."""
    copies: Carry = jax.tree.map(jnp.copy, tables)
    return copies
