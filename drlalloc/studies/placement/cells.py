"""The kinds of cell in the placement study, and what each is given."""

from dataclasses import dataclass

from drlalloc.experiment.study import Task
from drlalloc.policies.catalogue import PolicySpec
from drlalloc.sim.scenario import Scenario

EVALUATE = Task("placement.evaluate", f"{__package__}.evaluation:evaluate_cell")
TIMING = Task("placement.timing", f"{__package__}.timing:timing_cell")
BOUND = Task("placement.bound", f"{__package__}.bound:bound_cell")


@dataclass(frozen=True)
class Evaluation:
    policy: PolicySpec
    scenario: Scenario
    extras: tuple[str, ...] = ()  # metrics that cost extra: mrbi_min, machines_on
    placements: bool = False
    runs: int | None = None  # only where all runs are judged together, so that the cell cannot be extended
