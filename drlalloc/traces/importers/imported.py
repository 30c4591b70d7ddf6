"""What every importer returns, and its account of the rows that it dropped or clipped."""

from dataclasses import dataclass

import numpy as np

from drlalloc.traces.jobs import Jobs
from drlalloc.traces.machines import Machines


@dataclass(frozen=True)
class Imported:
    content: Jobs | Machines
    account: tuple[str, ...] = ()  # a line for each reason that rows were changed


def share_of(jobs: Jobs, rows: np.ndarray) -> str:
    held = jobs.demand * jobs.duration[:, None]
    totals = held.sum(axis=0)
    shares = np.divide(held[rows].sum(axis=0), totals, out=np.zeros_like(totals), where=totals > 0)
    listed = ", ".join(f"{share:.1%} of {name}" for name, share in zip(jobs.resources, shares, strict=True))
    return f"{rows.sum():,} of {len(jobs):,} rows, holding {listed} time"
