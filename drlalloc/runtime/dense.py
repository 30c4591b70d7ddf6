"""A flax stack of dense layers with ELU between them, laid out for one decision in the compiled loop."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.runtime.arrays import LANES, elu, fill_lanes, keep_layout, materialize
from drlalloc.runtime.batching import in_a_batch

_FEW = LANES // 2
_LANE_NUMBERS = np.arange(1, _FEW + 1, dtype=np.float32)
_RUNNING_COUNT = np.triu(np.ones((LANES, LANES), np.float32))


class Layers(NamedTuple):
    kernels: list[Array]
    biases: list[Array]


def lay_out(params: Mapping[str, Mapping[str, Array]], one_row: bool) -> Layers:
    """A single row of inputs is vectorised along each layer's outputs, and many rows along the rows."""
    kernels, biases = ([layer[part] for _, layer in sorted(params.items())] for part in ("kernel", "bias"))
    if one_row:
        return Layers([fill_lanes(kernel) for kernel in kernels], [fill_lanes(bias) for bias in biases])
    return Layers([kernel.T for kernel in kernels], [bias[:, None] for bias in biases])


def _joined(parts: Sequence[Array]) -> Array:
    """Left to itself, XLA computes the parts of a concatenation one value at a time."""
    flat = jnp.concatenate(materialize([part.ravel() for part in parts]))
    return flat.reshape(-1, *parts[0].shape[1:])


def apply_to_row(layers: Layers, parts: Sequence[Array]) -> Array:
    """The inputs are the `parts`, one after another. The outputs are padded."""
    values = materialize(_joined(parts))
    for at, (kernel, bias) in enumerate(zip(*layers, strict=True)):
        values = values[: len(kernel)] @ kernel + bias
        values = keep_layout(elu(values)) if at < len(layers.kernels) - 1 else values
    return values


def apply_to_columns(layers: Layers, parts: Sequence[Array], wanted: Array) -> Array:
    """The one output of each `wanted` column of the stacked `parts`, padded. The other outputs mean nothing."""
    inputs = _joined(parts)
    if in_a_batch():
        return _all_columns(layers, inputs)
    if inputs.shape[1] > LANES:
        return _all_columns(layers, fill_lanes(inputs))
    inputs, taken = fill_lanes(inputs), fill_lanes(wanted.astype(jnp.float32))

    def few() -> Array:
        # Products with ones and zeros move the wanted columns together and back, exactly.
        lane = materialize(taken * (taken @ _RUNNING_COUNT))
        there = materialize(jnp.maximum(0, 1 - jnp.abs(lane[:, None] - _LANE_NUMBERS)))
        return there @ _all_columns(layers, keep_layout(inputs @ there))

    outputs: Array = lax.cond(wanted.sum() <= _FEW, few, lambda: _all_columns(layers, inputs))
    return outputs


def _all_columns(layers: Layers, values: Array) -> Array:
    for kernel, bias in zip(layers.kernels[:-1], layers.biases, strict=False):
        values = kernel @ values + bias
        # Rows shorter than a vector are only vectorised end to end.
        is_short = values.shape[1] < LANES
        values = (
            materialize(elu(materialize(values.ravel()))).reshape(values.shape)
            if is_short
            else keep_layout(elu(values))
        )
    return (layers.kernels[-1] @ values + layers.biases[-1])[0]
