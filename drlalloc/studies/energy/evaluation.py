"""One cell: a policy on every run of a scenario, with each schedule checked and priced by the audit."""

import numpy as np
import pandas as pd

from drlalloc.experiment.study import Trained
from drlalloc.learn.loop import nested_weights
from drlalloc.report.results import runs_table
from drlalloc.studies.energy.audit import measure
from drlalloc.studies.energy.scenario import Scenario
from drlalloc.studies.energy.scheduling import runs_per_batch, schedule_batch
from drlalloc.studies.energy.study import Evaluation
from drlalloc.studies.energy.workload import REJECTED, Schedule, Workload


def evaluate(args: Evaluation, policy: Trained | None = None) -> dict[str, pd.DataFrame]:
    scenario = args.scenario
    chosen = nested_weights(policy.weights) if policy else str(args.baseline)
    batch = runs_per_batch(scenario.tasks)
    measured, timings, tables = [], [], {}
    for first in range(0, args.runs, batch):
        runs = range(first, min(first + batch, args.runs))
        workloads = [scenario.workload(args.seed, "test", run) for run in runs]
        schedules, seconds = schedule_batch(chosen, scenario.cloud, workloads)
        # One timing a batch, so that its runs do not pass for separate measurements.
        timings.append((first, seconds / len(runs)))
        for run, workload, schedule in zip(runs, workloads, schedules, strict=True):
            measured.append(measure(scenario.cloud, workload, schedule))
            if run == 0 and args.placements:
                tables["placements"] = _placements(scenario, workload, schedule)
    return tables | {
        "runs": runs_table(measured),
        "timings": pd.DataFrame(timings, columns=["run", "cpu_seconds"]),
    }


def _placements(scenario: Scenario, workload: Workload, schedule: Schedule) -> pd.DataFrame:
    if scenario.job_file:
        names = pd.DataFrame({"job": scenario.job_file.job_names, "task": scenario.job_file.task_names})
    else:
        position = np.arange(len(workload)) - np.searchsorted(workload.job, workload.job)
        names = pd.DataFrame({"job": workload.job, "task": position})
    places = pd.DataFrame(
        {
            "farm": schedule.server // scenario.cloud.farm_size,
            "server": schedule.server,
            "start": schedule.start,
            "finish": schedule.start + workload.duration,
        }
    )
    return names.join(places[schedule.server != REJECTED])
