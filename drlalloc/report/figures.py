"""One plot style for every study: colour-blind safe, with one colour and marker per policy."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette without its yellow, then Paul Tol's muted one.
_COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255",
    "#999933", "#44AA99", "#AA4499", "#117733", "#777777", "#CC6677", "#000000", "#6699CC",
)  # fmt: skip
_MARKERS = "osD^vP<>Xph*d"

STYLE: Any = {
    "text.parse_math": False,  # users' names stay literal
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "lines.markersize": 4,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,
}


def plot_style() -> Any:
    return matplotlib.rc_context(STYLE)


class Palette:
    """Give it the study's own policies first, so that they look the same in every report."""

    def __init__(self, policies: Iterable[str]) -> None:
        self._order = list(policies)

    def __getitem__(self, policy: str) -> dict[str, Any]:
        if policy not in self._order:
            self._order.append(policy)
        index = self._order.index(policy)
        return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def panels(count: int = 1, columns: int = 3, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(max(6.4, 4.6 * columns), height * rows + 0.5), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def draw_lines(axes: Axes, summary: pd.DataFrame, x: str, palette: Palette, factor: float = 1.0) -> None:
    """A line per policy through summary rows, with the intervals as error bars."""
    for policy, rows in summary.groupby("policy", sort=False):
        rows = rows.sort_values(x)
        error = _error(rows, factor)
        axes.errorbar(rows[x], rows["mean"] * factor, error, capsize=2, label=policy, **palette[policy])


def draw_bars(axes: Axes, summary: pd.DataFrame, palette: Palette, factor: float = 1.0) -> None:
    """A horizontal bar per summary row, named by its policy."""
    colours = [palette[policy]["color"] for policy in summary["policy"]]
    places = np.arange(len(summary))
    axes.barh(places, summary["mean"] * factor, xerr=_error(summary, factor), color=colours, capsize=2)
    axes.set_yticks(places, list(summary["policy"]))
    axes.invert_yaxis()


def add_legend(figure: Figure, axes: Sequence[Axes]) -> None:
    """One legend under the panels. Unlike Matplotlib's own, it keeps names that start with "_"."""
    handles: dict[str, Any] = {}
    for panel in axes:
        artists: list[Any] = [*panel.containers, *panel.lines, *panel.collections]
        for artist in artists:
            label = str(artist.get_label() or "_nolegend_")
            if not label.startswith(("_child", "_nolegend_", "_container")):
                handles.setdefault(label, artist)
    if handles:
        fitting = int(figure.get_figwidth() / (0.6 + 0.07 * max(map(len, handles))))
        columns = max(1, min(len(handles), fitting))
        legend = figure.legend(
            handles.values(), ["."] * len(handles), loc="outside lower center", ncols=columns
        )
        for text, label in zip(legend.get_texts(), handles, strict=True):
            text.set_text(label)


def _error(rows: pd.DataFrame, factor: float) -> Any:
    return ((rows["ci_high"] - rows["mean"]) * factor).fillna(0).clip(lower=0).to_numpy()
