"""Many runs side by side in one program, which is how a GPU is fast. Everything else stays on the CPU."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from drlalloc.messages import note

_tracing: ContextVar[bool] = ContextVar("tracing", default=False)


def is_batched(platform: str | None = None) -> bool:
    """Whether runs go side by side where they can. Without a `platform`, JAX is started and asked for its own."""
    if platform is None:
        import jax

        platform = jax.default_backend()
    return os.environ.get("DRLALLOC_BATCHED", "0" if platform == "cpu" else "1") == "1"


def note_one_by_one(reason: str) -> None:
    where = " on the CPU" if os.environ.get("JAX_DEFAULT_DEVICE") == "cpu" else ""
    note(f"These runs go one by one{where}, and not side by side, because {reason}.")


@contextmanager
def tracing_a_batch() -> Iterator[None]:
    token = _tracing.set(True)
    try:
        yield
    finally:
        _tracing.reset(token)


def in_a_batch() -> bool:
    """Whether the code being traced is for a batch, where no loop's length may depend on data."""
    return _tracing.get()
