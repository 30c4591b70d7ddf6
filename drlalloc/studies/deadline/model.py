"""Clusters, jobs and schedules as plain arrays. Time is counted in whole steps."""

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

CATEGORIES = ("streaming", "critical", "general")
STREAMING, CRITICAL, GENERAL = range(3)

# The elasticity controller.
RESIZE_BY = 10
GROW_AFTER = 3
SHRINK_AFTER = 10
SHRINK_WHEN_IDLE = 20

# A batch asks for BIN_WIDTH * (1 + Binomial(REQUEST_BINS - 1, p)) executors.
REQUEST_BINS = 10
BIN_WIDTH = 4

MAX_EXPECTED_FACTOR = 1.1


@dataclass(frozen=True)
class Clusters:
    """One entry per cluster. A cluster is elastic when its maximum exceeds its normal capacity."""

    names: tuple[str, ...]
    normal: tuple[int, ...]
    maximum: tuple[int, ...]
    factor: tuple[float, ...]  # η_c, a multiplier on time: lower is faster

    def __len__(self) -> int:
        return len(self.names)


DEFAULT_CLUSTERS = Clusters(
    names=("1", "2", "3", "4", "5"),
    normal=(60, 80, 100, 80, 120),
    maximum=(60, 80, 100, 120, 180),
    factor=(0.7, 0.8, 0.9, 1.0, 1.1),
)


@dataclass(frozen=True)
class Jobs:
    """One episode's jobs in order of arrival. A job releases a batch every `deadline` steps."""

    arrival: Ints
    category: Ints
    time: Floats  # T, a batch's run time on a cluster of factor 1
    deadline: Ints  # D, from a batch's release; 0 for general jobs, which have none
    batches: Ints
    sensitivity: Floats  # s, how much of a cluster's speed the job feels
    mean_executors: Floats  # what a manager knows of the requests in advance
    executors: Ints  # [batches of all jobs], job by job

    def __len__(self) -> int:
        return len(self.arrival)

    @property
    def first_batch(self) -> Ints:
        return np.cumsum(self.batches) - self.batches

    @property
    def batch_job(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.batches)

    @property
    def batch_release(self) -> Ints:
        job = self.batch_job
        number = np.arange(len(job)) - self.first_batch[job]
        release: Ints = self.arrival[job] + number * self.deadline[job]
        return release

    @property
    def peak_executors(self) -> Ints:
        return np.maximum.reduceat(self.executors, self.first_batch)

    @property
    def expected_factor(self) -> Floats:
        """η_j: the slowest cluster on which a batch that does not wait meets its deadline."""
        bearable = 1 + (self.deadline / self.time - 1) / np.maximum(self.sensitivity, 1e-9)
        # The lower bound matters only for users' jobs whose deadline no cluster can meet.
        bounded = np.clip(bearable, 0.1, MAX_EXPECTED_FACTOR)
        return np.where(self.category == GENERAL, MAX_EXPECTED_FACTOR, bounded)

    def window(self, first: int, count: int) -> "Jobs":
        """Consecutive jobs as an episode of their own."""
        kept = slice(first, first + count)
        per_job = {field.name: getattr(self, field.name)[kept] for field in fields(self)}
        batches = (self.batch_job >= first) & (self.batch_job < first + count)
        return replace(Jobs(**per_job), executors=self.executors[batches])

    def run_times(self, clusters: Clusters) -> Ints:
        """[jobs, clusters]: ceil(T·(1 + s·(η_c − 1)))."""
        exact = self.time[:, None] * (1 + self.sensitivity[:, None] * (np.array(clusters.factor) - 1))
        # 50 × 1.1 is 55.00000000000001 in floating point and must not take 56 steps.
        steps: Ints = np.maximum(np.ceil(np.round(exact, 7)), 1).astype(np.int64)
        return steps


@dataclass(frozen=True)
class Schedule:
    """What became of one episode's jobs."""

    order: Ints  # [jobs], the jobs as they were placed
    cluster: Ints  # [jobs]
    start: Ints  # [batches], like Jobs.executors
    finish: Ints  # [batches]
