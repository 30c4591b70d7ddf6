"""Timing rivals in turns, so that a noisy machine slows them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from drlalloc.experiment.study import Context
from drlalloc.messages import collect_notes
from drlalloc.placement.cases import plan_cases
from drlalloc.placement.policies.build import build_policy
from drlalloc.placement.policies.catalogue import PolicySpec
from drlalloc.placement.policies.orders.catalogue import OrderSpec
from drlalloc.placement.settings import PlacementSettings
from drlalloc.placement.sim.metrics import Schedule
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.placement.sim.simulation import Simulation
from drlalloc.placement.sim.streams import Stream

REPEATS = 5
RATIO_REPEATS = 9
NO_TRACES = Path("traces")
SWEEP = Context("sweep", NO_TRACES)


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(rivals: Mapping[str, Callable[[], Any]], repeats: int = RATIO_REPEATS) -> dict[str, float]:
    rounds = [{name: seconds(work) for name, work in rivals.items()} for _ in range(repeats)]
    return {name: statistics.median(times[name] for times in rounds) for name in rivals}


def show(name: str, figure: str) -> None:
    print(f"  {name:<58}{figure}", flush=True)


def scenario_of(**settings: object) -> Scenario:
    with collect_notes():
        return plan_cases(PlacementSettings.model_validate(settings), SWEEP)[1][0].scenario


def compiled_run(
    scenario: Scenario, stream: Stream | None = None, order: str | None = None
) -> Callable[[], Schedule]:
    """A run under first fit, which has been compiled."""
    simulation, spec = (
        Simulation(scenario),
        PolicySpec("first-fit", order=OrderSpec(order) if order else None),
    )
    work = partial(simulation.run, *build_policy(spec, simulation), stream or scenario.stream(0))
    work()
    return work
