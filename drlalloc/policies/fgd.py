"""Fragmentation gradient descent on pooled resources, after Weng et al. (2023), and trunk reservation on top."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from drlalloc.policies.base import Configured
from drlalloc.policies.fgd_devices import DeviceFgd
from drlalloc.policies.fgd_lazy import LazyFgd
from drlalloc.policies.heuristics import SLACK
from drlalloc.policies.stranding import least_stranding
from drlalloc.sim.observation import Departure, Observation
from drlalloc.sim.policy import Memory, Params, Policy
from drlalloc.sim.scenario import Scenario

_FEW_DCS, _FEW_SIZES = 40, 40


@dataclass(frozen=True)
class Fgd(Configured):
    """Strand as little capacity as possible."""

    never_refuses = True

    @classmethod
    def suited_to(cls, scenario: Scenario, info: Mapping[str, object]) -> Policy:
        return DeviceFgd() if scenario.cluster.devices else _pooled(scenario)

    def score(self, params: Params, memory: Memory, obs: Observation) -> Array:
        return least_stranding(obs)


def _pooled(scenario: Scenario) -> Policy:
    is_large = scenario.cluster.dcs > _FEW_DCS and len(scenario.mix.sizes) > _FEW_SIZES
    return LazyFgd() if is_large and scenario.mix.accepts is None else Fgd()


@dataclass(frozen=True)
class TrunkReservation(Configured):
    """Jobs of at least the share `large` are refused while less than `reserve` of a resource is free."""

    fgd: Policy

    @classmethod
    def suited_to(cls, scenario: Scenario, info: Mapping[str, object]) -> Policy:
        return cls(_pooled(scenario))

    def init(self, key: Array, obs: Observation) -> dict[str, Array]:
        return {"large": jnp.float32(0), "reserve": jnp.float32(0)}

    def start(self, obs: Observation) -> Memory:
        return self.fgd.start(obs)

    def _offered(self, memory: Memory, obs: Observation, dc: Array) -> Memory:
        return self.fgd._offered(memory, obs, dc)

    def departed(self, memory: Memory, job: Departure) -> Memory:
        return self.fgd.departed(memory, job)

    def score(self, params: dict[str, Array], memory: Memory, obs: Observation) -> Array:
        reserved = is_reserved(obs.demand, obs.free.T, obs.capacity.sum(axis=0), **params)
        return jnp.where(reserved, -jnp.inf, self.fgd.score(None, memory, obs))


def is_reserved(demand: Array, free: Array, total: Array, large: Array, reserve: Array) -> Array:
    """`free` is [resources, dcs], and `total` the cluster's capacity."""
    is_large = (demand / total).max() >= large * (1 - SLACK)
    reserved: Array = lax.cond(
        is_large & (reserve > 0), lambda: (free.sum(axis=1) / total).min() < reserve, lambda: jnp.bool_(False)
    )
    return reserved
