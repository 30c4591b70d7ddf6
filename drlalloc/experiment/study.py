"""The contract between a study and the shared commands.

A study turns settings into *fits* (anything trained) and *cells* (one policy, scenario and training
seed, with all its runs), and turns the resulting tables into a report. Fits and cells name their code
with a `Task` and carry values, never paths, so that any worker can run them and planning
needs no JAX.
"""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from drlalloc.experiment.settings import Settings
from drlalloc.messages import InputError, suggestion
from drlalloc.report.results import Headline

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from drlalloc.learn.checkpoint import VersionSpan
    from drlalloc.report.page import Report
    from drlalloc.report.results import Results

# Named in text, so that a command imports only the study that it runs.
STUDIES = {"placement": "drlalloc.placement.study:STUDY"} | {
    name: f"drlalloc.studies.{name}.study:STUDY" for name in ("energy", "deadline", "edge", "batch")
}

Keys = Mapping[str, str | int | float | None]
SettingsT = TypeVar("SettingsT", bound=Settings)


@dataclass(frozen=True)
class Context:
    """What a study is told about the command, besides its settings."""

    command: str  # train, evaluate, sweep, plan or reproduce
    traces: Path
    quick: bool = False
    # Policies, metrics and workloads given to the Python API as functions, by name.
    functions: Mapping[str, object] = field(default_factory=dict)
    # The names that a dict gave to other policies. Several under one name are its training seeds.
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    """Code for a worker to run. Stored work knows it by `id` and `version`, so the code may move."""

    id: str  # such as "placement.evaluate"; it never changes
    code: str  # "module:attribute"
    version: int = 1  # raise it when the same arguments give another result

    def __call__(self, *args: object, **keywords: object) -> Any:
        return resolve(self.code)(*args, **keywords)


@dataclass(frozen=True)
class Fit:
    """Something to train: `learner(args)` gives a `drlalloc.learn.loop.Learner`."""

    name: str  # its folder under fits/
    learner: Task
    args: Any  # everything the result depends on, apart from the number of iterations
    iterations: int  # 0 gives the untrained weights
    keys: Keys = field(default_factory=dict)  # label its rows in the table "curves"
    info: Mapping[str, Any] = field(default_factory=dict)  # JSON, stored beside the weights
    # Stop at the first iteration whose statistic `CONVERGED` is 1. `iterations` is then the most to run.
    until_converged: bool = False


@dataclass(frozen=True)
class Trained:
    """A finished fit: fresh from training, read from a policy folder, or shipped."""

    weights: Mapping[str, np.ndarray]
    info: Mapping[str, Any]
    # One row an iteration. It holds timings, so it is no part of the policy's identity.
    curve: pd.DataFrame = field(compare=False, repr=False)
    shipped: str = field(default="", compare=False)  # its name, if it comes with the package
    made_with: tuple[VersionSpan, ...] = field(default=(), compare=False, repr=False)


class CellCall(NamedTuple):
    """What a cell's function is called with."""

    args: Any
    fits: Mapping[str, Trained]
    runs: range | None


class Batch(NamedTuple):
    """On a GPU, cells with equal keys run together, after `prepare` has been given a `CellCall` for each."""

    prepare: Task
    key: Hashable
    share: float  # of the largest batch, that this cell takes


@dataclass(frozen=True)
class Cell:
    """`function(args, **fits)` returns tables by name, with each fit passed as a `Trained`.

    The table "runs" has the columns run, metric and value. `keys` are put in front of every table's
    columns and include `policy`, and `train_seed` for a policy trained in this experiment.

    A cell that sets `runs`, and keeps that number out of `args`, can be extended. Its function also gets
    `runs=range(first, stop)`, and numbers the rows of "runs" from 0 whatever the first is. Other tables
    are joined as they come, so one that is wanted once is returned only with run 0.

    Neighbouring cells with one object as `shares` may run together, under `drlalloc.runtime.sharing`.
    """

    keys: Keys
    function: Task
    args: Any
    fits: Mapping[str, Fit | Trained] = field(default_factory=dict)
    runs: int | None = None
    shares: object = None
    batch: Batch | None = None


@dataclass(frozen=True)
class Plan:
    """The work of one part of an experiment."""

    cells: list[Cell]
    data: Mapping[str, str] = field(default_factory=dict)  # the name and SHA-256 of each input
    facts: Mapping[str, object] = field(default_factory=dict)  # JSON for the report, kept in the manifest


class Study(ABC, Generic[SettingsT]):
    name: ClassVar[str]
    summary: ClassVar[str]
    policies: ClassVar[Mapping[str, str]]  # name: one line
    workloads: ClassVar[Mapping[str, str]]
    orders: ClassVar[Mapping[str, str]] = {}  # of a queue
    has_batches: ClassVar[bool] = False  # whether it can run on a GPU
    settings: type[SettingsT]
    format1: ClassVar[Mapping[str, object]] = {}  # see `drlalloc.experiment.format1.Format1`

    @abstractmethod
    def training(self, settings: SettingsT, context: Context) -> Fit:
        """What `drlalloc train` trains."""

    @abstractmethod
    def plan(self, settings: SettingsT, context: Context) -> Plan:
        """The cells of one part of an experiment. Input is read and checked here."""

    @abstractmethod
    def report(self, results: Results) -> Report:
        """Figures, tables and claims for whatever rows the results hold."""

    def headline(self, results: Results) -> Headline:
        """The metrics that `drlalloc evaluate` shows unless asked for all."""
        return Headline()

    def is_never_negative(self, metric: str) -> bool:
        """Whether the summary cuts this metric's intervals at zero."""
        return False

    def policy_files(self, trained: Trained) -> Mapping[str, str]:
        """Text files, by name, to write into the folder of a finished policy."""
        return {}

    def policy_option(self, trained: Trained) -> str:
        """The option that takes `policy_text`."""
        return "--policy"

    def policy_text(self, trained: Trained, folder: str) -> str:
        """What --policy takes to run the policy in this folder."""
        return folder

    def closing_remark(self, trained: Trained, folder: Path) -> str | None:
        """What `drlalloc train` prints last."""
        return None


def resolve(reference: str) -> Any:
    """Import "module:attribute"."""
    module, _, attribute = reference.partition(":")
    return getattr(importlib.import_module(module), attribute)


def find_study(name: str) -> Study[Any]:
    if name not in STUDIES:
        raise InputError(f"There is no study '{name}'. {suggestion(name, STUDIES)}")
    study: Study[Any] = resolve(STUDIES[name])
    return study
