"""The model in plain Python, one step at a time, sharing no logic with the simulator."""

import math
from collections import deque
from dataclasses import dataclass, field
from fractions import Fraction


@dataclass
class Batch:
    job: int
    executors: int
    release: int
    start: int | None = None
    finish: int | None = None


@dataclass
class Cluster:
    normal: int
    maximum: int
    factor: float
    capacity: int
    queue: deque = field(default_factory=deque)
    running: list = field(default_factory=list)
    loads: list = field(default_factory=lambda: [0] * 104)
    misses: int = 0
    crowded: int = 0
    idle: int = 0

    def free(self):
        return self.capacity - sum(batch.executors for batch in self.running)

    def load(self):
        return sum(batch.executors for batch in [*self.running, *self.queue])

    def resize(self):
        self.crowded = self.crowded + 1 if self.queue else 0
        self.idle = self.idle + 1 if not self.queue and self.free() >= 20 else 0
        if self.crowded == 3:
            self.capacity, self.crowded = min(self.capacity + 10, self.maximum), 0
        if self.idle == 10:
            self.capacity, self.idle = max(self.capacity - 10, self.normal), 0


class Reference:
    """Runs an episode. `score(reference, job)` gives a number per cluster; `buffer` jobs compete at once."""

    def __init__(self, clusters, jobs, score, buffer=1):
        self.jobs = jobs
        self.clusters = [
            Cluster(normal, maximum, factor, normal)
            for normal, maximum, factor in zip(
                clusters.normal, clusters.maximum, clusters.factor, strict=True
            )
        ]
        requests = iter(jobs.executors.tolist())
        self.batches = [
            [
                Batch(j, next(requests), int(jobs.arrival[j] + k * jobs.deadline[j]))
                for k in range(jobs.batches[j])
            ]
            for j in range(len(jobs))
        ]
        self.home = {}  # job: cluster, in the order of placement
        self.seen = []  # at each placement, for each cluster: (last 105 loads, misses, capacity, committed)
        self.values = [0.0] * len(jobs)
        self._own_misses = [0] * len(jobs)
        self._contended_misses = [0.0] * len(jobs)
        self._alive = {}  # job: jobs sent to its cluster since
        self.now = 0
        while len(self.home) < len(jobs) or self._alive:
            self._complete()
            self._release()
            self._place(score, buffer)
            self._start_and_resize()
            self.now += 1

    def committed(self, c):
        return sum(round(self.jobs.mean_executors[j]) for j in self._alive if self.home[j] == c)

    def late(self, batch):
        return (
            self.jobs.category[batch.job] != 2
            and batch.finish - batch.release > self.jobs.deadline[batch.job]
        )

    def ratio(self, j):
        return sum(b.finish - b.release for b in self.batches[j]) / len(self.batches[j]) / self.jobs.time[j]

    def _complete(self):
        for c, cluster in enumerate(self.clusters):
            for batch in cluster.running:
                if batch.finish != self.now or not self.late(batch):
                    continue
                cluster.misses += 1
                if batch.start == batch.release:
                    self._own_misses[batch.job] += 1
                    continue
                for j, since in self._alive.items():
                    self._contended_misses[j] += 0.9**since * (self.home[j] == c)
            cluster.running = [batch for batch in cluster.running if batch.finish > self.now]
        for j in [j for j in self._alive if self.batches[j][-1].finish == self.now]:
            del self._alive[j]
            self.values[j] = self._value(j)

    def _value(self, j):
        jobs, factor = self.jobs, self.clusters[self.home[j]].factor
        expected = 1.1
        if jobs.category[j] != 2:
            expected = max(0.1, min(1.1, 1 + (jobs.deadline[j] / jobs.time[j] - 1) / jobs.sensitivity[j]))
        m_ih, psi_ih = (2, 1.2) if factor > expected + 1e-9 else (1, 1)
        m_ic, psi_ic = (2, 1.2) if self.batches[j][0].start > jobs.arrival[j] else (1, 1)
        misses = self._own_misses[j] + self._contended_misses[j]
        return -factor * m_ih * m_ic / expected * misses - psi_ih * psi_ic * self.ratio(j)

    def _release(self):
        for j in sorted(self._alive):
            for batch in self.batches[j][1:]:
                if batch.release == self.now:
                    self.clusters[self.home[j]].queue.append(batch)

    def _place(self, score, buffer):
        waiting = [j for j, arrival in enumerate(self.jobs.arrival.tolist()) if arrival == self.now]
        while waiting:
            self.seen.append(
                [
                    (
                        [*cluster.loads[-104:], cluster.load()],
                        cluster.misses,
                        cluster.capacity,
                        self.committed(c),
                    )
                    for c, cluster in enumerate(self.clusters)
                ]
            )
            _, job, chosen = min(
                (-value, j, c)
                for j in waiting[:buffer]
                for c, value in enumerate(score(self, j))
                if all(batch.executors <= self.clusters[c].maximum for batch in self.batches[j])
            )
            waiting.remove(job)
            for j in self._alive:
                self._alive[j] += self.home[j] == chosen
            self.home[job], self._alive[job] = chosen, 0
            self.clusters[chosen].queue.append(self.batches[job][0])

    def _start_and_resize(self):
        for cluster in self.clusters:
            while cluster.queue and cluster.queue[0].executors <= cluster.free():
                batch = cluster.queue.popleft()
                time, s, factor = (
                    Fraction(str(number))
                    for number in (
                        self.jobs.time[batch.job],
                        self.jobs.sensitivity[batch.job],
                        cluster.factor,
                    )
                )
                batch.start, batch.finish = self.now, self.now + math.ceil(time * (1 + s * (factor - 1)))
                cluster.running.append(batch)
            assert cluster.free() >= 0
            cluster.loads.append(cluster.load())
            cluster.resize()


def most_available(world, job):
    return [cluster.capacity - cluster.load() for cluster in world.clusters]


def round_robin(world, job):
    last = list(world.home.values())[-1] if world.home else -1
    turn = [(last + step) % len(world.clusters) for step in range(1, len(world.clusters) + 1)]
    return [-turn.index(c) for c in range(len(world.clusters))]


def fast_uncommitted(world, job):
    room = [cluster.capacity - world.committed(c) for c, cluster in enumerate(world.clusters)]
    wanted = Fraction("1.6") * round(world.jobs.mean_executors[job])
    if max(room) < wanted:
        return room
    return [
        -cluster.factor if r >= wanted else -math.inf for r, cluster in zip(room, world.clusters, strict=True)
    ]
