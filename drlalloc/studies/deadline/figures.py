"""The study's figures, with the paper's names for the policies."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from drlalloc.report.comparison import is_control
from drlalloc.report.figures import (
    Palette,
    add_legend,
    draw_bars,
    draw_differences,
    draw_grouped_bars,
    panels,
)
from drlalloc.report.training import draw_training

from .dominance import dominance
from .model import CATEGORIES
from .names import by_scenario, paper_name

METRICS = {
    "tmdl": "TMDL: missed deadlines (lower is better)",
    "ajer": "AJER: execution time ratio, % (lower is better)",
    "s_log": "S_log (higher is better)",
}
CATEGORY_COLOURS = dict(zip(CATEGORIES, ("#332288", "#DDAA33", "#88CCEE"), strict=True))
DOMINANCE_COLOURS = {"F: both": "#332288", "S: one": "#88CCEE", "N: neither": "#DDAA33"}
RULES = ("maf", "fast-uncommitted", "round-robin", "random")


def policy_bars(summary: pd.DataFrame, title: str, palette: Palette) -> Figure:
    """Untrained networks are left to the table, being so far off that they would flatten every other bar."""
    controls = summary["policy"].map(is_control)
    summary = _named(summary if controls.all() else summary[~controls])
    figure, axes = panels(3, height=max(2.0, 0.35 * summary["policy"].nunique()))
    for panel, (metric, label) in zip(axes, METRICS.items(), strict=True):
        rows = summary[summary["metric"] == metric]
        draw_bars(panel, rows, palette)
        panel.set_xlabel(label)
    figure.suptitle(title)
    return figure


def differences(paired: pd.DataFrame, title: str, palette: Palette) -> Figure:
    """The best few, which the other figures cannot tell apart."""
    baseline = paper_name(paired["baseline"].iloc[0])
    paired = _named(paired).assign(baseline=baseline)
    figure, axes = panels(3, height=1.4)
    for panel, (metric, label) in zip(axes, METRICS.items(), strict=True):
        draw_differences(panel, paired[paired["metric"] == metric], None, palette)
        panel.set_xlabel(label)
    figure.suptitle(f"{title}: paired differences from {baseline}")
    return figure


def across_scenarios(summary: pd.DataFrame, palette: Palette) -> Figure:
    """The trained policies and rules that ran in more than one scenario."""
    scenarios = by_scenario(summary)
    placed = pd.concat(
        [rows.assign(scenario=label.replace(" ", "\n", 1)) for label, rows in scenarios.items()]
    )
    spread = placed.groupby("policy")["scenario"].transform("nunique") > 1
    spread &= ~placed["policy"].map(is_control)
    shown = _named(placed[spread] if spread.any() else placed)
    figure, axes = panels(3, height=2.8)
    for panel, (metric, label) in zip(axes, METRICS.items(), strict=True):
        draw_grouped_bars(panel, shown[shown["metric"] == metric], "scenario", palette)
        panel.set_title(label)
    figure.suptitle("Synthetic scenarios" if (summary["source"] == "synthetic").all() else "Scenarios")
    add_legend(figure, axes)
    return figure


def episodes(runs: pd.DataFrame, title: str, palette: Palette) -> Figure:
    """Each metric episode by episode, and F/S/N beside them if MAF ran."""
    policies = list(runs["policy"].unique())
    rivals = [policy for policy in policies if policy != "maf"] if "maf" in policies else []
    figure, axes = panels(3 + bool(rivals), columns=2 if rivals else 3, height=2.4)
    for panel, (metric, label) in zip(axes, METRICS.items(), strict=False):
        for policy, rows in _named(runs[runs["metric"] == metric]).groupby("policy", sort=False):
            values = rows.groupby("run")["value"].mean()
            panel.plot(
                values.index + 1, values, label=policy, markersize=2.5, linewidth=0.9, **palette[policy]
            )
        panel.set(xlabel="Test episode", title=label)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if rivals:
        _draw_dominance(axes[3], runs, rivals)
    figure.suptitle(title)
    add_legend(figure, axes)
    return figure


def _draw_dominance(panel: Axes, runs: pd.DataFrame, policies: list[str]) -> None:
    counts, places = np.array([dominance(runs, policy) for policy in policies]), np.arange(len(policies))
    for index, (label, colour) in enumerate(DOMINANCE_COLOURS.items()):
        panel.barh(places, counts[:, index], 0.6, counts[:, :index].sum(axis=1), color=colour, label=label)
    panel.set_yticks(places, list(map(paper_name, policies)))
    panel.invert_yaxis()
    panel.set(xlabel="Test episodes", title="F/S/N: metrics on which it beats MAF")


def training_curves(curves: pd.DataFrame, palette: Palette) -> Figure:
    """S_log in full beside all the rules, as in the paper; TMDL and AJER close up beside the best two."""
    figure, axes = panels(3, height=3.0)
    for panel, metric in zip(axes, ("s_log", "tmdl", "ajer"), strict=True):
        rules = RULES if metric == "s_log" else RULES[:2]
        levels = {rule: curves[f"{rule}:{metric}"].mean() for rule in rules if f"{rule}:{metric}" in curves}
        draw_training(panel, curves, metric, palette, by=["trained_on"], references=levels, label=paper_name)
        panel.set(xlabel="Iteration", title=METRICS[metric])
        later = curves.loc[curves["iteration"] > 0.1 * curves["iteration"].max(), metric].dropna()
        values = np.array([*later, *levels.values()])
        if metric != "s_log" and len(later) and (margin := 0.08 * np.ptp(values)) > 0:
            panel.set_ylim(values.min() - margin, values.max() + margin)
    figure.suptitle(f"Validation while training on {'; '.join(curves['trained_on'].unique())}")
    add_legend(figure, axes)
    return figure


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
        timeline.set(ylabel="Cluster", title=paper_name(str(policy)))
    grid[-1, 0].set_xlabel("Arrival (steps)")
    grid[-1, 1].set_xlabel("Jobs")
    grid[-1, 1].xaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.suptitle(title)
    add_legend(figure, list(grid[:, 0]))
    return figure


def _first_seed(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["train_seed"].fillna(0) == 0]


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(policy=table["policy"].map(paper_name))
