"""The study's settings, and the values that its fits and cells carry."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from drlalloc.experiment.settings import Count, Section, Settings, expand_numbers

from .model import Clusters, Ints, Jobs
from .workloads import Synthetic

MAX_JOBS = 100_000
# An RL-FC iteration costs less than half as much, so these give both networks about the same time.
ITERATIONS = {"rl-lsfc": 100, "rl-fc": 250}

Gap = Annotated[int, Field(ge=1, le=1000)]


class Training(Section):
    # What to train on, where that differs from what is evaluated.
    workload: str | None = None
    gap: Gap | None = None
    episodes: int = Field(default=8, ge=1, le=32)  # an iteration
    jobs: int = Field(default=200, ge=10, le=1000)  # an episode
    updates: int = Field(default=50, ge=1, le=500)  # an iteration
    learning_rate: float = Field(default=0.002, gt=0, le=1)
    decay_iterations: Count | None = None  # of exploration and the learning rate; ITERATIONS by default


class DeadlineSettings(Settings):
    path_keys: ClassVar[tuple[str, ...]] = (*Settings.path_keys, "workload", "cluster")

    runs: int = Field(50, ge=1, le=100_000)
    workload: str = "uniform"
    gap: Annotated[tuple[Gap, ...], BeforeValidator(expand_numbers), Field(min_length=1)] = (32,)
    jobs: int = Field(1000, ge=1, le=MAX_JOBS)
    cluster: str | None = None
    algo: Literal["rl-lsfc", "rl-fc"] = "rl-lsfc"
    iterations: Count | None = None
    training: Training = Training()


@dataclass(frozen=True)
class FitArgs:
    algo: str
    clusters: Clusters
    workload: Synthetic | Jobs
    seed: int
    train_seed: int
    episodes: int
    jobs: int
    updates: int
    learning_rate: float
    decay_iterations: int


@dataclass(frozen=True)
class CellArgs:
    policy: str  # a rule, or the algorithm of the cell's fit
    clusters: Clusters
    workload: Synthetic | Jobs
    seed: int
    runs: int
    jobs: int
    placements: bool
    file_rows: Ints | None = None  # of a job file, in order of arrival
