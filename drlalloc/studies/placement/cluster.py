"""Data centers and their capacities, from settings or a cluster file."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from drlalloc.messages import InputError, suggestion
from drlalloc.studies.placement.settings import MAX_DCS, MAX_RESOURCES, PlacementSettings
from drlalloc.traces.jobs import TIME_COLUMNS
from drlalloc.traces.table import column_name, read_table

PAPER_DCS = 15
PAPER_CAPACITY = {"cpu": 64.0, "memory": 512.0, "disk": 50.0}


@dataclass(frozen=True)
class Cluster:
    name: str = field(compare=False)
    resources: tuple[str, ...]
    capacity: np.ndarray  # [dcs, resources] float64, in the user's units

    @property
    def dcs(self) -> int:
        return len(self.capacity)

    def holds(self, sizes: np.ndarray) -> np.ndarray:
        """Which of these [sizes, resources] fit some empty DC."""
        holds = np.zeros(len(sizes), bool)
        for capacity in np.unique(self.capacity, axis=0)[::-1]:
            rest = np.flatnonzero(~holds)
            holds[rest] = (sizes[rest] <= capacity).all(axis=1)
        return holds

    def largest_share(self, sizes: np.ndarray) -> np.ndarray:
        """Each size's largest share of the cluster's total capacity."""
        shares: np.ndarray = (sizes / self.capacity.sum(axis=0)).max(axis=1)
        return shares


def build_clusters(settings: PlacementSettings, counts: Sequence[int | None]) -> list[Cluster]:
    """The settings' cluster with each number of DCs; None is its own number."""
    wanted = tuple(dict.fromkeys(map(column_name, settings.resources))) if settings.resources else None
    if settings.cluster is not None:
        whole = read_cluster(Path(settings.cluster), wanted)
        return [resize(whole, count or whole.dcs) for count in counts]

    given = settings.total_capacity or settings.capacity or PAPER_CAPACITY
    for resource in wanted or ():
        if resource not in given:
            raise InputError(f"--resources: the cluster has no '{resource}'. {suggestion(resource, given)}")
    resources = _within_limit(wanted or tuple(given), "--capacity")
    name = "paper" if given == PAPER_CAPACITY and not settings.total_capacity else "custom"
    clusters = []
    for count in (count or PAPER_DCS for count in counts):
        share = count if settings.total_capacity else 1
        # Fifteen digits undo the division's rounding: 0.3 / 3 is 0.1.
        each = [float(f"{given[resource] / share:.15g}") for resource in resources]
        clusters.append(Cluster(name, resources, np.tile(each, (count, 1))))
    return clusters


def read_cluster(path: Path, resources: tuple[str, ...] | None = None) -> Cluster:
    table = read_table(path, resources or ())
    if set(TIME_COLUMNS) <= set(table.columns):
        raise InputError(f"{path} looks like a job file. Pass it as --workload; --cluster takes capacities.")
    if resources is None:
        resources = tuple(
            name for name in table.columns if name not in ("name", "count") and table.has_numbers(name)
        )
    if not resources:
        raise InputError(f"{path} has no numeric column to use as a resource. Add one, such as cpu.")
    _within_limit(resources, str(path))
    capacity = np.stack([table.numbers(name) for name in resources], axis=1)
    counts = np.ones(len(table))
    if "count" in table.columns:
        counts = table.numbers("count")
        table.refuse(counts % 1 != 0, "count", "is not a whole number. Count whole DCs.")
    table.refuse(
        (counts > 0) & ~capacity.any(axis=1), resources[0], "and the rest give no capacity. Remove the row."
    )
    if not 1 <= counts.sum() <= MAX_DCS:
        raise InputError(
            f"{path} describes {counts.sum():,.0f} DCs; the limit is 1 to {MAX_DCS:,}. Change `count`."
        )
    table.note_unused(["name", "count", *resources])
    return _checked(Cluster(path.name, resources, np.repeat(capacity, counts.astype(int), axis=0)))


def _within_limit(resources: tuple[str, ...], source: str) -> tuple[str, ...]:
    if len(resources) > MAX_RESOURCES:
        raise InputError(
            f"{source} has {len(resources)} resources; the limit is {MAX_RESOURCES}. Use --resources."
        )
    return resources


def _checked(cluster: Cluster) -> Cluster:
    for resource, total in zip(cluster.resources, cluster.capacity.sum(axis=0), strict=True):
        if total == 0:
            raise InputError(
                f"{cluster.name}: none of the {cluster.dcs} DCs has any '{resource}'. "
                "Leave it out with --resources, or use more DCs."
            )
    return cluster


def resize(cluster: Cluster, dcs: int) -> Cluster:
    """Keep the mix of kinds. Sainte-Laguë's rule never takes a DC away when the total grows."""
    if dcs == cluster.dcs:
        return cluster
    _, first, counts = np.unique(cluster.capacity, axis=0, return_index=True, return_counts=True)
    queue = [(-float(count), int(row), int(count), 0) for count, row in zip(counts, first, strict=True)]
    heapq.heapify(queue)
    rows = []
    for _ in range(dcs):
        _, row, count, taken = queue[0]
        rows.append(row)
        heapq.heapreplace(queue, (-count / (2 * taken + 3), row, count, taken + 1))
    return _checked(Cluster(cluster.name, cluster.resources, cluster.capacity[sorted(rows)]))
