"""Tracing users' code so that no cache can give stale numbers.

Planning calls `fingerprint` and puts the result in the task. A worker loads the code again, and calls
`check_fingerprint`; `Scoring` does both for plain functions.
Compiled code may be kept by fingerprint, never by function.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from drlalloc.experiment.fingerprint import hash_program, is_repeatable, unrepeatable
from drlalloc.experiment.user_code import PlannedCode, UserCode, at_line, explaining_errors, load_function
from drlalloc.learn.cores import run_jax_inline
from drlalloc.messages import InputError, note

Result = TypeVar("Result")

_UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
# jit, scan and cond remember a function's trace, with the globals it read then. They forget when this changes.
_generation = jax.make_user_context(0)
_generations = itertools.count(1)


@dataclass(frozen=True)
class Program(Generic[Result]):
    """A function as it was traced, for arguments of the example's shapes. It runs no Python of the user's.

    Programs are equal when their fingerprints are, so one is a safe static argument of `jax.jit`.
    """

    fingerprint: str
    jaxpr: ClosedJaxpr = field(compare=False, repr=False)
    result_tree: jax.tree_util.PyTreeDef = field(compare=False, repr=False)

    def __call__(self, *args: object) -> Result:
        leaves = jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(args))
        result: Result = jax.tree.unflatten(self.result_tree, leaves)
        return result


@contextmanager
def guard(code: UserCode) -> Iterator[None]:
    """Around each call of a user's code while tracing: it is traced afresh, and its errors are bad input."""
    with explaining_errors(code), _generation(next(_generations)):
        try:
            yield
        except _UNTRACEABLE as error:
            raise InputError(
                f"The policy {code.label} cannot be traced by JAX{at_line(error, code)} ({type(error).__name__}). "
                "Use jax.numpy in place of numpy, and jnp.where in place of `if`, int(), float() and boolean indexing."
            ) from None


def trace(function: Callable[..., Result], *example_args: object) -> Program[Result]:
    """The arguments may be arrays or `jax.ShapeDtypeStruct`s, in pytrees; only shapes and types count."""
    run_jax_inline()
    with _generation(next(_generations)):
        jaxpr, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*example_args)
    return Program(hash_program(jaxpr), jaxpr, jax.tree.structure(shapes))


def fingerprint(function: Callable[..., object], *example_args: object, label: str = "The policy") -> str:
    """What `function` computes, for a task's identity. Derivative rules count only if it takes a gradient."""
    first, second = (trace(function, *example_args).fingerprint for _ in range(2))
    if not is_repeatable(first):
        note(
            f"{label} calls back into Python, where changes cannot be seen, so its results cannot be resumed."
        )
    elif first != second:
        note(
            f"{label} changes Python state, such as a counter or np.random. Tracing froze that state, so every "
            "decision sees one value, and the results cannot be resumed. Draw from jax.random instead."
        )
        return unrepeatable()
    return first


def check_fingerprint(planned: PlannedCode, found: str) -> None:
    if is_repeatable(planned.fingerprint) and found != planned.fingerprint:
        raise InputError(
            f"The policy {planned.code.label} no longer computes what it did when this run began. Leave the "
            "files it reads alone during a run, give every worker the same ones, and seed any random numbers."
        )


def as_scores(result: object, shape: tuple[int, ...], code: UserCode, per: str) -> Array:
    """What a user's function returned, if it is one score `per` choice."""
    try:
        scores = jnp.asarray(result)
    except (TypeError, ValueError):
        scores = None
    if scores is None or scores.shape != shape:
        got = type(result).__name__ if scores is None else f"shape {scores.shape}"
        raise InputError(
            f"The policy {code.label} returned {got}. Return one score per {per}, shape {shape}, not an index; "
            "reduce over other axes with .sum(axis=...)."
        )
    return scores


@dataclass(frozen=True)
class Scoring:
    """How a study calls a plain function: with one observation, for one score `per` choice."""

    example: object
    shape: tuple[int, ...]
    per: str

    def plan(self, code: UserCode) -> PlannedCode:
        """Reports a mistake in the code before any work is done."""
        return PlannedCode(code, fingerprint(self._scorer(code), self.example, label=code.label))

    def program(self, planned: PlannedCode) -> Program[Array]:
        program = trace(self._scorer(planned.code), self.example)
        check_fingerprint(planned, program.fingerprint)
        return program

    def _scorer(self, code: UserCode) -> Callable[[object], Array]:
        function = load_function(code)

        def score(obs: object) -> Array:
            with guard(code):
                result = function(obs)
            return as_scores(result, self.shape, code, self.per).astype(jnp.float32)

        return score
