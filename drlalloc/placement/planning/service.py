"""How a run served each class of jobs, and what the jobs that were lost or waited had lacked."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from drlalloc.placement.planning.trial_runner import ClassService
from drlalloc.placement.sim.metrics import Schedule
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.placement.sim.simulation import Simulation
from drlalloc.placement.targets import Classes

_CAUSES_SAMPLED = 3  # in each class and run
_ROUNDING = 1 - 1e-9


def service_by_class(simulation: Simulation, classes: Classes, schedule: Schedule) -> list[ClassService]:
    scenario, stream, lost = simulation.scenario, schedule.stream, schedule.placed < 0
    waits = simulation.meter.wait_ticks(schedule) if scenario.queue else np.zeros(len(stream))
    services: list[ClassService] = []
    for members in classes.members:
        own = members[stream.kind] & (np.arange(len(stream)) >= stream.warmup)
        held_up = np.flatnonzero(own & (lost | (waits > 0)))
        causes: dict[str, float] = {}
        for part in filter(len, np.array_split(held_up, _CAUSES_SAMPLED)):
            cause = _cause_of(scenario, schedule, int(part[len(part) // 2]), waits)
            causes[cause] = causes.get(cause, 0) + len(part)
        services.append(
            {
                "jobs": int(own.sum()),
                "lost": int(lost[own].sum()),
                "waited": int((waits[own] > 0).sum()),
                "wait": float(waits[own].sum(dtype=float) * float(stream.tick)),
                "causes": causes,
            }
        )
    return services


def total_service(services: Sequence[ClassService]) -> ClassService:
    causes: Counter[str] = Counter()
    for service in services:
        causes.update(service["causes"])
    return {
        "jobs": sum(each["jobs"] for each in services),
        "lost": sum(each["lost"] for each in services),
        "waited": sum(each["waited"] for each in services),
        "wait": sum(each["wait"] for each in services),
        "causes": dict(causes),
    }


def _cause_of(scenario: Scenario, schedule: Schedule, job: int, waits: np.ndarray) -> str:
    """What a job lacked when it did not start on arrival. `waits` is every job's wait, in ticks."""
    cluster, source, stream = scenario.cluster, scenario.source, schedule.stream
    kind, now = stream.kind[job], stream.arrival[job]
    size = source.sizes[kind]
    suitable = (cluster.capacity >= size).all(axis=1)
    if source.accepts is not None:
        suitable &= cluster.allowed(source.accepts[[kind]])[0][0]
    span = 1 if source.span is None else int(source.span[kind])
    if suitable.sum() < span:
        return "any machine that could hold it" if span == 1 else "as many machines as it spans"
    if scenario.queue == "fifo" and (stream.arrival[:job] + waits[:job] > now).any():
        return "its turn in the queue"

    rows = schedule.rows
    running = (rows.job != job) & (rows.start <= now) & (rows.end > now)
    running &= (rows.job < job) | bool(scenario.queue)  # without a queue, jobs of one instant go in order
    free = cluster.capacity.copy()
    np.subtract.at(free, rows.machine[running], source.sizes[stream.kind[rows.job[running]]])
    lacking = (size * _ROUNDING - free[suitable]) / np.where(size > 0, size, np.inf)
    nearest = lacking[np.argsort(lacking.max(axis=1), kind="stable")[span - 1]]
    if nearest.max() > 0:
        scarce = int(nearest.argmax())
        is_scattered = free[suitable, scarce].sum() >= span * size[scarce] * _ROUNDING
        where = "on one machine" if span == 1 else "on enough machines"
        return f"{cluster.resources[scarce]} {where}" if is_scattered else cluster.resources[scarce]
    if source.spread_group is not None and source.spread_group[stream.job[job]] >= 0:
        return "a machine with room for one more of its group"
    if scenario.queue == "backfill":
        return "its turn in the queue"
    if cluster.devices and size[cluster.resources.index(cluster.devices)]:
        return f"{cluster.devices} on one device, or a machine that the policy would use"
    return "a machine that the policy would use"
