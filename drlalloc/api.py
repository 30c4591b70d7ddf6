"""The functions behind the public Python API."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from drlalloc.experiment import commands, policy_folder
from drlalloc.experiment.definition import load_experiment
from drlalloc.experiment.executors import Compute
from drlalloc.experiment.study import Context
from drlalloc.messages import InputError
from drlalloc.traces.fetch import traces_folder

PathLike = str | os.PathLike[str]
PolicyLike = PathLike | Callable[..., Any]

# Threads, not processes: a function from a notebook cannot be sent to another process.
_HERE = Compute(in_process=True)


@dataclass(frozen=True, eq=False)
class TrainedPolicy:
    """A policy folder that has been read and checked. `evaluate` takes it as a policy."""

    folder: Path
    settings: Mapping[str, Any]
    weights: Mapping[str, np.ndarray] = field(repr=False)
    curve: pd.DataFrame = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)


def load_policy(folder: PathLike) -> TrainedPolicy:
    """Read a folder made by `train` or `drlalloc train`."""
    trained = policy_folder.load_policy(Path(folder), None)
    return TrainedPolicy(Path(folder), trained.info, trained.weights, trained.curve)


def train(
    out: PathLike, *, experiment: PathLike | None = None, traces: PathLike | None = None, **settings: Any
) -> TrainedPolicy:
    """`drlalloc train`: train into the folder `out`, or resume there. Keywords are settings."""
    chosen = load_experiment(_plain(experiment), ["train"], _plain(settings))
    commands.train(
        chosen, Context("train", traces_folder(_plain(traces))), Path(out), _HERE, "drlalloc.train"
    )
    return load_policy(out)


def evaluate(
    policies: PolicyLike | Iterable[PolicyLike] | Mapping[str, Callable[..., Any]] = (),
    *,
    experiment: PathLike | None = None,
    traces: PathLike | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """`drlalloc evaluate`, as the table of `--format csv`. Keywords are settings, and lists make a sweep.

    A policy is anything that `--policy` takes, a `TrainedPolicy`, or a function of an `Observation`.
    """
    functions: dict[str, Callable[..., Any]] = {}

    def name_of(policy: PolicyLike, name: str | None = None) -> str:
        if isinstance(policy, str | os.PathLike) and name is None:
            return _policy_text(policy)
        if not callable(policy):
            raise InputError(f"{policy!r} is not a function. List names and folders; a dict names functions.")
        name = name or getattr(policy, "__name__", None) or type(policy).__name__
        if functions.setdefault(name, policy) is not policy:
            raise InputError(
                f"Two policies are called {name}. Name them: evaluate({{'a': first, 'b': second}})."
            )
        return name

    if isinstance(policies, Mapping):
        names = [name_of(policy, name) for name, policy in policies.items()]
    elif isinstance(policies, str | os.PathLike) or callable(policies):
        names = [name_of(policies)]
    else:
        names = [name_of(policy) for policy in policies]
    if settings.get("baseline") is not None:
        settings["baseline"] = name_of(settings["baseline"])
    overrides = _plain(settings) | ({"policies": names} if names else {})
    is_sweep = any(np.size(overrides.get(key, 0)) > 1 for key in ("load", "scale", "dcs"))
    command = "sweep" if is_sweep else "evaluate"
    chosen = load_experiment(_plain(experiment), [command], overrides)
    context = Context(command, traces_folder(_plain(traces)), functions=functions)
    return commands.run(chosen, context, None, _HERE, "drlalloc.evaluate").summary


def _policy_text(policy: PathLike) -> str:
    """A path stays a path even if it is spelt like a built-in name."""
    text = os.fspath(policy)
    return text if isinstance(policy, str) or os.path.dirname(text) else os.path.join(os.curdir, text)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    return os.fspath(value) if isinstance(value, os.PathLike) else value
