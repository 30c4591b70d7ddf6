"""What the paper calls the policies, and how a report names workloads and sizes."""

import pandas as pd

from drlalloc.report.comparison import UNTRAINED

PAPER_NAMES = {"dqn": "DRL-Cloud", "round-robin": "RR", "greedy": "Greedy", "ferpts-style": "FERPTS-style"}


def paper_name(policy: str) -> str:
    stem = policy.removesuffix(UNTRAINED)
    return PAPER_NAMES.get(stem, stem) + policy[len(stem) :]


def workload_label(workload: str) -> str:
    """Only the demands of the workload google are real, and a figure may be seen without its page."""
    return "synthetic DAGs, Google demands" if workload == "google" else workload


def by_size(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of one workload at each size, under a label that tells it from the others."""
    groups = [rows for _, rows in table.groupby(["part", "servers", "tasks"], dropna=False, sort=False)]
    labels = [_size(rows.iloc[0]) for rows in groups]
    return {
        label if labels.count(label) == 1 else f"{label} ({rows['part'].iloc[0]})": rows
        for label, rows in zip(labels, groups, strict=True)
    }


def _size(row: pd.Series) -> str:
    period = f" in {row['days']:.0f} days" if row["days"] > 1 else ""
    return f"{row['servers']:,.0f} servers, {row['tasks']:,.0f} tasks{period}"
