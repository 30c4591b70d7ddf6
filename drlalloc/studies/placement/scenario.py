"""One point of an experiment, as plain values that a worker can run."""

from dataclasses import dataclass

import numpy as np

from drlalloc.studies.placement.cluster import Cluster
from drlalloc.studies.placement.workloads import SizeMix, Source

# Upper ends of the size classes, in percent of the largest DC.
_CLASS_ENDS = (1, 5, 10, 25, 50, 100)


@dataclass(frozen=True)
class Scenario:
    cluster: Cluster
    source: Source
    mix: SizeMix
    seed: int
    runs: int
    warmup: int
    jobs: int | None  # None replays to the end
    erlangs: float | None  # None replays the source
    scale: float = 1.0

    def size_classes(self) -> tuple[tuple[str, ...], np.ndarray]:
        """Names of job types or size classes, and the class of each size."""
        if self.source.type_names:
            return self.source.type_names, np.arange(len(self.source.type_names))
        percent = 100 * (self.source.sizes / self.cluster.capacity.max(axis=0)).max(axis=1)
        names = [f"size {low}-{high}%" for low, high in zip((0, *_CLASS_ENDS), _CLASS_ENDS, strict=False)]
        return (*names, "size over 100%"), np.searchsorted(_CLASS_ENDS, percent - 1e-9)
