"""A policy compiled together with the simulator: whole runs in one call, for one set of weights or many."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxprs_in_params
from jax.typing import ArrayLike

from drlalloc.placement.sim import rescoring, rules, stepping
from drlalloc.placement.sim.batch_queue import BatchQueue
from drlalloc.placement.sim.cluster_spec import ClusterSpec
from drlalloc.placement.sim.episode import Episode
from drlalloc.placement.sim.observation import Observation
from drlalloc.placement.sim.orders import RULES, Order, PairParams
from drlalloc.placement.sim.policy import Params, Policy
from drlalloc.placement.sim.position import Position, observe
from drlalloc.placement.sim.queueing import Queue
from drlalloc.placement.sim.ranking import with_order
from drlalloc.placement.sim.rescoring import Rescoring, Scores
from drlalloc.placement.sim.rules import Choice
from drlalloc.placement.sim.stepping import Progress
from drlalloc.runtime.arrays import first, materialize, pick
from drlalloc.runtime.fusion import fused_jit

_fused = partial(fused_jit, wide_vectors=True, flat_reductions=True)


class Played(NamedTuple):
    placed: Array  # as in Position
    start: Array | None  # [jobs, 2] with a queue, as in `clock`
    gave_nan: Array
    order_gave_nan: Array


class _Run(NamedTuple):
    progress: Progress
    gave_nan: Array
    lost: Array | None  # the share of each of the episode's loss limits used so far
    scores: Scores | None  # with `Rescoring`


class CompiledPolicy:
    """With `checked`, a run also reports whether a DC that fits was scored NaN.

    Where the `order` has weights, the params that the methods take are `PairParams`.
    """

    def __init__(self, policy: Policy, checked: bool = False, order: Order | None = None) -> None:
        # A queue is in order of arrival anyway, and is faster when nothing is scored.
        self.policy, self._checked, self.order = policy, checked, None if order == RULES["fcfs"] else order
        self.play: Callable[[ClusterSpec, Params, Episode], Played] = _fused(self._play)

    def population(
        self, unflatten: Callable[[Array], Params]
    ) -> Callable[[ClusterSpec, ArrayLike, Episode], Played]:
        """Compile a run of each of [candidates, parameters] on one episode."""

        def play_all(cluster: ClusterSpec, candidates: Array, episode: Episode) -> Played:
            played: Played = lax.map(lambda each: self._play(cluster, unflatten(each), episode), candidates)
            return played

        return _fused(play_all)

    def shown(self, episode: Episode) -> Episode:
        """The episode with the labels that this policy may see."""
        return (
            episode._replace(labels={"duration": episode.duration})
            if self.policy._is_told_durations
            else episode
        )

    def choose(
        self, cluster: ClusterSpec, episode: Episode, params: Params, at: Position
    ) -> tuple[Choice, Array]:
        """The policy's choice, and whether it gave NaN. `params` are from `prepare_params`."""
        kind, obs = pick(episode.kind, at.job), observe(cluster, episode, at)

        def ask(obs: Observation) -> tuple[Choice, Array]:
            scores = self.policy.score(params, at.memory, obs).astype(jnp.float32)
            gave_nan = jnp.bool_(False)
            if self._checked:
                gave_nan = rules.has_nan(cluster, at.available, kind, scores, obs.fits)
            return rules.choose(cluster, at.available, kind, scores, obs.fits), gave_nan

        traced, (asked, _) = jax.make_jaxpr(lambda: ask(obs), return_shape=True)()
        if not _is_costly(traced, len(obs.fits)):
            return rules.choose_machines(cluster, kind, obs.fits, lambda fits: ask(replace(obs, fits=fits)))

        def ask_if_needed(fits: Array) -> tuple[Choice, Array]:
            devices = None if asked.devices is None else jnp.ones(asked.devices.shape, bool)
            # Scoring is skipped if at most this many DCs fit.
            no_choice = 1 if self.policy.never_refuses and devices is None else 0
            fits = materialize(fits.astype(jnp.int32))
            # Observing again inside the branch spares the work, and the copies, where it is not taken.
            chosen: tuple[Choice, Array] = lax.cond(
                fits.sum() > no_choice,
                lambda: ask(replace(observe(cluster, episode, at), fits=fits > 0)),
                lambda: (Choice(first(fits > 0), devices), jnp.bool_(False)),
            )
            return chosen

        return rules.choose_machines(cluster, kind, obs.fits, ask_if_needed)

    def _turn(
        self, policy: Policy, cluster: ClusterSpec, params: Params, episode: Episode, run: _Run
    ) -> _Run:
        progress, lost, scores = run.progress, run.lost, run.scores
        # A batch queue must search for its first job too. With the search first, it is compiled only once.
        if searches_first := isinstance(progress.timeline, BatchQueue):
            progress = stepping.advance(cluster, episode, policy, progress)
        job = progress.position.job
        if isinstance(policy, Rescoring) and scores is not None:
            choice, scores = policy.choose(cluster, episode, params, progress.position, scores)
            is_nan = jnp.bool_(False)
        else:
            choice, is_nan = self.choose(cluster, episode, params, progress.position)
        is_nan &= ~stepping.is_over(episode, progress)
        if episode.loss_limits is not None and lost is not None:
            per_job, per_time = (pick(table, pick(episode.kind, job)) for table in episode.loss_limits)
            lost += jnp.where(choice.first_dc < 0, per_job + per_time * pick(episode.duration, job), 0)
        obs = observe(cluster, episode, progress.position)
        progress = stepping.decide(cluster, episode, policy, progress, obs, choice)
        if not searches_first:
            progress = stepping.advance(cluster, episode, policy, progress)
        return _Run(progress, run.gave_nan | is_nan, lost, scores)

    def _play(self, cluster: ClusterSpec, params: Params, episode: Episode) -> Played:
        params, order_params = params if isinstance(params, PairParams) else (params, None)
        params, episode, limits = self.policy.prepare_params(params), self.shown(episode), episode.loss_limits
        if self.order is not None:
            episode = with_order(episode, self.order, order_params)
        policy, scores = rescoring.if_faster(self.policy, cluster, episode), None
        turn, start = (
            partial(self._turn, policy, cluster, params, episode),
            stepping.at_start(cluster, episode, policy),
        )
        if isinstance(policy, Rescoring):
            scores = policy.no_scores(cluster, episode, params, start.position)

        def goes_on(run: _Run) -> Array:
            going = ~stepping.is_over(episode, run.progress)
            return going if run.lost is None else going & (run.lost.max() <= 1)

        lost = None if limits is None else jnp.zeros_like(limits.per_job[0])
        run = _Run(start, jnp.bool_(False), lost, scores)
        if episode.timetable is None and limits is None:
            run = lax.fori_loop(0, episode.last, lambda _, run: turn(run), run)
        else:
            run = lax.while_loop(goes_on, turn, run)
        at, timeline = run.progress
        return Played(
            at.placed,
            timeline.start if isinstance(timeline, Queue | BatchQueue) else None,
            run.gave_nan,
            timeline.gave_nan if isinstance(timeline, BatchQueue) else jnp.bool_(False),
        )


# Above this many values for each DC, scoring costs more than a mispredicted branch around it.
_COSTLY = 150


def _is_costly(program: ClosedJaxpr, dcs: int) -> bool:
    return _values(program.jaxpr) > _COSTLY * dcs


def _values(jaxpr: Jaxpr) -> int:
    """How many numbers the program computes."""
    total = 0
    for equation in jaxpr.eqns:
        inner = sum(map(_values, jaxprs_in_params(equation.params)))
        total += inner or sum(math.prod(getattr(result.aval, "shape", ())) for result in equation.outvars)
    return total
