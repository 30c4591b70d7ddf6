"""A scenario made ready to run policies on."""

from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drlalloc.messages import InputError
from drlalloc.placement.sim import clock, ranking, slots
from drlalloc.placement.sim.cluster_spec import ClusterSpec, build_cluster_spec
from drlalloc.placement.sim.compiled import CompiledPolicy, Played
from drlalloc.placement.sim.episode import Episode, EpisodeMaker, LossLimits
from drlalloc.placement.sim.metrics import Meter, Schedule
from drlalloc.placement.sim.observation import Observation
from drlalloc.placement.sim.orders import WaitingJobs
from drlalloc.placement.sim.policy import Params
from drlalloc.placement.sim.position import first_position, observe
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.placement.sim.streams import MAX_TICKS, Events, Stream, order_events
from drlalloc.placement.sim.waiting import NO_JOB
from drlalloc.runtime.arrays import on_device
from drlalloc.runtime.cores import run_jax_inline
from drlalloc.runtime.seeds import key_for
from drlalloc.runtime.sharing import shareable


class Prepared(NamedTuple):
    episode: Episode
    events: Events | None  # without a queue


class Simulation:
    def __init__(self, scenario: Scenario, cluster_spec: ClusterSpec | None = None) -> None:
        """A `cluster_spec` of NumPy arrays may replace the one that the scenario would give."""
        self.scenario = scenario
        self._on_host = on_host = cluster_spec or build_cluster_spec(
            scenario.cluster, scenario.source, scenario.mix
        )
        self.episodes = EpisodeMaker(scenario, on_host)

    # These two are built on first use, because that starts JAX.

    @cached_property
    def cluster_spec(self) -> ClusterSpec:
        run_jax_inline()
        with jax.ensure_compile_time_eval():
            cluster_spec: ClusterSpec = on_device(self._on_host)
        return cluster_spec

    @cached_property
    def meter(self) -> Meter:
        return Meter(self.scenario, self._on_host)

    def key(self, run: int) -> np.ndarray:
        return key_for(self.scenario.seed, "policy", run)

    def example(self) -> Observation:
        """The first job of the source, offered to the empty cluster."""
        obs: Observation = _first_observation(self.cluster_spec, self._first_job())
        return obs

    def example_queue(self) -> WaitingJobs:
        """The first job of the source, as an order sees it. The scenario must have a queue."""
        jobs: WaitingJobs = _first_queue(self.cluster_spec, self._first_job(ranked=True))
        return jobs

    def _first_job(self, ranked: bool = False) -> Episode:
        one = np.zeros(1, np.int64)
        return self.episodes.make(
            Stream(one, one, self.scenario.source.kind[:1], one, 0), self.key(0), ranked=ranked
        )

    def prepare(
        self, stream: Stream, key: np.ndarray, length: int | None = None, ranked: bool = False
    ) -> Prepared:
        """`ranked` is for a compiled policy that has an order."""
        events = None if self.scenario.queue else order_events(stream)
        return Prepared(self.episodes.make(stream, key, length=length, events=events, ranked=ranked), events)

    @shareable
    def _prepare_run(self, stream: Stream, run: int, ranked: bool) -> Prepared:
        return self.prepare(stream, self.key(run), ranked=ranked)

    def run(self, compiled: CompiledPolicy, params: Params, stream: Stream, run: int = 0) -> Schedule:
        """Raises FloatingPointError if a checked policy gave NaN."""
        return self.run_prepared(
            compiled, params, stream, self._prepare_run(stream, run, compiled.order is not None)
        )

    def run_prepared(
        self,
        compiled: CompiledPolicy,
        params: Params,
        stream: Stream,
        prepared: Prepared,
        loss_limits: LossLimits | None = None,
    ) -> Schedule:
        """If the run stops at one of `loss_limits`, the jobs that were not offered count as blocked."""
        played = compiled.play(self.cluster_spec, params, prepared.episode._replace(loss_limits=loss_limits))
        return self.schedule(stream, prepared.events, played)

    def schedule(self, stream: Stream, events: Events | None, played: Played) -> Schedule:
        if np.asarray(played.gave_nan):
            raise FloatingPointError
        if np.asarray(played.order_gave_nan):
            raise InputError(
                "The order gave NaN for a waiting job. Guard divisions and logarithms, as in "
                "jnp.where(x > 0, y / x, 0): a limit, a wait and a user's history can all be 0."
            )
        table, rows = np.asarray(played.placed), self.episodes.rows_of(stream)
        placed, span, machines, start = table[: len(stream)], None, None, None
        if rows is not None:
            table = table[: rows.sum()]
            placed = table[np.cumsum(rows) - rows]
            span, machines = np.where(placed < 0, 0, rows), table[table >= 0]
        if played.start is not None:
            started = np.minimum(clock.join(np.asarray(played.start)[: len(stream)]), MAX_TICKS)
            start = np.where(placed < 0, stream.arrival, np.maximum(started, stream.arrival))
        return Schedule(stream, placed, start, events, span, machines)


@shareable
def simulation_of(scenario: Scenario) -> Simulation:
    return Simulation(scenario)


@jax.jit
def _first_observation(cluster_spec: ClusterSpec, episode: Episode) -> Observation:
    return observe(cluster_spec, episode, first_position(cluster_spec, episode))


@jax.jit
def _first_queue(cluster_spec: ClusterSpec, episode: Episode) -> WaitingJobs:
    jobs = jnp.full(slots.BLOCK, NO_JOB).at[0].set(0)
    histories = ranking.no_histories(ranking.ranking_of(episode))
    return ranking.describe(
        cluster_spec, episode, cluster_spec.empty, histories, jnp.zeros(2, jnp.uint32), jobs
    )
