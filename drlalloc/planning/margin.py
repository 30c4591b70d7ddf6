"""How much more work to plan for, because the job file may have been a quiet sample.

Resamples vary about the file, and the file is itself off by about as much. Without this margin, fleets
planned from two weeks of bursty jobs were mostly too small for fresh samples. It follows the total work and not
the peak: one wild day already makes the resamples hard, and would otherwise be paid for twice.
"""

import numpy as np

from drlalloc.planning.problem import REPLAY, Problem
from drlalloc.sim.window import Window

_RESAMPLES = 120
_DEVIATIONS = 1.5
_LARGEST = 0.5


def margin_of(problem: Problem) -> float:
    """Some standard errors of the file's mean load, as a share of it, in whole percent."""
    sizes, largest = problem.scenario.source.sizes, problem.catalogue.kinds.capacity.max(axis=0)
    load = (sizes / np.where(largest > 0, largest, np.inf)).max(axis=1)
    window = Window.of(problem.stream(REPLAY))
    streams = map(problem.stream, range(_RESAMPLES))
    loads = np.array([load[each.kind] @ window.share_held(each.arrival, each.duration) for each in streams])
    return round(min(_LARGEST, _DEVIATIONS * float(loads.std(ddof=1) / (loads.mean() or 1))), 2)
