"""Reading a clean job file of a million rows, against pandas.read_csv."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import REPEATS, medians, show
from drlalloc.traces.jobs import read_jobs

ROWS = 1_000_000


def run() -> None:
    random = np.random.default_rng(0)
    jobs = pd.DataFrame(
        {
            "arrival": np.cumsum(random.exponential(10, ROWS)),
            "duration": random.exponential(1000, ROWS),
            "cpu": random.integers(1, 64, ROWS),
            "memory": random.integers(1, 512, ROWS),
            "disk": random.uniform(0, 50, ROWS),
        }
    )
    forms = {"whole numbers": jobs.astype(int), "three decimals": jobs.round(3), "all 17 digits": jobs}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "jobs.csv")
        for name, form in forms.items():
            form.to_csv(path, index=False)
            times = medians({"ours": partial(read_jobs, path), "pandas": partial(pd.read_csv, path)}, REPEATS)
            show(name, f"{times['ours'] / times['pandas']:.1f}× the time of pandas ({times['ours']:.2f} s)")
