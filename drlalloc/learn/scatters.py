"""`array.at[index].add(value)` with one index is a scatter to JAX, which cannot be fused. As a slice it can."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, Primitive
from jax.interpreters import mlir

from drlalloc.learn.products import rewrite

Combine = Callable[[Array, Array], Array]


def without_single_scatters(jaxpr: Jaxpr) -> Jaxpr:
    def change(equation: JaxprEqn) -> JaxprEqn:
        sliced = _SLICED.get(equation.primitive)
        if sliced is None or getattr(equation.invars[1].aval, "ndim", None) != 1:
            return equation
        if equation.primitive is lax.scatter_p and equation.params["update_jaxpr"] is not None:
            return equation  # `.at[].apply` brings a function of its own
        changed: JaxprEqn = equation.replace(primitive=sliced)
        return changed

    return rewrite(jaxpr, change)


def _update_slice(
    combine: Combine,
    array: Array,
    index: Array,
    values: Array,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: lax.GatherScatterMode,
    **rest: Any,
) -> Array:
    values = jnp.expand_dims(values, tuple(dimension_numbers.inserted_window_dims))
    given = dict(zip(dimension_numbers.scatter_dims_to_operand_dims, index.astype(jnp.int32), strict=True))
    starts = [given.get(axis, jnp.int32(0)) for axis in range(array.ndim)]
    old = lax.dynamic_slice(array, starts, values.shape, allow_negative_indices=False)
    new = combine(old, values)
    if mode != lax.GatherScatterMode.CLIP:
        # A slice out of bounds is moved inside, whereas a scatter is dropped.
        for axis, start in given.items():
            new = jnp.where((start >= 0) & (start <= array.shape[axis] - values.shape[axis]), new, old)
    return lax.dynamic_update_slice(array, new, starts, allow_negative_indices=False)


def _primitive(scatter: Primitive, combine: Combine) -> Primitive:
    sliced = Primitive(f"sliced_{scatter.name}".replace("scatter", "update"))
    sliced.def_effectful_abstract_eval(scatter.abstract_eval)
    mlir.register_lowering(sliced, mlir.lower_fun(partial(_update_slice, combine), multiple_results=False))
    return sliced


_COMBINES: dict[Primitive, Combine] = {
    lax.scatter_add_p: jnp.add,
    lax.scatter_sub_p: jnp.subtract,
    lax.scatter_mul_p: jnp.multiply,
    lax.scatter_min_p: jnp.minimum,
    lax.scatter_max_p: jnp.maximum,
    lax.scatter_p: lambda old, new: new,
}
_SLICED = {scatter: _primitive(scatter, combine) for scatter, combine in _COMBINES.items()}
