"""What the paper calls the policies, and how a report tells scenarios apart."""

import pandas as pd

from drlalloc.report.comparison import UNTRAINED

PAPER_NAMES = {"rl-lsfc": "RL-LSFC", "rl-fc": "RL-FC", "maf": "MAF", "round-robin": "RR", "random": "RAN"}
SCENARIO_KEYS = ("part", "workload", "source", "gap", "cluster", "jobs")


def paper_name(policy: str) -> str:
    stem = policy.removesuffix(UNTRAINED)
    return PAPER_NAMES.get(stem, stem) + policy[len(stem) :]


def by_scenario(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each scenario, under a label that tells it from the others."""
    keys = [key for key in SCENARIO_KEYS if key in table]
    groups = [rows for _, rows in table.groupby(keys, dropna=False, sort=False)]
    labels = [_label(rows.iloc[0]) for rows in groups]
    return {
        label if labels.count(label) == 1 else f"{label} ({rows['part'].iloc[0]})": rows
        for label, rows in zip(labels, groups, strict=True)
    }


def _label(row: pd.Series) -> str:
    workload = f"{row['workload']} b={row['gap']:g}" if row["source"] == "synthetic" else str(row["workload"])
    return workload if row["cluster"] == "default" else f"{workload} on {row['cluster']}"
