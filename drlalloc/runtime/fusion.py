"""Compile a loop of small steps into one native function.

On a CPU, XLA runs each operation of a loop body as a separate task, which costs far more than the
arithmetic of one placement. Marked as a "small call", the whole loop becomes one LLVM function, up to
ten times faster, and runs on the calling thread. Sorts, scatters and callbacks cannot be compiled that
way, and large matrix products gain nothing.
"""

import importlib
import re
import threading
from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr

from drlalloc.messages import note
from drlalloc.runtime.arrays import on_cpu
from drlalloc.runtime.rewrites import at_full_precision, without_library_calls, without_single_scatters

Marker = Callable[..., Callable[..., Any]]

# Library kernels cannot be called from inside a small call. With these, XLA compiles small products itself.
_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_multi_thread_eigen": False}
# Older releases compile every product of a small call themselves.
_PRODUCTS_NEED_REWRITING = jax.__version_info__ >= (0, 12)
_MARKER_HOMES = ("jax.experimental.xla_metadata", "jax.experimental.scheduling_groups")
_NEEDS_RUNTIME = {
    "sort": "sorts",
    "top_k": "sorts",
    "scatter": "scatters (`array.at[indices]` with several indices)",
    "fft": "takes a Fourier transform",
    "convolution": "convolves",
    "cholesky": "factorises a matrix",
    "triangular_solve": "solves a linear system",
    "custom_call": "calls a library or Python",
}
# XLA keeps the mark even where it ignores it, so the proof is this symbol in the machine code.
_FUSED_KERNEL = re.compile(rb"xla_metadata_call[.\d]*_kernel")


class _CannotFuseError(Exception):
    """Its text completes "because ..."."""


def fused_jit(
    function: Callable[..., Any],
    wide_vectors: bool = False,
    donate_argnums: Sequence[int] = (),
    flat_reductions: bool = False,
) -> Callable[..., Any]:
    """`jax.jit` for positional array arguments, fused on a CPU, with a note where that is not possible.

    Matrix products have full precision. The result reuses the memory of a donated argument.
    `flat_reductions` lets a long integer minimum be one vector loop, where XLA would cut it into windows.
    """
    options = _OPTIONS | ({"xla_cpu_prefer_vector_width": 512} if wide_vectors else {})
    if flat_reductions:
        options |= {"xla_disable_hlo_passes": "tree_reduction_rewriter"}
    compiled: dict[Hashable, Callable[..., Any]] = {}
    compiling = threading.Lock()

    def compile_for(args: tuple[Any, ...]) -> Callable[..., Any]:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        jaxpr, structure = at_full_precision(traced.jaxpr), jax.tree.structure(shapes)

        def plain(*values: Any) -> Any:
            outputs = jax.core.eval_jaxpr(jaxpr, traced.consts, *jax.tree.leaves(values))
            return jax.tree.unflatten(structure, outputs)

        def marked(consts: Sequence[Array], *values: Any) -> tuple[Any, Array]:
            reused = _reused([values[at] for at in donate_argnums], shapes)
            outputs, input_sum = _small_call(jaxpr, consts, jax.tree.leaves(values), reused)
            return jax.tree.unflatten(structure, outputs), input_sum

        if on_cpu():
            try:
                # As arguments. XLA would move a constant into the call, and then abort on the unused input.
                consts, donated = jax.device_put(traced.consts), [at + 1 for at in donate_argnums]
                jitted = jax.jit(marked, donate_argnums=donated, compiler_options=options)
                executable = _compile_whole(jitted.lower(consts, *args))
                return lambda *values: executable(consts, *values)[0]
            except _CannotFuseError as reason:
                note(
                    f"A simulation loop runs unfused, because {reason}. "
                    "Its results are valid, but it can take ten times as long."
                )
        return jax.jit(plain, donate_argnums=donate_argnums)

    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        signature = (
            structure,
            *((getattr(leaf, "shape", ()), getattr(leaf, "dtype", type(leaf))) for leaf in leaves),
        )
        if signature not in compiled:
            with compiling:
                if signature not in compiled:
                    compiled[signature] = compile_for(args)
        return compiled[signature](*args)

    return call


def _reused(donated: object, outputs: object) -> set[int]:
    """The `id` of each donated array whose memory an output will take over."""
    arrays = jax.tree.leaves(donated)
    spare = Counter((array.shape, array.dtype) for array in arrays)
    spare.subtract((array.shape, array.dtype) for array in jax.tree.leaves(outputs))
    return {id(array) for array in arrays if spare[array.shape, array.dtype] <= 0}


def _small_call(
    jaxpr: Jaxpr, consts: Sequence[Array], leaves: Sequence[Array], reused: Container[int]
) -> tuple[list[Array], Array]:
    """The outputs, and a sum that reads each input: XLA aborts on a small call with an unused one.

    The sum leaves out the memory that the outputs reuse, which would be copied if it were read too.
    """
    inputs = [*consts, *leaves]
    is_summed = [jnp.size(array) > 0 and id(array) not in reused for array in inputs]
    jaxpr = without_single_scatters(jaxpr)
    if _PRODUCTS_NEED_REWRITING:
        jaxpr = without_library_calls(jaxpr)

    def body(filled: list[Any]) -> tuple[list[Array], Array]:
        input_sum = sum(map(_first_value, compress(filled, is_summed)), jnp.float32(0))
        arrays = [
            jnp.zeros(like.shape, like.dtype) if array is None else array
            for array, like in zip(filled, inputs, strict=True)
        ]
        return jax.core.eval_jaxpr(jaxpr, arrays[: len(consts)], *arrays[len(consts) :]), input_sum

    call = _find_marker()(body, xla_cpu_small_call="true", inlineable="false")
    outputs, input_sum = call([array if jnp.size(array) else None for array in inputs])
    return outputs, input_sum


def _first_value(array: Array) -> Array:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return jnp.ravel(array)[0].real.astype(jnp.float32)


def _find_marker() -> Marker:
    for home in _MARKER_HOMES:
        try:
            marker: Marker = importlib.import_module(home).xla_metadata_call
        except (ImportError, AttributeError):
            continue
        return marker
    raise _CannotFuseError(f"JAX {jax.__version__} lacks the experimental `xla_metadata_call`")


def _compile_whole(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    text = lowered.as_text()
    for operation, action in _NEEDS_RUNTIME.items():
        if f"stablehlo.{operation}" in text or f"chlo.{operation}" in text:
            raise _CannotFuseError(f"its policy or model {action}")
    try:
        executable = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        cause = str(error).partition("\n")[0][:120]
        raise _CannotFuseError(f"JAX {jax.__version__} refused it ({cause})") from None
    program: Any = executable.runtime_executable()
    if not _FUSED_KERNEL.search(program.serialize()):
        raise _CannotFuseError(f"JAX {jax.__version__} split it into separate operations")
    return executable
