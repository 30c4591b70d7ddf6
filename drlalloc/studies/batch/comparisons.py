"""Estimates from the runs of one scenario, each with its 95% interval."""

from typing import NamedTuple

import pandas as pd

from drlalloc.report.claims import interval_text
from drlalloc.report.statistics import paired, summarise


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float

    def text(self, form: str) -> str:
        return interval_text(self.mean, self.low, self.high, form)


UNKNOWN = Estimate(*[float("nan")] * 3)


def mean(runs: pd.DataFrame, policy: str, metric: str) -> Estimate:
    rows = _rows(runs, metric, policy)
    return Estimate(*summarise(rows).iloc[0][["mean", "ci_low", "ci_high"]]) if len(rows) else UNKNOWN


def change(runs: pd.DataFrame, policy: str, baseline: str, metric: str) -> Estimate:
    """The policy's mean less the baseline's, as a share of the size of the baseline's.

    With r the ratio of the means, the delta method takes the error from policy − r·baseline on paired runs.
    """
    rows = _rows(runs, metric, policy, baseline)
    means = rows.groupby("policy")["value"].mean()
    if policy not in means or not means.get(baseline):
        return UNKNOWN
    ratio, size = means[policy] / means[baseline], abs(means[baseline])
    scaled = rows.assign(value=rows["value"].where(rows["policy"] == policy, ratio * rows["value"]))
    residual = paired(scaled, baseline).set_index("policy").loc[policy]
    share, half = (means[policy] - means[baseline]) / size, (residual["diff_high"] - residual["diff"]) / size
    return Estimate(share, share - half, share + half)


def _rows(runs: pd.DataFrame, metric: str, *policies: str) -> pd.DataFrame:
    """A run that spans several batch sizes counts once, with its mean."""
    chosen = runs[(runs["metric"] == metric) & runs["policy"].isin(policies) & runs["value"].notna()]
    keys = ["policy", "train_seed", "run", "metric"]
    return chosen.groupby(keys, dropna=False, sort=False)["value"].mean().reset_index()
