"""A run's metrics, from its stream and from where and when its jobs started."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from drlalloc.placement.sim.balance_means import BALANCE_METRICS, BalanceMeter, Means
from drlalloc.placement.sim.cluster_spec import ClusterSpec
from drlalloc.placement.sim.episode import in_ticks
from drlalloc.placement.sim.objectives import RECORDED, WAITS
from drlalloc.placement.sim.scenario import SHORTEST_DURATION, Scenario
from drlalloc.placement.sim.streams import MAX_TICKS, Events, Stream, Window, order_events
from drlalloc.runtime.sharing import shareable

Values = dict[str, float]

ALL_BALANCE_METRICS = ("mu", "mrbi", "ma", "mrbi_min", "reward")
_BASIC_WAITS = ("waited", "wait_mean", "wait_p95")


class Rows(NamedTuple):
    """A row for each machine of each job that ran, in the order of the jobs."""

    job: np.ndarray
    machine: np.ndarray
    start: np.ndarray  # int64 ticks
    end: np.ndarray


@dataclass(frozen=True)
class Schedule:
    """What became of each job of a stream."""

    stream: Stream
    placed: np.ndarray  # [jobs] the DC, or -1; the first, for a job on several
    start: np.ndarray | None = None  # [jobs] int64 ticks, with a queue; the arrival for a blocked job
    events: Events | None = None  # the stream's, if they have been sorted already
    span: np.ndarray | None = None  # [jobs] how many machines each got, if some can have several
    machines: np.ndarray | None = None  # [sum of span] those machines, job after job
    measured: Values | None = None  # the metrics that a batch has computed already

    @property
    def starts(self) -> np.ndarray:
        return self.stream.arrival if self.start is None else self.start

    @property
    def rows(self) -> Rows:
        job = np.repeat(np.arange(len(self.stream)), self.placed >= 0 if self.span is None else self.span)
        machine = self.placed[job] if self.machines is None else self.machines
        return Rows(job, machine, self.starts[job], self.starts[job] + self.stream.duration[job])

    @cached_property
    def window(self) -> Window:
        return Window.of(self.stream)

    @cached_property
    def offered(self) -> np.ndarray:
        """[jobs] for how much of the window each would run, had it started on arrival."""
        return _offered(self.stream)

    @property
    def as_run(self) -> "Schedule":
        """The same use of the cluster by jobs that arrive when they start, and take one machine each."""
        # Caching `self` would make a reference cycle, which keeps the arrays until the next collection.
        return self if self.start is None and self.span is None and self.events is not None else self._rerun

    @cached_property
    def _rerun(self) -> "Schedule":
        if self.span is not None:
            job = np.repeat(np.arange(len(self.stream)), np.maximum(self.span, 1))
            stream, placed = (
                self.stream.take(job, int(np.searchsorted(job, self.stream.warmup))),
                self.placed[job],
            )
            placed[placed >= 0] = self.machines
            return Schedule(stream, placed, None if self.start is None else self.start[job]).as_run
        if self.start is None:
            return replace(self, events=order_events(self.stream))
        order = np.argsort(self.start, kind="stable")
        order = order[: np.searchsorted(self.start[order], self.window.end, "right")]
        warmup = int(np.argmax(order >= self.stream.warmup))
        stream = replace(self.stream, arrival=self.start).take(order, warmup)
        # A last, blocked arrival keeps the events going to the window's end.
        stream = stream.take(np.append(np.arange(len(order)), 0), warmup)
        stream.arrival[-1] = self.window.end
        return Schedule(stream, np.append(self.placed[order], np.int32(-1)), None, order_events(stream))


@shareable
def _offered(stream: Stream) -> np.ndarray:
    return Window.of(stream).share_held(stream.arrival, stream.duration)


def _measured(schedule: Schedule, prefix: str) -> Values:
    return {name: value for name, value in (schedule.measured or {}).items() if name.startswith(prefix)}


def balance_metrics(extras: Collection[str]) -> tuple[str, ...]:
    return ALL_BALANCE_METRICS if "mrbi_min" in extras else BALANCE_METRICS


def wait_metrics(waits: np.ndarray, durations: np.ndarray, shortest: float = SHORTEST_DURATION) -> Values:
    """In the slowdown, no duration counts as less than `shortest`, so that tiny jobs do not dominate it."""
    p95, p99 = np.quantile(waits, [0.95, 0.99]).tolist()
    return {
        "waited": float((waits > 0).mean()),
        "wait_mean": float(waits.mean()),
        "wait_p95": p95,
        "wait_p99": p99,
        "wait_max": float(waits.max()),
        "slowdown": float(np.maximum((waits + durations) / np.maximum(durations, shortest), 1).mean()),
    }


class Meter:
    """Measures runs of one scenario. Each group of metrics is computed only if it is asked for."""

    def __init__(self, scenario: Scenario, cluster_spec: ClusterSpec) -> None:
        """`cluster_spec` holds NumPy arrays."""
        self.scenario, self._cluster_spec = scenario, cluster_spec
        self._balance = BalanceMeter(cluster_spec)
        self.balance_tables = self._balance.tables
        self.class_names, self.class_of = scenario.size_classes()
        self.largest_share = scenario.cluster.largest_share(scenario.source.total_sizes)

    def all(self, schedule: Schedule, extras: Collection[str] = ()) -> Values:
        """`extras` may name mrbi_min, machines_on and wait_details."""
        scenario, blocking = self.scenario, self.blocking(schedule)
        overall = {name: blocking.pop(name) for name in ("blocking", "blocking_weighted")}
        if scenario.fill:
            del overall["blocking_weighted"]  # nothing has a duration
            return self.allocated(schedule) | overall | blocking
        waits = {}
        if scenario.queue:
            waits = self.waits(schedule) if "wait_details" in extras else self._basic_waits(schedule)
        return {
            **overall,
            **waits,
            **(self.machines(schedule) if "machines_on" in extras else {}),
            **self.balance(schedule, balance_metrics(extras)),
            **self.utilization(schedule),
            **blocking,
        }

    def objective(self, metric: str, schedule: Schedule) -> float:
        """NaN where no job counts towards it."""
        if metric == "machines_on":
            # Blocking must not lower it, so each percent of work lost adds a percent of the whole fleet.
            lost = float(np.nan_to_num(self.blocking(schedule)["blocking_weighted"]))
            return self.machines(schedule, floor=False)[metric] + lost * self.scenario.cluster.dcs
        return float(self._group_of(metric)(schedule).get(metric, np.nan))

    def quick_objective(self, metric: str, stream: Stream, events: Events | None) -> Means | None:
        """`objective` for many runs at once. None unless this is a balance metric, with no queue or span."""
        if events is None or metric not in ALL_BALANCE_METRICS or self.scenario.source.span is not None:
            return None
        return self._balance.on(stream, events, Window.of(stream), (metric,))

    def _group_of(self, metric: str) -> Callable[[Schedule], Values]:
        if metric in WAITS:
            return self.overall_waits
        groups = {
            "blocking": self.blocking,
            "utilization": self.utilization,
            "allocated": self.allocated,
            "wait_": self.waits,
        }
        for prefix, group in groups.items():
            if metric.startswith(prefix):
                return group
        return lambda schedule: self.balance(schedule, (metric,))

    def blocking(self, schedule: Schedule) -> Values:
        if known := _measured(schedule, "blocking"):
            return {name: value for name, value in known.items() if ":" not in name or not math.isnan(value)}
        stream, counted = schedule.stream, slice(schedule.stream.warmup, None)
        cases, kinds = 2 * stream.kind[counted] + (schedule.placed[counted] < 0), len(self.class_of)
        jobs = np.bincount(cases, minlength=2 * kinds).reshape(-1, 2)
        work = self.largest_share @ np.bincount(cases, stream.duration[counted], 2 * kinds).reshape(-1, 2)
        kept, lost = (np.bincount(self.class_of, count, len(self.class_names)).tolist() for count in jobs.T)
        by_class = zip(self.class_names, kept, lost, strict=True)
        return {
            "blocking": sum(lost) / len(cases),
            "blocking_weighted": float(work[1] / (work.sum() or np.nan)),
            **{f"blocking:{name}": lost / (kept + lost) for name, kept, lost in by_class if kept + lost},
        }

    def balance(self, schedule: Schedule, names: tuple[str, ...]) -> Values:
        if schedule.measured and schedule.measured.keys() >= set(names):
            return {name: schedule.measured[name] for name in names}
        run = schedule.as_run
        assert run.events is not None
        means = self._balance.on(run.stream, run.events, schedule.window, names)(run.placed[None])
        return {name: float(values[0]) for name, values in means.items()}

    def utilization(self, schedule: Schedule) -> Values:
        if known := _measured(schedule, "utilization_"):
            return known
        cluster, sizes, stream = self.scenario.cluster, self.scenario.source.total_sizes, schedule.stream
        held = (
            schedule.offered
            if schedule.start is None
            else schedule.window.share_held(schedule.start, stream.duration)
        )
        held = held * (schedule.placed >= 0)
        used = (
            np.bincount(stream.kind, held, len(sizes))
            @ sizes
            / np.maximum(cluster.capacity.sum(axis=0), 1e-300)
        )
        return {f"utilization_{name}": share for name, share in zip(cluster.resources, used, strict=True)}

    def wait_ticks(self, schedule: Schedule) -> np.ndarray:
        """[jobs] until each started or gave up. One that never started waited until the last job ended."""
        stream, ran = schedule.stream, schedule.placed >= 0
        end = int((schedule.starts + np.minimum(stream.duration, MAX_TICKS) * ran).max())
        patient = self.scenario.patience is None
        until_giving_up = end - stream.arrival if patient else in_ticks(self.scenario.patience, stream)
        lost = until_giving_up * self.scenario.placeable[stream.kind]
        return np.asarray(np.where(ran, schedule.starts - stream.arrival, lost))

    def waits(self, schedule: Schedule) -> Values:
        """Overall and by size class. A replay of the jobs as recorded has the file's own waits beside them."""
        scenario, stream = self.scenario, schedule.stream
        counted = np.arange(len(stream)) >= stream.warmup
        values = self._by_class(stream, self.wait_ticks(schedule) * float(stream.tick), counted)
        if scenario.source.recorded_wait is not None and scenario.replays_as_recorded:
            waits = scenario.source.recorded_wait[stream.job] / 10**scenario.source.places
            recorded = self._by_class(stream, waits, counted & (waits >= 0))
            values |= {RECORDED + name: value for name, value in recorded.items()}
        return values

    def overall_waits(self, schedule: Schedule, among: np.ndarray | None = None) -> Values:
        """`among` [sizes] marks the only sizes that count."""
        stream, counted = schedule.stream, slice(schedule.stream.warmup, None)
        jobs = slice(None) if among is None else among[stream.kind[counted]]
        waits, durations = (
            ticks[counted][jobs] * float(stream.tick)
            for ticks in (self.wait_ticks(schedule), stream.duration)
        )
        return wait_metrics(waits, durations, self.scenario.shortest_duration)

    def _basic_waits(self, schedule: Schedule) -> Values:
        return {name: value for name, value in self.overall_waits(schedule).items() if name in _BASIC_WAITS}

    def _by_class(self, stream: Stream, waits: np.ndarray, counted: np.ndarray) -> Values:
        if not counted.any():
            return {}
        waits, durations = waits[counted], stream.duration[counted] * float(stream.tick)
        values = wait_metrics(waits, durations, self.scenario.shortest_duration)
        classes = self.class_of[stream.kind[counted]]
        for at in np.flatnonzero(np.bincount(classes)):
            own, name = waits[classes == at], self.class_names[at]
            values |= {f"wait_mean:{name}": float(own.mean()), f"wait_max:{name}": float(own.max())}
        return values

    def machines(self, schedule: Schedule, floor: bool = True) -> Values:
        run = schedule.as_run
        assert run.events is not None
        job, step = run.events.code >> 1, 1 - 2 * (run.events.code & 1)
        ran = run.placed[job] >= 0
        job, step, after = job[ran], step[ran], schedule.window.share_after(run.events.time[ran])
        if not len(job):
            return {"machines_on": 0.0, "machines_on_floor": 0.0}

        # With each DC's events together, a running total less its value at the DC's start counts its jobs.
        dc = run.placed[job].astype(np.uint16)
        order = np.argsort(dc, kind="stable")
        totals = np.bincount(dc, step).astype(np.int64)
        running = np.cumsum(step[order]) - (np.cumsum(totals) - totals)[dc[order]]
        switched = (running > 0).astype(float) - (running - step[order] > 0)

        on = {"machines_on": float(switched @ after[order])}
        if not floor:
            return on

        fewest = (np.cumsum(step) > 0).astype(np.int64)
        kind, resources = run.stream.kind[job], len(self._cluster_spec.resources)
        for needs, capacity in zip(
            self._cluster_spec.needs.T[:resources], self._cluster_spec.empty.free, strict=False
        ):
            largest_first = np.append(0, np.cumsum(np.sort(capacity)[::-1], dtype=np.int64))
            used = np.cumsum(np.asarray(needs)[kind] * step, dtype=np.int64)
            np.maximum(fewest, np.searchsorted(largest_first, used), out=fewest)
        return on | {"machines_on_floor": float(np.diff(fewest, prepend=0) @ after)}

    def allocated(self, schedule: Schedule) -> Values:
        return {"allocated": float(self.allocation(schedule)[1][-1])}

    def allocation(self, schedule: Schedule) -> tuple[np.ndarray, np.ndarray]:
        """After each job of a fill: what has been requested and what placed, as shares of capacity."""
        scenario = self.scenario
        asked = scenario.source.total_sizes[schedule.stream.kind, scenario.filled]
        asked = asked / scenario.cluster.capacity[:, scenario.filled].sum()
        return np.cumsum(asked), np.cumsum(asked * (schedule.placed >= 0))

    def backlog(self, schedule: Schedule) -> np.ndarray:
        """The mean number of waiting jobs in each quarter of the window."""
        stream, waits = schedule.stream, self.wait_ticks(schedule)
        edges = np.linspace(schedule.window.start, schedule.window.end, 5).astype(np.int64).tolist()
        quarters = map(Window, edges, edges[1:])
        return np.array([quarter.share_held(stream.arrival, waits).sum() for quarter in quarters])
