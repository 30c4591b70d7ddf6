"""Rewards for one decision: `reward(obs, dc, after)`, where `after` shows the cluster just after it."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from drlalloc.sim.balance import dc_reward
from drlalloc.sim.observation import Observation

Reward = Callable[[Observation, Array, Observation], Array]


def balance(obs: Observation, dc: Array, after: Observation) -> Array:
    """Eq. 4 of Wei et al. (2023)."""
    return dc_reward(after.free_share.T, after.capacity.T > 0).sum(axis=-1)


def accepted(obs: Observation, dc: Array, after: Observation) -> Array:
    return (dc >= 0).astype(jnp.float32)


REWARDS: dict[str, Reward] = {"balance": balance, "accepted": accepted}
