"""`fgd`: fragmentation gradient descent on pooled resources, after Weng et al. (2023).

A DC's stranded capacity is its free share of the scarcest resource, times the chance that a job does not fit
there. A job goes where that rises least, and ties go by best fit. With `--devices`, see `fgd_devices`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from drlalloc.placement.policies.base import Configured
from drlalloc.placement.policies.fgd_devices import DeviceFgd
from drlalloc.placement.policies.heuristics import SLACK, best_fit, share_of
from drlalloc.placement.sim.observation import Departure, Observation
from drlalloc.placement.sim.policy import Memory, Params, Policy
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.runtime.arrays import largest, materialize, pick, put, rank
from drlalloc.runtime.batching import in_a_batch

_FEW_DCS, _FEW_SIZES = 40, 40  # up to here, scoring every DC is the faster way
_NONE = 2**31 - 1
_CERTAIN = 2**30  # a chance of 1; chances are added as whole numbers, which vectorises


@dataclass(frozen=True)
class Fgd(Configured):
    never_refuses = True

    @classmethod
    def suited_to(cls, scenario: Scenario, info: Mapping[str, object]) -> Policy:
        return DeviceFgd() if scenario.cluster.devices else pooled_fgd(scenario)

    def score(self, params: Params, memory: Memory, obs: Observation) -> Array:
        return least_stranding(obs)


def pooled_fgd(scenario: Scenario) -> Policy:
    is_large = scenario.cluster.dcs > _FEW_DCS and len(scenario.mix.sizes) > _FEW_SIZES
    return LazyFgd() if is_large and scenario.mix.accepts is None else Fgd()


def scarcest_resource(obs: Observation) -> Array:
    """The one that the usual jobs would exhaust first."""
    return jnp.argmax(share_of(obs.frequencies @ obs.sizes, obs.capacity.sum(axis=0))).astype(jnp.int32)


def least_stranding(obs: Observation) -> Array:
    scarcest, sizes = jnp.arange(len(obs.resources)) == scarcest_resource(obs), obs.sizes.T * (1 - SLACK)

    def stranded(shares: Array) -> Array:
        free = (shares * obs.capacity).T
        misses = reduce(
            jnp.logical_or, [size[:, None] > left for size, left in zip(sizes, free, strict=True)]
        )
        if obs.sizes_allowed is not None:
            misses |= ~obs.sizes_allowed
        chance: Array = obs.frequencies @ misses.astype(jnp.float32)
        return (shares * scarcest).sum(axis=1) * chance

    rise = jnp.where(obs.fits, stranded(obs.share_after) - stranded(obs.free_share), jnp.inf)
    return least_rise(rise, best_fit(obs))


def least_rise(rise: Array, tie_break: Array) -> Array:
    """`tie_break` where the rise is least, and -inf elsewhere."""
    return jnp.where(rise <= SLACK - largest(-rise), tie_break, -jnp.inf)


class Chances(NamedTuple):
    """The memory of `LazyFgd`."""

    scarcest: Array  # the resource's column
    sizes: list[Array]  # [resources, sizes]
    frequencies: Array  # [sizes] out of _CERTAIN
    capacity: Array  # [dcs, resources]
    missing: Array  # [dcs] the chance that a job does not fit


class _Candidates(NamedTuple):
    rise: Array  # [dcs] infinite until tried
    turns: Array  # [dcs] the order of trying; _NONE once tried
    turn: Array  # the lowest of `turns` among the DCs that could still win
    lowest: Array  # of the rises
    top: Array  # the tie-break of a DC that ties with the lowest
    leader: Array  # that DC
    tried: Array


@dataclass(frozen=True)
class LazyFgd(Policy):
    """Makes the choices of `Fgd` on a large fleet, but scores only the DCs that could win.

    Each DC's chance of not fitting a job is remembered until that DC changes. Placing can only raise that
    chance, which gives a lower bound on the DC's rise in stranded capacity.
    """

    never_refuses = True

    def start(self, obs: Observation) -> Chances:
        index, sizes = jnp.arange(len(obs.fits)), list(obs.sizes.T * (1 - SLACK))
        frequencies = jnp.round(obs.frequencies * _CERTAIN).astype(jnp.int32)
        known = Chances(scarcest_resource(obs), sizes, frequencies, obs.capacity, index)
        return known._replace(
            missing=lax.map(lambda dc: _chance_of_no_fit(known, pick(obs.free_share, dc), dc), index)
        )

    def after_offer(self, memory: Chances, obs: Observation, dc: Array) -> Chances:
        shares, dc = jnp.where(dc < 0, obs.free_share.T, obs.share_after.T), jnp.maximum(dc, 0)
        return _with_dc_updated(memory, pick(shares, dc, 1), dc)

    def departed(self, memory: Chances, job: Departure) -> Chances:
        return _with_dc_updated(memory, job.free_share, job.dc)

    def score(self, params: Params, memory: Chances, obs: Observation) -> Array:
        if in_a_batch():
            return least_stranding(obs)
        after, fit = obs.share_after.T, best_fit(obs)
        left = pick(after, memory.scarcest)
        stranded = pick(obs.free_share.T, memory.scarcest) * memory.missing
        bound = jnp.where(obs.fits, left * memory.missing - stranded, jnp.inf)
        index, bits = jnp.arange(len(fit), dtype=jnp.int32), len(fit).bit_length()
        # With the DC in a bound's last bits, one minimum finds the next to try. The order need not be exact.
        turns = jnp.where(obs.fits, rank(bound) >> bits << bits | index, _NONE)

        def try_one(search: _Candidates) -> _Candidates:
            dc = search.turn & (2**bits - 1)
            rise = pick(left, dc) * _chance_of_no_fit(memory, pick(after, dc, 1), dc) - pick(stranded, dc)
            its_fit = pick(fit, dc)
            leads = (rise < search.lowest) | ((rise <= search.lowest + SLACK) & (its_fit > search.top))
            lowest = jnp.minimum(rise, search.lowest)
            top, leader = jnp.where(leads, its_fit, search.top), jnp.where(leads, dc, search.leader)
            turns = put(search.turns, dc, jnp.int32(_NONE))
            wins_tie = (fit > top) | ((fit >= top * (1 + 2 * SLACK)) & (index < leader))
            may_win = (bound < lowest) | ((bound <= lowest + SLACK) & wins_tie)
            turn = materialize(jnp.where(may_win, turns, _NONE)).min()
            return _Candidates(put(search.rise, dc, rise), turns, turn, lowest, top, leader, search.tried + 1)

        inf, zero = jnp.float32(jnp.inf), jnp.int32(0)
        start = _Candidates(jnp.full_like(bound, inf), turns, turns.min(), inf, -inf, zero, zero)
        # After trying as many DCs as there are sizes, scoring them all at once is quicker.
        end = lax.while_loop(lambda at: (at.turn < _NONE) & (at.tried < len(obs.frequencies)), try_one, start)
        scores: Array = lax.cond(
            end.turn == _NONE, lambda: least_rise(end.rise, fit), lambda: least_stranding(obs)
        )
        return scores


def _chance_of_no_fit(known: Chances, shares: Array, dc: Array) -> Array:
    """The chance that a job does not fit `dc` when these of its shares are free."""
    free = materialize(shares * pick(known.capacity, dc))
    misses = reduce(jnp.logical_or, [size > left for size, left in zip(known.sizes, free, strict=True)])
    return jnp.where(misses, known.frequencies, 0).sum(dtype=jnp.int32).astype(jnp.float32) / _CERTAIN


def _with_dc_updated(known: Chances, shares: Array, dc: Array) -> Chances:
    return known._replace(missing=put(known.missing, dc, _chance_of_no_fit(known, shares, dc)))
