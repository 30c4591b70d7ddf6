"""Job files: arrival, duration and a column per resource."""

import csv
import gzip
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from drlalloc.files import atomic_file, escape_cell
from drlalloc.messages import InputError, suggestion
from drlalloc.traces.table import read_table
from drlalloc.traces.times import read_times, ticks_text, to_ticks

TIME_COLUMNS = ("arrival", "duration")


@dataclass(frozen=True)
class Jobs:
    """Jobs in the order of their file."""

    arrival: np.ndarray  # [jobs] int64 ticks
    duration: np.ndarray  # [jobs] int64 ticks
    places: int  # a tick is 10^-places of the file's unit of time
    resources: tuple[str, ...]
    demand: np.ndarray  # [jobs, resources] float64, in the user's units

    def __len__(self) -> int:
        return len(self.arrival)

    def take(self, rows: np.ndarray) -> "Jobs":
        return replace(
            self, arrival=self.arrival[rows], duration=self.duration[rows], demand=self.demand[rows]
        )


def concatenate(pieces: Sequence[Jobs]) -> Jobs:
    arrays = {name: np.concatenate([getattr(p, name) for p in pieces]) for name in (*TIME_COLUMNS, "demand")}
    return Jobs(places=pieces[0].places, resources=pieces[0].resources, **arrays)


def read_jobs(path: Path, resources: Sequence[str] | None = None) -> Jobs:
    """Without `resources`, every other numeric column is taken for one."""
    table = read_table(path, TIME_COLUMNS)
    if resources is None:
        others = [name for name in table.columns if name not in (*TIME_COLUMNS, "segment")]
        resources = [name for name in others if table.has_numbers(name)]
    for name in resources:
        if name not in table.columns:
            raise InputError(
                f"{path} has no column for the cluster's resource '{name}'. Add it, or name the cluster's "
                f"resources with --capacity, --cluster or --resources. {suggestion(name, table.columns)}"
            )
    (arrival, duration), places = to_ticks(
        [read_times(table, "arrival", dates=True), read_times(table, "duration", dates=False)]
    )
    demand = np.array([table.numbers(name) for name in resources]).reshape(len(resources), len(table)).T
    table.note_unused([*TIME_COLUMNS, "segment", *resources])
    return Jobs(arrival, duration, places, tuple(resources), np.ascontiguousarray(demand))


def write_jobs(path: Path, pieces: Iterable[tuple[Jobs, Mapping[str, np.ndarray]]]) -> None:
    """Write jobs and any further columns a piece at a time, compressed if the name ends in .gz."""
    with atomic_file(path) as handle:
        for index, (jobs, extra) in enumerate(pieces):
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            if index == 0:
                writer.writerow(map(escape_cell, [*TIME_COLUMNS, *jobs.resources, *extra]))
            times = [ticks_text(ticks, jobs.places) for ticks in (jobs.arrival, jobs.duration)]
            demands = [[f"{value:.15g}" for value in column] for column in jobs.demand.T.tolist()]
            writer.writerows(zip(*times, *demands, *extra.values(), strict=True))
            content = text.getvalue().encode()
            handle.write(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)
