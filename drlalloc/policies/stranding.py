"""Stranded capacity on pooled resources: the free share of the scarcest, times the chance that a job does not fit."""

from functools import reduce

import jax.numpy as jnp
from jax import Array

from drlalloc.policies.heuristics import SLACK, best_fit
from drlalloc.sim.fast.arrays import largest
from drlalloc.sim.observation import Observation


def scarcest_resource(obs: Observation) -> Array:
    """The one that the usual jobs would exhaust first."""
    return jnp.argmax(obs.frequencies @ obs.sizes / obs.capacity.sum(axis=0)).astype(jnp.int32)


def least_stranding(obs: Observation) -> Array:
    scarcest, sizes = jnp.arange(len(obs.resources)) == scarcest_resource(obs), obs.sizes.T * (1 - SLACK)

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
    return least_rise(rise, best_fit(obs))


def least_rise(rise: Array, tie_break: Array) -> Array:
    return jnp.where(rise <= SLACK - largest(-rise), tie_break, -jnp.inf)
