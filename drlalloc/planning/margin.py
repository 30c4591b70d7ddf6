"""How much more work to plan for, because the job file may have been a quiet sample.

Resamples vary about the file, and the file is itself off by about as much. Without this margin, fleets
planned from two weeks of bursty jobs were mostly too small for fresh samples.
"""

import numpy as np

from drlalloc.planning.demand import Excess, profile
from drlalloc.planning.problem import Problem

_RESAMPLES = 42
_OVER_THE_PEAK = 0.005  # of the work; the very highest level is too noisy to use
_DEVIATIONS = 1.5  # resamples lack the bursts that the file missed, and show about 2/3 of the true spread
_LARGEST = 0.5


def margin_of(problem: Problem) -> float:
    """About one standard error of the file's peak load, as a share of it, in whole percent."""
    sizes, largest = problem.scenario.source.sizes, problem.catalogue.kinds.capacity.max(axis=0)
    load = (sizes / np.where(largest > 0, largest, np.inf)).max(axis=1, keepdims=True)
    peaks = np.zeros(_RESAMPLES)
    for run in range(_RESAMPLES):
        excess = Excess(profile(problem.stream(run), load), 0)
        peaks[run] = excess.least_capacity(_OVER_THE_PEAK * excess.whole_area, 0)
    return round(min(_LARGEST, _DEVIATIONS * float(peaks.std(ddof=1) / (peaks.mean() or 1))), 2)
