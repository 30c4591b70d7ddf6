"""`headroom`: place a job where it costs future jobs the least room, or refuse it if it costs too much.

The policy remembers the commonest recent job sizes. A DC is worth a weighted count of how many of each
still fit in it, and a placement costs the fall in that worth. Each resource also has a price. Two small
networks set the weights and the prices from how scarce things are. Both are shared across DCs, sizes and
resources, so the policy is symmetric in all three and needs no fixed number of any.
"""

from functools import reduce
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drlalloc.studies.placement.observation import Observation
from drlalloc.studies.placement.rules import Policy, World

_FEWEST_SIZES, _MOST_SIZES = 8, 16
_HORIZON = 500  # arrivals that the running means reach back
_PRIOR_ARRIVALS = 30  # the weight of the training mix at the start
_HIDDEN = 16
_SIZE_FEATURES, _ROOM_TERMS = 12, 6
_RESOURCE_FEATURES, _PRICE_TERMS = 8, 3
_TINY = 1e-6


class Memory(NamedTuple):
    sizes: Array  # [resources, slots] common recent sizes, in the user's units
    frequencies: Array  # [slots]
    offered: Array  # [resources] running mean demand
    accepted: Array  # [resources] the same with lost jobs as zero
    used: Array  # [resources] running mean share of the cluster in use
    arrivals: Array


class Head(nn.Module):
    """One hidden layer with a linear bypass, on [features, items]. It starts at zero, leaving the prior."""

    outputs: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        inputs = len(features)
        hidden = self.param("hidden", nn.initializers.normal(inputs**-0.5), (_HIDDEN, inputs))
        output = self.param("output", nn.initializers.zeros, (self.outputs, _HIDDEN))
        bypass = self.param("bypass", nn.initializers.zeros, (self.outputs, inputs))
        active = hidden @ features
        result: Array = 0.5 * (output @ jnp.where(active > 0, active, 0) + bypass @ features)
        return result


def first_params(key: np.ndarray) -> Any:
    room_key, price_key = jax.random.split(jnp.asarray(key))
    return {
        "room": Head(_ROOM_TERMS).init(room_key, jnp.zeros((_SIZE_FEATURES, 1)))["params"],
        "price": Head(_PRICE_TERMS).init(price_key, jnp.zeros((_RESOURCE_FEATURES, 1)))["params"],
    }


def _first_memory(world: World) -> Memory:
    slots = min(max(len(world.sizes), _FEWEST_SIZES), _MOST_SIZES)
    spare = max(0, slots - len(world.sizes))
    sizes = jnp.pad(world.sizes[:slots].T, ((0, 0), (0, spare)))
    frequencies = jnp.pad(world.frequencies[:slots], (0, spare))
    mean = world.frequencies @ world.sizes
    return Memory(sizes, frequencies / frequencies.sum(), mean, mean, jnp.zeros_like(mean), jnp.float32(0))


def _remember(memory: Memory, obs: Observation, dc: Array) -> Memory:
    rate = jnp.maximum(1 / (memory.arrivals + _PRIOR_ARRIVALS), 1 / _HORIZON)
    # A new size takes over the rarest slot and its frequency (the space-saving rule of Metwally et al. 2005).
    differs = jnp.abs(memory.sizes - obs.demand[:, None]) > 1e-5 * obs.demand[:, None]
    slot = jnp.arange(len(memory.frequencies)) == jnp.argmin(
        jnp.where(differs.any(axis=0), memory.frequencies, -1)
    )
    used = 1 - obs.free.sum(axis=0) / obs.capacity.sum(axis=0)

    def blend(old: Array, new: Array) -> Array:
        return old + rate * (new - old)

    return Memory(
        jnp.where(slot, obs.demand[:, None], memory.sizes),
        blend(memory.frequencies, slot),
        blend(memory.offered, obs.demand),
        blend(memory.accepted, obs.demand * (dc >= 0)),
        # Faster, so that the estimate of the load soon forgets an empty start.
        memory.used + jnp.minimum(3 * rate, 1) * (used - memory.used),
        jnp.minimum(memory.arrivals + 1, _HORIZON),
    )


def _squash(ratio: Array) -> Array:
    """Like a logarithm around 1, but bounded, so that unfamiliar values stay tame."""
    return 2 * (ratio - 1) / (ratio + 1)


def _copies(free: Array, sizes: Array) -> Array:
    """How many of each size fit in each DC, as a real number: [slots, dcs]."""
    per_unit = 1 / jnp.maximum(sizes, 1e-20)
    ratios = [(room + 1e-15) * each[:, None] for room, each in zip(free, per_unit, strict=True)]
    return reduce(lambda a, b: jnp.where(a < b, a, b), ratios, jnp.float32(1000)) * (1 + 1e-5)


def _worth(copies: Array, weights: Array) -> Array:
    whole = jnp.floor(copies)
    terms = (whole >= 1, whole >= 2, whole >= 3, 3 - 12 / (whole + 4), 2 - 2 / (copies + 1), 0.3 * copies)
    return reduce(jnp.add, [weight[:, None] * term for weight, term in zip(weights, terms, strict=True)])


def _score(params: Any, memory: Memory, obs: Observation) -> Array:
    total, free = obs.capacity.sum(axis=0), obs.free.sum(axis=0)
    free_share = free / total
    typical = memory.offered + _TINY * total
    # Little's law: what the cluster would hold if it lost nothing, as a share of its capacity.
    pressure = memory.used * (typical / (memory.accepted + 0.05 * typical)) * 1.05
    scarcity = (pressure + 0.01) ** 4
    scarcity /= scarcity.sum()

    # A size's cost is its demand for the scarce resources, in typical jobs.
    cost = (scarcity / typical) @ memory.sizes
    own_cost = (scarcity / typical) @ obs.demand
    work = memory.frequencies * memory.sizes
    work *= (pressure / (work.sum(axis=1) + _TINY * total))[:, None]
    # The pressure from sizes that cost no more than this one: above 1, even they would not all fit.
    rival_pressure = (work @ (cost[:, None] <= cost).astype(jnp.float32)).max(axis=0)
    own_pressure = work @ (cost <= own_cost * (1 + 1e-4)).astype(jnp.float32)

    before = _copies(obs.free.T, memory.sizes)
    after = _copies(jnp.maximum(obs.share_after * obs.capacity, 0).T, memory.sizes)
    vacancies = jnp.floor(before).sum(axis=1)
    dc_share = (memory.sizes * (len(obs.fits) / total)[:, None]).max(axis=0)
    ones = jnp.ones_like(cost)
    size_features = jnp.stack(
        [
            ones,
            _squash(cost),
            _squash(4 * dc_share),
            4 * jnp.clip(dc_share - 0.5, -0.1, 0.1) + 0.5 * (dc_share > 0.5 + _TINY),
            2 * _squash(rival_pressure),
            _squash(8 * memory.frequencies),
            2 / (1 + vacancies),
            _squash(vacancies / 8),
            _squash(vacancies / (30 * memory.frequencies + 0.1)),
            ones * 2 * _squash(pressure.max()),
            ones * _squash(6 * (scarcity @ free_share)),
            ones * _squash(own_cost),
        ]
    )
    prior = jnp.array([0.5, 0, 0, 0.5, 0, 0])[:, None]
    weights = (
        prior + Head(_ROOM_TERMS).apply({"params": params["room"]}, size_features)
    ) * memory.frequencies
    room_lost = (_worth(before, weights) - _worth(after, weights)).sum(axis=0)

    relative = obs.demand / typical
    resource_features = jnp.stack(
        [
            jnp.ones_like(total),
            _squash(relative),
            2 * _squash(pressure),
            2 * _squash(own_pressure),
            _squash(6 * free_share),
            _squash(free / (10 * typical)),
            2 * scarcity - 1,
            4 * (free_share + memory.used - 1),
        ]
    )
    level, bend, corner = jnp.asarray(
        Head(_PRICE_TERMS).apply({"params": params["price"]}, resource_features)
    )
    price = jnp.exp(jnp.minimum(level - 2 + 2 * _squash(own_pressure) - _squash(6 * free_share), 5))
    # What is left of each resource matters by itself too: stranding the last of it, or spreading it evenly.
    shape = 0.5 * bend * (obs.free_share**2 - obs.share_after**2) + 0.5 * corner * (
        jnp.sqrt(obs.free_share) - jnp.sqrt(jnp.maximum(obs.share_after, 0))
    )
    gain = 1 - price @ relative - room_lost - shape.sum(axis=1)
    return jnp.where(gain > 0, gain, -jnp.inf)


HEADROOM = Policy(_score, _first_memory, _remember, needs_fitting=1)
