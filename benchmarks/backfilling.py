"""Backfilling the KTH log beside plain Python, on one core."""

import tempfile
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pandas as pd

from benchmarks import backfill_peers
from benchmarks.measure import REPEATS, compiled_run, medians, scenario_of, show
from drlalloc.messages import InputError
from drlalloc.placement.public_traces import with_public_trace
from drlalloc.placement.settings import PlacementSettings
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.placement.sim.streams import Stream
from drlalloc.traces.fetch import traces_folder

_MAX_WAIT = 86_400


def run() -> None:
    try:
        settings = with_public_trace(PlacementSettings(workload="swf:kth", queue="backfill"), traces_folder())
    except InputError:
        return show("Backfilling", "left out; run `drlalloc trace fetch swf` first")
    scenario = scenario_of(**settings.model_dump(exclude_unset=True))
    stream, jobs, cpus = scenario.stream(0), _jobs(scenario), int(scenario.cluster.capacity.sum())
    asked = [need for (need,) in jobs.need]
    ours, longer = compiled_run(scenario), compiled_run(scenario, reduce(Stream.followed_by, [stream] * 10))
    peers: dict[str, Callable[[], list[int]]] = {
        "the general model": lambda: backfill_peers.general([(cpus,)], jobs)[0],
        "a loop for this case": partial(
            backfill_peers.one_pool, cpus, jobs.arrival, jobs.duration, asked, jobs.limit
        ),
    }
    _compare("One pool, fcfs", lambda: ours().starts, peers)
    times = medians({"once": ours, "longer": longer}, REPEATS)
    show("That log ten times over", f"{times['longer'] / times['once']:.1f}× the time")
    _on_machines(jobs, asked, cpus)


def _on_machines(pooled: backfill_peers.Jobs, cpus: list[int], machines: int) -> None:
    """The same jobs as the log's own machine ran them, on nodes of one CPU."""
    with tempfile.TemporaryDirectory() as folder:
        times = {"arrival": pooled.arrival, "duration": pooled.duration, "limit": pooled.limit}
        pd.DataFrame(times | {"cpu": cpus, "nodes": cpus}).to_csv(f"{folder}/jobs.csv", index=False)
        settings = {"capacity": {"cpu": 1}, "dcs": machines, "span": "nodes", "max_wait": _MAX_WAIT}
        scenario = scenario_of(workload=f"{folder}/jobs.csv", queue="backfill", **settings)
    jobs, ours = _jobs(scenario), compiled_run(scenario, order="saf")
    area = [limit * span for limit, span in zip(jobs.limit, jobs.span, strict=True)]

    def general() -> list[int]:
        return backfill_peers.general([(1,)] * machines, jobs, lambda job, now: area[job], _MAX_WAIT)[0]

    _compare(f"{machines} machines, saf, the guard", lambda: ours().starts, {"the general model": general})


def _jobs(scenario: Scenario) -> backfill_peers.Jobs:
    source, stream = scenario.source, scenario.stream(0)
    span = np.ones(len(stream), int) if source.span is None else source.span[stream.kind]
    needs = list(map(tuple, source.sizes[stream.kind].astype(int).tolist()))
    times = stream.arrival, stream.duration, stream.limits(source)
    return backfill_peers.Jobs._make([*(each.tolist() for each in times), needs, span.tolist()])


def _compare(case: str, ours: Callable[[], np.ndarray], peers: dict[str, Callable[[], list[int]]]) -> None:
    starts = ours().tolist()
    if any(peer() != starts for peer in peers.values()):
        raise SystemExit("Plain Python and drlalloc start jobs differently.")
    times = medians({"ours": ours, **peers}, REPEATS)
    show(f"{case}: drlalloc", f"{len(starts) / times['ours']:,.0f} jobs/s")
    for name in peers:
        ratio = times[name] / times["ours"]
        show(f"{case}: {name}", f"{len(starts) / times[name]:,.0f} jobs/s; drlalloc is {ratio:.1f}× as fast")
