"""EASY backfilling in plain Python, written for speed."""

import heapq
from bisect import insort
from collections.abc import Callable, Sequence
from operator import add, ge, sub
from typing import NamedTuple

Amounts = tuple[int, ...]


class Jobs(NamedTuple):
    arrival: list[int]
    duration: list[int]
    limit: list[int]
    need: list[Amounts]  # on each machine
    span: list[int]


def general(
    machines: Sequence[Amounts],
    jobs: Jobs,
    score: Callable[[int, int], float] | None = None,
    max_wait: int | None = None,
) -> tuple[list[int], list[list[int]]]:
    """The tests' plain model, with machines, several resources, spans, orders and the guard, under first fit.

    It gives each job's start and machines. `score(job, now)` is lowest for the first; None is order of arrival.
    The total of the first resource rules most jobs out at once. Expected ends are kept sorted, and the
    machines are only looked at for a shadow time once that total would be enough.
    """
    arrival, duration, limit, need, span = jobs
    cpus, count = [each[0] * times for each, times in zip(need, span, strict=True)], len(arrival)
    start, held, free = list(arrival), [list[int]()] * count, list(machines)
    idle, coming, waiting = sum(each[0] for each in free), 0, list[int]()
    running: list[tuple[int, int]] = []
    expected: list[tuple[int, int]] = []

    def choose(job: int, state: list[Amounts]) -> list[int] | None:
        wanted, left, chosen = need[job], span[job], []
        least = wanted[0]
        for machine, has in enumerate(state):
            if has[0] >= least and all(map(ge, has, wanted)):
                chosen.append(machine)
                if not (left := left - 1):
                    return chosen
        return None

    def change(job: int, state: list[Amounts], operation: Callable[[int, int], int]) -> None:
        wanted = need[job]
        for machine in held[job]:
            state[machine] = tuple(map(operation, state[machine], wanted))

    def begin(job: int) -> None:
        start[job] = now
        change(job, free, sub)
        waiting.remove(job)
        heapq.heappush(running, (now + duration[job], job))
        insort(expected, (now + limit[job], job))

    def reserve(head: int) -> tuple[int, int, list[Amounts]]:
        """The shadow time, the CPUs that are then spare, and the machines as they are expected then."""
        shadow, spare, then = now, idle - cpus[head], list(free)
        for end, job in expected:
            if spare >= 0 and end > shadow and choose(head, then):
                break
            shadow, spare = max(end, now), spare + cpus[job]
            change(job, then, add)
        return shadow, spare, then

    def place_in_order(job: int) -> tuple[float, int]:
        assert score is not None
        return (-1e308 if max_wait is not None and now - arrival[job] > max_wait else score(job, now)), job

    while coming < count or running:
        is_end = running and (coming == count or running[0][0] < arrival[coming])
        now = running[0][0] if is_end else arrival[coming]
        while running and running[0][0] == now:
            job = heapq.heappop(running)[1]
            idle += cpus[job]
            change(job, free, add)
            expected.remove((start[job] + limit[job], job))
        while coming < count and arrival[coming] == now:
            waiting.append(coming)
            coming += 1
        if not idle or not (fitting := [job for job in waiting if cpus[job] <= idle]):
            continue
        if score is not None:
            waiting.sort(key=place_in_order)
            fitting = [job for job in waiting if cpus[job] <= idle]
        shadow = None
        for job in fitting:
            if cpus[job] > idle:
                continue
            if job != waiting[0] and shadow is None:
                shadow, spare, then = reserve(waiting[0])
            is_late = shadow is not None and now + limit[job] > shadow
            if (is_late and cpus[job] > spare) or not (chosen := choose(job, free)):
                continue
            held[job] = chosen
            if is_late:
                change(job, then, sub)
                if not choose(waiting[0], then):
                    change(job, then, add)
                    continue
                spare -= cpus[job]
            idle -= cpus[job]
            begin(job)
    return start, held


def one_pool(
    cpus: int, arrival: list[int], duration: list[int], need: list[int], limit: list[int]
) -> list[int]:
    """The starts under EASY backfilling on one pool, first come, first served.

    Expected ends are kept sorted, and the shadow time is only worked out once some later job fits.
    """
    start, free, waiting, coming, jobs = list(arrival), cpus, list[int](), 0, len(arrival)
    running: list[tuple[int, int]] = []
    expected: list[tuple[int, int]] = []

    def begin(job: int) -> None:
        start[job] = now
        heapq.heappush(running, (now + duration[job], job))
        insort(expected, (now + limit[job], job))

    while coming < jobs or running:
        now = (
            running[0][0]
            if running and (coming == jobs or running[0][0] < arrival[coming])
            else arrival[coming]
        )
        while running and running[0][0] == now:
            job = heapq.heappop(running)[1]
            free += need[job]
            expected.remove((start[job] + limit[job], job))
        while coming < jobs and arrival[coming] == now:
            waiting.append(coming)
            coming += 1
        while waiting and need[waiting[0]] <= free:
            free -= need[waiting[0]]
            begin(waiting.pop(0))
        if not free or not (fitting := [job for job in waiting if need[job] <= free]):
            continue
        shadow, spare = now, free - need[waiting[0]]
        for end, job in expected:
            if spare >= 0 and end > shadow:
                break
            shadow, spare = max(end, now), spare + need[job]
        for job in fitting:
            is_late = now + limit[job] > shadow
            if need[job] <= free and not (is_late and need[job] > spare):
                free, spare = free - need[job], spare - need[job] * is_late
                waiting.remove(job)
                begin(job)
    return start
