"""Results cut into series: scenarios that differ in one thing only. Each is a panel of a figure."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from drlalloc.report.results import Results, select
from drlalloc.studies.placement.settings import PlacementSettings
from drlalloc.studies.placement.training.task import reading

AXIS_LABELS = {"load": "Offered load", "scale": "Arrival speed-up", "dcs": "Data centers"}
MARKED_DCS = (11, 18, 21, 26)  # the counts that the paper's Fig. 8 shows


@dataclass(frozen=True)
class Series:
    part: str
    settings: PlacementSettings
    x: str  # the column that varies; a lone scenario is a series of one point
    runs: pd.DataFrame
    summary: pd.DataFrame
    bound: pd.Series  # the lowest possible blocking by x, where the bound is valid

    @property
    def workload(self) -> str:
        return str(self.summary["workload"].iloc[0])

    @property
    def points(self) -> list[float]:
        return sorted(self.summary[self.x].unique())

    @property
    def policies(self) -> list[str]:
        return list(self.summary["policy"].unique())

    @property
    def title(self) -> str:
        first = self.summary.iloc[0]
        level = "load" if pd.notna(first["load"]) else "scale"
        fixed = level if self.x == "dcs" else "dcs"
        own = reading(self.settings)
        return f"{self.workload}, {point_name(fixed, first[fixed])}" + f", {own}" * (own != "default")

    @property
    def axis_label(self) -> str:
        in_erlangs = self.x == "load" and self.settings.erlangs_per_load == 1
        return AXIS_LABELS[self.x] + " (Erlangs)" * in_erlangs

    def metric(self, name: str) -> pd.DataFrame:
        return select(self.summary, metric=name)

    def name(self, point: float) -> str:
        return point_name(self.x, point)


def point_name(x: str, point: float) -> str:
    return f"{point:g} DCs" if x == "dcs" else f"{x} {point:g}"


def series_of(results: Results, both_ways: bool = False) -> Iterator[Series]:
    """Where loads and DCs both vary, the one with more values is the axis, unless `both_ways` is set."""
    for part, values in results.settings.items():
        own = results.part(part)
        if own.summary.empty:
            continue
        level = "load" if own.summary["load"].notna().any() else "scale"
        # A replay as recorded is scale 1.
        runs, summary = (table.fillna({"scale": 1.0}) for table in (own.runs, own.summary))
        counts = {name: summary[name].nunique() for name in (level, "dcs")}
        axes = sorted(counts, key=lambda name: -counts[name])
        bounds = own.tables.get("bound", pd.DataFrame(columns=[*counts, "blocking"]))
        for x in axes if both_ways and min(counts.values()) > 1 else axes[:1]:
            (other,) = set(counts) - {x}
            for value in sorted(summary[other].unique()):
                fixed = {other: value}
                bound = select(bounds, **fixed).set_index(x)["blocking"].sort_index()
                settings = PlacementSettings.model_validate(values)
                yield Series(part, settings, x, select(runs, **fixed), select(summary, **fixed), bound)
