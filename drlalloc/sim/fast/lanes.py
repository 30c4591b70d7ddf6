"""Arithmetic shaped so that XLA gives it whole vector registers inside the simulation loop."""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

LANES = 16

# 2^x on [-1/2, 1/2], as its Taylor series; the error is within float32's own.
_EXP2 = (1.5403530e-4, 1.3333558e-3, 9.6181291e-3, 5.5504109e-2, 2.4022651e-1, 6.9314718e-1, 1.0)
_LOG2_E = 1.44269504
_LOW_BITS = 1.5 * 2**23  # adding it leaves a whole number in a float's lowest bits


def fill_lanes(array: Array, axis: int = -1) -> Array:
    """Pad an axis with zeros to whole vectors. A loop of 15 is several times slower than one of 16."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % LANES)
    return settle(jnp.pad(array, widths))


def settle(array: Array) -> Array:
    """Keep XLA from simplifying across this array, which would undo its padding or its layout."""
    settled: Array = lax.optimization_barrier(array)
    return settled


def least(rows: Sequence[Array]) -> Array:
    """An elementwise minimum that vectorises, since unlike `jnp.minimum` it need not pass NaN on."""
    return reduce(lambda a, b: jnp.where(a < b, a, b), rows)


def greatest(rows: Sequence[Array]) -> Array:
    return reduce(lambda a, b: jnp.where(a > b, a, b), rows)


def total(rows: Array) -> Array:
    """The sum along the last axis. As a product it is vectorised, and as a reduction it is not."""
    return settle(rows) @ jnp.ones(rows.shape[-1], jnp.float32)


@jax.custom_jvp
def elu(values: Array) -> Array:
    """ELU with its own exponential, which makes the shared network three times as fast as XLA's does."""
    power = jnp.where(values > -20, values, -20) * _LOG2_E
    whole = jnp.ceil(power - 0.5)  # the nearest, for the negative values that count
    rest = power - whole
    series = jnp.full_like(rest, _EXP2[0])
    for coefficient in _EXP2[1:]:
        series = series * rest + coefficient
    # XLA's conversion to an integer would guard against overflow, with five more instructions.
    scale = lax.bitcast_convert_type(whole + _LOW_BITS, jnp.int32) << 23
    exponential = lax.bitcast_convert_type(lax.bitcast_convert_type(series, jnp.int32) + scale, jnp.float32)
    return jnp.where(values > 0, values, exponential - 1)


@elu.defjvp
def _elu_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = elu(primals[0])
    return result, tangents[0] * jnp.where(result > 0, 1, result + 1)
