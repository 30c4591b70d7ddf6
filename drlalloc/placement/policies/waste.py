"""What `auto` learns: put a job where it adds least to the capacity that later jobs will be unable to use.

A DC's waste is a learned sum of: a table of waste by each device's free share; the scarcest resource
stranded by a shortage of another; and the chance that a usual job does not fit; minus its whole groups
of empty devices. DCs that constrained jobs compete for score lower. The terms of `shape` are added, so
training can start from any simple heuristic.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from drlalloc.placement.policies.base import ROUNDING, device_column, request_of
from drlalloc.placement.policies.fgd import scarcest_resource
from drlalloc.placement.policies.shape import Weights, shape_score, shape_weights
from drlalloc.placement.policies.trunk_reservation import is_reserved
from drlalloc.placement.sim.observation import Observation
from drlalloc.placement.sim.rescoring import PerDcPolicy, ShownDcs
from drlalloc.runtime.arrays import materialize

_STEPS = 100  # of the table over a device's free share
_KNOTS = 21
_SHORTAGES = (0.5, 0.75, 1.0, 1.5)  # of the usual need for another resource
_USUAL_SIZES = 16
_GROUPS = (1, 2, 4, 8)  # of empty devices


class MixStatistics(NamedTuple):
    """What the training mix and the cluster say, worked out once a run."""

    largest: Array  # [resources] of one DC
    total: Array  # [resources]
    main: Array  # [resources] 1 / a typical job's demand for the devices or the scarcest resource, else 0
    per_main: Array  # [resources] how much of the main resource one unit of each usually serves
    usual: Array  # [resources, sizes] equally likely
    contested: Array  # [dcs] constrained demand for DCs like this, over their capacity
    tables: Array  # [2 + knots, steps + 1] candidate tables of waste


@dataclass(frozen=True)
class Waste(PerDcPolicy):
    def init(self, key: Array, obs: Observation) -> Weights:
        return waste_weights(obs)

    def start(self, obs: Observation) -> MixStatistics:
        mean, total = obs.frequencies @ obs.sizes, obs.capacity.sum(axis=0)
        column = scarcest_resource(obs) if obs.devices is None else device_column(obs)
        is_main = jnp.arange(len(mean)) == column
        amounts = (obs.sizes * is_main).sum(axis=1)
        main = is_main / ((mean * is_main).sum() + ROUNDING if obs.devices is None else 1.0)
        using = obs.frequencies * (amounts > 0)
        per_main = (using @ obs.sizes @ main) / (using @ obs.sizes + 1e-20)

        so_far = (jnp.tri(len(amounts), dtype=bool) * obs.frequencies).sum(axis=1)
        marks = (jnp.arange(_USUAL_SIZES)[:, None] + 0.5) / _USUAL_SIZES
        usual = ((so_far - obs.frequencies <= marks) & (marks < so_far)).astype(jnp.float32) @ obs.sizes

        contested = jnp.zeros(len(obs.fits), jnp.float32)
        if obs.sizes_allowed is not None:
            allowed, held = obs.sizes_allowed.astype(jnp.float32), (obs.capacity * is_main).sum(axis=1)
            work = (
                obs.frequencies
                * amounts
                * ~obs.sizes_allowed.all(axis=1)
                / (obs.frequencies @ amounts + ROUNDING)
            )
            contested = (work * held.sum() / (allowed @ held + ROUNDING)) @ allowed
        tables = jnp.zeros(()) if obs.devices is None else _tables(amounts, using)
        largest = obs.capacity.max(axis=0) + ROUNDING
        return MixStatistics(
            largest, total, main, per_main, usual.T * (1 - ROUNDING), jnp.minimum(contested, 2), tables
        )

    def refuses(self, params: Weights, memory: MixStatistics, obs: Observation) -> Array:
        return is_reserved(obs.demand, obs.free.T, memory.total, params["large"], params["reserve"])

    def score_shown(self, params: Weights, memory: MixStatistics, obs: Observation, shown: ShownDcs) -> Array:
        free = materialize(obs.free.T)
        rise = _waste(params, memory, free - obs.demand[:, None], obs) - _waste(params, memory, free, obs)
        price = params["contested"] * (0.1 + obs.demand @ memory.main) * shown.of(memory.contested)
        # The offset keeps the relative rule for ties meaningful around zero.
        score = 1 + shape_score(params, obs, memory.largest, shown) - rise - price
        return score if obs.devices is None else (materialize(score) - _device_rise(params, memory, obs)).T


def waste_weights(obs: Observation, **values: float) -> Weights:
    """Zero but for `values`."""
    shapes: dict[str, tuple[int, ...]] = {"stranded": (len(_SHORTAGES), len(obs.resources))}
    shapes |= dict.fromkeys(("contested", "large", "reserve"), ())
    if obs.devices is None:
        shapes["misses"] = ()
    else:
        shapes |= {"unusable": (), "leftover": (), "knots": (_KNOTS,), "groups": (len(_GROUPS),)}
    own = {name: jnp.full(shape, values.get(name, 0), jnp.float32) for name, shape in shapes.items()}
    return shape_weights(obs, **values) | own


def _waste(params: Weights, statistics: MixStatistics, free: Array, obs: Observation) -> Array:
    """[dcs] from free capacity [resources, dcs], in typical jobs or in devices."""
    main = reduce(jnp.add, [row * scale for row, scale in zip(free, statistics.main, strict=True)])
    terms = []
    for weights, shortage in zip(params["stranded"], _SHORTAGES, strict=True):
        for at, row in enumerate(free):
            stranded = main - row * (statistics.per_main[at] / shortage)
            terms.append(jnp.where(stranded > 0, stranded * (weights[at] * (statistics.main[at] == 0)), 0))
    if obs.devices is None:
        misses = [
            reduce(jnp.logical_or, [need > row for need, row in zip(size, free, strict=True)]).astype(
                jnp.float32
            )
            for size in statistics.usual.T
        ]
        terms.append(params["misses"] / _USUAL_SIZES * main * reduce(jnp.add, misses))
    waste: Array = reduce(jnp.add, terms)
    return waste


def _device_rise(params: Weights, statistics: MixStatistics, obs: Observation) -> Array:
    """[devices, dcs] the rise in waste on devices, were the job's share to go on that one."""
    assert obs.devices is not None
    mixture = jnp.concatenate([params["unusable"][None], params["leftover"][None], params["knots"]])
    table, job = mixture @ statistics.tables, request_of(obs.demand[device_column(obs)])
    free = obs.devices.T

    def waste(shares: Array) -> Array:
        steps = materialize(jnp.clip(_step(shares), 0, _STEPS).astype(jnp.uint32))
        return table.at[steps].get(mode="promise_in_bounds")

    empty = reduce(jnp.add, [(row == 1).astype(jnp.float32) for row in free])

    def groups(count: Array) -> Array:
        worth: Array = reduce(
            jnp.add, [params["groups"][at] * jnp.floor(count / size) for at, size in enumerate(_GROUPS)]
        )
        return worth

    broken = materialize(groups(empty) - groups(empty - job.devices))
    is_share = (job.share > 0) & (job.share < 1)
    rise: Array = lax.cond(
        is_share,
        lambda: waste(free - job.share) - waste(free) + jnp.where(free == 1, broken, 0),
        lambda: jnp.broadcast_to(broken, free.shape),
    )
    return rise


def _step(shares: Array) -> Array:
    return ((shares + ROUNDING) * _STEPS).astype(jnp.int32)


def _tables(amounts: Array, frequencies: Array) -> Array:
    """By a device's free share: what the next job could not use, what is left once none fits, and the knots."""
    steps = jnp.arange(_STEPS + 1)
    asked = jnp.clip(jnp.ceil((amounts - ROUNDING) * _STEPS), 1, _STEPS).astype(jnp.int32)
    chance = (asked == steps[:, None]).astype(jnp.float32) @ frequencies / (frequencies.sum() + ROUNDING)
    fitting = (jnp.tri(_STEPS + 1, dtype=bool) * chance).sum(axis=1)

    def extend(left: Array, at: Array) -> tuple[Array, None]:
        after = (chance * jnp.where(steps <= at, left[jnp.maximum(at - steps, 0)], 0)).sum()
        mean = jnp.where(fitting[at] > 0, after / (fitting[at] + 1e-20), at / _STEPS)
        return jnp.where(steps == at, mean, left), None

    leftover, _ = lax.scan(extend, jnp.zeros(_STEPS + 1, jnp.float32), steps)
    distance = jnp.abs(steps * ((_KNOTS - 1) / _STEPS) - jnp.arange(_KNOTS)[:, None])
    return jnp.vstack([steps / _STEPS * (1 - fitting), leftover, jnp.maximum(1 - distance, 0)]).astype(
        jnp.float32
    )
