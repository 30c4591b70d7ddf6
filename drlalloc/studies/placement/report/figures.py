"""The figures of the placement report."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from drlalloc.report.figures import Palette, add_legend, draw_bars, draw_lines, panels
from drlalloc.report.results import select
from drlalloc.studies.placement.policies.catalogue import POLICIES
from drlalloc.studies.placement.report.series import MARKED_DCS, Series

_COLUMNS = 2
_LABELS = {"min-diff": "min-diff (reconstruction)"}
_BY_SIZE = "blocking:"


def label(policy: str) -> str:
    return _LABELS.get(policy, policy)


def palette_for(policies: Sequence[str]) -> Palette:
    return Palette(map(label, dict.fromkeys([*POLICIES, *policies])))


def _labelled(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(policy=rows["policy"].map(label))


def metric_figure(
    series: Sequence[Series], metric: str, axis_label: str, palette: Palette, paired: bool = False
) -> Figure:
    """With `paired`, each policy's difference from the baseline."""
    figure, axes = panels(len(series), _COLUMNS)
    factor = 100 if metric.startswith("blocking") else 1
    for panel, one in zip(axes, series, strict=True):
        rows = _labelled(one.metric(metric))
        if paired:
            rows = rows.assign(mean=rows["diff"], ci_high=rows["diff_high"])
        if len(one.points) == 1:
            draw_bars(panel, rows, palette, factor)
            panel.set(title=f"{one.title}, {one.name(one.points[0])}", xlabel=axis_label)
            continue
        draw_lines(panel, rows, one.x, palette, factor)
        panel.set(title=one.title, xlabel=one.axis_label, ylabel=axis_label)
        if metric == "blocking" and not paired and len(one.bound):
            panel.plot(one.bound.index, one.bound * factor, "k--", linewidth=1, label="lower bound")
        if one.x == "dcs":
            _mark_counts(panel, one.points)
    add_legend(figure, axes)
    return figure


def _mark_counts(panel: Axes, counts: Sequence[float]) -> None:
    if (counts[0], counts[-1]) != (MARKED_DCS[0], MARKED_DCS[-1]):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        return
    panel.set_xticks(MARKED_DCS)
    for count in MARKED_DCS:
        panel.axvline(count, color="grey", linestyle=":", linewidth=1, zorder=0)


def training_figure(curves: pd.DataFrame, metric: str, axis_label: str, palette: Palette) -> Figure:
    """A row of panels per workload and reading. The line is the mean of the seeds and the band their range."""
    groups = curves[curves[metric].notna()].groupby(["workload", "reading"], sort=False)
    figure, axes = panels(2 * groups.ngroups, 2, 3.0)
    for at, ((workload, reading), rows) in enumerate(groups):
        for panel, x in zip(axes[2 * at :], ("iteration", "decisions"), strict=False):
            for policy, own in rows.groupby("policy", sort=False):
                values, colour = own.groupby(x)[metric], palette[policy]["color"]
                mean = values.mean()
                panel.plot(mean.index, mean, color=colour, label=policy)
                panel.fill_between(
                    mean.index, values.min(), values.max(), color=colour, alpha=0.2, linewidth=0
                )
            title = workload + f", {reading}" * (reading != "default")
            x_label = "Iterations" if x == "iteration" else "Simulated decisions"
            panel.set(title=title, xlabel=x_label, ylabel=axis_label)
        axes[2 * at + 1].set_xscale("log")
        axes[2 * at + 1].xaxis.set_major_formatter(lambda value, _: f"{value:,.0f}")
        axes[2 * at + 1].xaxis.set_minor_formatter(lambda value, _: "")
    add_legend(figure, axes)
    return figure


def middle_point(series: Series) -> float:
    return series.points[(len(series.points) - 1) // 2]


def blocking_by_size(series: Series) -> pd.DataFrame:
    """Policies by job classes, at the middle point."""
    rows = select(series.summary, **{series.x: middle_point(series)})
    rows = rows[rows["metric"].str.startswith(_BY_SIZE)]
    table = rows.pivot_table("mean", "policy", "metric", sort=False)
    return table.rename(index=label, columns=lambda name: name.removeprefix(_BY_SIZE))


def size_figure(series: Sequence[Series]) -> Figure:
    height = 1.6 + 0.25 * max(len(one.policies) for one in series)
    figure, axes = panels(len(series), _COLUMNS, height)
    figure.set_figwidth(figure.get_figwidth() * 1.15)
    for panel, one in zip(axes, series, strict=True):
        table = 100 * blocking_by_size(one)
        panel.imshow(table, cmap="Oranges", vmin=0, vmax=100, aspect="auto")
        for (row, column), percent in np.ndenumerate(table.to_numpy()):
            text = "" if np.isnan(percent) else f"{percent:.0f}" if percent >= 9.5 else f"{percent:.1f}"
            panel.text(
                column, row, text, ha="center", va="center", color="white" if percent > 60 else "black"
            )
        panel.set_xticks(range(table.shape[1]), table.columns, rotation=40, ha="right")
        panel.set_yticks(range(len(table)), table.index)
        panel.set_title(f"Blocked (%): {one.title}, {one.name(middle_point(one))}")
        panel.grid(False)
    return figure


def trade_off_figure(series: Sequence[Series], palette: Palette) -> Figure:
    figure, axes = panels(len(series), _COLUMNS, 4.0)
    for panel, one in zip(axes, series, strict=True):
        rows = _labelled(select(one.summary, **{one.x: middle_point(one)}))
        rows = rows.assign(error=(rows["ci_high"] - rows["mean"]).fillna(0))
        pairs = select(rows, metric="blocking").merge(select(rows, metric="blocking_weighted"), on="policy")
        for pair in pairs.itertuples():
            values = 100 * np.array([pair.mean_x, pair.mean_y, pair.error_y, pair.error_x])
            panel.errorbar(*values, label=pair.policy, linestyle="", markersize=6, **palette[pair.policy])
        title = f"{one.title}, {one.name(middle_point(one))}"
        panel.set(title=title, xlabel="Jobs blocked (%)", ylabel="Work blocked (%)")
    add_legend(figure, axes)
    return figure
