"""Clusters and jobs laid out for the simulator.

Release times do not depend on the policy, so the batches are sorted once, here: batch j is job j's first,
then come all later batches in order of release, then at least one row of padding.
"""

from typing import Any, NamedTuple

import numpy as np

from .model import GENERAL, Clusters, Ints, Jobs
from .state import cluster_features, job_features

NEVER = 2**30
NO_BATCH = -1  # indexes the padding, which is never released and never fits

Array = Any  # NumPy on the host, JAX inside the simulator


class ClusterTable(NamedTuple):
    normal: Array  # [clusters]
    maximum: Array  # [clusters]
    factor: Array  # [clusters]
    features: Array  # [clusters, 4]


class EpisodeTable(NamedTuple):
    arrival: Array  # [jobs]
    run_time: Array  # [jobs, clusters]
    duration: Array  # [jobs]
    deadline: Array  # [jobs]
    batches: Array  # [jobs]
    mean_executors: Array  # [jobs]
    peak_executors: Array  # [jobs]
    features: Array  # [jobs, 64]
    job: Array  # [batches]
    release: Array  # [batches]
    due: Array  # [batches]
    executors: Array  # [batches]
    uncommits: Array  # [batches]: the job's mean executors on its last batch, else 0


def cluster_table(clusters: Clusters) -> ClusterTable:
    return ClusterTable(
        normal=np.array(clusters.normal, np.int32),
        maximum=np.array(clusters.maximum, np.int32),
        factor=np.array(clusters.factor, np.float32),
        features=cluster_features(clusters).astype(np.float32),
    )


def batch_order(jobs: Jobs) -> Ints:
    """For each row of the batch table, its index in `Jobs.executors`."""
    later = np.delete(np.arange(len(jobs.executors)), jobs.first_batch)
    return np.concatenate([jobs.first_batch, later[np.argsort(jobs.batch_release[later], kind="stable")]])


def episode_table(clusters: Clusters, jobs: Jobs, rows: int) -> EpisodeTable:
    order, job, release = batch_order(jobs), jobs.batch_job, jobs.batch_release
    mean_executors = np.rint(jobs.mean_executors).astype(np.int32)
    is_last = np.diff(job, append=len(jobs)) > 0

    def column(values: Ints, padding: int) -> Array:
        return np.pad(values[order], (0, rows - len(order)), constant_values=padding).astype(np.int32)

    return EpisodeTable(
        arrival=jobs.arrival.astype(np.int32),
        run_time=jobs.run_times(clusters).astype(np.int32),
        duration=jobs.time.astype(np.float32),
        deadline=np.where(jobs.category == GENERAL, np.inf, jobs.deadline).astype(np.float32),
        batches=jobs.batches.astype(np.int32),
        mean_executors=mean_executors,
        peak_executors=jobs.peak_executors.astype(np.int32),
        features=job_features(jobs).astype(np.float32),
        job=column(job, 0),
        release=column(release, NEVER),
        due=column(np.where(jobs.category[job] == GENERAL, NEVER, release + jobs.deadline[job]), NEVER),
        executors=column(jobs.executors, NEVER),
        uncommits=column(np.where(is_last, mean_executors[job], 0), 0),
    )
