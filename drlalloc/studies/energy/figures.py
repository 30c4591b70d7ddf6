"""The figures of the energy study."""

import pandas as pd
from matplotlib.figure import Figure

from drlalloc.report.figures import Palette, add_legend, draw_bars, draw_lines, panels
from drlalloc.report.results import select

# Each metric's axis label, and the factor from its stored value.
METRICS = {
    "cost": ("Energy cost (cents)", 1),
    "cost_per_task": ("Cost per accepted task (cents)", 1),
    "rejected": ("Rejected tasks (%)", 100),
    "cpu_seconds": ("Run time (CPU seconds)", 1),
}
AXES = {"servers": "Servers", "tasks": "Requests (tasks)"}


def workload_label(workload: str) -> str:
    """Only the demands of the workload google are real, and a figure may be seen without its page."""
    return "synthetic DAGs, Google demands" if workload == "google" else workload


def metric_panels(summary: pd.DataFrame, x: str | None, title: str, palette: Palette) -> Figure:
    """Each metric against servers or tasks, or as bars for a single scenario."""
    figure, axes = panels(len(METRICS), columns=2, height=2.5 if x else 1.7)
    for panel, (metric, (label, factor)) in zip(axes, METRICS.items(), strict=True):
        rows = select(summary, metric=metric)
        if x is None:
            draw_bars(panel, rows, palette, factor)
            panel.set_xlabel(label)
            panel.set_xlim(left=0)
            panel.locator_params(axis="x", nbins=5)
            continue
        draw_lines(panel, rows, x, palette, factor)
        panel.set(xlabel=AXES[x], ylabel=label)
        if summary[x].nunique() <= 8:
            panel.set_xticks(summary[x].unique())
        if metric == "cpu_seconds":
            panel.set_yscale("log")
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter("")
        else:
            panel.set_ylim(bottom=0)
    figure.suptitle(title)
    if x:
        add_legend(figure, axes)
    return figure


def convergence(curves: pd.DataFrame) -> Figure:
    """A line per training seed, and a colour per training scenario."""
    figure, axes = panels(2, height=2.8)
    palette = Palette([])
    validated = curves[curves["validation_rejected"].notna()]
    for (workload, servers, tasks), rows in validated.groupby(["workload", "servers", "tasks"], sort=False):
        name = f"{workload_label(str(workload))}, {servers:,.0f} servers, {tasks:,.0f} tasks"
        for panel, metric in zip(axes, ("cost_per_task", "rejected"), strict=True):
            label, factor = METRICS[metric]
            for _, curve in rows.groupby("train_seed"):
                values = curve[f"validation_{metric}"] * factor
                panel.plot(curve["iteration"], values, label=name, markersize=2, **palette[name])
            panel.set(xlabel="Training episodes", ylabel=label)
    add_legend(figure, axes)
    return figure
