"""Baselines that are fitted to each scenario before they run, on jobs that are never test jobs."""

from dataclasses import replace

from drlalloc.experiment.study import Fit, Task
from drlalloc.sim.scenario import Scenario
from drlalloc.sim.streams import run_length
from drlalloc.studies.placement.training.trials import Trials
from drlalloc.studies.placement.workloads import Workload

TRUNK = Task("placement.trunk", "drlalloc.studies.placement.training.trunk:TrunkTuner")
ALIGNMENT = Task("placement.alignment", "drlalloc.studies.placement.training.lifetime_fit:AlignmentTuner")
_TUNING_JOBS = 100_000


def _alignment(workload: Workload, scenario: Scenario) -> Fit:
    training = replace(
        scenario, source=workload.source("train"), warmup=0, jobs=None, erlangs=None, resampled=False
    )
    trials = Trials(training, training, "machines_on", (scenario.erlangs,) if scenario.erlangs else ())
    name = f"lifetime-alignment-{training.source.family}-{scenario.cluster.dcs}"
    return Fit(name, ALIGNMENT, trials, 1, {"policy": "lifetime-alignment", "workload": workload.name})


def _tuning(workload: Workload, scenario: Scenario) -> Fit:
    """The same scenario on validation jobs, at a length that keeps the search quick."""
    source = workload.source("validation")
    if scenario.erlangs is None:
        validation = replace(scenario, source=source, warmup=0, jobs=_TUNING_JOBS, resampled=False)
    else:
        warmup, jobs = run_length(source, scenario.erlangs, None, None)
        validation = replace(scenario, source=source, warmup=warmup, jobs=jobs)
    name = f"trunk-reservation-{source.family}-{scenario.cluster.dcs}-{scenario.erlangs or scenario.scale:g}"
    return Fit(name, TRUNK, validation, 1, {"policy": "trunk-reservation", "workload": workload.name})


TUNED = {"trunk-reservation": _tuning, "lifetime-alignment": _alignment}
