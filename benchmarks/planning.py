"""Plans made from one synthetic sample, judged on fresh samples from the same generator."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import drlalloc
from benchmarks.bursty import bursty_jobs
from benchmarks.measure import NO_TRACES, show
from benchmarks.services import service_jobs
from drlalloc.experiment.study import Context
from drlalloc.messages import collect_notes
from drlalloc.placement.planning.catalogue import Fleet, as_fleet
from drlalloc.placement.planning.problem import Problem
from drlalloc.placement.planning.request import fleet_request
from drlalloc.placement.planning.search import every_cheaper
from drlalloc.placement.planning.trial_runner import KnownProblem, PolicyProblem
from drlalloc.placement.planning.trials import first_failures_in_order
from drlalloc.placement.policies.catalogue import PolicySpec
from drlalloc.placement.settings import PlacementSettings
from drlalloc.placement.sim.streams import Stream

CATALOGUE = """name,cpu,memory,gpu,price,max
cpu-64,64,256,0,800,3
gpu-4,48,256,4,3100,8
gpu-8,96,768,8,6000,30
"""
POLICY = "best-fit"
WANTED = 0.9  # of the fresh samples
_FIRST_FRESH_SEED = 10_000


class Generator(NamedTuple):
    """Of bursty batch jobs."""

    days: int
    submissions_a_day: float
    most_gpus: int

    def sample(self, seed: int) -> pd.DataFrame:
        return bursty_jobs(seed, *self)


class Services(NamedTuple):
    days: int
    services: int

    def sample(self, seed: int) -> pd.DataFrame:
        return service_jobs(seed, *self)


# The margin was fitted on seeds up to 60, and never on the third generator. These seeds only judge it.
_TRIALS: dict[Generator | Services, list[int]] = {
    Generator(14, 70, 4): [*range(61, 81), *range(101, 121)],
    Generator(14, 140, 8): [*range(81, 91), *range(121, 131)],
    Generator(56, 100, 4): [*range(91, 101), *range(131, 141)],
    Services(14, 120): [*range(141, 161)],
}


class Judged(NamedTuple):
    share_met: float  # of the fresh samples
    extra_cost: float  # over the cheapest fleet that meets the targets on enough of them


@dataclass(frozen=True, kw_only=True)
class _Fresh(Problem):
    """Its runs are new samples from the generator."""

    generator: Generator | Services

    def stream(self, run: int) -> Stream:
        jobs = self.generator.sample(_FIRST_FRESH_SEED + run)
        same = jobs[["cpu", "memory", "gpu"]].to_numpy()[:, None] == self.scenario.source.sizes
        kind = (same.all(axis=2).nonzero()[1]).astype(np.int32)
        assert len(kind) == len(jobs)
        return Stream(jobs["arrival"].to_numpy(), jobs["duration"].to_numpy(), kind, np.arange(len(jobs)), 0)


class _Truth:
    def __init__(self, problem: Problem, generator: Generator | Services, samples: int) -> None:
        fields = {name: getattr(problem, name) for name in Problem.__dataclass_fields__}
        fresh = replace(_Fresh(**fields, generator=generator), may_miss=0)
        name = f"fresh {generator}"
        self._subject = PolicyProblem(name, KnownProblem(name, fresh), PolicySpec(POLICY), None)
        self._failures = Counter(dict.fromkeys(range(samples), 0))

    def share_met(self, fleet: Fleet, give_up_under: float = 0) -> float:
        left, met = [run for run, _ in self._failures.most_common()], len(self._failures)
        while left and met >= give_up_under * len(self._failures):
            (run,) = first_failures_in_order(self._subject, [fleet], left)
            if run is None:
                break
            self._failures[run] += 1
            left, met = left[left.index(run) + 1 :], met - 1
        return met / len(self._failures)

    def least_cost(self, at_most: float) -> float:
        """By trying every fleet, cheapest first."""
        catalogue = self._subject.problem.catalogue
        fleets = every_cheaper(catalogue, at_most)
        assert fleets is not None
        fleets = fleets[(fleets @ catalogue.kinds.capacity).all(axis=1)]
        ordered = map(as_fleet, fleets[np.argsort(catalogue.cost(fleets), kind="stable")])
        return float(
            catalogue.cost(next(fleet for fleet in ordered if self.share_met(fleet, WANTED) >= WANTED))
        )


def judge_plans(generator: Generator | Services, seeds: Sequence[int], samples: int) -> list[Judged]:
    with tempfile.TemporaryDirectory() as folder, collect_notes():
        jobs, catalogue = Path(folder, "jobs.csv"), Path(folder, "catalogue.csv")
        catalogue.write_text(CATALOGUE)
        plans = []
        for seed in seeds:
            generator.sample(seed).to_csv(jobs, index=False)
            plans.append(drlalloc.plan(jobs, catalogue, policies=POLICY, baseline=POLICY, devices="gpu"))
        settings = PlacementSettings(workload=str(jobs), cluster=str(catalogue), devices="gpu")
        truth = _Truth(fleet_request(settings, Context("plan", NO_TRACES)).problem, generator, samples)
        names = pd.read_csv(catalogue)["name"]
        least = truth.least_cost(2 * max(plan.cost for plan in plans))
        return [
            Judged(
                truth.share_met(tuple(plan.machines.get(name, 0) for name in names)), plan.cost / least - 1
            )
            for plan in plans
        ]


def run() -> None:
    for generator, seeds in _TRIALS.items():
        met, extra = np.transpose(judge_plans(generator, seeds, 100))
        show(str(generator), f"{((met >= WANTED) & (extra <= 0.2)).sum()} of {len(seeds)} plans do both:")
        show("fresh samples met", f"{met.mean():.0%}: " + " ".join(f"{each:.0%}" for each in met))
        show(
            "cost over the cheapest that meets 90%",
            f"{extra.mean():+.0%}: " + " ".join(f"{each:+.0%}" for each in extra),
        )
