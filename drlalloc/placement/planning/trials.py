"""A worker's part in a plan: simulate one policy on some fleets. Results are plain JSON values."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from jax import Array

from drlalloc.placement.kubernetes.tuning import with_random_ties
from drlalloc.placement.planning.catalogue import Fleet
from drlalloc.placement.planning.floors import Sizing
from drlalloc.placement.planning.problem import REPLAY, Problem
from drlalloc.placement.planning.runs import Difficulty, Run, runs_of
from drlalloc.placement.planning.service import service_by_class, total_service
from drlalloc.placement.planning.trial_runner import ClassService, Measured, PolicyProblem
from drlalloc.placement.policies.build import Runnable, build_policy, explaining_nan
from drlalloc.placement.policies.user import plan_on
from drlalloc.placement.sim.cluster import Cluster
from drlalloc.placement.sim.cluster_spec import ClusterSpec, FreeCapacity, build_cluster_spec
from drlalloc.placement.sim.compiled import CompiledPolicy
from drlalloc.placement.sim.episode import LossLimits
from drlalloc.placement.sim.metrics import Schedule, Values
from drlalloc.placement.sim.objectives import WAITS
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.placement.sim.simulation import Simulation
from drlalloc.placement.targets import METRICS, WORST_CLASS, missed
from drlalloc.runtime.cores import THREADS, map_on_cores

_FIRST_PADDED = (16, 48, 128)  # then powers of two. A loop over 32 is unrolled, and slower than one over 48.
_HARM_COVERED, _FEW_JOBS = (
    0.8,
    0.1,
)  # the jobs that drive a saving: shares of the harm, and at most of all jobs
_MOST_LIMITS = 32  # beyond so many classes, checking them at every job costs more than stopping early saves
_SLACK = 1.01  # for the rounding of a run's float32 sums


def first_failures(subject: PolicyProblem, fleets: Sequence[Fleet], runs: Sequence[int]) -> list[int | None]:
    """For each fleet, a run that it missed. The list ends with None at the first fleet that passes."""
    difficulty, failures = _simulator(subject).difficulty, list[int | None]()
    for fleet in fleets:
        played, misses = _until_decided(subject, fleet, difficulty.hardest_first(runs))
        difficulty.record({run: run in misses for run in played})
        if not subject.problem.fails(misses):
            return [*failures, None]
        failures.append(misses[-1])
    return failures


def first_failures_in_order(
    subject: PolicyProblem, fleets: Sequence[Fleet], runs: Sequence[int]
) -> list[int | None]:
    """The same verdicts, from the runs in the order given, after those that the last fleet missed."""
    order, failures = list(runs), list[int | None]()
    for fleet in fleets:
        _, misses = _until_decided(subject, fleet, order)
        if not subject.problem.fails(misses):
            return [*failures, None]
        failures.append(misses[-1])
        order = sorted(dict.fromkeys([*misses, *order]), key=lambda run: run != REPLAY)
    return failures


def _until_decided(subject: PolicyProblem, fleet: Fleet, runs: list[int]) -> tuple[list[int], list[int]]:
    """The runs that it takes to know whether the fleet passes, and those of them that it missed."""
    problem, played, misses = subject.problem, 0, list[int]()
    with explaining_nan(subject.spec.name):
        for played, (run, values) in enumerate(
            _simulator(subject).padded(fleet).each(runs, may_stop=True), 1
        ):
            if missed(problem.targets, values):
                misses.append(run)
            if problem.fails(misses) or not problem.fails([*misses, *runs[played:]]):
                break
    return runs[:played], misses


def run_values(subject: PolicyProblem, fleet: Fleet, runs: Sequence[int]) -> list[Values]:
    with explaining_nan(subject.spec.name):
        return [values for _, values in _simulator(subject).padded(fleet).each(runs)]


def worst_values(subject: PolicyProblem, fleet: Fleet, runs: Sequence[int]) -> Values:
    """Each target's worst value, leaving out as many resamples as may miss."""
    measured = dict(zip(runs, run_values(subject, fleet, runs), strict=True))
    return {
        name: subject.problem.deciding_value({run: values[name] for run, values in measured.items()})
        for name in subject.problem.targets
    }


def worst_served(subject: PolicyProblem, fleet: Fleet, runs: Sequence[int]) -> list[int]:
    """The few sizes of job that account for most of the losses and waits, the worst served first.

    A job counts by its share of all the work that was held up, and by its share of its class.
    """
    problem, trial = subject.problem, _simulator(subject).padded(fleet)
    source, members = problem.scenario.source, problem.classes.members
    held_up, work = np.zeros((2, len(source.sizes)))
    with explaining_nan(subject.spec.name):
        for schedule in map(trial.play, runs):
            stream, counted = schedule.stream, slice(schedule.stream.warmup, None)
            waits = (
                trial.simulation.meter.wait_ticks(schedule)
                if problem.scenario.queue
                else np.zeros(len(stream))
            )
            harm = np.where(schedule.placed < 0, max(1, waits.max()), waits).astype(float)[counted]
            held_up += np.bincount(stream.kind[counted], harm, len(work))
            work += np.bincount(stream.kind[counted], harm * stream.duration[counted], len(work))
    jobs = np.bincount(source.kind, minlength=len(work))
    smallest_class = np.where(members, (members @ jobs)[:, None], np.inf).min(axis=0)
    # A job that the fleet cannot hold is lost under every policy.
    measures = (
        np.array([held_up / smallest_class, work * trial.weights]) * trial.simulation.scenario.placeable
    )
    harm = (measures / np.maximum(measures.sum(axis=1, keepdims=True), 1e-300)).sum(axis=0)
    order = np.argsort(-harm / np.maximum(jobs, 1), kind="stable")
    is_needed = np.cumsum(harm[order]) - harm[order] < _HARM_COVERED * harm.sum()
    is_few = (np.cumsum(jobs[order]) <= _FEW_JOBS * jobs.sum()) | (np.arange(len(order)) == 0)
    return list(order[is_needed & is_few].tolist())


def measure(subject: PolicyProblem, fleet: Fleet, runs: Sequence[int]) -> Measured:
    """Every metric and each class's service, on the fleet as `evaluate` builds it, with no padding."""
    trial = _simulator(subject).exact(fleet)
    classes = trial.simulator.problem.classes

    def one(run: int) -> tuple[Values, list[ClassService]]:
        schedule = trial.play(run)
        return trial.values(run, schedule), service_by_class(trial.simulation, classes, schedule)

    with explaining_nan(subject.spec.name):
        # The first run compiles, so it goes alone.
        values, by_class = zip(one(runs[0]), *map_on_cores(one, runs[1:]), strict=True)
    totals = {
        name: total_service(services)
        for name, services in zip(classes.names, zip(*by_class, strict=True), strict=True)
    }
    return {"values": list(values), "classes": totals}


@dataclass(frozen=True)
class _Trial:
    """One policy on one fleet."""

    simulator: "_Simulator"
    simulation: Simulation
    policy: Runnable

    @cached_property
    def weights(self) -> np.ndarray:
        return self.simulator.problem.weights(self.simulation.scenario.cluster.capacity.sum(axis=0))

    def play(self, run: int, may_stop: bool = False) -> Schedule:
        """With `may_stop`, a run ends once it has lost more than a target allows, and the rest counts as lost."""
        simulation, drawn = self.simulation, self.simulator.run(run)
        prepared = drawn.prepared(simulation, ranked=self.policy.compiled.order is not None)
        return simulation.run_prepared(
            *self.policy, drawn.stream, prepared, self._loss_limits(drawn, may_stop)
        )

    def _loss_limits(self, run: Run, may_stop: bool) -> LossLimits | None:
        """Limits that are never reached, where the run must not stop, share the compiled code."""
        problem, stream = self.simulator.problem, run.stream
        members, targets = problem.classes.members, problem.targets
        if problem.scenario.queue or stream.warmup or len(members) > _MOST_LIMITS:
            return None
        per_job, per_time = np.zeros((2, len(self.weights) + 1, len(members) + 2), np.float32)
        if may_stop:
            work = self.weights @ run.ticks * float(stream.tick)
            # Where no job may be lost, the first uses up twice the limit.
            per_job[:-1, 2:] = members.T / np.maximum(
                _SLACK * targets["blocking:class"] * run.jobs_by_class, 0.5
            )
            per_job[:-1, 1] = 1 / max(_SLACK * targets.get("blocking", 1) * len(stream), 0.5)
            per_time[:-1, 0] = self.weights / (
                max(_SLACK * targets["blocking_weighted"], 1e-9) * work or np.inf
            )
        return LossLimits._make((per_job, per_time))

    def each(self, runs: Sequence[int], may_stop: bool = False) -> Iterator[tuple[int, Values]]:
        """Each run's metrics, simulated only when asked for: the first alone, then a run for each core."""
        step, targets = THREADS.get(), self.simulator.problem.targets
        for some in (runs[:1], *(runs[at : at + step] for at in range(1, len(runs), step))):
            values = map_on_cores(lambda run: self.values(run, self.play(run, may_stop), targets), some)
            yield from zip(some, values, strict=True)

    def values(self, run: int, schedule: Schedule, wanted: Collection[str] = METRICS) -> Values:
        """At least the `wanted` metrics, of those that apply."""
        problem, stream = self.simulator.problem, schedule.stream
        members, drawn = problem.classes.members, self.simulator.run(run)
        lost_jobs = stream.warmup + np.flatnonzero(schedule.placed[stream.warmup :] < 0)
        lost, lost_ticks = (
            np.bincount(stream.kind[lost_jobs], each, len(self.weights))
            for each in (None, stream.duration[lost_jobs])
        )
        values = {
            "blocking": len(lost_jobs) / (len(stream) - stream.warmup),
            "blocking_weighted": float(self.weights @ lost_ticks / (self.weights @ drawn.ticks or np.nan)),
            "blocking" + WORST_CLASS: float((members @ lost / np.maximum(drawn.jobs_by_class, 1)).max()),
        }
        if problem.scenario.queue:
            meter = self.simulation.meter
            values |= meter.overall_waits(schedule)
            if any(name + WORST_CLASS in wanted for name in WAITS):
                each = [meter.overall_waits(schedule, own) for own in members[drawn.jobs_by_class > 0]]
                values |= {name + WORST_CLASS: max(one[name] for one in each) for name in WAITS}
        return values


class _Simulator:
    """Runs one policy on any fleet. A worker keeps it between tasks, with its compiled code."""

    def __init__(self, subject: PolicyProblem) -> None:
        self._subject, (self.problem, self.run) = subject, runs_of(subject.given)
        scenario = self.problem.scenario
        self._cluster_spec = build_cluster_spec(scenario.cluster, scenario.source, scenario.mix)
        self.difficulty = Difficulty()
        self._users_code: dict[int, Runnable] = {}

    def exact(self, fleet: Fleet) -> _Trial:
        simulation = Simulation(_on(self.problem, self.problem.catalogue.cluster(fleet)))
        return _Trial(self, simulation, self._build(simulation))

    def padded(self, fleet: Fleet) -> _Trial:
        return self._sized(fleet, _padded_size(sum(fleet)) if self._ignores_padding else sum(fleet))

    def _sized(self, fleet: Fleet, size: int) -> _Trial:
        simulation = _padded_simulation(self.problem, self._cluster_spec, fleet, size)
        if self._subject.spec.code is None:
            return _Trial(self, simulation, self._build(simulation))
        if size not in self._users_code:
            self._users_code[size] = self._build(simulation)
        return _Trial(self, simulation, self._users_code[size])

    def _build(self, simulation: Simulation) -> Runnable:
        spec = self._subject.spec
        if spec.code is not None:
            spec = replace(spec, code=plan_on(spec.code.code, simulation.example()))
        built = build_policy(spec, simulation, self._subject.trained)
        if spec.config and spec.config.get("ties") == "random":
            return Runnable(_with_random_ties(built.compiled), built.params)
        return built

    @cached_property
    def _ignores_padding(self) -> bool:
        """Heuristics do. A network or a user's code may count the machines, or take a mean over them."""
        if self._subject.spec.code is None and self._subject.trained is None:
            return True
        fleet = Sizing(self.problem).fleet(1)
        alone = self._sized(fleet, sum(fleet)).play(REPLAY)
        try:
            padded = self._sized(fleet, _padded_size(sum(fleet) + 1)).play(REPLAY)
        except FloatingPointError:
            return False
        return np.array_equal(alone.placed, padded.placed)


@lru_cache(maxsize=32)
def _simulator(subject: PolicyProblem) -> _Simulator:
    return _Simulator(subject)


@lru_cache(maxsize=4)
def _with_random_ties(compiled: CompiledPolicy) -> CompiledPolicy:
    return CompiledPolicy(with_random_ties(compiled.policy), order=compiled.order)


def _on(problem: Problem, cluster: Cluster) -> Scenario:
    """The runs come from the problem. A resampled scenario would look for the file's chains again on each fleet."""
    return replace(problem.scenario, cluster=cluster, resampled=False)


def _padded_size(machines: int) -> int:
    return next((size for size in _FIRST_PADDED if size >= machines), 1 << (machines - 1).bit_length())


def _padded_simulation(problem: Problem, of_kinds: ClusterSpec, fleet: Fleet, size: int) -> Simulation:
    """The fleet, then machines with no capacity up to `size`. `of_kinds` is the catalogue's, and sets the units.

    With a few sizes only, a search compiles a policy a few times and not once for each fleet.
    """
    rows = problem.catalogue.rows(fleet)
    is_real = np.arange(size) < len(rows)
    rows = np.resize(rows, size)

    def columns(array: Array, filler: int = 0) -> Array:
        return np.where(is_real, array[:, rows], np.asarray(filler, array.dtype))  # type: ignore[return-value]

    def optional(array: Array | None) -> Array | None:
        return None if array is None else columns(array)

    # With -1 units free not even a job that asks for nothing fits. A remainder of 1 shows policies 0.
    cluster_spec = replace(
        of_kinds,
        empty=FreeCapacity(columns(of_kinds.empty.free, -1), optional(of_kinds.empty.devices)),
        remainder=columns(of_kinds.remainder, 1),
        share_of_unit=columns(of_kinds.share_of_unit),
        capacity=columns(of_kinds.capacity),
        allowed=optional(of_kinds.allowed),
        sizes_allowed=optional(of_kinds.sizes_allowed),
    )
    cluster = problem.catalogue.kinds.take(rows)
    cluster = replace(cluster, capacity=cluster.capacity * is_real[:, None])
    return Simulation(_on(problem, cluster), cluster_spec)
