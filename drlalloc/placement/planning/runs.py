"""A problem's runs, which a worker draws and prepares once for all the fleets and policies that it tries."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from drlalloc.placement.planning.problem import REPLAY, Problem
from drlalloc.placement.planning.trial_runner import KnownProblem
from drlalloc.placement.sim.episode import padded_length
from drlalloc.placement.sim.simulation import Prepared, Simulation
from drlalloc.runtime.arrays import on_device

_JOBS_KEPT = 4_000_000  # in the runs of one problem that a worker remembers
_KEPT = 0.9  # of a run's record, with each new fleet


class Run:
    def __init__(self, problem: Problem, number: int) -> None:
        self.stream = stream = problem.stream(number)
        self._number, self._scenario = number, problem.scenario
        counted, sizes = slice(stream.warmup, None), len(problem.scenario.source.sizes)
        self.jobs_by_class = problem.classes.members @ np.bincount(stream.kind[counted], minlength=sizes)
        self.ticks = np.bincount(stream.kind[counted], stream.duration[counted], sizes)  # [sizes] in all
        self._on_any_fleet: Prepared | None = None

    def prepared(self, simulation: Simulation, ranked: bool) -> Prepared:
        if self._on_any_fleet is not None:
            return self._on_any_fleet
        scenario = self._scenario
        length = padded_length(max(len(self.stream), scenario.usual_longest))
        prepared = simulation.prepare(self.stream, simulation.key(max(self._number, 0)), length, ranked)
        # The tables of a queue, of spans and of spread groups depend on the fleet.
        if scenario.queue or scenario.source.span is not None or scenario.source.spread_group is not None:
            return prepared
        self._on_any_fleet = Prepared(on_device(prepared.episode), None)
        return self._on_any_fleet


@lru_cache(maxsize=4)
def runs_of(given: KnownProblem) -> tuple[Problem, Callable[[int], Run]]:
    """The first copy of this problem, with all that it has worked out, and its runs by their numbers."""
    problem = given.problem
    return problem, lru_cache(max(2, int(_JOBS_KEPT / problem.scenario.jobs_a_run)))(partial(Run, problem))


class Difficulty:
    """How often each run has made a policy's latest fleets miss. A fleet fails soonest on the hardest runs."""

    def __init__(self) -> None:
        self._counts: dict[int, np.ndarray] = {}  # misses and tries

    def record(self, has_missed: Mapping[int, bool]) -> None:
        counts = {run: _KEPT * each for run, each in self._counts.items()}
        self._counts = counts | {
            run: np.add(counts.get(run, 0), (missed, 1)) for run, missed in has_missed.items()
        }

    def hardest_first(self, runs: Sequence[int]) -> list[int]:
        """The file itself leads, since no fleet may miss it. A run that is not known counts as missed by half."""

        def place(run: int) -> tuple[bool, float]:
            misses, tries = self._counts.get(run, (0, 0))
            return run != REPLAY, -(misses + 0.25) / (tries + 0.5)

        return sorted(runs, key=place)
