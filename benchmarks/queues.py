"""A `retry` queue with devices beside NumPy, and how it scales, on one core."""

import tempfile
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.measure import REPEATS, compiled_run, medians, scenario_of, show
from drlalloc.placement.sim.scenario import Scenario

_JOBS, _CORES, _DEVICES = 30_000, 64, 8
_GPUS = (0, 0.25, 0.5, 0.6, 1, 1, 2, 4)


def run() -> None:
    compare(100)
    compare(1000)
    backlogs = {str(jobs): compiled_run(_backlog(jobs)) for jobs in (10_000, 100_000)}
    small, large = medians(backlogs, 3).values()
    show("10,000 to 100,000 waiting jobs, each of its own size", f"{large / small:.1f}× the time")


def compare(dcs: int) -> None:
    random = np.random.default_rng(0)
    life = 0.93 * dcs * _DEVICES / np.mean(_GPUS)
    scenario = _scenario(
        dcs,
        arrival=random.exponential(size=_JOBS).cumsum(),
        duration=random.exponential(life, _JOBS),
        cpu=random.choice([2, 4, 8, 16], _JOBS),
        gpu=random.choice(_GPUS, _JOBS),
    )
    ours, stream = compiled_run(scenario), scenario.stream(0)
    need = np.rint(100 * scenario.source.sizes[stream.kind]).astype(int)
    fleet = np.full(dcs, 100 * _CORES), np.full((dcs, _DEVICES), 100)
    theirs = partial(peers.numpy_queue, *fleet, stream.arrival.tolist(), stream.duration.tolist(), need)
    schedule = ours()
    if (schedule.placed.tolist(), schedule.starts.tolist()) != theirs():
        raise SystemExit("NumPy and drlalloc place or start jobs differently.")
    times, waited = (
        medians({"NumPy": theirs, "ours": ours}, REPEATS),
        (schedule.starts > stream.arrival).mean(),
    )
    show(
        f"{dcs:,} DCs, {waited:.0%} of jobs wait",
        f"{_JOBS / times['ours']:,.0f} jobs/s, {times['NumPy'] / times['ours']:.1f}× NumPy",
    )


def _backlog(jobs: int) -> Scenario:
    random = np.random.default_rng(0)
    sizes = {"cpu": random.uniform(1, 32, jobs), "gpu": random.uniform(0.05, 1, jobs)}
    return _scenario(100, arrival=np.zeros(jobs), duration=random.exponential(100, jobs), **sizes)


def _scenario(dcs: int, **columns: np.ndarray) -> Scenario:
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(columns).round(2).to_csv(f"{folder}/jobs.csv", index=False)
        capacity = {"cpu": _CORES, "gpu": _DEVICES}
        return scenario_of(
            workload=f"{folder}/jobs.csv", capacity=capacity, dcs=dcs, devices="gpu", queue="retry"
        )
