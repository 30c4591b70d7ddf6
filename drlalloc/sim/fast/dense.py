"""A flax stack of dense layers with ELU between them, laid out for one decision in the compiled loop."""

from typing import NamedTuple

from jax import Array

from drlalloc.sim.fast.lanes import elu, fill_lanes, settle
from drlalloc.sim.policy import Params


class Layers(NamedTuple):
    kernels: list[Array]
    biases: list[Array]


def lay_out(params: Params, one_row: bool) -> Layers:
    """A single row of inputs is vectorised along each layer's outputs, and many rows along the rows."""
    kernels, biases = ([layer[part] for _, layer in sorted(params.items())] for part in ("kernel", "bias"))
    if one_row:
        return Layers([fill_lanes(kernel) for kernel in kernels], [fill_lanes(bias) for bias in biases])
    return Layers([kernel.T for kernel in kernels], [bias[:, None] for bias in biases])


def apply(layers: Layers, inputs: Array) -> Array:
    """[inputs] gives [outputs], and [rows, inputs] gives [outputs, rows]. The last axis is padded."""
    one_row = inputs.ndim == 1
    values = settle(inputs) if one_row else fill_lanes(inputs.T)
    for at, (kernel, bias) in enumerate(zip(*layers, strict=True)):
        values = (values[: len(kernel)] @ kernel if one_row else kernel @ values) + bias
        values = settle(elu(values)) if at < len(layers.kernels) - 1 else values
    return values
