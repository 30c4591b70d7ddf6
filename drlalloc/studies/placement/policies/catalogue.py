"""The names of policies, and users' `--policy` text turned into values."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from drlalloc.messages import InputError
from drlalloc.traces.text import read_text

POLICIES = {
    "nesrl": "the paper's policy, trained with evolution strategies on its balance reward",
    "a2c": "the same network and reward, trained with advantage actor-critic",
    "tetris": "largest product of demand and free capacity",
    "min-diff": "a reconstruction of Min-DIFF: fill DCs evenly up to a threshold",
    "rra": "round robin",
    "tpa": "stay on the DC last used until it is full",
    "headroom": "our learned policy, trained on blocking; may refuse jobs",
    "headroom-weighted": "the same, trained on blocking_weighted",
    "greedy-mrbi": "best balance index after placing",
    "first-fit": "lowest index that fits",
    "best-fit": "least capacity left over",
    "fgd": "least rise in stranded capacity, after Weng et al. (2023)",
    "trunk-reservation": "fgd, refusing large jobs when capacity is short; tuned on validation streams",
    "random": "any DC that fits",
    "least-allocated": "Kubernetes: most free on average",
    "most-allocated": "Kubernetes: least free on average",
    "balanced-allocation": "Kubernetes: largest fall in the spread of utilisation",
}
PAPER_HEURISTICS = ("rra", "tpa", "tetris", "min-diff", "greedy-mrbi")
PAPER_POLICIES = ("nesrl", "a2c", *PAPER_HEURISTICS)
ALGORITHM_OF = {"nesrl": "nes", "a2c": "a2c", "headroom": "headroom", "headroom-weighted": "headroom"}


@dataclass(frozen=True)
class Choice:
    """A policy as the user named it. One from a file carries its source, so that any worker can run it."""

    name: str
    source: str | None = None
    function_name: str = ""
    keywords: Mapping[str, Any] = field(default_factory=dict)
    function: Callable[..., Any] | None = field(default=None, compare=False)  # from the Python API


def is_source_file(text: str) -> bool:
    return ".py:" in text or text.endswith(".py")


def read_choice(text: str) -> Choice:
    """`file.py:function`, or `file.py:function:alpha=0.3,beta=2`."""
    stem, _, rest = text.partition(".py:")
    function, _, arguments = rest.partition(":")
    if not function:
        raise InputError(f"--policy {text}: name the function too, as in file.py:function.")
    keywords = {}
    for entry in filter(None, arguments.replace(":", ",").split(",")):
        key, equals, value = (piece.strip() for piece in entry.partition("="))
        if not equals or not key.isidentifier():
            raise InputError(f"--policy {text}: write keywords as file.py:function:alpha=0.3,beta=2.")
        keywords[key] = _literal(value)
    return Choice(text, read_text(Path(f"{stem}.py")), function, keywords)


def _literal(text: str) -> Any:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    return value if value is None or isinstance(value, int | float | str) else text
