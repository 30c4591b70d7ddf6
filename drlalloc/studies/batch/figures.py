"""The batch study's figures."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from drlalloc.report.figures import (
    Palette,
    add_legend,
    draw_bars,
    draw_grouped_bars,
    draw_lines,
    log_scale,
    panels,
)
from drlalloc.report.results import select
from drlalloc.report.training import draw_training

AXES = {"tasks": "Number of tasks", "load": "Average cluster load (%)"}
PAPER_NAMES = {
    "gaaco": "GAACO",
    "aco": "ACO",
    "sa": "SA",
    "deeprm": "DeepRM",
    "deeprm-untrained": "DeepRM-untrained",
    "sjf": "SJF",
    "packer": "Packer",
    "tetris": "Tetris",
    "tvw-rl": "TVW-RL",
    "tvw-rl-untrained": "TVW-RL-untrained",
    "tvw-rl-ku0": "TVW-RL, Ku = 0",
    "tvw-rl-ku0-untrained": "TVW-RL, Ku = 0-untrained",
}
_FACTORS = {"withheld": 100, "utilisation": 100, "return": 0.001}
_LOGARITHMIC = ("slowdown", "slowdown:long")
_MOST_VM_LABELS = 40
MOST_BAR_GROUPS = 4


def paper_name(policy: str) -> str:
    return PAPER_NAMES.get(policy, policy)


def with_paper_names(table: pd.DataFrame) -> pd.DataFrame:
    """A user's policy that is already called "SJF" must not be merged with ours."""
    taken = set(table["policy"])
    return table.replace({"policy": {own: name for own, name in PAPER_NAMES.items() if name not in taken}})


def metric_panels(
    summary: pd.DataFrame,
    x: str,
    metrics: Mapping[str, str],
    title: str,
    palette: Palette,
    zero: str | None = None,
) -> Figure:
    """A panel per metric: lines against `x`, or bars where it has few values. Changes are against `zero`."""
    figure, axes = panels(len(metrics), columns=2 if len(metrics) == 4 else 3, height=3.1)
    summary, varies = with_paper_names(summary), summary[x].nunique() > 1
    as_groups = summary[x].nunique() <= MOST_BAR_GROUPS and not zero
    for panel, (metric, label) in zip(axes, metrics.items(), strict=True):
        rows, factor = select(summary, metric=metric), 1 if zero else _FACTORS.get(metric, 1)
        if not varies:
            draw_bars(panel, rows, palette, factor)
            panel.set_xlabel(label)
            continue
        (draw_grouped_bars if as_groups else draw_lines)(panel, rows, x, palette, factor)
        panel.set(xlabel=AXES[x], ylabel=label)
        if zero:
            name = paper_name(zero)
            panel.axhline(0, color=palette[name]["color"], label=name, zorder=1)
        elif metric in _LOGARITHMIC and len(rows) and not as_groups:
            log_scale(panel)
    figure.suptitle(title)
    if varies:
        add_legend(figure, axes)
    return figure


def gaps_to_exact(gaps: pd.DataFrame, title: str, palette: Palette) -> Figure:
    """A point per run, from a column of gaps per policy."""
    figure, (panel,) = panels(height=0.6 + 0.5 * gaps.shape[1])
    spread = np.linspace(-0.3, 0.3, len(gaps) + 2)[1:-1]
    for place, policy in enumerate(gaps):
        panel.plot(100 * gaps[policy], place + spread, linestyle="", alpha=0.7, **palette[paper_name(policy)])
    panel.set_yticks(range(gaps.shape[1]), list(map(paper_name, gaps)))
    panel.invert_yaxis()
    panel.set(xlabel="Time above the shortest possible, %; a point per run", title=title)
    return figure


def assignment(placements: pd.DataFrame, title: str, palette: Palette) -> Figure:
    """One policy's tasks, end to end on each VM that has any."""
    vms, lanes = np.unique(placements["vm"], return_inverse=True)
    figure, (panel,) = panels(height=1 + 0.22 * min(len(vms), _MOST_VM_LABELS))
    starts = placements.groupby("vm")["seconds"].cumsum() - placements["seconds"]
    colour = palette[paper_name(placements["policy"].iloc[0])]["color"]
    panel.barh(lanes, placements["seconds"], left=starts, color=colour, edgecolor="white", linewidth=0.6)
    names = placements.get("vm_name", placements["vm"]).fillna(placements["vm"].astype(str))
    labels = [str(name)[:40] for name in names.groupby(lanes).first()]
    step = -(-len(vms) // _MOST_VM_LABELS)
    panel.set_yticks(range(0, len(vms), step), labels[::step])
    panel.invert_yaxis()
    panel.set(xlabel="Seconds; a block per task", ylabel="VM", title=title)
    return figure


def training_curves(curves: pd.DataFrame, palette: Palette) -> Figure:
    """A panel per learned policy, with the heuristics on the same validation episodes."""
    policies = curves.groupby("policy", sort=False)
    figure, axes = panels(len(policies), height=2.9)
    for panel, (policy, rows) in zip(axes, policies, strict=True):
        levels = rows.filter(like="validation_return:").mean().dropna()
        references = {column.partition(":")[2]: level for column, level in levels.items()}
        draw_training(
            panel, rows, "validation_return", palette, factor=-1, references=references, label=paper_name
        )
        panel.set(xlabel="Iteration", ylabel="Penalty per validation episode", title=paper_name(policy))
        if (rows["validation_return"].dropna() < 0).all():
            log_scale(panel)
    add_legend(figure, axes)
    return figure
