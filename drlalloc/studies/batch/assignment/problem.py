"""The assignment problem, its metrics and its two constructive baselines."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Assignment = NDArray[np.int64]  # [tasks], the VM of each

SYNTHETIC_VMS = 10
PAPER_BANDWIDTH = 1000.0
PAPER_PRICE = 0.01


class Weights(NamedTuple):
    """How much an objective cares for time, cost and risk, each relative to round robin."""

    time: float
    cost: float
    risk: float


OBJECTIVES = {"multiqos": Weights(0.5, 0.3, 0.2), "time": Weights(1.0, 0.0, 0.0)}


@dataclass(frozen=True)
class Problem:
    seconds: Floats  # [tasks, vms], computing plus transfer
    price: Floats  # [vms], per busy second
    failure_rate: Floats  # [vms], per busy second

    @property
    def tasks(self) -> int:
        return int(self.seconds.shape[0])

    @property
    def vms(self) -> int:
        return int(self.seconds.shape[1])


def run_times(length: Floats, data: Floats, speed: Floats, bandwidth: Floats) -> Floats:
    return length[:, None] / speed + data[:, None] / bandwidth


def synthetic_problem(rng: np.random.Generator, tasks: int) -> Problem:
    """Random tasks on ten VMs of 500 to 1,400 MIPS."""
    speed = np.linspace(500.0, 1400.0, SYNTHETIC_VMS)
    failure_rate = rng.uniform(1e-4, 1e-3, speed.size)
    length, data = rng.uniform(1000, 10000, tasks), rng.uniform(100, 1000, tasks)
    seconds = run_times(length, data, speed, np.full(speed.size, PAPER_BANDWIDTH))
    return Problem(seconds, np.full(speed.size, PAPER_PRICE), failure_rate)


def busy_times(problem: Problem, assignment: Assignment) -> Floats:
    own_seconds = problem.seconds[np.arange(problem.tasks), assignment]
    return np.bincount(assignment, own_seconds, minlength=problem.vms).astype(np.float64)


def time_cost_risk(problem: Problem, assignment: Assignment) -> Floats:
    busy = busy_times(problem, assignment)
    return np.array([busy.max(), busy @ problem.price, -np.expm1(-busy @ problem.failure_rate)])


def coefficients(problem: Problem, weights: Weights) -> Floats:
    """The objective is these times (time, cost, risk), so that round robin scores 1.

    A term that is zero under round robin, such as risk without failure rates, has no scale. It is left
    out and the others share its weight.
    """
    reference = time_cost_risk(problem, round_robin(problem))
    kept = np.where(reference > 0, weights, 0.0)
    return np.asarray(kept / kept.sum() / np.where(reference > 0, reference, 1.0))


def measure(problem: Problem, assignment: Assignment) -> dict[str, float]:
    terms = time_cost_risk(problem, assignment)
    busy = busy_times(problem, assignment)
    return {
        "time": float(terms[0]),
        "cost": float(terms[1]),
        "risk": float(terms[2]),
        "multiqos": float(terms @ coefficients(problem, OBJECTIVES["multiqos"])),
        "imbalance": float(busy.std() / busy.mean()),
    }


def round_robin(problem: Problem) -> Assignment:
    return np.arange(problem.tasks) % problem.vms


def longest_first_order(problem: Problem) -> NDArray[np.int64]:
    return np.argsort(-problem.seconds.mean(axis=1), kind="stable")


def longest_first(problem: Problem) -> Assignment:
    """Give each task, longest first, to the VM that would finish it soonest."""
    assignment = np.zeros(problem.tasks, np.int64)
    busy = np.zeros(problem.vms)
    for task in longest_first_order(problem):
        vm = assignment[task] = np.argmin(busy + problem.seconds[task])
        busy[vm] += problem.seconds[task, vm]
    return assignment
