"""Means with 95% Student t intervals, and paired differences."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from drlalloc.report.claims import interval_text

_NOT_SCENARIO = ("policy", "train_seed", "run", "value")


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float

    def text(self, form: str) -> str:
        return interval_text(self.mean, self.low, self.high, form)


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


def summarise(runs: pd.DataFrame, baseline: str | None = None) -> pd.DataFrame:
    """A row per policy, scenario and metric: mean, ci_low, ci_high, runs, and any paired difference."""
    summary = _intervals(runs)
    if baseline is None:
        return summary
    keys = ["policy", *_scenario(runs)]
    differences = paired(runs, baseline)[[*keys, "diff", "diff_low", "diff_high"]]
    return summary.assign(baseline=baseline).merge(differences, on=keys, how="left")


def paired(runs: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """Each policy minus the baseline on the same runs: diff, diff_low and diff_high.

    A baseline with several training seeds adds its own spread between seeds to the interval.
    """
    scenario = _scenario(runs)
    own = runs[runs["policy"] == baseline]
    reference = own.groupby([*scenario, "run"], dropna=False, sort=False)["value"].mean().rename("reference")
    joined = runs.merge(reference.reset_index(), on=[*scenario, "run"])
    joined["value"] -= joined.pop("reference")
    table = _intervals(joined)
    between_seeds = _half_width(own, scenario, "train_seed").rename("spread").reset_index()
    spread = table[scenario].merge(between_seeds, on=scenario, how="left")["spread"].fillna(0).to_numpy()
    half = np.hypot(table["ci_high"] - table["mean"], spread)
    is_baseline = table["policy"] == baseline
    table["diff"] = table["mean"].mask(is_baseline, 0.0)
    half = half.mask(is_baseline & half.notna(), 0.0)
    table = table.assign(diff_low=table["diff"] - half, diff_high=table["diff"] + half)
    return table.drop(columns=["mean", "ci_low", "ci_high"])


def ratio_of_means(runs: pd.DataFrame, policy: str, baseline: str) -> Estimate:
    """For one scenario and metric. By the delta method, the error of r is that of policy − r·baseline, rescaled."""
    means = runs.groupby("policy")["value"].mean()
    if policy not in means or not means.get(baseline):
        return UNKNOWN
    ratio = means[policy] / means[baseline]
    scaled = runs.assign(value=runs["value"].where(runs["policy"] == policy, ratio * runs["value"]))
    residual = paired(scaled, baseline).set_index("policy").loc[policy]
    half = (residual["diff_high"] - residual["diff"]) / abs(means[baseline])
    return Estimate(ratio, ratio - half, ratio + half)


def _scenario(runs: pd.DataFrame) -> list[str]:
    return [column for column in runs if column not in _NOT_SCENARIO]


def _intervals(runs: pd.DataFrame) -> pd.DataFrame:
    keys = ["policy", *_scenario(runs)]
    runs = runs[runs["value"].notna()]
    groups = runs.groupby(keys, dropna=False, sort=False)
    table = groups.agg(mean=("value", "mean"), runs=("run", "nunique")).reset_index()
    # Training seeds are not extra runs: the error between seeds is widened by the error between runs.
    by_run = _half_width(runs, keys, "run").to_numpy()
    by_seed = _half_width(runs, keys, "train_seed").to_numpy()
    half = np.where(np.isnan(by_run), by_seed, np.hypot(by_run, np.nan_to_num(by_seed)))
    table.insert(len(keys) + 1, "ci_low", table["mean"] - half)
    table.insert(len(keys) + 2, "ci_high", table["mean"] + half)
    return table


def _half_width(runs: pd.DataFrame, keys: list[str], unit: str) -> pd.Series:
    """Half the t interval over the means of each run, or of each seed; NaN when there is only one."""
    runs = runs if unit in runs else runs.assign(**{unit: np.nan})
    means = runs.groupby([*keys, unit], dropna=False, sort=False)["value"].mean().reset_index()
    spread = means.groupby(keys, dropna=False, sort=False)["value"].agg(["sem", "count"])
    return spread["sem"] * stdtrit(np.maximum(spread["count"] - 1, 1), 0.975)
