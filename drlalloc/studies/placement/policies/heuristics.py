"""The heuristics. Each is what a user's policy is: a function from an observation to a score per DC."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from drlalloc.studies.placement.balance import balance_index
from drlalloc.studies.placement.observation import Observation

# Shares are float32, so "equal" and "at least" need this much slack.
_SLACK = 1e-6
_MIN_DIFF_CEILING = 0.8


def _index(obs: Observation) -> Array:
    return jnp.arange(len(obs.fits))


def _mean(shares: Array, obs: Observation) -> Array:
    """The mean over the resources that each DC has."""
    present = obs.capacity > 0
    return jnp.where(present, shares, 0).sum(axis=1) / present.sum(axis=1)


def _circular_from(start: Array, obs: Observation) -> Array:
    return start - _index(obs) - len(obs.fits) * (_index(obs) < start)


def first_fit(obs: Observation) -> Array:
    return -_index(obs)


def random(obs: Observation) -> Array:
    return jax.random.uniform(obs.key, obs.fits.shape)


def rra(obs: Observation) -> Array:
    return _circular_from(obs.last_dc + 1, obs)


def tpa(obs: Observation) -> Array:
    return _circular_from(obs.last_dc, obs)


def tetris(obs: Observation) -> Array:
    return (obs.demand_share * obs.free_share).sum(axis=1)


def greedy_mrbi(obs: Observation) -> Array:
    return balance_index(obs.share_after, obs.capacity > 0)


def best_fit(obs: Observation) -> Array:
    return -(obs.share_after**2).sum(axis=1)


def least_allocated(obs: Observation) -> Array:
    return _mean(obs.share_after, obs)


def most_allocated(obs: Observation) -> Array:
    return -_mean(obs.share_after, obs)


def balanced_allocation(obs: Observation) -> Array:
    def spread(shares: Array) -> Array:
        return jnp.sqrt(_mean((shares - _mean(shares, obs)[:, None]) ** 2, obs))

    # The 1 keeps the relative tie rule meaningful for a difference near zero.
    return 1 + spread(obs.free_share) - spread(obs.share_after)


def min_diff(obs: Observation, largest_demand: Array) -> Array:
    """Our reconstruction of Min-DIFF (Ji et al. 2018): stay evenly under a threshold that saves room for large jobs."""
    present = obs.capacity > 0
    threshold = jnp.minimum(_MIN_DIFF_CEILING, 1 - largest_demand / jnp.where(present, obs.capacity, 1))
    margin = threshold - (1 - obs.share_after)
    least = jnp.where(present, margin, jnp.inf).min(axis=1)
    unevenness = jnp.where(present, margin - least[:, None], 0).sum(axis=1)
    under = obs.fits & (least >= -_SLACK)
    in_use = (obs.free < obs.capacity * (1 - _SLACK / 4)).any(axis=1)
    return jnp.where(
        (under & in_use).any(),
        jnp.where(under & in_use, -1 - unevenness, -jnp.inf),
        jnp.where(under.any(), jnp.where(under, 0, -jnp.inf), obs.share_after.sum(axis=1)),
    )


def fgd(obs: Observation) -> Array:
    """Fragmentation gradient descent, after Weng et al. (2023): strand as little capacity as possible."""
    # The scarcest resource is the one that the usual jobs would exhaust first.
    scarcest = jnp.arange(len(obs.resources)) == jnp.argmax(
        obs.frequencies @ obs.sizes / obs.capacity.sum(axis=0)
    )
    sizes = obs.sizes.T * (1 - _SLACK)

    def stranded(shares: Array) -> Array:
        free = (shares * obs.capacity).T
        misses = reduce(
            jnp.logical_or, [size[:, None] > room for size, room in zip(sizes, free, strict=True)]
        )
        chance: Array = obs.frequencies @ misses.astype(jnp.float32)
        return (shares * scarcest).sum(axis=1) * chance

    rise = jnp.where(obs.fits, stranded(obs.share_after) - stranded(obs.free_share), jnp.inf)
    return jnp.where(rise <= rise.min() + _SLACK, best_fit(obs), -jnp.inf)


def trunk_reservation(obs: Observation, large: Array, reserve: Array) -> Array:
    """`fgd`, but jobs of at least the share `large` are refused while less than `reserve` of a resource is free."""
    total = obs.capacity.sum(axis=0)
    is_large = (obs.demand / total).max() >= large * (1 - _SLACK)
    is_tight = (obs.free.sum(axis=0) / total).min() < reserve
    return jnp.where(is_large & is_tight, -jnp.inf, fgd(obs))
