"""Compile a loop of small steps into one native function.

On a CPU, XLA runs each operation of a loop body as a separate task, which costs far more than the
arithmetic of one placement. Marked as a "small call", the whole loop becomes one LLVM function, about
ten times faster, and runs on the calling thread. Sorts, scatters and callbacks cannot be compiled that
way, and large matrix products gain nothing.
"""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import scheduling_groups

# Library kernels cannot be called from inside a small call.
_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
_NEEDS_RUNTIME = (
    "sort",
    "scatter",
    "custom_call",
    "top_k",
    "fft",
    "convolution",
    "cholesky",
    "triangular_solve",
)


def fused_jit(function: Callable[..., Any], wide_vectors: bool = False) -> Callable[..., Any]:
    """`jax.jit` for positional array arguments, fused where the backend and the function allow it."""
    plain = jax.jit(function)
    options = _OPTIONS | ({"xla_cpu_prefer_vector_width": 512} if wide_vectors else {})
    compiled: dict[Any, Callable[..., Any]] = {}
    compiling = threading.Lock()

    def compile_for(args: tuple[Any, ...]) -> Callable[..., Any]:
        mark = getattr(scheduling_groups, "xla_metadata_call", None)
        if mark is None or jax.default_backend() != "cpu":
            return plain
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        if any(np.size(leaf) == 0 for leaf in [*traced.consts, *jax.tree.leaves(args)]):
            return plain

        def body(consts: list[Any], leaves: list[Any]) -> tuple[Any, Any]:
            # XLA aborts the process on a small call with an unused input, so one output reads them all.
            witness = sum(jnp.ravel(leaf)[0].astype(jnp.float32) for leaf in [*consts, *leaves])
            return jax.core.eval_jaxpr(traced.jaxpr, consts, *leaves), witness

        def marked(*values: Any) -> tuple[Any, Any]:
            call = mark(body, xla_cpu_small_call="true", inlineable="false")
            outputs, witness = call(traced.consts, jax.tree.leaves(values))
            return jax.tree.unflatten(jax.tree.structure(shapes), outputs), witness

        lowered = jax.jit(marked, compiler_options=options).lower(*args)
        text = lowered.as_text()
        if any(f"{dialect}.{name}" in text for name in _NEEDS_RUNTIME for dialect in ("stablehlo", "chlo")):
            return plain
        try:
            executable = lowered.compile()
        except jax.errors.JaxRuntimeError:
            return plain
        return lambda *values: executable(*values)[0]

    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        signature = (
            structure,
            *((getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves),
        )
        if signature not in compiled:
            with compiling:
                if signature not in compiled:
                    compiled[signature] = compile_for(args)
        return compiled[signature](*args)

    return call
