"""The jobs of one run: a replay, or Poisson arrivals drawn from a source."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from drlalloc.messages import InputError
from drlalloc.studies.placement.settings import MAX_JOBS
from drlalloc.studies.placement.workloads import Source

COUNTED_JOBS = 10_000
_MIN_WARMUP = 2000
_MAX_DERIVED_WARMUP = 500_000
_STEADY_SHARE = 0.99
_MEAN_GAP = 1e6  # ticks between generated arrivals
_MAX_TICKS = 4 * 10**18


@dataclass(frozen=True)
class Stream:
    arrival: np.ndarray  # [jobs] int64 ticks, rising
    duration: np.ndarray  # [jobs] int64 ticks
    kind: np.ndarray  # [jobs] index into the source's sizes
    job: np.ndarray  # [jobs] index into the source's jobs
    warmup: int  # this many jobs at the start are not counted


def replay(source: Source, scale: float = 1, warmup: int = 0, jobs: int | None = None) -> Stream:
    """The jobs as recorded. Stretching durations by `scale` is the same as compressing arrivals, and exact."""
    assert source.arrival is not None and source.duration is not None
    taken = slice(None if jobs is None else warmup + jobs)
    arrival, duration = source.arrival[taken], source.duration[taken]
    ratio = Fraction(repr(float(scale)))
    if max(1, int(arrival[-1])) * ratio.denominator + max(1, int(duration.max())) * ratio.numerator < 2**63:
        arrival, duration = arrival * ratio.denominator, duration * ratio.numerator
    else:
        shrink = _MAX_TICKS / max(float(arrival[-1]), float(duration.max()) * scale, 1)
        arrival, duration = (
            (arrival * shrink).astype(np.int64),
            (duration * (scale * shrink)).astype(np.int64),
        )
    return Stream(arrival, duration, source.kind[taken], np.arange(len(arrival)), warmup)


class Arrivals:
    """Draws whole jobs (size with duration) at random and gives them Poisson arrivals."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._relative = source.relative_duration
        self._work_so_far = np.cumsum(self._relative)

    def draw(
        self,
        random: np.random.Generator,
        erlangs: float,
        warmup: int,
        jobs: int,
        *,
        empty_start: bool = False,
    ) -> Stream:
        count = warmup + jobs
        arrival = np.cumsum(random.standard_exponential(count) * _MEAN_GAP).astype(np.int64)
        job = random.integers(len(self._relative), size=count)
        if self._source.duration is None:
            life = random.standard_exponential(count)
        else:
            life = self._relative[job]
            if not empty_start:
                # In steady state the running jobs are drawn in proportion to their duration, and are part done.
                marks = random.random(random.poisson(erlangs)) * self._work_so_far[-1]
                running = np.searchsorted(self._work_so_far, marks)
                life = np.concatenate([self._relative[running] * random.random(len(running)), life])
                arrival = np.concatenate([np.zeros(len(running), np.int64), arrival])
                job, warmup = np.concatenate([running, job]), warmup + len(running)
        duration = np.minimum(life * (erlangs * _MEAN_GAP), _MAX_TICKS).astype(np.int64)
        return Stream(arrival, duration, self._source.kind[job], job, warmup)


def run_length(source: Source, erlangs: float, warmup: int | None, jobs: int | None) -> tuple[int, int]:
    """Warm-up and counted arrivals for a steady-state run, where the user has not set them."""
    needed = min(_MAX_DERIVED_WARMUP, math.ceil(erlangs * _settling_time(source)))
    if warmup is None:
        warmup = max(_MIN_WARMUP, math.ceil(10 * erlangs), needed)
    jobs = jobs or max(COUNTED_JOBS, needed)
    if warmup + jobs > MAX_JOBS or erlangs > MAX_JOBS:
        raise InputError(
            f"A run at {erlangs:g} Erlangs would have {warmup + jobs:,} jobs with its warm-up; "
            f"the limit is {MAX_JOBS:,}. Lower --jobs, --warmup or --load."
        )
    return warmup, jobs


def _settling_time(source: Source) -> float:
    """How many mean durations an empty, unlimited cluster takes to hold 99% of its steady load."""
    if source.duration is None:
        return -math.log(1 - _STEADY_SHARE)
    lives = np.sort(source.relative_duration)
    held = (np.cumsum(lives) + lives * np.arange(len(lives))[::-1]) / len(lives)
    return float(np.interp(_STEADY_SHARE, held, lives))


def recorded_erlangs(source: Source) -> float:
    """The offered load of a file: its total duration over the time that its arrivals span."""
    assert source.arrival is not None and source.duration is not None
    return float(source.duration.sum(dtype=float) / source.arrival[-1]) if source.arrival[-1] else math.nan
