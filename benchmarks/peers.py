"""What a researcher would otherwise write: first fit in SimPy and with heapq, and NES in NumPy."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import simpy

Job = tuple[int, int, float, float, float]  # arrival, duration, cpu, memory, disk


def simpy_first_fit(capacity: Sequence[Sequence[float]], jobs: Sequence[Job]) -> list[int]:
    env, free, placed = simpy.Environment(), [list(dc) for dc in capacity], []

    def hold(room: list[float], duration: int, cpu: float, memory: float, disk: float) -> Iterator[Any]:
        yield env.timeout(duration)
        room[:] = room[0] + cpu, room[1] + memory, room[2] + disk

    def arrivals() -> Any:
        for arrival, duration, cpu, memory, disk in jobs:
            yield env.timeout(arrival - env.now)
            if env.peek() == env.now:
                yield env.timeout(0)  # departures that are due go first
            for dc, room in enumerate(free):
                if room[0] >= cpu and room[1] >= memory and room[2] >= disk:
                    room[:] = room[0] - cpu, room[1] - memory, room[2] - disk
                    env.process(hold(room, duration, cpu, memory, disk))  # type: ignore[arg-type]
                    placed.append(dc)
                    break
            else:
                placed.append(-1)

    env.run(env.process(arrivals()))
    return placed


def heapq_first_fit(capacity: Sequence[Sequence[float]], jobs: Sequence[Job]) -> list[int]:
    free, placed = [list(dc) for dc in capacity], []
    running: list[tuple[int, int, float, float, float]] = []
    for arrival, duration, cpu, memory, disk in jobs:
        while running and running[0][0] <= arrival:
            _, dc, held_cpu, held_memory, held_disk = heapq.heappop(running)
            room = free[dc]
            room[0] += held_cpu
            room[1] += held_memory
            room[2] += held_disk
        for dc, room in enumerate(free):
            if room[0] >= cpu and room[1] >= memory and room[2] >= disk:
                room[0] -= cpu
                room[1] -= memory
                room[2] -= disk
                heapq.heappush(running, (arrival + duration, dc, cpu, memory, disk))
                placed.append(dc)
                break
        else:
            placed.append(-1)
    return placed


def numpy_fitness(
    network: str,
    layers: Sequence[tuple[np.ndarray, np.ndarray]],
    capacity: np.ndarray,
    demand: np.ndarray,
    codes: np.ndarray,
) -> np.ndarray:
    """Each candidate's summed reward, batched over the population, on events that are already sorted.

    `layers` are kernels [population, inputs, outputs] and biases [population, 1, outputs].
    """
    population = len(layers[0][0])
    everyone = np.arange(population)
    free = np.tile(capacity, (population, 1, 1))
    placed = np.full((len(demand), population), -1)
    terms, total = np.full(free.shape[:2], 2, np.float32), np.zeros(population)
    for code in codes.tolist():
        job, size = code >> 1, demand[code >> 1]
        if code & 1:
            change = size
        else:
            fits = (free >= size).all(axis=2)
            change = -size
            if fits.any():
                scores = _scores(network, layers, free / capacity, size / capacity[0])
                placed[job] = np.where(fits.any(axis=1), np.where(fits, scores, -np.inf).argmax(axis=1), -1)
        rows = everyone[placed[job] >= 0]
        dcs = placed[job, rows]
        free[rows, dcs] += change
        # Only the DC that changed is measured again.
        shares = free[rows, dcs] / capacity[0]
        mean = np.maximum(shares.sum(axis=1) / 3, 1e-30)
        terms[rows, dcs] = shares.min(axis=1) + np.cbrt(shares.prod(axis=1)) / mean
        if not code & 1:
            total += terms.sum(axis=1)
    return total


def _scores(
    network: str, layers: Sequence[tuple[np.ndarray, np.ndarray]], free: np.ndarray, demand: np.ndarray
) -> np.ndarray:
    if network == "dense":
        free = free.transpose(0, 2, 1).reshape(len(free), 1, -1)
    values = np.concatenate([free, np.broadcast_to(demand, (*free.shape[:2], len(demand)))], axis=2)
    for kernel, bias in layers[:-1]:
        values = values @ kernel + bias
        values = np.maximum(values, np.exp(np.minimum(values, 0)) - 1)
    return np.asarray(values @ layers[-1][0] + layers[-1][1]).reshape(len(free), -1)


def numpy_queue(
    cpu: np.ndarray, gpus: np.ndarray, arrival: list[int], duration: list[int], need: np.ndarray
) -> tuple[list[int], list[int]]:
    """First fit with devices and `retry`. `gpus` is [dcs, devices] and `need` [jobs, 2], in hundredths.

    After a departure, only the DCs that changed are checked, against all waiting jobs at once.
    """
    cpu, gpus = cpu.copy(), gpus.copy()
    most: np.ndarray = gpus.max(axis=1)
    empty: np.ndarray = (gpus == 100).sum(axis=1)
    wants = np.column_stack([need[:, 0], need[:, 1] * (need[:, 1] < 100), need[:, 1] // 100])
    placed, start, waiting = [-1] * len(arrival), list(arrival), np.zeros(0, int)
    running: list[tuple[int, int, np.ndarray]] = []

    def change(job: int, held: np.ndarray, sign: int) -> None:
        dc = placed[job]
        free: np.ndarray = gpus[dc]
        cpu[dc] += sign * wants[job, 0]
        if len(held):
            free[held] += sign * (wants[job, 1] or 100)
            most[dc], empty[dc] = free.max(), (free == 100).sum()

    def offer(job: int, now: int) -> bool:
        cores, share, count = wants[job].tolist()
        fits: np.ndarray = (cpu >= cores) & (most >= share) & (empty >= count)
        if not fits[dc := int(fits.argmax())]:
            return False
        free: np.ndarray = gpus[dc]
        held = (
            np.array([np.where(free >= share, free, 101).argmin()])
            if share
            else np.flatnonzero(free == 100)[:count]
        )
        placed[job], start[job] = dc, now
        change(job, held, -1)
        heapq.heappush(running, (now + duration[job], job, held))
        return True

    for job, due in enumerate([*arrival, 2**63]):
        while running and (now := running[0][0]) <= due:
            changed = []
            while running and running[0][0] == now:
                _, leaver, held = heapq.heappop(running)
                change(leaver, held, 1)
                changed.append(placed[leaver])
            while len(waiting):
                room = np.array([cpu[changed], most[changed], empty[changed]]).T
                fits = np.asarray(np.asarray((wants[waiting][:, None] <= room).all(axis=2)).any(axis=1))
                if not fits[at := int(fits.argmax())]:
                    break
                offer(int(waiting[at]), now)
                waiting = np.delete(waiting, at)
        if job < len(arrival) and not offer(job, due):
            waiting = np.append(waiting, job)
    return placed, start
