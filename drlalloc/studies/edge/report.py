"""Figures and tables for whatever predictors and strategies a result folder holds."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from drlalloc.report.claims import interval_text
from drlalloc.report.figures import Palette, add_legend, draw_bars, draw_lines, panels
from drlalloc.report.page import Report, Section
from drlalloc.report.results import Results, select
from drlalloc.studies.edge.claims import FILLING_ITERATIONS, find_claims
from drlalloc.studies.edge.settings import PREDICTORS, STRATEGIES

PREDICTION = {
    "log_rmse": "Held-out log RMSE (lower is better)",
    "top5_recall": "Top-5 recall (higher is better)",
    "regret": "Regret: chosen / best − 1 (lower is better)",
}
SCHEDULING = {
    "utility": "Mean utility (higher is better)",
    "utility_p5": "5th-percentile utility (higher is better)",
    "peak_load": "Occupancy of the busiest node",
    "jain": "Jain's index of occupancy (1 is even)",
}
SMOOTHING = 20  # iterations

_INTRODUCTION = (
    "Ko, Leung and Salonidis (2018) propose to predict each task's performance on each node by collaborative "
    "filtering, and to schedule among the nodes predicted best. They report no experiments: the data, the "
    "simulator and every constant are ours. Brackets and error bars are 95% intervals."
)
_PREDICTION_TEXT = {
    "cells": "Each run trains on a random share of the measured cells and is scored on the rest.",
    "tasks": "Each run hides a fifth of the tasks entirely, and is scored on those.",
}
_SCHEDULING_TEXT = (
    "Each run draws a cluster and its arrivals, the same for every strategy. Utility is the task's best "
    "solo time in the cluster over the time it took, and 0 for a rejection. true-greedy knows the true times "
    "but ignores later arrivals, so it is no upper bound."
)
_TRAINING_TEXT = (
    f"Utility while exploring: the mean over seeds and over the last {SMOOTHING} iterations. The first "
    f"{FILLING_ITERATIONS} iterations, in which the empty clusters fill, are left out."
)


def build_report(results: Results) -> Report:
    summary = results.summary.reindex(columns=results.summary.columns.union(["hold_out", "load"], sort=False))
    groups = list(summary.groupby([key for key in ("part", "workload") if key in summary], sort=False))
    predictors, strategies = Palette(PREDICTORS), Palette(STRATEGIES)
    sections: list[Section] = []
    for _, rows in groups:
        for hold_out in _PREDICTION_TEXT:
            if len(scores := select(rows, hold_out=hold_out)):
                name = _unused("prediction" if hold_out == "cells" else "new-tasks", sections)
                sections.append(_prediction(name, scores, hold_out, predictors))
        if len(simulated := rows[rows["load"].notna()]):
            sections.append(_scheduling(_unused("scheduling", sections), simulated, results, strategies))
        if len(stored := select(rows, hold_out=None, load=None)):
            tables = {_unused("trained-predictors", sections): _table(stored, [])}
            sections.append(
                Section("Trained predictors", "Their best nodes are in best_nodes.csv.", tables=tables)
            )
    curves = results.tables.get("curves")
    if curves is not None and len(curves := curves[curves["iteration"] > FILLING_ITERATIONS]):
        sections.append(Section("Training", _TRAINING_TEXT, {"training": _training(curves, strategies)}))
    synthetic = "\n\nThe workload named synthetic is made up, and says nothing about real hardware."
    text = _INTRODUCTION + synthetic * ("synthetic" in set(summary["workload"]))
    return Report("Edge placement by collaborative filtering", text, sections, find_claims(results))


def _unused(name: str, sections: list[Section]) -> str:
    """A file name that no earlier section has."""
    return f"{name}-{len(sections)}" if any(name in section.tables for section in sections) else name


def _prediction(name: str, rows: pd.DataFrame, hold_out: str, palette: Palette) -> Section:
    title = f"{'Prediction' if hold_out == 'cells' else 'New tasks'} on {rows['workload'].iloc[0]}"
    rows = rows.assign(**{"% observed": 100 * rows["observed"]})
    # The global mean picks a node at random, and its regret would flatten everyone else's.
    hidden = (rows["policy"] == "mean") & (rows["metric"] == "regret") & (rows["policy"].nunique() > 1)
    figure = _metric_panels(rows[~hidden], PREDICTION, "% observed", palette, title, columns=3)
    if rows["observed"].nunique() > 1:
        for axes in figure.axes:
            # The global mean's errors are many times the others', which a linear axis would flatten.
            if axes.get_ylabel() == PREDICTION["log_rmse"] and axes.dataLim.ymin > 0:
                axes.set_yscale("log", base=2)
                axes.yaxis.set_major_formatter("{x:.3g}")
    text = _PREDICTION_TEXT[hold_out] + " The regret of mean is in the table only." * bool(hidden.any())
    return Section(title, text, {name: figure}, {name: _table(rows, ["% observed"])})


def _scheduling(name: str, rows: pd.DataFrame, results: Results, palette: Palette) -> Section:
    title = f"Scheduling on {rows['workload'].iloc[0]}"
    figures = {name: _metric_panels(rows, SCHEDULING, "load", palette, title, columns=2)}
    if rows["load"].nunique() == 1:
        keys = {key: rows[key].iloc[0] for key in ("part", "workload") if key in rows}
        figures[f"{name}-progress"] = _progress(select(results.tables["progress"], **keys), palette, title)
    return Section(title, _SCHEDULING_TEXT, figures, {name: _table(rows, ["load"])})


def _metric_panels(
    rows: pd.DataFrame, labels: dict[str, str], x: str, palette: Palette, title: str, columns: int
) -> Figure:
    """Lines if `x` varies, else bars."""
    metrics = [metric for metric in labels if metric in set(rows["metric"])]
    figure, axes = panels(len(metrics), columns)
    varies = rows[x].nunique() > 1
    for panel, metric in zip(axes, metrics, strict=True):
        if varies:
            draw_lines(panel, select(rows, metric=metric), x, palette)
            panel.set(xlabel="Load (Erlangs)" if x == "load" else x, ylabel=labels[metric])
        else:
            draw_bars(panel, select(rows, metric=metric), palette)
            panel.set(xlabel=labels[metric])
            panel.locator_params(axis="x", nbins=6)
    add_legend(figure, axes)
    figure.suptitle(title if varies else f"{title} ({x}: {rows[x].iloc[0]:g})")
    return figure


def _progress(progress: pd.DataFrame, palette: Palette, title: str) -> Figure:
    figure, (axes,) = panels(height=4.2)
    for policy, rows in progress.groupby("policy", sort=False):
        axes.plot(rows.groupby("arrivals")["utility"].mean(), label=policy, **palette[policy])
    axes.set(xlabel="Arrivals so far", ylabel="Mean utility since the point before", title=title)
    add_legend(figure, [axes])
    return figure


def _training(curves: pd.DataFrame, palette: Palette) -> Figure:
    groups = list(curves.groupby(["workload", "load"], sort=False))
    figure, axes = panels(len(groups))
    for panel, ((workload, load), group) in zip(axes, groups, strict=True):
        for policy, rows in group.groupby("policy", sort=False):
            utility = rows.groupby("placements")["utility"].mean().rolling(SMOOTHING, min_periods=1).mean()
            panel.plot(utility.index / 1000, utility, label=policy, color=palette[policy]["color"])
        panel.set(
            xlabel="Training placements (thousands)",
            ylabel="Mean utility",
            title=f"{workload}, load {load:g}",
        )
    add_legend(figure, axes)
    return figure


def _table(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """A row per policy and scenario, a column per metric, and the first metric's paired difference."""

    def records() -> Iterator[dict[str, object]]:
        for values, group in rows.sort_values(keys, kind="stable").groupby([*keys, "policy"], sort=False):
            record: dict[str, object] = dict(zip([*keys, "policy"], values, strict=True))
            record |= {
                row.metric: interval_text(row.mean, row.ci_low, row.ci_high) for row in group.itertuples()
            }
            first = group.iloc[0]
            if pd.notna(first.get("diff")):
                gap = interval_text(first["diff"], first["diff_low"], first["diff_high"], "+.3g")
                record[f"{first['metric']} minus {first['baseline']}"] = gap
            yield record

    return pd.DataFrame(records())
