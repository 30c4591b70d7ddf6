"""The study's figures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, SymmetricalLogLocator

from drlalloc.report.figures import Palette, add_legend, draw_bars, panels

from .comparisons import by_scenario
from .model import CATEGORIES

METRICS = {
    "tmdl": "TMDL: missed deadlines (lower is better)",
    "ajer": "AJER: execution time ratio, % (lower is better)",
    "s_log": "S_log (higher is better)",
}
CATEGORY_COLOURS = dict(zip(CATEGORIES, ("#332288", "#DDAA33", "#88CCEE"), strict=True))


def policy_bars(summary: pd.DataFrame, title: str, palette: Palette) -> Figure:
    figure, axes = panels(3, height=max(2.0, 0.4 * summary["policy"].nunique()))
    for panel, (metric, label) in zip(axes, METRICS.items(), strict=True):
        draw_bars(panel, summary[summary["metric"] == metric], palette)
        panel.set_xlabel(label)
    figure.suptitle(title)
    return figure


def across_scenarios(summary: pd.DataFrame, palette: Palette) -> Figure:
    """The policies that ran in more than one scenario."""
    scenarios = dict(by_scenario(summary))
    placed = pd.concat([rows.assign(place=place) for place, rows in enumerate(scenarios.values())])
    spread = placed[placed.groupby("policy")["place"].transform("nunique") > 1]
    shown = spread if len(spread) else placed
    figure, axes = panels(3, height=max(2.8, 0.4 * len(scenarios)))
    for panel, (metric, label) in zip(axes, METRICS.items(), strict=True):
        groups = shown[shown["metric"] == metric].groupby("policy", sort=False)
        for index, (policy, rows) in enumerate(groups):
            place = rows["place"] + 0.6 * ((index + 0.5) / len(groups) - 0.5)
            error = (rows["ci_high"] - rows["mean"]).fillna(0).clip(lower=0)
            panel.errorbar(
                rows["mean"], place, xerr=error, linestyle="", capsize=2, label=policy, **palette[policy]
            )
        panel.set_yticks(range(len(scenarios)), list(scenarios))
        panel.invert_yaxis()
        panel.set_xlabel(label)
    figure.suptitle("Synthetic scenarios" if (summary["source"] == "synthetic").all() else "Scenarios")
    add_legend(figure, axes)
    return figure


def episode_scatter(runs: pd.DataFrame, title: str, palette: Palette) -> Figure:
    figure, (panel,) = panels()
    for policy, rows in runs.fillna({"train_seed": 0}).groupby("policy", sort=False):
        episodes = rows.pivot(index=["train_seed", "run"], columns="metric", values="value")
        panel.scatter(episodes["tmdl"], episodes["ajer"], s=12, linewidths=0, label=policy, **palette[policy])
    panel.set_xscale("symlog", linthresh=10)
    panel.xaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=10, subs=(1, 2, 5)))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.set(xlabel=METRICS["tmdl"], ylabel="AJER, %", title=title)
    add_legend(figure, [panel])
    return figure


def training_curves(curves: pd.DataFrame, palette: Palette) -> Figure:
    """A line per fit, and the rules' results on the same validation episodes."""
    figure, axes = panels(3, height=3.0)
    for panel, (metric, label) in zip(axes, METRICS.items(), strict=True):
        for (policy, *_), rows in curves.dropna(subset=metric).groupby(
            ["policy", "train_seed", "trained_on"]
        ):
            panel.plot(
                rows["iteration"], rows[metric], label=policy, markersize=2.5, linewidth=1, **palette[policy]
            )
        for rule in ("maf", "fast-uncommitted"):
            for level in curves[f"{rule}:{metric}"].dropna().unique():
                panel.axhline(level, color=palette[rule]["color"], linestyle="--", label=rule)
        panel.set(xlabel="Iteration", title=label)
        _zoom_past_the_start(panel, curves, metric)
    figure.suptitle(f"Validation while training on {'; '.join(curves['trained_on'].unique())}")
    add_legend(figure, axes)
    return figure


def _zoom_past_the_start(panel: Any, curves: pd.DataFrame, metric: str) -> None:
    """A network's first validation is far off the rest, and would flatten it."""
    later = curves.loc[curves["iteration"] > curves["iteration"].min(), metric].dropna()
    values = pd.concat([later, curves[f"maf:{metric}"], curves[f"fast-uncommitted:{metric}"]])
    margin = 0.08 * (values.max() - values.min())
    if len(later) and margin > 0:
        panel.set_ylim(values.min() - margin, values.max() + margin)


def job_to_cluster(placements: pd.DataFrame, title: str) -> Figure:
    """For each policy, a point per job in time, and how many jobs of each category each cluster got."""
    policies = list(_first_seed(placements).groupby("policy", sort=False))
    names = placements.groupby("target")["target_name"].first()
    figure = Figure(figsize=(11, 0.8 + len(policies) * max(1.7, 0.25 * len(names))), layout="constrained")
    grid = figure.subplots(len(policies), 2, squeeze=False, sharex="col", sharey=True, width_ratios=(4, 1))
    for (timeline, totals), (policy, jobs) in zip(grid, policies, strict=True):
        for index, (category, colour) in enumerate(CATEGORY_COLOURS.items()):
            rows, offset = jobs[jobs["category"] == category], 0.24 * (index - 1)
            lanes = np.searchsorted(names.index, rows["target"])
            timeline.scatter(rows["arrival"], lanes + offset, s=14, marker="|", color=colour, label=category)
            totals.barh(
                np.arange(len(names)) + offset, np.bincount(lanes, minlength=len(names)), 0.24, color=colour
            )
        timeline.set_yticks(range(len(names)), [str(name) for name in names])
        timeline.set(ylabel="Cluster", title=policy)
    grid[-1, 0].set_xlabel("Arrival (steps)")
    grid[-1, 1].set_xlabel("Jobs")
    grid[-1, 1].xaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.suptitle(title)
    add_legend(figure, list(grid[:, 0]))
    return figure


def _first_seed(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["train_seed"].fillna(0) == 0]
