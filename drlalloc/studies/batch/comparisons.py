"""Estimates from the runs of one scenario, each with its 95% interval."""

import pandas as pd

from drlalloc.report.statistics import UNKNOWN, Estimate, ratio_of_means, summarise


def mean(runs: pd.DataFrame, policy: str, metric: str) -> Estimate:
    rows = _rows(runs, metric, policy)
    return Estimate(*summarise(rows).iloc[0][["mean", "ci_low", "ci_high"]]) if len(rows) else UNKNOWN


def change(runs: pd.DataFrame, policy: str, baseline: str, metric: str) -> Estimate:
    """The policy's mean less the baseline's, as a share of the size of the baseline's."""
    rows = _rows(runs, metric, policy, baseline)
    ratio = ratio_of_means(rows, policy, baseline)
    if rows["value"][rows["policy"] == baseline].mean() < 0:
        return Estimate(1 - ratio.mean, 1 - ratio.high, 1 - ratio.low)
    return Estimate(ratio.mean - 1, ratio.low - 1, ratio.high - 1)


def _rows(runs: pd.DataFrame, metric: str, *policies: str) -> pd.DataFrame:
    """A run that spans several batch sizes counts once, with its mean."""
    chosen = runs[(runs["metric"] == metric) & runs["policy"].isin(policies) & runs["value"].notna()]
    keys = ["policy", "train_seed", "run", "metric"]
    return chosen.groupby(keys, dropna=False, sort=False)["value"].mean().reset_index()
