"""A hash of what a JAX function computes: its traced program and every array that it closes over."""

import hashlib
import re
import secrets
from collections.abc import Iterator, Mapping

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var

_UNREPEATABLE = "unrepeatable-"
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
# These run Python while the program runs, and tracing cannot see what that Python does.
_CALLBACKS = ("pure_callback", "io_callback", "buffer_callback")
# Names and places in the source, which change no result.
_LABELS = ("name", "debug_info")


class _Opaque(Exception):
    pass


def hash_program(program: ClosedJaxpr) -> str:
    """The same in every process. A program that calls back into Python never gets the same hash twice."""
    digest = hashlib.sha256()
    try:
        for piece in _pieces(program):
            digest.update(piece if isinstance(piece, bytes) else piece.encode())
            digest.update(b"\0")
    except _Opaque:
        return unrepeatable()
    return digest.hexdigest()[:24]


def unrepeatable() -> str:
    """A fingerprint that matches no other, so nothing stored or compiled is ever used again for it."""
    return _UNREPEATABLE + secrets.token_hex(12)


def is_repeatable(fingerprint: str) -> bool:
    return _UNREPEATABLE not in fingerprint


def _pieces(value: object) -> Iterator[str | bytes]:
    if isinstance(value, ClosedJaxpr):
        yield from _program_pieces(value.jaxpr)
        yield from _pieces([_on_host(constant) for constant in value.consts])
    elif isinstance(value, Jaxpr):
        yield from _program_pieces(value)
    elif isinstance(value, np.ndarray | jax.Array):
        array = _on_host(value)
        yield from (f"{array.dtype}{array.shape}", array.tobytes())
    elif isinstance(value, Mapping):
        yield from _pieces(sorted((key, item) for key, item in value.items() if key not in _LABELS))
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}"
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(repr, value))
    elif (callable(value) and not isinstance(value, type)) or hasattr(value, "call_wrapped"):
        yield "rule"  # for derivatives; the forward program is another parameter
    else:
        yield _ADDRESS.sub("", repr(value))


def _program_pieces(program: Jaxpr) -> Iterator[str | bytes]:
    numbers: dict[Var, int] = {}

    def operands(*atoms: Var | Literal) -> Iterator[str | bytes]:
        yield f"({len(atoms)}"
        for atom in atoms:
            yield str(atom.aval)
            if isinstance(atom, Literal):
                yield _on_host(atom.val).tobytes()
            else:
                yield f"v{numbers.setdefault(atom, len(numbers))}"

    yield from operands(*program.constvars, *program.invars)
    for equation in program.eqns:
        if equation.primitive.name in _CALLBACKS:
            raise _Opaque
        yield equation.primitive.name
        yield from operands(*equation.invars, *equation.outvars)
        yield from _pieces(equation.params)
    yield from operands(*program.outvars)


def _on_host(value: object) -> np.ndarray:
    if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    return np.asarray(value)
