"""`headroom`: place a job where it costs future jobs the least room, or refuse it if it costs too much.

The policy remembers the commonest recent job sizes. A DC is worth a weighted count of how many of each
still fit in it, and a placement costs the fall in that worth. Each resource also has a price. Both are
paid for as long as jobs of that size tend to stay. Two small networks set the weights and the prices from how
scarce things are. They are shared across DCs, sizes and resources, so the policy is symmetric in all three
and needs no fixed number of any.
"""

from functools import reduce
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from drlalloc.policies import recent
from drlalloc.sim.fast.lanes import fill_lanes, greatest, least, total
from drlalloc.sim.observation import Departure, Observation
from drlalloc.sim.policy import Params, Policy

_HIDDEN = 16
_SIZE_FEATURES, _ROOM_TERMS = 12, 6
_RESOURCE_FEATURES, _PRICE_TERMS = 8, 3
_TINY = 1e-6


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


class Headroom(Policy):
    def init(self, key: Array, obs: Observation) -> Params:
        room_key, price_key = jax.random.split(key)
        return {
            "room": Head(_ROOM_TERMS).init(room_key, jnp.zeros((_SIZE_FEATURES, 1), jnp.float32))["params"],
            "price": Head(_PRICE_TERMS).init(price_key, jnp.zeros((_RESOURCE_FEATURES, 1), jnp.float32))[
                "params"
            ],
        }

    def start(self, obs: Observation) -> recent.Recent:
        return recent.first_memory(obs)

    def score(self, params: Params, memory: recent.Recent, obs: Observation) -> Array:
        outlook = _outlook(memory, obs)
        price, shape = _prices(params["price"], memory, obs, outlook)
        gain = (1 - price) - outlook.stay * (_room_lost(params["room"], memory, obs, outlook) + shape)
        return jnp.where(gain > 0, gain, -jnp.inf)

    def _offered(self, memory: recent.Recent, obs: Observation, dc: Array) -> recent.Recent:
        # As two branches the means are rounded otherwise, which moves near ties.
        return recent.remember(memory, obs, accepted=dc >= 0)

    def departed(self, memory: recent.Recent, job: Departure) -> recent.Recent:
        return recent.release(memory, job.demand)


def _squash(ratio: Array) -> Array:
    """Like a logarithm around 1, but bounded, so that unfamiliar values stay tame."""
    return 2 * (ratio - 1) / (ratio + 1)


def _copies(free: Array, per_unit: Array) -> Array:
    """How many of each size fit in each DC, as a real number: [dcs, slots]."""
    ratios = [(room[:, None] + 1e-15) * each for room, each in zip(free, per_unit, strict=True)]
    return least([jnp.float32(1000), *ratios])


def _worth(copies: Array, weights: Array) -> Array:
    whole = jnp.floor(copies)
    steps = [jnp.where(whole > at, weights[at], 0) for at in range(3)]
    curves = [
        weights[3] * (3 - 12 / (whole + 4)),
        weights[4] * (2 - 2 / (copies + 1)),
        weights[5] * 0.3 * copies,
    ]
    return reduce(jnp.add, steps + curves)


class _Outlook(NamedTuple):
    """How scarce things are, as the offered job finds them. Each is [resources] unless it says."""

    capacity: Array
    free: Array
    typical: Array  # a usual job's demand times its stay
    pressure: Array  # what the cluster would hold if it lost nothing, as a share of its capacity
    scarcity: Array  # sums to 1
    stay: Array  # the job's own, over that of a usual one
    cost: Array  # [slots] each size's demand for the scarce resources times its stay, in usual jobs
    own_cost: Array
    # The pressure from sizes that cost no more than a given one: above 1, even they would not all fit.
    rival_pressure: Array  # [slots]
    own_pressure: Array


def _outlook(memory: recent.Recent, obs: Observation) -> _Outlook:
    capacity, free = total(obs.capacity.T), total(obs.free.T)
    typical = memory.offered + _TINY * capacity
    pressure = memory.used * (typical / (memory.accepted + 0.05 * typical)) * 1.05  # Little's law
    scarcity = (pressure + 0.01) ** 4
    scarcity = scarcity / scarcity.sum()
    stay, rate = recent.stay_of(memory, obs.demand), scarcity / typical
    cost, own_cost = rate @ memory.sizes * memory.stays, stay * (rate * obs.demand).sum()
    work = memory.frequencies * memory.stays * memory.sizes
    work = work * (pressure / (total(work) + _TINY * capacity))[:, None]
    rivals = greatest(list(work @ (cost[:, None] <= cost).astype(jnp.float32)))
    own = work @ (cost <= own_cost * (1 + 1e-4)).astype(jnp.float32)
    return _Outlook(capacity, free, typical, pressure, scarcity, stay, cost, own_cost, rivals, own)


def _room_lost(params: Params, memory: recent.Recent, obs: Observation, outlook: _Outlook) -> Array:
    """[dcs] the fall in each DC's worth to the remembered sizes."""
    dcs, per_unit = len(obs.fits), (1 + 1e-5) / jnp.where(memory.sizes > 0, memory.sizes, 1e-20)
    before = _copies(obs.free.T, per_unit)
    after = _copies(jnp.where(obs.share_after > 0, obs.share_after * obs.capacity, 0).T, per_unit)
    vacancies = jnp.ones(dcs, jnp.float32) @ jnp.floor(before)
    dc_share = greatest(list(memory.sizes * (dcs / outlook.capacity)[:, None]))
    features = [
        jnp.float32(1),
        _squash(outlook.cost),
        _squash(4 * dc_share),
        4 * jnp.clip(dc_share - 0.5, -0.1, 0.1) + 0.5 * (dc_share > 0.5 + _TINY),
        2 * _squash(outlook.rival_pressure),
        _squash(8 * memory.frequencies),
        2 / (1 + vacancies),
        _squash(vacancies / 8),
        _squash(vacancies / (30 * memory.frequencies + 0.1)),
        2 * _squash(outlook.pressure.max()),
        _squash(6 * (outlook.scarcity * (outlook.free / outlook.capacity)).sum()),
        _squash(outlook.own_cost),
    ]
    learned = Head(_ROOM_TERMS).apply({"params": params}, jnp.stack(jnp.broadcast_arrays(*features)))
    weights = (jnp.array([0.5, 0, 0, 0.5, 0, 0])[:, None] + jnp.asarray(learned)) * memory.frequencies
    return total(_worth(before, weights) - _worth(after, weights))


def _prices(
    params: Params, memory: recent.Recent, obs: Observation, outlook: _Outlook
) -> tuple[Array, Array]:
    """What the job's resources cost anywhere, and [dcs] what it does to the shape of the capacity left."""
    relative, free_share = outlook.stay * obs.demand / outlook.typical, outlook.free / outlook.capacity
    features = [
        jnp.ones_like(free_share),
        _squash(relative),
        2 * _squash(outlook.pressure),
        2 * _squash(outlook.own_pressure),
        _squash(6 * free_share),
        _squash(outlook.free / (10 * outlook.typical)),
        2 * outlook.scarcity - 1,
        4 * (free_share + memory.used - 1),
    ]
    terms = jnp.asarray(Head(_PRICE_TERMS).apply({"params": params}, fill_lanes(jnp.stack(features))))
    level, bend, corner = terms[:, : len(relative)]
    price = jnp.exp(jnp.minimum(level - 2 + 2 * _squash(outlook.own_pressure) - _squash(6 * free_share), 5))
    # What is left of each resource matters by itself too: stranding the last of it, or spreading it evenly.
    now, left = fill_lanes(obs.free_share.T), fill_lanes(jnp.where(obs.share_after > 0, obs.share_after, 0).T)
    shape = bend[:, None] * (now**2 - left**2) + corner[:, None] * (jnp.sqrt(now) - jnp.sqrt(left))
    return (price * relative).sum(), 0.5 * reduce(jnp.add, list(shape))[: len(obs.fits)]
