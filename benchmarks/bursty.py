"""A synthetic GPU workload with a daily pattern, bursts of like jobs and long jobs. No real trace is behind it.

`python -m benchmarks.bursty FILE` writes the sample that examples/planning holds.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

DAY = 86_400
# cpu, memory, gpu; share of submissions; median seconds; mean jobs a submission
_KINDS = np.array(
    [
        (2, 8, 0, 0.24, 2400, 5),
        (8, 32, 0, 0.16, 3600, 3),
        (4, 16, 0.25, 0.16, 5400, 4),
        (6, 24, 0.5, 0.14, 5400, 3),
        (10, 48, 1, 0.2, 7200, 3),
        (20, 96, 2, 0.06, 10_800, 1.5),
        (8, 48, 1, 0.04, 14_400, 1),  # times `most_gpus`
    ]
)


def bursty_jobs(seed: int, days: int = 14, submissions_a_day: float = 70, most_gpus: int = 4) -> pd.DataFrame:
    """Submissions are Poisson, peak at 14:00 and vary by day. Each brings a geometric number of jobs within minutes."""
    random = np.random.default_rng(seed)
    day = np.repeat(np.arange(days), random.poisson(submissions_a_day * random.gamma(25, 1 / 25, days)))
    submitted = (day + (14 / 24 + random.vonmises(0, 1, len(day)) / (2 * np.pi)) % 1) * DAY
    kind = random.choice(len(_KINDS), len(day), p=_KINDS[:, 3])
    lasts = _KINDS[kind, 4] * random.lognormal(0, 1, len(day))
    of = np.repeat(np.arange(len(day)), random.geometric(1 / _KINDS[kind, 5]))
    sizes = _KINDS[:, :3] * np.append(np.ones(len(_KINDS) - 1), most_gpus)[:, None]
    jobs = pd.DataFrame(sizes[kind[of]], columns=["cpu", "memory", "gpu"])
    jobs.insert(0, "arrival", (submitted[of] + random.exponential(120, len(of))).astype(int))
    jobs.insert(1, "duration", np.ceil(lasts[of] * random.lognormal(0, 0.3, len(of))).astype(int))
    return jobs.sort_values("arrival", kind="stable", ignore_index=True)


def as_export(jobs: pd.DataFrame) -> pd.DataFrame:
    """With the dates and column names that a scheduler's export might have."""
    start = pd.Timestamp("2025-03-03") + pd.to_timedelta(jobs["arrival"], "s")
    end = start + pd.to_timedelta(jobs["duration"], "s")
    amounts = {"cores": jobs["cpu"], "mem_gib": jobs["memory"], "gpus": jobs["gpu"]}
    return pd.DataFrame({"submitted": start, "finished": end, **amounts})


if __name__ == "__main__":
    as_export(bursty_jobs(0)).to_csv(Path(sys.argv[1]), index=False, float_format="%g", lineterminator="\n")
