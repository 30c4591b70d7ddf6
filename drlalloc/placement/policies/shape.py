"""A weighted sum of what the simple heuristics look at. Each of them is one choice of weights."""

from functools import reduce

import jax.numpy as jnp
from jax import Array

from drlalloc.placement.sim.observation import Observation
from drlalloc.placement.sim.rescoring import ShownDcs
from drlalloc.runtime.arrays import greatest, least

Weights = dict[str, Array]
PER_RESOURCE = ("left_squared", "left", "alignment", "capacity")
PER_DC = ("index", "empty", "imbalance")


def shape_weights(obs: Observation, **values: float) -> Weights:
    """Zero but for `values`."""
    shapes = dict.fromkeys(PER_RESOURCE, obs.demand.shape) | dict.fromkeys(PER_DC, ())
    return {name: jnp.full(shape, values.get(name, 0), jnp.float32) for name, shape in shapes.items()}


def shape_score(weights: Weights, obs: Observation, largest: Array, shown: ShownDcs | None = None) -> Array:
    """`largest` [resources] is the largest DC's capacity."""
    assert obs.empty is not None
    free, left, asked, capacity = obs.free_share.T, obs.share_after.T, obs.demand_share.T, obs.capacity.T
    terms = [
        (weights["left_squared"][at] * left[at] + weights["left"][at]) * left[at]
        + weights["alignment"][at] * asked[at] * free[at]
        + weights["capacity"][at] / largest[at] * capacity[at]
        for at in range(len(free))
    ]
    dcs, numbers = shown or ShownDcs(len(obs.fits))
    terms += [
        weights["index"] / dcs * (jnp.arange(dcs) if numbers is None else numbers).astype(jnp.float32),
        jnp.where(obs.empty, weights["empty"], 0),
        weights["imbalance"] * (_spread(left, capacity) - _spread(free, capacity)),
    ]
    score: Array = reduce(jnp.add, terms)
    return score


def _spread(shares: Array, capacity: Array) -> Array:
    lowest = least([jnp.where(whole > 0, share, 1) for share, whole in zip(shares, capacity, strict=True)])
    return greatest(list(shares)) - lowest
