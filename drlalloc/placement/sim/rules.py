"""The rules of placement: filter the DCs, show them to a policy, choose by its scores, take and give back."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.placement.sim.cluster_spec import COUNT_ROW, SHARE_ROW, ClusterSpec, FreeCapacity
from drlalloc.placement.sim.observation import Observation
from drlalloc.runtime.arrays import (
    NO_RANK,
    add_to_column,
    first,
    materialize,
    of_rank,
    pick,
    put,
    rank,
    ranks_among,
    update_if,
)

BLOCKED = -1
TIE = 1e-6  # scores this close to the best, relative to it, tie with it
ROUNDED_UP = 1 + 1e-6  # a factor that outweighs a few roundings of float32
_WORD = 32  # devices held are stored as bits, this many to an integer


class Offer(NamedTuple):
    """The job that awaits a decision."""

    kind: Array
    time: Array
    labels: dict[str, Array]
    allowed: Array | None = None  # [dcs] where its spread limit lets it start


class Choice(NamedTuple):
    """Where jobs can span machines, both arrays have a first axis [dcs] that lists the job's machines."""

    dc: Array  # BLOCKED refuses the job
    # [devices] the ones that the policy would take for a share; the tightest that fits is used.
    devices: Array | None = None

    @property
    def first_dc(self) -> Array:
        return self.dc[0] if self.dc.ndim else self.dc

    def machine(self, nth: Array) -> "Choice":
        return jax.tree.map(lambda listed: pick(listed, nth), self) if self.dc.ndim else self


# Machines chosen so far, the DCs left, the list, its last entry, and whether a score was NaN.
_Choosing = tuple[Array, Array, Choice, Array, Array]


def fitting(
    cluster: ClusterSpec, available: FreeCapacity, kind: Array, allowed: Array | None = None
) -> Array:
    """[dcs] where a job of this kind fits and is allowed; nowhere, if that is fewer machines than it spans."""
    fits: Array = reduce(jnp.minimum, list(available.free - pick(cluster.needs, kind)[:, None])) >= 0
    if cluster.allowed is not None and cluster.rule is not None:
        fits &= pick(cluster.allowed, pick(cluster.rule, kind))
    if allowed is not None:
        fits &= allowed
    if cluster.span is not None:
        fits &= fits.sum(dtype=jnp.int32) >= pick(cluster.span, kind)
    return fits


def span_of(cluster: ClusterSpec, kind: Array) -> Array:
    return jnp.int32(1) if cluster.span is None else pick(cluster.span, kind)


def total_free_at_most(cluster: ClusterSpec, available: FreeCapacity) -> Array:
    """[resources] the free units of all DCs as float32, raised by more than the sum's rounding error."""
    total = jnp.maximum(available.free[: len(cluster.resources)], 0).astype(jnp.float32).sum(axis=1)
    return total * (ROUNDED_UP + cluster.dcs * 2.0**-23)


def free_amounts(cluster: ClusterSpec, available: FreeCapacity) -> Array:
    """[dcs, resources] in the user's units."""
    return ((available.free[: len(cluster.resources)] + cluster.remainder) * cluster.unit[:, None]).T


def demand_of(cluster: ClusterSpec, kind: Array) -> Array:
    return pick(cluster.needs, kind)[: len(cluster.resources)] * cluster.unit


def free_shares(cluster: ClusterSpec, available: FreeCapacity) -> Array:
    """[dcs, resources]"""
    return ((available.free[: len(cluster.resources)] + cluster.remainder) * cluster.share_of_unit).T


def is_empty(cluster: ClusterSpec, available: FreeCapacity) -> Array:
    used: Array = reduce(jnp.maximum, list(cluster.empty.free - available.free))
    return used <= 0


def observe(
    cluster: ClusterSpec, available: FreeCapacity, offer: Offer, last_dc: Array, key: Array
) -> Observation:
    resources = len(cluster.resources)
    free, need = available.free[:resources], pick(cluster.needs, offer.kind)[:resources, None]
    return Observation(
        free=free_amounts(cluster, available),
        capacity=cluster.capacity.T,
        demand=demand_of(cluster, offer.kind),
        free_share=free_shares(cluster, available),
        demand_share=(need * cluster.share_of_unit).T,
        share_after=((free - need + cluster.remainder) * cluster.share_of_unit).T,
        fits=fitting(cluster, available, offer.kind, offer.allowed),
        last_dc=last_dc,
        key=key,
        sizes=cluster.sizes,
        frequencies=cluster.frequencies,
        resources=cluster.resources,
        empty=is_empty(cluster, available),
        time=offer.time,
        labels=offer.labels,
        devices=None
        if available.devices is None
        else _device_shares(available.devices, cluster.device_units).T,
        device_resource=cluster.device_resource,
        sizes_allowed=cluster.sizes_allowed,
        span=None if cluster.span is None else span_of(cluster, offer.kind),
    )


def _device_shares(units: Array, whole: int) -> Array:
    # Division by a constant becomes a product, which would leave an empty device just off 1.
    return jnp.where(units == whole, 1, units.astype(jnp.float32) / whole)


def best_of(scores: Array, fits: Array) -> Array:
    """The best DC that fits, the lowest among ties, or BLOCKED. NaN and -inf are never chosen."""
    ranks = ranks_among(jnp.asarray(scores, jnp.float32), fits & (scores > -jnp.inf))
    top = ranks.max()
    return jnp.where(top > NO_RANK, first(ranks >= rank(_lowest_tie(of_rank(top)))), BLOCKED)


def _lowest_tie(best: Array) -> Array:
    return jnp.where(best < jnp.inf, best - TIE * jnp.abs(best), best)


def score_of_dcs(cluster: ClusterSpec, available: FreeCapacity, kind: Array, scores: Array) -> Array:
    """From a score per device, [dcs, devices], that of each DC's best device that the job's share fits."""
    if scores.ndim == 1:
        return scores
    assert available.devices is not None
    usable = materialize(
        jnp.where(available.devices >= pick(cluster.needs, kind)[SHARE_ROW], scores.T, -jnp.inf)
    )
    # Unlike `jnp.maximum`, this vectorises. It passes over NaN, which is never chosen.
    best: Array = reduce(
        lambda best, row: jnp.where(row > best, row, best), list(usable), jnp.float32(-jnp.inf)
    )
    return materialize(best)


def has_nan(cluster: ClusterSpec, available: FreeCapacity, kind: Array, scores: Array, fits: Array) -> Array:
    """Whether the score of some place where the job fits is NaN."""
    return ((score_of_dcs(cluster, available, kind, jnp.isnan(scores).astype(jnp.float32)) > 0) & fits).any()


def choose(cluster: ClusterSpec, available: FreeCapacity, kind: Array, scores: Array, fits: Array) -> Choice:
    """`scores` is [dcs], or [dcs, devices] from a policy that picks the device too."""
    by_dc = score_of_dcs(cluster, available, kind, scores)
    dc = best_of(by_dc, fits)
    if scores.ndim == 1:
        return Choice(dc)
    at = jnp.maximum(dc, 0)
    return Choice(dc, best_devices(pick(scores, at), pick(by_dc, at)))


def best_devices(scores: Array, score_of_dc: Array) -> Array:
    return scores >= _lowest_tie(score_of_dc)


def choose_machines(
    cluster: ClusterSpec, kind: Array, fits: Array, choose_one: Callable[[Array], tuple[Choice, Array]]
) -> tuple[Choice, Array]:
    """All of a job's machines or none, and whether a score was NaN. `choose_one(fits)` gives that for one machine.

    It is asked again for each machine, without those already chosen, since some policies score only their best DCs.
    """
    if cluster.span is None:
        return choose_one(fits)
    dcs = jnp.arange(cluster.dcs, dtype=jnp.int32)

    def add_machine(carry: _Choosing) -> _Choosing:
        count, left, chosen, _, gave_nan = carry
        one, is_nan = materialize(choose_one(left))
        chosen = jax.tree.map(lambda listed, value: put(listed, count, value), chosen, one)
        return count + 1, left & (dcs != one.dc), chosen, one.dc, gave_nan | is_nan

    one = jax.eval_shape(choose_one, fits)[0]
    blank = jax.tree.map(lambda like: jnp.zeros((cluster.dcs, *like.shape), like.dtype), one)
    _, _, chosen, last, gave_nan = lax.while_loop(
        lambda carry: (carry[0] < span_of(cluster, kind)) & (carry[3] >= 0),
        add_machine,
        (jnp.int32(0), fits, blank, jnp.int32(0), jnp.bool_(False)),
    )
    return chosen._replace(dc=jnp.where(last < 0, BLOCKED, chosen.dc)), gave_nan


def devices_for(cluster: ClusterSpec, available: FreeCapacity, kind: Array, choice: Choice) -> Array | None:
    """The devices that a job takes on one machine, as bits. None on a cluster without devices."""
    if available.devices is None:
        return None
    need, free = pick(cluster.needs, kind), pick(available.devices, jnp.maximum(choice.dc, 0), 1)
    index = jnp.arange(len(free), dtype=jnp.int32)
    usable = free >= need[SHARE_ROW]
    if choice.devices is not None:
        usable &= choice.devices | ~(usable & choice.devices).any()
    tightest = first(usable & (free == jnp.where(usable, free, cluster.device_units).min()))
    empty = free == cluster.device_units
    earlier = _as_bits(empty) & jax.vmap(_as_bits)(jnp.asarray(np.tri(len(free), k=-1, dtype=bool)))
    empty_before = lax.population_count(earlier).sum(axis=1, dtype=jnp.int32)
    return _as_bits(
        jnp.where(need[SHARE_ROW] > 0, index == tightest, empty & (empty_before < need[COUNT_ROW]))
    )


def changed(
    cluster: ClusterSpec, available: FreeCapacity, kind: Array, dc: Array, bits: Array | None, sign: int
) -> FreeCapacity:
    """After a job takes (-1) or gives back (1) its part of one machine. BLOCKED changes nothing."""
    need = pick(cluster.needs, kind)
    if bits is None:
        return FreeCapacity(add_to_column(available.free, dc, sign * need), None)
    return _change_devices(cluster, available, need, dc, bits, sign)


def no_devices_held(cluster: ClusterSpec, rows: int) -> Array | None:
    if cluster.empty.devices is None:
        return None
    return jnp.zeros((rows, -(-len(cluster.empty.devices) // _WORD)), jnp.uint32)


def _as_bits(held: Array) -> Array:
    words = jnp.pad(held, (0, -len(held) % _WORD)).reshape(-1, _WORD).astype(jnp.uint32)
    return (words << jnp.arange(_WORD, dtype=jnp.uint32)).sum(axis=1, dtype=jnp.uint32)


def _change_devices(
    cluster: ClusterSpec, available: FreeCapacity, need: Array, dc: Array, bits: Array, sign: int
) -> FreeCapacity:
    assert available.devices is not None
    held = (bits[:, None] >> jnp.arange(_WORD, dtype=jnp.uint32)).ravel()[: len(available.devices)] & 1
    each = jnp.where(need[COUNT_ROW] > 0, cluster.device_units, need[SHARE_ROW])
    devices = update_if(
        dc >= 0, lambda free: add_to_column(free, dc, sign * each * held.astype(jnp.int32)), available.devices
    )

    def summarise(free: Array) -> Array:
        left = pick(devices, dc, 1)
        summary = jnp.stack([left.max(), (left == cluster.device_units).sum(dtype=jnp.int32)])
        return put(free, dc, jnp.concatenate([(pick(free, dc, 1) + sign * need)[:SHARE_ROW], summary]), 1)

    return FreeCapacity(update_if(dc >= 0, summarise, available.free), devices)
