"""Devices, constraints and queues in plain Python and exact fractions. It shares no code with the package."""

import math
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction


@dataclass(eq=False)
class Job:
    arrival: Fraction
    duration: Fraction
    cpu: Fraction
    gpu: Fraction
    models: str
    dc: int | None = None
    start: Fraction | None = None
    held: dict = field(default_factory=dict)


class Node:
    def __init__(self, cpu, gpus, model, devices, match):
        self.cpu, self.model, self.match, self.devices = Fraction(cpu), model, match, devices
        self.gpus = [Fraction(1)] * gpus if devices else [Fraction(gpus)]

    def gpus_for(self, job):
        """How much the job would take of which GPUs, or None if it does not fit."""
        if job.cpu > self.cpu or (self.match and job.models and self.model not in job.models.split("|")):
            return None
        if not job.gpu:
            return {}
        if self.devices and job.gpu >= 1:
            empty = [at for at, free in enumerate(self.gpus) if free == 1][: int(job.gpu)]
            return dict.fromkeys(empty, 1) if len(empty) == job.gpu else None
        roomy = [(free, at) for at, free in enumerate(self.gpus) if free >= job.gpu]
        return {min(roomy)[1]: job.gpu} if roomy else None

    def change(self, job, sign):
        self.cpu += sign * job.cpu
        for at, amount in job.held.items():
            self.gpus[at] += sign * amount


def simulate(nodes, jobs, score, queue=None, patience=None):
    """Sets each job's dc and start. `jobs` are in order of arrival; `score(node, job)` is None to refuse."""
    possible = {job for job in jobs if any(node.gpus_for(job) is not None for node in nodes)}
    coming, waiting, running = list(jobs), [], []

    def offer(job):
        scores = {at: score(node, job) for at, node in enumerate(nodes) if node.gpus_for(job) is not None}
        scores = {at: value for at, value in scores.items() if value is not None}
        if scores:
            job.dc, job.start = max(scores, key=scores.get), now
            job.held = nodes[job.dc].gpus_for(job)
            if job.duration:
                nodes[job.dc].change(job, -1)
                running.append(job)
        return bool(scores)

    def offer_waiting():
        for job in list(waiting):
            if offer(job):
                waiting.remove(job)
            elif queue == "fifo":
                break

    while True:
        times = [job.arrival for job in coming[:1]] + [job.start + job.duration for job in running]
        times += [job.arrival + patience for job in waiting if patience is not None]
        if (now := min(times, default=math.inf)) == math.inf:
            return
        leaving = [job for job in running if job.start + job.duration == now]
        for job in leaving:
            nodes[job.dc].change(job, 1)
            running.remove(job)
        if leaving:
            offer_waiting()
        while coming and coming[0].arrival == now:
            job = coming.pop(0)
            if ((queue == "fifo" and waiting) or not offer(job)) and queue and job in possible:
                waiting.append(job)
        while waiting and patience is not None and waiting[0].arrival + patience == now:
            waiting.pop(0)
            if queue == "fifo":
                offer_waiting()


def machines_on(jobs):
    end, ran = jobs[-1].arrival, [job for job in jobs if job.dc is not None]
    times = sorted(
        {jobs[0].arrival, end} | {t for job in ran for t in (job.start, job.start + job.duration) if t < end}
    )
    busy = [len({job.dc for job in ran if job.start <= t < job.start + job.duration}) for t in times]
    return sum(count * (after - t) for count, t, after in zip(busy, times, times[1:], strict=False)) / (
        end - times[0]
    )


def typical_jobs(jobs):
    counts, chosen = Counter((job.cpu, job.gpu, job.models) for job in jobs), {}
    for key, count in counts.most_common():
        if sum(chosen.values()) < Fraction(95, 100) * len(jobs):
            chosen[key] = count
    return {key: Fraction(count, sum(chosen.values())) for key, count in chosen.items()}


def fragmentation(node, typical):
    total = 0
    for (cpu, gpu, models), frequency in typical.items():
        runs = gpu and node.gpus_for(Job(0, 0, cpu, gpu, models)) is not None
        total += frequency * sum(free for free in node.gpus if not runs or free < min(gpu, 1))
    return total
