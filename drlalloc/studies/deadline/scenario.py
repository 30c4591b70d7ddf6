"""Turns the settings `cluster`, `workload` and `gap` into clusters and jobs, with their labels."""

from dataclasses import dataclass, field
from pathlib import Path

from drlalloc.files import sha256_of
from drlalloc.messages import InputError, suggestion

from .files import read_clusters, read_jobs
from .model import DEFAULT_CLUSTERS, Clusters, Ints, Jobs
from .workloads import LARGEST_REQUEST, PATTERNS, Synthetic


@dataclass(frozen=True)
class Scenario:
    clusters: Clusters
    cluster_name: str
    workload: Synthetic | Jobs
    workload_name: str
    file_rows: Ints | None = None
    workload_hash: str | None = None
    data: dict[str, str] = field(default_factory=dict)  # the name and SHA-256 of each file

    @property
    def gap(self) -> int | None:
        return self.workload.gap if isinstance(self.workload, Synthetic) else None

    @property
    def description(self) -> str:
        return (
            f"synthetic {self.workload_name} arrivals with gap {self.gap}" if self.gap else self.workload_name
        )


def load_scenarios(cluster: str | None, workload: str, gaps: tuple[int, ...]) -> list[Scenario]:
    """One scenario for each gap, or the one of a job file."""
    clusters, name, data = DEFAULT_CLUSTERS, "default", {}
    if cluster is not None:
        clusters, name = read_clusters(Path(cluster)), Path(cluster).name
        data[name] = sha256_of(Path(cluster))

    if workload in PATTERNS:
        if max(clusters.maximum) < LARGEST_REQUEST:
            raise InputError(
                f"{cluster}: synthetic jobs need up to {LARGEST_REQUEST} executors; no cluster has so many. "
                "Give a job file with --workload."
            )
        return [
            Scenario(clusters, name, Synthetic(workload, gap), workload, data=data)
            for gap in dict.fromkeys(gaps)
        ]

    path = Path(workload)
    if not path.is_file():
        raise InputError(
            f"The workload '{workload}' is neither a file nor built in. {suggestion(workload, PATTERNS)}"
        )
    jobs, rows = read_jobs(path, clusters)
    digest = sha256_of(path)
    return [Scenario(clusters, name, jobs, path.name, rows, digest, data | {path.name: digest})]
