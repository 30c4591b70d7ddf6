"""The values that fits and cells carry to a worker."""

from dataclasses import dataclass

from drlalloc.experiment.user_code import PlannedCode
from drlalloc.studies.edge.matrix import Matrix
from drlalloc.studies.edge.settings import Model, Online


@dataclass(frozen=True)
class PredictorJob:
    matrix: Matrix
    predictor: str
    model: Model
    seed: int


@dataclass(frozen=True)
class HoldOutJob:
    fit: PredictorJob
    observed: float
    hold_out: str
    split: str
    runs: int


@dataclass(frozen=True)
class Scenario:
    matrix: Matrix
    model: Model
    online: Online
    load: float
    seed: int


@dataclass(frozen=True)
class AgentJob:
    scenario: Scenario
    guided: bool
    train_seed: int


@dataclass(frozen=True)
class ScheduleJob:
    scenario: Scenario
    strategy: str | PlannedCode
    split: str
    runs: int
    jobs: int
    warmup: int
    placements: bool
