"""The values that planning hands to workers."""

from dataclasses import dataclass

from drlalloc.experiment.user_code import PlannedCode
from drlalloc.studies.batch.assignment.problem import Problem
from drlalloc.studies.batch.settings import PenaltyWeights


@dataclass(frozen=True)
class Batch:
    """A user's tasks and VMs. There are no names where a file has no such column."""

    problem: Problem
    task_names: tuple[str, ...]
    vm_names: tuple[str, ...]


@dataclass(frozen=True)
class Assigning:
    policy: str
    batch: Batch | int  # or how many synthetic tasks
    objective: str
    generations: int
    seed: int
    runs: int
    placements: bool


@dataclass(frozen=True)
class Training:
    seed: int
    train_seed: int
    loads: tuple[float, ...]
    learning_rate: float
    penalties: PenaltyWeights


@dataclass(frozen=True)
class Scheduling:
    heuristic: str | PlannedCode | None  # None for a trained policy
    load: float
    penalties: PenaltyWeights
    seed: int
    runs: int
