"""How the package talks to its user: errors for bad input, notes for everything worth knowing."""

import difflib
import re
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


# A whole command in backticks is for the shell, whoever reads the message.
_FLAG = re.compile(r"`drlalloc [^`]*`|(?<![^\s(`])--([a-z][a-z-]*)(?: (\S*[^\s.,;:)`]))?")
_TAKES_A_WORD = ("policy", "baseline", "workload", "split", "algo", "network", "part", "objective")
_PROSE = ("a", "and", "as", "does", "for", "has", "in", "is", "needs", "or", "takes", "the", "to", "with")


def in_python_words(text: str) -> str:
    """A message with keywords in place of flags: `--split test` becomes `split='test'`."""

    def keyword(match: re.Match[str]) -> str:
        flag, word = match[1], match[2] or ""
        if flag is None:
            return match[0]
        name = "policies" if flag == "policy" else flag.replace("-", "_")
        if flag == "set" and "=" in word:
            path, _, value = word.partition("=")
            name, *inner = path.split(".")
            value = _python_value(value)
            for step in reversed(inner):
                value = f"{{{step!r}: {value}}}"
            return f"{name}={value}"
        is_prose = word.isalpha() and word.islower() and (flag not in _TAKES_A_WORD or word in _PROSE)
        if not word or is_prose or word.startswith(("-", "(")):
            return f"`{name}` {in_python_words(word)}".rstrip()
        return f"{name}={_python_value(word)}"

    return _FLAG.sub(keyword, text).replace("``", "`")


def _python_value(word: str) -> str:
    if word in ("true", "false"):
        return word.title()
    return word if word.isupper() or re.fullmatch(r"[\d.e+-]*\d", word) else repr(word)


@contextmanager
def python_words() -> Iterator[None]:
    """Around a call of the Python API, so that its errors and notes name keywords, not flags."""
    try:
        with collect_notes(lambda text: note(in_python_words(text))):
            yield
    except InputError as error:
        error.args = (in_python_words(str(error)),)
        raise


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence offering the closest known name, or all of them."""
    names = list(known)
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."
