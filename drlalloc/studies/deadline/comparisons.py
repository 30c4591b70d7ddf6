"""Comparisons of two policies on the same episodes, from the runs of one scenario."""

from collections.abc import Iterator

import pandas as pd

from drlalloc.report.statistics import Estimate, paired, ratio_of_means, summarise

SCENARIO = ("part", "workload", "source", "gap", "cluster", "jobs")


def by_scenario(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows of each scenario, under a label that tells it from the others."""
    groups = [
        rows for _, rows in table.groupby([k for k in SCENARIO if k in table], dropna=False, sort=False)
    ]
    labels = [_label(rows.iloc[0]) for rows in groups]
    for label, rows in zip(labels, groups, strict=True):
        yield (label if labels.count(label) == 1 else f"{label} ({rows['part'].iloc[0]})"), rows


def _label(row: pd.Series) -> str:
    workload = f"{row['workload']} b={row['gap']:g}" if row["source"] == "synthetic" else str(row["workload"])
    return workload if row["cluster"] == "default" else f"{workload} on {row['cluster']}"


def mean(runs: pd.DataFrame, policy: str, metric: str) -> Estimate:
    return Estimate(*summarise(_rows(runs, metric, policy)).iloc[0][["mean", "ci_low", "ci_high"]])


def difference(runs: pd.DataFrame, policy: str, baseline: str, metric: str) -> Estimate:
    table = paired(_rows(runs, metric, policy, baseline), baseline).set_index("policy")
    return Estimate(*table.loc[policy, ["diff", "diff_low", "diff_high"]])


def ratio(runs: pd.DataFrame, policy: str, baseline: str, metric: str) -> Estimate:
    return ratio_of_means(_rows(runs, metric, policy, baseline), policy, baseline)


def wins(runs: pd.DataFrame, policy: str, baseline: str) -> pd.DataFrame:
    """A row per episode and training seed: on how many of TMDL and AJER the policy is strictly better."""
    rows = runs[runs["metric"].isin(["tmdl", "ajer"])]
    other = rows[rows["policy"] == baseline].groupby(["run", "metric"])["value"].mean().rename("other")
    own = rows[rows["policy"] == policy].join(other, on=["run", "metric"])
    better = own.assign(value=own["value"] < own["other"])
    return better.groupby(["policy", "train_seed", "run"], dropna=False)["value"].sum().reset_index()


def dominance_text(runs: pd.DataFrame, policy: str, baseline: str) -> str:
    """F/S/N: the episodes won on both metrics, one and neither, as a mean over training seeds."""
    won = wins(runs, policy, baseline)
    counts = ((won["value"] == number).mean() * won["run"].nunique() for number in (2, 1, 0))
    return "/".join(f"{round(count, 1):g}" for count in counts)


def full_dominance(runs: pd.DataFrame, policy: str, baseline: str) -> Estimate:
    """The share of episodes won on both metrics."""
    won = wins(runs, policy, baseline)
    return mean(won.assign(metric="full", value=(won["value"] == 2).astype(float)), policy, "full")


def _rows(runs: pd.DataFrame, metric: str, *policies: str) -> pd.DataFrame:
    chosen = runs[(runs["metric"] == metric) & runs["policy"].isin(policies)]
    return chosen[["policy", "train_seed", "run", "metric", "value"]]
