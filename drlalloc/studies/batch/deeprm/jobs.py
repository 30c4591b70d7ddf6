"""DeepRM's synthetic job sets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CAPACITY = 10
ARRIVAL_STEPS = 50
SHORTEST_LONG_JOB = 10
LONGEST_JOB = 15
NEVER = 2**30
# Mean duration 4.1 × mean demand 4.5 of 10 units: the load, in percent, with an arrival at every step.
FULL_LOAD = 184.5


class JobSet(NamedTuple):
    """Jobs in arrival order. Padding comes last and arrives NEVER."""

    arrival: np.ndarray  # [jobs]
    duration: np.ndarray  # [jobs]
    demand: np.ndarray  # [resources, jobs]


def draw_job_sets(rng: np.random.Generator, loads: Sequence[float]) -> JobSet:
    """One job set per load, stacked."""
    shape = (len(loads), ARRIVAL_STEPS)
    arrives = rng.random(shape) < np.array(loads)[:, None] / FULL_LOAD
    arrival = np.sort(np.where(arrives, np.arange(ARRIVAL_STEPS), NEVER))
    short = rng.random(shape) < 0.8
    duration = np.where(
        short, rng.integers(1, 4, shape), rng.integers(SHORTEST_LONG_JOB, LONGEST_JOB + 1, shape)
    )
    dominant = rng.integers(0, 2, shape)[:, None] == np.arange(2)[:, None]
    demand = np.where(dominant, rng.integers(5, 11, shape)[:, None], rng.integers(1, 3, shape)[:, None])
    return JobSet(*(each.astype(np.int32) for each in (arrival, duration, demand)))
