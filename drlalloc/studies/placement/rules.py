"""The rules of the simulation, written once: observe, choose, apply.

Arrays are [resources, dcs], so that the long axis is the one that gets vectorised.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.studies.placement.accounting import Units
from drlalloc.studies.placement.cluster import Cluster
from drlalloc.studies.placement.observation import Observation
from drlalloc.studies.placement.workloads import SizeMix

BLOCKED = -1
TIE = 1e-6


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class World:
    """What stays fixed in a run."""

    capacity: Array  # [resources, dcs] int32 units
    remainder: Array  # [resources, dcs] capacity below one unit
    share_of_unit: Array  # [resources, dcs] 0 where the capacity is 0
    unit: Array  # [resources] in the user's units
    user_capacity: Array  # [resources, dcs]
    sizes: Array  # [sizes, resources]
    frequencies: Array  # [sizes]
    resources: tuple[str, ...] = field(metadata={"static": True})


def build_world(cluster: Cluster, units: Units, mix: SizeMix) -> World:
    whole = (units.capacity + units.remainder).T
    floats = (
        units.remainder.T,
        np.divide(1, whole, out=np.zeros_like(whole), where=whole > 0),
        units.unit,
        cluster.capacity.T,
        mix.sizes,
        mix.frequencies,
    )
    remainder, share, unit, capacity, sizes, frequencies = (jnp.asarray(a.astype(np.float32)) for a in floats)
    return World(
        jnp.asarray(units.capacity.T), remainder, share, unit, capacity, sizes, frequencies, cluster.resources
    )


@dataclass(frozen=True)
class Policy:
    """Pure functions over one run. Weights and thresholds travel apart, as `params`."""

    score: Callable[[Any, Any, Observation], Array]  # (params, memory, obs) -> [dcs]
    first_memory: Callable[[World], Any] = lambda world: ()
    remember: Callable[[Any, Observation, Array], Any] = lambda memory, obs, dc: memory
    # Told of each departure: the job's demand, and whether it had been placed. Never its duration.
    release: Callable[[Any, Array, Array], Any] = lambda memory, demand, was_running: memory
    # Not worth scoring unless at least this many DCs fit. 2 suits a costly policy that never refuses.
    needs_fitting: int = 0
    may_give_nan: bool = False
    prepare: Callable[[Any], Any] = lambda params: params  # once a run; `score` gets the result


class Seat(NamedTuple):
    """The policy's side of the state."""

    last_dc: Array
    memory: Any
    gave_nan: Array


def first_seat(world: World, policy: Policy) -> Seat:
    return Seat(jnp.int32(BLOCKED), policy.first_memory(world), jnp.bool_(False))


def observe(world: World, free: Array, demand: Array, last_dc: Array, key: Array) -> Observation:
    after = free - demand[:, None]
    return Observation(
        free=((free + world.remainder) * world.unit[:, None]).T,
        capacity=world.user_capacity.T,
        demand=demand * world.unit,
        free_share=((free + world.remainder) * world.share_of_unit).T,
        demand_share=(demand[:, None] * world.share_of_unit).T,
        share_after=((after + world.remainder) * world.share_of_unit).T,
        fits=reduce(jnp.minimum, list(after)) >= 0,
        last_dc=last_dc,
        key=key,
        sizes=world.sizes,
        frequencies=world.frequencies,
        resources=world.resources,
    )


def choose(scores: Array, fits: Array) -> Array:
    """The best DC that fits, the lowest among ties, or BLOCKED. NaN and -inf are never chosen."""
    allowed = fits & (scores > -jnp.inf)
    best = _largest(jnp.where(allowed, scores, -jnp.inf))
    return _first(allowed & ((scores >= best - TIE * jnp.abs(best)) | (scores == best)))


def decide(policy: Policy, params: Any, seat: Seat, obs: Observation) -> tuple[Array, Seat]:
    def ask() -> tuple[Array, Array]:
        scores = policy.score(params, seat.memory, obs).astype(jnp.float32)
        gave_nan = (
            seat.gave_nan | (jnp.isnan(scores) & obs.fits).any() if policy.may_give_nan else seat.gave_nan
        )
        return choose(scores, obs.fits), gave_nan

    if policy.needs_fitting:
        dc, gave_nan = lax.cond(
            obs.fits.sum() >= policy.needs_fitting, ask, lambda: (_first(obs.fits), seat.gave_nan)
        )
    else:
        dc, gave_nan = ask()
    return dc, Seat(jnp.where(dc >= 0, dc, seat.last_dc), policy.remember(seat.memory, obs, dc), gave_nan)


def apply(free: Array, dc: Array, change: Array) -> Array:
    """Add `change` to one DC. BLOCKED matches none."""
    return free + jnp.where(jnp.arange(free.shape[1]) == dc, change[:, None], 0)


def pick(array: Array, index: Array, axis: int = 0) -> Array:
    """`array[index]` without the handling of negative indices, which shows in a loop this tight."""
    picked: Array = lax.dynamic_index_in_dim(array, index, axis, keepdims=False, allow_negative_indices=False)
    return picked


def put(array: Array, index: Array, value: Array) -> Array:
    updated: Array = lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)
    return updated


def _first(marked: Array) -> Array:
    dcs = len(marked)
    first = jnp.where(marked, jnp.arange(dcs, dtype=jnp.int32), dcs).min()
    return jnp.where(first < dcs, first, BLOCKED)


def _largest(values: Array) -> Array:
    """The maximum, taken on the floats' bits: an integer maximum vectorises and a float one does not."""

    def ordered(bits: Array) -> Array:
        return bits ^ ((bits >> 31) & 0x7FFFFFFF)

    top = ordered(lax.bitcast_convert_type(values, jnp.int32)).max()
    return lax.bitcast_convert_type(ordered(top), jnp.float32)
