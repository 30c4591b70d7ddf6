"""The reservation that EASY backfilling makes for the job at the head of the queue (Lifka 1995).

Only limits are used here, never true durations.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from drlalloc.placement.sim import clock, position, rules
from drlalloc.placement.sim.cluster_spec import ClusterSpec, FreeCapacity
from drlalloc.placement.sim.episode import Episode
from drlalloc.placement.sim.position import Position
from drlalloc.placement.sim.rules import Choice
from drlalloc.runtime import linked_list
from drlalloc.runtime.arrays import pick, put, run_if
from drlalloc.runtime.linked_list import Links


class ExpectedEnds(NamedTuple):
    time: Array  # [jobs, 2] start + limit, as in `clock`
    order: Links  # the running jobs by that time. The last index is never a real job.


def none_expected(jobs: int) -> ExpectedEnds:
    return ExpectedEnds(jnp.broadcast_to(clock.never(), (jobs, 2)), linked_list.empty(jobs))


def expect(ends: ExpectedEnds, job: Array, time: Array) -> ExpectedEnds:
    times = put(ends.time, job, time)
    later = lax.while_loop(
        lambda other: clock.before(pick(times, other), time),
        lambda other: pick(ends.order.later, other),
        ends.order.later[-1],
    )
    return ExpectedEnds(times, linked_list.insert_before(ends.order, job, later))


def forget(ends: ExpectedEnds, job: Array) -> ExpectedEnds:
    return ends._replace(order=linked_list.remove(ends.order, job))


class Reservation(NamedTuple):
    """The cluster as it is expected to be at the shadow time, the first at which the head would fit."""

    head: Array
    shadow: Array  # as in `clock`; never, while there is no reservation
    available: FreeCapacity
    in_group: Array | None  # [dcs] running jobs of the head's spread group


def no_reservation(cluster: ClusterSpec, episode: Episode) -> Reservation:
    in_group = None if episode.spread is None else jnp.zeros(cluster.dcs, jnp.int32)
    return Reservation(jnp.int32(0), clock.never(), cluster.empty, in_group)


def reserve(
    cluster: ClusterSpec, episode: Episode, at: Position, ends: ExpectedEnds, head: Array, now: Array
) -> Reservation:
    """Let running jobs end in their expected order until `head` fits. One past its limit ends now."""

    def goes_on(carry: tuple[Reservation, Array]) -> Array:
        then, job = carry
        ends_by_then = ~clock.before(then.shadow, pick(ends.time, job))
        return (job < len(ends.order.later) - 1) & (ends_by_then | ~_head_fits(cluster, episode, then))

    def end(carry: tuple[Reservation, Array]) -> tuple[Reservation, Array]:
        then, job = carry
        then = position.over_machines(
            episode,
            position.machines_held(cluster, episode, at, job),
            lambda nth, then: _changed(
                cluster, episode, then, job, *position.holding(episode, at, job, nth), 1
            ),
            then._replace(shadow=clock.latest(now, pick(ends.time, job))),
        )
        return then, pick(ends.order.later, job)

    start = Reservation(head, now, at.available, position.in_group_of(episode, at, head))
    return lax.while_loop(goes_on, end, (start, ends.order.later[-1]))[0]


def admit(
    cluster: ClusterSpec, episode: Episode, at: Position, reservation: Reservation, choice: Choice, end: Array
) -> tuple[Array, Reservation]:
    """Whether the offered job, expected to run until `end`, may start on `choice`; and the reservation after that."""
    kind = pick(episode.kind, at.job)

    def take(nth: Array, then: Reservation) -> Reservation:
        machine = choice.machine(nth)
        bits = rules.devices_for(cluster, at.available, kind, machine)
        return _changed(cluster, episode, then, at.job, machine.dc, bits, -1)

    def try_it(carry: tuple[Array, Reservation]) -> tuple[Array, Reservation]:
        then = position.over_machines(episode, rules.span_of(cluster, kind), take, carry[1])
        is_harmless = _head_fits(cluster, episode, then)
        return is_harmless, jax.tree.map(lambda new, old: jnp.where(is_harmless, new, old), then, carry[1])

    outlasts_shadow = (choice.first_dc >= 0) & clock.before(reservation.shadow, end)
    return run_if(outlasts_shadow, try_it, (jnp.bool_(True), reservation))


def spare(cluster: ClusterSpec, episode: Episode, reservation: Reservation) -> Array:
    """[resources] at least the units that the head will leave free in the whole cluster, as float32."""
    kind = pick(episode.kind, reservation.head)
    needs = pick(cluster.needs, kind)[: len(cluster.resources)].astype(jnp.float32)
    return rules.total_free_at_most(cluster, reservation.available) - needs * rules.span_of(cluster, kind)


def _head_fits(cluster: ClusterSpec, episode: Episode, then: Reservation) -> Array:
    allowed = position.below_spread_limit(episode, then.in_group, then.head)
    return rules.fitting(cluster, then.available, pick(episode.kind, then.head), allowed).any()


def _changed(
    cluster: ClusterSpec,
    episode: Episode,
    then: Reservation,
    job: Array,
    dc: Array,
    bits: Array | None,
    sign: int,
) -> Reservation:
    """After `job` gives back (1) or takes (-1) its part of one machine."""
    available = rules.changed(cluster, then.available, pick(episode.kind, job), dc, bits, sign)
    if episode.spread is None or then.in_group is None:
        return then._replace(available=available)
    is_alike = pick(episode.spread.group, job) == pick(episode.spread.group, then.head)
    return then._replace(
        available=available, in_group=put(then.in_group, dc, pick(then.in_group, dc) - sign * is_alike)
    )
