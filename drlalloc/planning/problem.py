"""What a plan is asked, as plain values that a worker can run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from drlalloc.experiment.study import Fit, Trained
from drlalloc.learn.seeds import generator_for
from drlalloc.planning.catalogue import Catalogue
from drlalloc.planning.targets import Classes, Targets, job_classes
from drlalloc.policies.catalogue import PolicySpec
from drlalloc.sim.scenario import Scenario
from drlalloc.sim.streams import Stream

LARGEST_MULTIPLE = 32  # of the peak demand, that a search sizes a fleet for
REPLAY = -1  # the run that is the file itself; the others are resamples
# Resamples move whole days, quarters and hours in turn. Days keep long bursts, and hours make new coincidences.
_PARTS = (1, 4, 24)


@dataclass(frozen=True)
class Problem:
    scenario: Scenario  # resampled, on one machine of each kind
    catalogue: Catalogue
    targets: Targets
    resamples: int  # that the search sees
    checks: int  # that it does not see
    effort: int  # the most fleets to try for a policy

    @property
    def search_runs(self) -> tuple[int, ...]:
        return (REPLAY, *range(self.resamples))

    def stream(self, run: int) -> Stream:
        scenario = self.scenario
        if run == REPLAY:
            return replace(scenario, resampled=False).stream(0)
        random = generator_for(scenario.seed, "plan", run)
        return scenario.finish(scenario.resampler.draw(random, _PARTS[run % len(_PARTS)]), random)

    @cached_property
    def classes(self) -> Classes:
        return job_classes(self.scenario.source, self.catalogue.kinds)


@dataclass(frozen=True)
class Contender:
    label: str
    spec: PolicySpec
    trained: Fit | Trained | None = None


@dataclass(frozen=True)
class Request:
    problem: Problem
    contenders: list[Contender]
    baseline: str
    workload: str  # its name
    growth: float
    margin: float  # the problem has this share more work again
    remark: str  # the user's, for the top of the report
    data: Mapping[str, str] = field(default_factory=dict)  # the name and SHA-256 of each input
