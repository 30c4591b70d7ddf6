"""The result rows in the shapes that figures and claims need."""

import numpy as np
import pandas as pd

from drlalloc.report.claims import interval_text
from drlalloc.report.results import Results, select
from drlalloc.report.statistics import summarise


def estimate_text(row: pd.Series, form: str) -> str:
    return interval_text(row["mean"], row["ci_low"], row["ci_high"], form)


def with_timings(results: Results) -> pd.DataFrame:
    """The runs, with run time as the metric cpu_seconds, and a `part` column even without parts."""
    timings = results.tables["timings"].rename(columns={"cpu_seconds": "value"}).assign(metric="cpu_seconds")
    runs = pd.concat([results.runs, timings], ignore_index=True)
    return runs if "part" in runs else runs.assign(part="")


def against(runs: pd.DataFrame, baseline: str, metric: str, formula: str) -> pd.DataFrame:
    """Summary rows of a formula in `own` and `other`: a policy's and the baseline's value on the same run."""
    rows = select(runs, metric=metric).rename(columns={"value": "own"})
    other = (
        select(rows, policy=baseline).drop(columns=["policy", "train_seed"]).rename(columns={"own": "other"})
    )
    pairs = rows[rows["policy"] != baseline].merge(other)
    value = pairs.eval(formula, engine="python").replace([np.inf, -np.inf], np.nan)
    return summarise(pairs.drop(columns=["own", "other"]).assign(value=value))
