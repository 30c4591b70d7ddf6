"""The linear-programme bound: no policy that cannot see durations blocks less in steady state."""

import numpy as np
import pandas as pd

from drlalloc.studies.placement.cluster import Cluster
from drlalloc.studies.placement.workloads import Source

MAX_SIZES = 20_000  # beyond this the programme is too slow to be worth drawing


def blocking_bound(cluster: Cluster, source: Source, erlangs: float) -> float:
    """Accept the share of each size that keeps most jobs, with mean use within total capacity."""
    from scipy.optimize import linprog

    sizes = len(source.sizes)
    frequency = np.bincount(source.kind, minlength=sizes) / len(source.kind)
    running = erlangs * np.bincount(source.kind, source.relative_duration, sizes) / len(source.kind)
    use = (source.sizes * running[:, None] / cluster.capacity.sum(axis=0)).T
    limits = np.stack([np.zeros(sizes), cluster.holds(source.sizes)], axis=1)
    return max(0.0, round(1 + float(linprog(-frequency, use, np.ones(len(use)), bounds=limits).fun), 12))


def bound_cell(args: tuple[Cluster, Source, float]) -> dict[str, pd.DataFrame]:
    return {"bound": pd.DataFrame({"blocking": [blocking_bound(*args)]})}
