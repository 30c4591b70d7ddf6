"""Tables on standard output."""

import json
from typing import Any

import pandas as pd

from drlalloc.files import csv_text
from drlalloc.report.statistics import Estimate
from drlalloc.report.tables import cell_text

_ESTIMATES = ("mean", "ci_low", "ci_high", "diff", "diff_low", "diff_high")


def format_table(table: pd.DataFrame, form: str) -> str:
    if form == "csv":
        return csv_text(table).rstrip("\n")
    if form == "json":
        records = [
            {name: _json_value(value) for name, value in row.items()} for row in table.to_dict("records")
        ]
        return json.dumps(records, indent=1)
    return _readable_summary(table) if {"policy", "metric", "ci_low"} <= set(table) else aligned(table)


def aligned(table: pd.DataFrame) -> str:
    rows = [
        [str(name) for name in table],
        *([cell_text(cell) for cell in row] for row in table.to_numpy(object)),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _json_value(value: Any) -> Any:
    if pd.isna(value):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _readable_summary(summary: pd.DataFrame) -> str:
    """What all rows share goes in a heading; the rest is grouped by metric, so policies stand together."""
    keys = [name for name in summary if name not in ("policy", "metric", *_ESTIMATES)]
    keys = [name for name in keys if summary[name].notna().any()]
    shared = [name for name in keys if summary[name].nunique(dropna=False) == 1]
    heading = ", ".join(f"{name} {cell_text(summary[name].iloc[0])}" for name in shared)
    order = {metric: index for index, metric in enumerate(summary["metric"].unique())}
    rows = summary.sort_values("metric", key=lambda metrics: metrics.map(order), kind="stable")
    table = rows[["metric", "policy", *(name for name in keys if name not in shared)]].copy()
    table["metric"] = table["metric"].mask(table["metric"].duplicated(), "")
    table["mean [95% interval]"] = [
        Estimate(*row).text(".4g") for row in rows[list(_ESTIMATES[:3])].to_numpy()
    ]
    if "diff" in rows:
        table["minus baseline"] = [
            Estimate(*row).text("+.3g") for row in rows[list(_ESTIMATES[3:])].to_numpy()
        ]
    return f"{heading}\n\n{aligned(table)}"
