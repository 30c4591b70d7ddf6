"""The jobs that runs are made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from drlalloc.messages import InputError


@dataclass(frozen=True)
class Source:
    """The jobs of one split, in order of arrival, to replay or to draw from."""

    family: str  # names its random streams: a built-in workload, or "file"
    split: str
    sizes: np.ndarray  # [sizes, resources] float64; each once, or once for each row of `accepts`
    kind: np.ndarray  # [jobs] index into sizes
    duration: np.ndarray | None = None  # [jobs] int64 ticks; None means exponential, with a mean of 1
    arrival: np.ndarray | None = None  # [jobs] int64 ticks
    row: np.ndarray | None = None  # [jobs] the data row in the user's file
    type_names: tuple[str, ...] = ()
    places: int = 0  # a tick is 10^-places of the workload's unit of time
    origin: int = 0  # the tick in the user's file that `arrival` counts from
    accepts: np.ndarray | None = None  # [sizes, matched columns] text, with | between values
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)  # [jobs] int32 codes that policies see
    censored: np.ndarray | None = None  # [jobs] still running when the trace ended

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
    accepts: np.ndarray | None = None  # as in Source
