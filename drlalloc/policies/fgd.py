"""Fragmentation gradient descent on pooled resources, after Weng et al. (2023), and trunk reservation on top."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from drlalloc.policies.base import Configured
from drlalloc.policies.fgd_devices import DeviceFgd
from drlalloc.policies.heuristics import SLACK, best_fit
from drlalloc.sim.observation import Observation
from drlalloc.sim.policy import Memory, Params, Policy
from drlalloc.sim.scenario import Scenario


@dataclass(frozen=True)
class Fgd(Configured):
    """Strand as little capacity as possible."""

    never_refuses = True

    @classmethod
    def suited_to(cls, scenario: Scenario, info: Mapping[str, object]) -> Policy:
        return DeviceFgd() if scenario.cluster.devices else cls()

    def score(self, params: Params, memory: Memory, obs: Observation) -> Array:
        return least_stranding(obs)


@dataclass(frozen=True)
class TrunkReservation(Policy):
    """Jobs of at least the share `large` are refused while less than `reserve` of a resource is free."""

    def init(self, key: Array, obs: Observation) -> dict[str, Array]:
        return {"large": jnp.float32(0), "reserve": jnp.float32(0)}

    def score(self, params: dict[str, Array], memory: Memory, obs: Observation) -> Array:
        return jnp.where(
            is_reserved(obs.demand, obs.free.T, obs.capacity.sum(axis=0), **params),
            -jnp.inf,
            least_stranding(obs),
        )


def is_reserved(demand: Array, free: Array, total: Array, large: Array, reserve: Array) -> Array:
    """`free` is [resources, dcs], and `total` the cluster's capacity."""
    is_large = (demand / total).max() >= large * (1 - SLACK)
    reserved: Array = lax.cond(
        is_large & (reserve > 0), lambda: (free.sum(axis=1) / total).min() < reserve, lambda: jnp.bool_(False)
    )
    return reserved


def least_stranding(obs: Observation) -> Array:
    # The scarcest resource is the one that the usual jobs would exhaust first.
    scarcest = jnp.arange(len(obs.resources)) == jnp.argmax(
        obs.frequencies @ obs.sizes / obs.capacity.sum(axis=0)
    )
    sizes = obs.sizes.T * (1 - SLACK)

    def stranded(shares: Array) -> Array:
        free = (shares * obs.capacity).T
        misses = reduce(
            jnp.logical_or, [size[:, None] > room for size, room in zip(sizes, free, strict=True)]
        )
        if obs.sizes_allowed is not None:
            misses |= ~obs.sizes_allowed
        chance: Array = obs.frequencies @ misses.astype(jnp.float32)
        return (shares * scarcest).sum(axis=1) * chance

    rise = jnp.where(obs.fits, stranded(obs.share_after) - stranded(obs.free_share), jnp.inf)
    return jnp.where(rise <= rise.min() + SLACK, best_fit(obs), -jnp.inf)
