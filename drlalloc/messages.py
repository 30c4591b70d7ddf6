"""How the package talks to its user: errors for bad input, notes for everything worth knowing."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def note(text: str) -> None:
    """Tell the user something without stopping: a Python warning unless someone is listening."""
    listener = _listener.get()
    if listener is None:
        warnings.warn(text, stacklevel=2)
    else:
        listener(text)


@contextmanager
def collect_notes(show: Callable[[str], None] | None = None) -> Iterator[list[str]]:
    """Gather each distinct note once. `show` gets them as they come, and may itself call `note`."""
    notes: list[str] = []
    outer = _listener.get()

    def listen(text: str) -> None:
        if text in notes:
            return
        notes.append(text)
        if show is not None:
            inner = _listener.set(outer)
            try:
                show(text)
            finally:
                _listener.reset(inner)

    token = _listener.set(listen)
    try:
        yield notes
    finally:
        _listener.reset(token)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence offering the closest known name, or all of them."""
    names = list(known)
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."
