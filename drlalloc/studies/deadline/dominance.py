"""The paper's F/S/N: the episodes in which a policy beats MAF on both TMDL and AJER, on one, on neither."""

import pandas as pd

FULLY_DOMINANT = "fully dominant"


def metrics_won(runs: pd.DataFrame, policy: str) -> pd.DataFrame:
    """A row per episode and training seed of one scenario. A tie is no win."""
    rows = runs[runs["metric"].isin(["tmdl", "ajer"])]
    maf = rows[rows["policy"] == "maf"].groupby(["run", "metric"])["value"].mean().rename("maf")
    own = rows[rows["policy"] == policy].join(maf, on=["run", "metric"])
    better = own.assign(value=own["value"] < own["maf"])
    return better.groupby(["policy", "train_seed", "run"], dropna=False)["value"].sum().reset_index()


def dominance(runs: pd.DataFrame, policy: str) -> list[float]:
    """F, S and N, as means over the training seeds."""
    won = metrics_won(runs, policy)
    return [(won["value"] == number).mean() * won["run"].nunique() for number in (2, 1, 0)]


def dominance_text(runs: pd.DataFrame, policy: str) -> str:
    return "/".join(f"{round(count, 1):g}" for count in dominance(runs, policy))


def fully_dominant(runs: pd.DataFrame, policy: str) -> pd.DataFrame:
    """Runs of the metric FULLY_DOMINANT, which is 1 or 0."""
    won = metrics_won(runs, policy)
    return won.assign(metric=FULLY_DOMINANT, value=(won["value"] == 2).astype(float))
