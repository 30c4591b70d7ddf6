"""The batch study's figures."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from drlalloc.report.figures import Palette, add_legend, draw_bars, draw_lines, panels
from drlalloc.report.results import select

AXES = {"tasks": "Tasks", "load": "Load, %"}
_SHARES = ("withheld", "utilisation")
_LOGARITHMIC = ("slowdown", "slowdown:long")
_MOST_VM_LABELS = 40


def metric_panels(
    summary: pd.DataFrame, x: str, metrics: Mapping[str, str], title: str, palette: Palette
) -> Figure:
    """A panel per metric: lines against `x`, or bars where it takes one value."""
    figure, axes = panels(len(metrics), columns=2 if len(metrics) == 4 else 3, height=2.5)
    as_lines = summary[x].nunique() > 1
    for panel, (metric, label) in zip(axes, metrics.items(), strict=True):
        rows, factor = select(summary, metric=metric), 100 if metric in _SHARES else 1
        panel.set_title(label)
        if not as_lines:
            draw_bars(panel, rows, palette, factor)
            continue
        draw_lines(panel, rows, x, palette, factor)
        panel.set_xlabel(AXES[x])
        if metric in _LOGARITHMIC and len(rows):
            _log_scale(panel)
    figure.suptitle(title)
    if as_lines:
        add_legend(figure, axes)
    return figure


def gaps_to_exact(gaps: pd.DataFrame, title: str, palette: Palette) -> Figure:
    """A point per run, from a column of gaps per policy."""
    figure, (panel,) = panels(height=0.6 + 0.5 * gaps.shape[1])
    spread = np.linspace(-0.3, 0.3, len(gaps) + 2)[1:-1]
    for place, policy in enumerate(gaps):
        panel.plot(100 * gaps[policy], place + spread, linestyle="", alpha=0.7, **palette[policy])
    panel.set_yticks(range(gaps.shape[1]), list(gaps))
    panel.invert_yaxis()
    panel.set(xlabel="Time above the shortest possible, %; a point per run", title=title)
    return figure


def assignment(placements: pd.DataFrame, title: str, palette: Palette) -> Figure:
    """One policy's tasks, end to end on each VM that has any."""
    vms, lanes = np.unique(placements["vm"], return_inverse=True)
    figure, (panel,) = panels(height=1 + 0.22 * min(len(vms), _MOST_VM_LABELS))
    starts = placements.groupby("vm")["seconds"].cumsum() - placements["seconds"]
    colour = palette[placements["policy"].iloc[0]]["color"]
    panel.barh(lanes, placements["seconds"], left=starts, color=colour, edgecolor="white", linewidth=0.6)
    names = placements.get("vm_name", placements["vm"]).fillna(placements["vm"].astype(str))
    labels = [str(name)[:40] for name in names.groupby(lanes).first()]
    step = -(-len(vms) // _MOST_VM_LABELS)
    panel.set_yticks(range(0, len(vms), step), labels[::step])
    panel.invert_yaxis()
    panel.set(xlabel="Seconds; a block per task", ylabel="VM", title=title)
    return figure


def training_curves(curves: pd.DataFrame, palette: Palette) -> Figure:
    """A panel per learned policy, with a line per fit and the heuristics on the same validation episodes."""
    policies = curves.assign(fit=(curves["iteration"] == 1).cumsum()).groupby("policy", sort=False)
    figure, axes = panels(len(policies), height=2.9)
    for panel, (policy, rows) in zip(axes, policies, strict=True):
        for _, fit in rows.dropna(subset="validation_return").groupby("fit"):
            style = {"color": palette[policy]["color"], "linewidth": 0.9, "label": policy}
            panel.plot(fit["iteration"], -fit["validation_return"], **style)
        for column, returns in rows.filter(like="validation_return:").items():
            heuristic = column.partition(":")[2]
            for level in returns.dropna().unique():
                panel.axhline(-level, color=palette[heuristic]["color"], linestyle="--", label=heuristic)
        panel.set(xlabel="Iteration", ylabel="Minus the validation return", title=policy)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if (rows["validation_return"].dropna() < 0).all():
            _log_scale(panel)
    add_legend(figure, axes)
    return figure


def _log_scale(panel: Axes) -> None:
    """With plain numbers, since the report's style leaves mathematical text unparsed."""
    panel.set_yscale("log")
    panel.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    panel.yaxis.set_major_formatter("{x:,.7g}")
    panel.yaxis.set_minor_formatter(NullFormatter())
