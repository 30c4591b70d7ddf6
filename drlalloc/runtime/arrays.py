"""Indexing, branching and arithmetic in the forms that XLA compiles well for a CPU, inside a loop of small steps.

`materialize` and `keep_layout` only steer the compiler. They change no value, and do nothing on a GPU or in a batch.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.runtime.batching import in_a_batch

Carry = TypeVar("Carry")

LANES = 16  # float32 values in the widest vector register
NO_RANK = -(2**31)  # below the rank of every float

# 2^x on [-1/2, 1/2], as its Taylor series; the error is within float32's own.
_EXP2 = (1.5403530e-4, 1.3333558e-3, 9.6181291e-3, 5.5504109e-2, 2.4022651e-1, 6.9314718e-1, 1.0)
_LOG2_E = 1.44269504
_LOW_BITS = 1.5 * 2**23  # adding it leaves a whole number in a float's lowest bits


def on_cpu() -> bool:
    """Whether to compile for one run at a time on a CPU. `--platform gpu` leaves the CPU the default device."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu" and not in_a_batch()


def update_if(condition: Array, change: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """`change(carry)` if `condition`, else `carry`. On a CPU, `lax.cond` would copy every array in `carry`."""
    if on_cpu():
        return run_if(condition, change, carry)
    changed: Carry = lax.cond(condition, change, lambda same: same, carry)
    return changed


def run_if(condition: Array, change: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """`update_if` as a loop of at most one turn. Even under `vmap`, `change` runs only when some item needs it."""
    return lax.while_loop(
        lambda state: state[0], lambda state: (jnp.bool_(False), change(state[1])), (condition, carry)
    )[1]


def materialize(values: Carry) -> Carry:
    """`values`, computed once and stored before whatever follows.

    XLA would otherwise recompute them in each use, and copy any table that changes in between. It moves
    nothing across a loop, and cannot tell that this one never runs.
    """
    if not on_cpu():
        return values
    never = lax.optimization_barrier(jnp.bool_(False))
    return run_if(never, lambda kept: jax.tree.map(_opposite, kept), values)


def _opposite(array: Array) -> Array:
    return ~array if array.dtype == bool else -array


def keep_layout(array: Array) -> Array:
    """Keep XLA from simplifying across this array, which would undo its padding or its layout."""
    kept: Array = lax.optimization_barrier(array) if on_cpu() else array
    return kept


apart = materialize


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


def gather(table: Array, indices: Array) -> Array:
    """`table[indices]`, for indices that are known to be in range."""
    return table.at[_unsigned(indices)].get(mode="promise_in_bounds")


def look_up(table: Array, wholes: Array) -> Array:
    """`table[wholes]`, for small whole numbers held as float32. It is stored, so that what follows is vectorised."""
    return materialize(gather(table, materialize(_low_bits(wholes) & (2**22 - 1))))


def _low_bits(wholes: Array) -> Array:
    """XLA's conversion to an integer would guard against overflow, with five more instructions."""
    return lax.bitcast_convert_type(wholes + _LOW_BITS, jnp.int32)


def _unsigned(index: Array) -> Array:
    """An unsigned index is clamped at one end only, which is faster. -1 then reads the last item."""
    return jnp.asarray(index).astype(jnp.uint32)


def add_to_column(array: Array, column: Array, change: Array) -> Array:
    """Add `change` to one column. Column -1 changes nothing."""
    if in_a_batch():
        return array + (jnp.arange(array.shape[1]) == column) * change[:, None]
    at = jnp.maximum(column, 0)
    return put(array, at, pick(array, at, 1) + jnp.where(column < 0, 0, change), 1)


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
    """The inverse of `rank`."""
    return lax.bitcast_convert_type(jnp.abs(ranks) | (ranks & NO_RANK), jnp.float32)


def largest(values: Array) -> Array:
    return of_rank(rank(values).max())


def ranks_among(values: Array, marked: Array) -> Array:
    """The rank of each marked value, and NO_RANK for the others. A short row may come back longer."""
    ranks = jnp.where(marked, rank(values), NO_RANK)
    # Reading back the end of a partly filled vector stalls the processor.
    return materialize(jnp.pad(ranks, (0, max(0, LANES - len(ranks))), constant_values=NO_RANK))


def fill_lanes(array: Array, axis: int = -1) -> Array:
    """Pad an axis with zeros to whole vectors. A loop of 15 is several times slower than one of 16."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % LANES)
    return keep_layout(jnp.pad(array, widths))


def least(rows: Sequence[Array]) -> Array:
    """An elementwise minimum that vectorises, since unlike `jnp.minimum` it need not pass NaN on."""
    return reduce(lambda a, b: jnp.where(a < b, a, b), rows)


def greatest(rows: Sequence[Array]) -> Array:
    return reduce(lambda a, b: jnp.where(a > b, a, b), rows)


def total(rows: Array) -> Array:
    """The sum along the last axis. As a product it is vectorised, and as a reduction it is not."""
    return keep_layout(rows) @ jnp.ones(rows.shape[-1], jnp.float32)


@jax.custom_jvp
def elu(values: Array) -> Array:
    """ELU with its own exponential, which makes the shared network three times as fast as XLA's does."""
    power = jnp.where(values > -20, values, -20) * _LOG2_E
    whole = jnp.ceil(power - 0.5)  # the nearest, for the negative values that count
    rest = power - whole
    series = jnp.full_like(rest, _EXP2[0])
    for coefficient in _EXP2[1:]:
        series = series * rest + coefficient
    scale = _low_bits(whole) << 23
    exponential = lax.bitcast_convert_type(lax.bitcast_convert_type(series, jnp.int32) + scale, jnp.float32)
    return jnp.where(values > 0, values, exponential - 1)


@elu.defjvp
def _elu_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = elu(primals[0])
    return result, tangents[0] * jnp.where(result > 0, 1, result + 1)


def stack_trees(trees: Sequence[Carry]) -> Carry:
    """One tree of NumPy arrays, each with a new first axis over `trees`."""
    stacked: Carry = jax.tree.map(lambda *arrays: np.stack(arrays), *trees)
    return stacked


@jax.jit
def on_device(tables: Carry) -> Carry:
    """Like `jax.device_put`, but many times faster for a tree of some twenty small arrays."""
    copies: Carry = jax.tree.map(jnp.copy, tables)
    return copies
