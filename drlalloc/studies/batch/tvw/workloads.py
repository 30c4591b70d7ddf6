"""Synthetic time-varying workloads, and episodes of their arrivals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MACHINES = 5
CAPACITY = 8
ARRIVAL_STEPS = 50
LONGEST = 40
NEVER = 2**30
SHAPES = ("flat", "ramp", "sine", "burst")
NOISE = 0.08
# Usage is rounded to this, which float32 holds exactly: no overshoot is a rounding artefact.
GRAIN = 1 / 16
# The load, in percent, with an arrival at every step: 25 steps × 2.5 units × 57.4% of peak, over 40 units.
FULL_LOAD = 89.7


class Workloads(NamedTuple):
    """Recurring workloads. Schedulers may know an earlier run of each, but not the run they place."""

    shape: NDArray[np.int64]  # [workloads], an index into SHAPES, hidden from schedulers
    length: NDArray[np.int64]  # [workloads]
    peak: NDArray[np.float64]  # [workloads, resources]
    earlier: NDArray[np.float64]  # [workloads, LONGEST], the earlier run's share of peak, over both resources
    usage: NDArray[np.float64]  # [workloads, resources, LONGEST], zero past the end


class Arrivals(NamedTuple):
    """One episode's workloads in arrival order. Padding comes last and arrives NEVER."""

    arrival: np.ndarray  # [workloads]
    length: np.ndarray  # [workloads]
    peak: np.ndarray  # [resources, workloads]
    usage: np.ndarray  # [resources, workloads, LONGEST]
    outlook: np.ndarray  # [workloads, LONGEST], the share of peak that its class predicts for the near future


def draw_workloads(rng: np.random.Generator, count: int) -> Workloads:
    shape, length = rng.integers(0, len(SHAPES), count), rng.integers(10, LONGEST + 1, count)
    peak = rng.integers(1, 5, (count, 2)).astype(float)
    phase = np.arange(LONGEST) / (length[:, None] - 1)
    cycles, burst_at = rng.uniform(1.5, 2.5, (count, 1)), rng.uniform(0.1, 0.7, (count, 1))
    profiles = [
        np.full(phase.shape, 0.85),
        0.1 + 0.9 * phase,
        0.55 + 0.45 * np.sin(2 * np.pi * cycles * phase),
        np.where((phase >= burst_at) & (phase < burst_at + 0.2), 1.0, 0.2),
    ]
    profile = np.choose(shape[:, None], profiles)[:, None]
    runs = np.clip(profile + rng.normal(0, NOISE, (2, count, 2, LONGEST)), GRAIN, 1) * (phase <= 1)[:, None]
    usage = np.round(runs[1] * peak[:, :, None] / GRAIN) * GRAIN
    return Workloads(shape, length, peak, runs[0].mean(axis=1), usage)


def draw_arrivals(
    rng: np.random.Generator,
    loads: Sequence[float],
    workloads: Workloads,
    outlook: NDArray[np.float64],
) -> Arrivals:
    """One episode per load, stacked. No workload is used twice, so there must be ARRIVAL_STEPS per load."""
    shape = (len(loads), ARRIVAL_STEPS)
    arrives = rng.random(shape) < np.array(loads)[:, None] / FULL_LOAD
    picked = rng.choice(len(workloads.length), shape, replace=False)
    return Arrivals(
        arrival=np.sort(np.where(arrives, np.arange(ARRIVAL_STEPS), NEVER)).astype(np.int32),
        length=workloads.length[picked].astype(np.int32),
        peak=workloads.peak[picked].swapaxes(1, 2).astype(np.float32),
        usage=workloads.usage[picked].swapaxes(1, 2).astype(np.float32),
        outlook=outlook[picked].astype(np.float32),
    )
