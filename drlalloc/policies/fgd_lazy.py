"""Pooled `fgd` for large fleets. It makes the same choices, and scores only the DCs that could win.

Each DC's chance of missing a job is remembered until that DC changes. Placing can only raise that chance,
which bounds the DC's rise in stranded capacity from below.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from drlalloc.policies.heuristics import SLACK, best_fit
from drlalloc.policies.stranding import least_rise, least_stranding, scarcest_resource
from drlalloc.sim.fast.arrays import apart, first, largest, pick, put
from drlalloc.sim.observation import Observation
from drlalloc.sim.policy import Params, Policy


class Chances(NamedTuple):
    scarcest: Array  # the resource's column
    sizes: list[Array]  # [resources, sizes]
    shares: Array  # [resources, dcs] the free shares that `missing` was worked out for
    missing: Array  # [dcs]


@dataclass(frozen=True)
class LazyFgd(Policy):
    never_refuses = True

    def start(self, obs: Observation) -> Chances:
        shares = jnp.full(obs.free_share.T.shape, -1, jnp.float32)
        return Chances(scarcest_resource(obs), list(obs.sizes.T * (1 - SLACK)), shares, shares[0])

    def placed(self, memory: Chances, obs: Observation, dc: Array) -> Chances:
        return _up_to_date(memory, obs)

    def score(self, params: Params, memory: Chances, obs: Observation) -> Array:
        known, after, fit = _up_to_date(memory, obs), *apart((obs.share_after.T, best_fit(obs)))
        left, stranded = pick(after, known.scarcest), pick(known.shares, known.scarcest) * known.missing
        bound, stranded = apart((jnp.where(obs.fits, left * known.missing - stranded, jnp.inf), stranded))
        index = jnp.arange(len(fit), dtype=jnp.int32)

        def next_to_try(rise: Array) -> Array:
            lowest = -largest(-rise)
            ties = apart(jnp.where(rise <= lowest + SLACK, fit, -jnp.inf))
            top = largest(ties)
            may_win = (fit > top) | ((fit >= top * (1 + 2 * SLACK)) & (index < first(ties == top)))
            hopes = apart(
                jnp.where(
                    (rise == jnp.inf) & ((bound < lowest) | ((bound <= lowest + SLACK) & may_win)),
                    bound,
                    jnp.inf,
                )
            )
            hope = -largest(-hopes)
            return jnp.where(hope < jnp.inf, first(hopes == hope), -1)

        def try_one(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            rise, dc, tried = carry
            rise = apart(
                put(
                    rise,
                    dc,
                    pick(left, dc) * _missing(known, pick(after, dc, 1), dc, obs) - pick(stranded, dc),
                )
            )
            return rise, next_to_try(rise), tried + 1

        start = jnp.full_like(bound, jnp.inf), first(bound == -largest(-bound)), jnp.int32(0)
        # After trying as many DCs as there are sizes, scoring them all at once is quicker.
        rise, pending, _ = lax.while_loop(
            lambda carry: (carry[1] >= 0) & (carry[2] < len(obs.frequencies)), try_one, start
        )
        scores: Array = lax.cond(pending < 0, lambda: least_rise(rise, fit), lambda: least_stranding(obs))
        return scores


def _missing(known: Chances, shares: Array, dc: Array, obs: Observation) -> Array:
    """The chance that a job does not fit `dc` when these of its shares are free."""
    free = apart(shares * pick(obs.capacity.T, dc, 1))
    misses = reduce(jnp.logical_or, [size > room for size, room in zip(known.sizes, free, strict=True)])
    chance: Array = obs.frequencies @ apart(misses.astype(jnp.float32))
    return chance


def _up_to_date(known: Chances, obs: Observation) -> Chances:
    shares = apart(obs.free_share.T)
    changed = apart(
        reduce(jnp.add, [jnp.abs(new - old) for new, old in zip(shares, known.shares, strict=True)])
    )
    index = jnp.arange(len(changed), dtype=jnp.int32)

    def update(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        missing, dc = carry
        return put(missing, dc, _missing(known, pick(shares, dc, 1), dc, obs)), first(
            (changed > 0) & (index > dc)
        )

    missing, _ = lax.while_loop(lambda carry: carry[1] >= 0, update, (known.missing, first(changed > 0)))
    return known._replace(shares=shares, missing=missing)
