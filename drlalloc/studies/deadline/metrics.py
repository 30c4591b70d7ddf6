"""The paper's measures of an episode."""

import math

import numpy as np
from numpy.typing import NDArray

from .model import GENERAL, Floats, Jobs, Schedule


def missed(jobs: Jobs, schedule: Schedule) -> NDArray[np.bool_]:
    """Per batch: whether it finished after its deadline."""
    job = jobs.batch_job
    late: NDArray[np.bool_] = schedule.finish - jobs.batch_release > jobs.deadline[job]
    timed: NDArray[np.bool_] = jobs.category[job] != GENERAL
    return late & timed


def waited(jobs: Jobs, schedule: Schedule) -> NDArray[np.bool_]:
    """Per batch: whether it started after its release."""
    return schedule.start > jobs.batch_release


def execution_ratios(jobs: Jobs, schedule: Schedule) -> Floats:
    """R_j: each job's mean time from release to finish, over its standard time."""
    total = np.bincount(jobs.batch_job, schedule.finish - jobs.batch_release)
    return total / jobs.batches / jobs.time


def s_log(tmdl: float, ajer: float) -> float:
    score = -tmdl + 50 * (100 - ajer)
    return math.copysign(math.log10(abs(score)), score) if abs(score) > 1 else 0.0


def measure(jobs: Jobs, schedule: Schedule) -> dict[str, float]:
    late = missed(jobs, schedule)
    tmdl = float(late.sum())
    ajer = 100 * float(execution_ratios(jobs, schedule).mean())
    return {
        "tmdl": tmdl,
        "ajer": ajer,
        "s_log": s_log(tmdl, ajer),
        "tmdl_waited": float((late & waited(jobs, schedule)).sum()),
    }
