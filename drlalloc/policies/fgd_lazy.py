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
from drlalloc.sim.fast.arrays import apart, pick, put, rank
from drlalloc.sim.observation import Departure, Observation
from drlalloc.sim.policy import Params, Policy

_NONE = 2**31 - 1
_CERTAIN = 2**30  # chances are added as whole numbers, which vectorises


class Chances(NamedTuple):
    scarcest: Array  # the resource's column
    sizes: list[Array]  # [resources, sizes]
    frequencies: Array  # [sizes] out of _CERTAIN
    capacity: Array  # [dcs, resources]
    missing: Array  # [dcs]


class _Search(NamedTuple):
    rise: Array  # [dcs] infinite until tried
    turns: Array  # [dcs] the order of trying; _NONE once tried
    turn: Array
    lowest: Array  # of the rises
    top: Array  # the tie-break of a DC that ties with the lowest
    leader: Array  # that DC
    tried: Array


@dataclass(frozen=True)
class LazyFgd(Policy):
    never_refuses = True

    def start(self, obs: Observation) -> Chances:
        index, sizes = jnp.arange(len(obs.fits)), list(obs.sizes.T * (1 - SLACK))
        frequencies = jnp.round(obs.frequencies * _CERTAIN).astype(jnp.int32)
        known = Chances(scarcest_resource(obs), sizes, frequencies, obs.capacity, index)
        return known._replace(
            missing=lax.map(lambda dc: _missing(known, pick(obs.free_share, dc), dc), index)
        )

    def _offered(self, memory: Chances, obs: Observation, dc: Array) -> Chances:
        shares, dc = jnp.where(dc < 0, obs.free_share.T, obs.share_after.T), jnp.maximum(dc, 0)
        return _changed(memory, pick(shares, dc, 1), dc)

    def departed(self, memory: Chances, job: Departure) -> Chances:
        assert job._free_share is not None
        return _changed(memory, job._free_share, job.dc)

    def score(self, params: Params, memory: Chances, obs: Observation) -> Array:
        after, fit = apart((obs.share_after.T, best_fit(obs)))
        left, stranded = (
            pick(after, memory.scarcest),
            pick(obs.free_share.T, memory.scarcest) * memory.missing,
        )
        bound, stranded = apart((jnp.where(obs.fits, left * memory.missing - stranded, jnp.inf), stranded))
        index, bits = jnp.arange(len(fit), dtype=jnp.int32), len(fit).bit_length()
        # With the DC in a bound's last bits, one minimum finds the next to try. The order need not be exact.
        turns = apart(jnp.where(obs.fits, rank(bound) >> bits << bits | index, _NONE))

        def try_one(search: _Search) -> _Search:
            dc = search.turn & (2**bits - 1)
            rise = pick(left, dc) * _missing(memory, pick(after, dc, 1), dc) - pick(stranded, dc)
            rise, its_fit = apart((rise, pick(fit, dc)))
            leads = (rise < search.lowest) | ((rise <= search.lowest + SLACK) & (its_fit > search.top))
            lowest, top, leader = apart(
                (
                    jnp.minimum(rise, search.lowest),
                    jnp.where(leads, its_fit, search.top),
                    jnp.where(leads, dc, search.leader),
                )
            )
            turns = put(search.turns, dc, jnp.int32(_NONE))
            may_win = (fit > top) | ((fit >= top * (1 + 2 * SLACK)) & (index < leader))
            turn = apart(
                jnp.where((bound < lowest) | ((bound <= lowest + SLACK) & may_win), turns, _NONE)
            ).min()
            return _Search(put(search.rise, dc, rise), turns, turn, lowest, top, leader, search.tried + 1)

        inf, zero = jnp.float32(jnp.inf), jnp.int32(0)
        start = _Search(jnp.full_like(bound, inf), turns, turns.min(), inf, -inf, zero, zero)
        # After trying as many DCs as there are sizes, scoring them all at once is quicker.
        end = lax.while_loop(lambda at: (at.turn < _NONE) & (at.tried < len(obs.frequencies)), try_one, start)
        scores: Array = lax.cond(
            end.turn == _NONE, lambda: least_rise(end.rise, fit), lambda: least_stranding(obs)
        )
        return scores


def _missing(known: Chances, shares: Array, dc: Array) -> Array:
    """The chance that a job does not fit `dc` when these of its shares are free."""
    free = apart(shares * pick(known.capacity, dc))
    misses = reduce(jnp.logical_or, [size > room for size, room in zip(known.sizes, free, strict=True)])
    return jnp.where(misses, known.frequencies, 0).sum(dtype=jnp.int32).astype(jnp.float32) / _CERTAIN


def _changed(known: Chances, shares: Array, dc: Array) -> Chances:
    return known._replace(missing=put(known.missing, dc, _missing(known, shares, dc)))
