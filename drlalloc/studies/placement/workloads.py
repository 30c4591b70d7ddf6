"""Workloads and their training, validation and test jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from drlalloc.experiment.study import Context
from drlalloc.files import sha256_of
from drlalloc.learn.seeds import generator_for
from drlalloc.messages import InputError, note, suggestion
from drlalloc.studies.placement.cluster import PAPER_CAPACITY
from drlalloc.studies.placement.settings import GoogleSettings, PlacementSettings
from drlalloc.traces import google
from drlalloc.traces.jobs import Jobs, concatenate, read_jobs

WORKLOADS = {
    "ec2": "nine EC2 instance types, Poisson arrivals, exponential durations",
    "google": "finished tasks of the Google 2011 trace, resampled to a load",
    "google-synthetic": "a synthetic, log-normal stand-in for the Google trace",
}

# Table II of Wei et al. (2023): cores, GiB, Gbps.
EC2_TYPES = {
    "m5.large": (2, 8, 3.5),
    "m5.2xlarge": (8, 32, 3.5),
    "m5.8xlarge": (32, 128, 5),
    "r5.large": (2, 16, 3.5),
    "r5.2xlarge": (8, 64, 3.5),
    "r5.4xlarge": (16, 128, 3.5),
    "c5.large": (2, 4, 3.5),
    "c5.2xlarge": (8, 16, 3.5),
    "c5.9xlarge": (36, 72, 7),
}

# Moments of the logarithms of cpu, memory, disk (shares of a paper DC) and duration (s) in the training jobs.
_LOG_MEAN = (-2.84, -2.96, -4.89, 6.34)
_LOG_SPREAD = (0.73, 1.07, 1.52, 1.50)
_LOG_CORRELATION = (
    (1, 0.23, -0.03, -0.05),
    (0.23, 1, 0.55, 0.5),
    (-0.03, 0.55, 1, 0.2),
    (-0.05, 0.5, 0.2, 1),
)
_LONGEST_SYNTHETIC_SECONDS = 7 * 3600  # the length of the training parts
_SYNTHETIC_JOBS = 5000

_EXACT_SIZES, _SAMPLED_SIZES = 512, 128
_FILE_SHARES = {"train": (0, 0.6), "validation": (0.6, 0.8), "test": (0.8, 1), "all": (0, 1)}


@dataclass(frozen=True)
class Source:
    """The jobs of one split, in order of arrival, to replay or to draw from."""

    family: str  # names its random streams: a built-in workload, or "file"
    split: str
    sizes: np.ndarray  # [sizes, resources] float64, each once
    kind: np.ndarray  # [jobs] index into sizes
    duration: np.ndarray | None = None  # [jobs] int64 ticks; None means exponential
    arrival: np.ndarray | None = None  # [jobs] int64 ticks
    row: np.ndarray | None = None  # [jobs] the data row in the user's file
    type_names: tuple[str, ...] = ()

    @property
    def relative_duration(self) -> np.ndarray:
        """Each job's (mean) duration as a multiple of the overall mean."""
        if self.duration is None:
            return np.ones(len(self.kind))
        if not self.duration.any():
            raise InputError(
                f"Every {self.split} job has duration 0, so there is no load. Check the durations."
            )
        relative: np.ndarray = self.duration / self.duration.mean()
        return relative


@dataclass(frozen=True)
class SizeMix:
    """Job sizes that a policy may know about, commonest first."""

    sizes: np.ndarray  # [sizes, resources]
    frequencies: np.ndarray  # [sizes]


@dataclass(frozen=True)
class Workload:
    name: str
    splits: Mapping[str, Source]
    is_file: bool = False
    data: Mapping[str, str] = field(default_factory=dict)  # SHA-256 by file name

    def source(self, split: str) -> Source:
        if split not in self.splits:
            raise InputError(
                f"{self.name} has too few jobs for a {split} split. Use --split all or a longer file."
            )
        return self.splits[split]

    def training_mix(self) -> SizeMix:
        """All training sizes or, where there are very many, an evenly spaced sample of the jobs."""
        train = self.splits["train"]
        kinds = train.kind
        if len(train.sizes) > _EXACT_SIZES:
            kinds = np.sort(kinds)[
                ((np.arange(_SAMPLED_SIZES) + 0.5) / _SAMPLED_SIZES * len(kinds)).astype(int)
            ]
        present, counts = np.unique(kinds, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return SizeMix(train.sizes[present[order]], counts[order] / counts.sum())


def load_workload(settings: PlacementSettings, resources: Sequence[str], context: Context) -> Workload:
    name = settings.workload
    if name not in WORKLOADS:
        if not Path(name).exists():
            raise InputError(
                f"--workload {name} is neither a file nor built in. {suggestion(name, WORKLOADS)}"
            )
        return file_workload(Path(name), read_jobs(Path(name), resources))
    for resource in resources:
        if resource not in PAPER_CAPACITY:
            raise InputError(
                f"The workload {name} has no '{resource}', only {', '.join(PAPER_CAPACITY)}. "
                "Use --resources, or bring a job file with --workload."
            )
    columns = [list(PAPER_CAPACITY).index(resource) for resource in resources]
    parts = settings.google.train_parts + settings.google.test_parts
    if name == "google" and context.command == "reproduce" and not google.available(context.traces, parts):
        note(
            "The Google trace was not found, so the synthetic google-synthetic stands in for it. "
            "Get the real one with `drlalloc trace fetch google2011`."
        )
        name = "google-synthetic"
    if name == "ec2":
        sizes, kinds = np.array(list(EC2_TYPES.values()))[:, columns], np.arange(len(EC2_TYPES))
        return Workload(
            name, {s: Source(name, s, sizes, kinds, type_names=tuple(EC2_TYPES)) for s in _FILE_SHARES}
        )
    if name == "google":
        pools = _google_jobs(context.traces.absolute(), settings.google)
        data = {path.name: sha256_of(path) for path in google.part_paths(context.traces, parts)}
    else:
        pools, data = {split: _synthetic_jobs(split) for split in ("train", "validation", "test")}, {}
    pools = pools | {"all": concatenate(list(pools.values()))}
    splits = {split: _source(name, split, jobs, jobs.demand[:, columns]) for split, jobs in pools.items()}
    return Workload(name, splits, data=data)


def file_workload(path: Path, jobs: Jobs) -> Workload:
    order = np.argsort(jobs.arrival, kind="stable")
    splits = {}
    for split, shares in _FILE_SHARES.items():
        start, stop = (int(np.ceil(round(share * len(jobs), 6))) for share in shares)
        if start < stop:
            taken = jobs.take(order[start:stop])
            splits[split] = _source("file", split, taken, taken.demand, order[start:stop])
    return Workload(path.name, splits, True, {path.name: sha256_of(path)})


def _source(
    family: str, split: str, jobs: Jobs, demand: np.ndarray, rows: np.ndarray | None = None
) -> Source:
    order = np.lexsort(demand.T[::-1])
    is_new = np.append(True, (np.diff(demand[order], axis=0) != 0).any(axis=1))
    kind = np.empty(len(order), np.int32)
    kind[order] = np.cumsum(is_new) - 1
    arrival = None if rows is None else jobs.arrival - jobs.arrival[0]
    return Source(family, split, demand[order[is_new]], kind, jobs.duration, arrival, rows)


@lru_cache(maxsize=1)
def _google_jobs(traces: Path, settings: GoogleSettings) -> dict[str, Jobs]:
    factors = np.array(settings.multipliers) * list(PAPER_CAPACITY.values())

    def scaled(parts: Sequence[int]) -> Jobs:
        jobs = google.load_parts(traces, parts)
        # Rounding removes the float noise of the product, which would defeat exact accounting.
        return Jobs(
            jobs.arrival, jobs.duration, jobs.places, jobs.resources, np.round(jobs.demand * factors, 10)
        )

    early = scaled(settings.train_parts)
    train, validation = np.split(np.arange(len(early)), [len(early) * 4 // 5])
    return {
        "train": early.take(train),
        "validation": early.take(validation),
        "test": scaled(settings.test_parts),
    }


def _synthetic_jobs(split: str) -> Jobs:
    noise = generator_for("google-synthetic", split).standard_normal((_SYNTHETIC_JOBS, len(_LOG_MEAN)))
    drawn = np.exp(noise @ np.linalg.cholesky(_LOG_CORRELATION).T * _LOG_SPREAD + _LOG_MEAN)
    demand = np.round(np.minimum(drawn[:, :3], 1) * list(PAPER_CAPACITY.values()), 2)
    duration = np.ceil(np.minimum(drawn[:, 3], _LONGEST_SYNTHETIC_SECONDS)).astype(np.int64)
    return Jobs(np.zeros_like(duration), duration, 0, google.RESOURCES, demand)
