"""Runs one policy in one scenario on a worker, and measures each run."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from drlalloc.experiment.study import Trained
from drlalloc.messages import note
from drlalloc.placement.batched_cells import batched_schedules
from drlalloc.placement.cases import Evaluation
from drlalloc.placement.policies.build import Runnable, build_policy, explaining_nan
from drlalloc.placement.sim.batched_loop import CannotBatchError
from drlalloc.placement.sim.metrics import Schedule
from drlalloc.placement.sim.objectives import measures_waiting
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.placement.sim.simulation import Simulation, simulation_of
from drlalloc.placement.user_workloads import exact_run
from drlalloc.report.results import runs_table
from drlalloc.runtime.batching import is_batched, note_one_by_one
from drlalloc.runtime.cores import map_on_cores

_LOAD_TOLERANCE = 0.05
_CURVE_POINTS = 50
_FEWEST_TO_CHECK = 5  # resamples
_NOTICEABLE_GROWTH = 0.003  # of the counted jobs


@dataclass(frozen=True)
class _Measured:
    metrics: dict[str, float]
    offered_erlangs: float
    backlog: np.ndarray | None
    tables: dict[str, pd.DataFrame]


def evaluate_cell(
    args: Evaluation, trained: Trained | None = None, order: Trained | None = None, runs: range | None = None
) -> dict[str, pd.DataFrame]:
    scenario, simulation, runs = args.scenario, simulation_of(args.scenario), runs or range(args.runs or 1)
    spec = args.policy.with_order_weights(order)
    policy = build_policy(spec, simulation, trained)
    with explaining_nan(args.policy.name):
        measured = _play(args, simulation, policy, runs)
    _check_load(scenario, measured)
    if scenario.resampled and runs.start == 0 and len(runs) >= _FEWEST_TO_CHECK:
        replay = simulation.run(*policy, replace(scenario, resampled=False).stream(0))
        _check_resamples(args.policy.name, simulation.meter.all(replay), measured)
    has_no_waits = _keeps_growing(args, measured)
    values = [
        {name: value for name, value in one.metrics.items() if not (has_no_waits and measures_waiting(name))}
        for one in measured
    ]
    names = dict.fromkeys(name for one in measured for name in one.tables)
    tables = {
        name: pd.concat([one.tables.get(name) for one in measured], ignore_index=True) for name in names
    }
    if runs.start == 0 and order and spec.order and (weights := spec.order.weight_table()) is not None:
        tables["order_weights"] = weights.assign(trained_on=order.info["workload"])
    return tables | {"runs": runs_table(values)}


def _play(args: Evaluation, simulation: Simulation, policy: Runnable, runs: range) -> list[_Measured]:
    if is_batched():
        try:
            schedules = batched_schedules(args, simulation, policy, runs)
            return [_measure(args, simulation, *each) for each in zip(schedules, runs, strict=True)]
        except CannotBatchError as reason:
            note_one_by_one(str(reason))

    def play(run: int) -> _Measured:
        scenario = args.scenario
        own, stream = (
            exact_run(scenario, run) if scenario.source.generator else (scenario, scenario.stream(run))
        )
        if own is scenario:
            return _measure(args, simulation, simulation.run(*policy, stream, run), run)
        exact = Simulation(own)
        return _measure(replace(args, scenario=own), exact, exact.run(*policy, stream, run), run)

    # The first run compiles, so it goes alone.
    return [play(runs[0]), *map_on_cores(play, runs[1:])]


def _measure(args: Evaluation, simulation: Simulation, schedule: Schedule, run: int) -> _Measured:
    scenario, meter = args.scenario, simulation.meter
    tables = {"placements": _placements(scenario, schedule)} if run == 0 and args.placements else {}
    if scenario.fill:
        requested, allocated = meter.allocation(schedule)
        marks = np.linspace(0, scenario.fill, _CURVE_POINTS + 1).round(12)
        curve = np.interp(marks, np.append(0, requested), np.append(0, allocated))
        tables["allocation"] = pd.DataFrame({"run": run, "requested": marks, "allocated": curve})
    offered = float(schedule.offered.sum()) if scenario.erlangs else np.nan
    backlog = meter.backlog(schedule) if scenario.may_not_settle else None
    own = {metric.name: metric.measure(scenario, schedule) for metric in args.metrics}
    return _Measured(meter.all(schedule, args.extras) | own, offered, backlog, tables)


def _check_load(scenario: Scenario, measured: list[_Measured]) -> None:
    offered = float(np.mean([one.offered_erlangs for one in measured]))
    if (
        scenario.erlangs
        and abs(offered / (wanted := scenario.erlangs * scenario.growth) - 1) > _LOAD_TOLERANCE
    ):
        advice = "Raise --runs, --jobs or --warmup."
        if scenario.source.generator:
            advice += (
                " Or your function takes `load` in another unit than the reports, which call it Erlangs."
            )
        note(f"The runs offered {offered:.4g} Erlangs where {wanted:g} were asked for. {advice}")


def _check_resamples(policy: str, replay: dict[str, float], measured: list[_Measured]) -> None:
    """One sample in a few falls just outside the others by chance, so it must also be far from their mean."""
    for metric in [name for name in ("blocking", "wait_mean") if name in replay]:
        own, values = replay[metric], np.array([one.metrics[metric] for one in measured])
        if not values.min() <= own <= values.max() and abs(own - values.mean()) > 3 * values.std(ddof=1):
            note(
                f"With {policy}, the file's own {metric} is {own:.4g}, outside that of its resamples "
                f"({values.min():.4g} to {values.max():.4g}). Trust the replay, without --resamples."
            )


def _keeps_growing(args: Evaluation, measured: list[_Measured]) -> bool:
    """Whether the queue rises in every quarter, by at least half of what steady growth from empty would give."""
    scenario, backlogs = args.scenario, [one.backlog for one in measured if one.backlog is not None]
    if not backlogs or scenario.jobs is None:
        return False
    quarters = np.mean(backlogs, axis=0)
    steady_rise = quarters[-1] * 0.75 * scenario.jobs / (scenario.warmup + 0.875 * scenario.jobs)
    least = max(steady_rise / 2, _NOTICEABLE_GROWTH * scenario.jobs * scenario.growth)
    if (np.diff(quarters) <= 0).any() or quarters[-1] - quarters[0] < least:
        return False
    note(
        f"With {args.policy.name} at {scenario.erlangs:g} Erlangs on {scenario.cluster.dcs} DCs the queue keeps "
        f"growing, from {quarters[0]:,.0f} to {quarters[-1]:,.0f} jobs, so no wait is given. "
        "Lower the load, add capacity or give --patience."
    )
    return True


def _placements(scenario: Scenario, schedule: Schedule) -> pd.DataFrame:
    source, stream, ran = scenario.source, schedule.stream, schedule.placed >= 0
    is_replay = scenario.erlangs is None and not scenario.fill
    # Dividing last keeps decimal times as they were written.
    origin = source.origin * stream.tick.denominator / 10**source.places / scenario.scale if is_replay else 0
    start = (schedule.starts * float(stream.tick.numerator) + origin) / float(stream.tick.denominator)
    table = pd.DataFrame(
        {
            "job": np.arange(len(stream)) if source.row is None else source.row[stream.job],
            "dc": np.where(ran, schedule.placed, np.nan),
            "dc_name": pd.Series(scenario.cluster.dc_names()[schedule.placed]).where(ran),
            "start": np.where(ran, start, np.nan),
        }
    )
    if schedule.span is not None:
        # A row for each machine of a job.
        table = table.loc[table.index.repeat(np.maximum(schedule.span, 1))]
        machines, on_machine = schedule.rows.machine, ran[table.index]
        table.loc[on_machine, "dc"] = machines
        table.loc[on_machine, "dc_name"] = scenario.cluster.dc_names()[machines]
    if is_replay and source.carried:
        table = table[stream.job[table.index] >= source.carried]
    return table.sort_values("job", kind="stable", ignore_index=True) if is_replay else table
