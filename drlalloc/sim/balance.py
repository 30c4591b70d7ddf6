"""How available, balanced and used a DC is (Wei et al. 2023, Eqs. 1–4), from its free shares."""

from functools import reduce

import jax.numpy as jnp
from jax import Array

# Four shares of at least 2^-31 multiply without underflow, which saves three logarithms in four.
_GROUP = 4


def _columns(shares: Array, present: Array, absent: float) -> list[Array]:
    """One array per resource. XLA vectorises these far better than a reduction over a short last axis."""
    return [jnp.where(present[..., at], shares[..., at], absent) for at in range(shares.shape[-1])]


def minimum_availability(shares: Array, present: Array) -> Array:
    return reduce(jnp.minimum, _columns(shares, present, 1))


def minimum_utilization(shares: Array, present: Array) -> Array:
    return 1 - reduce(jnp.maximum, _columns(shares, present, 0))


def balance_index(shares: Array, present: Array) -> Array:
    """MRBI: the geometric over the arithmetic mean, and 0 when nothing is free."""
    count = reduce(jnp.add, _columns(jnp.ones_like(shares), present, 0))
    total = reduce(jnp.add, _columns(shares, present, 0))
    factors = _columns(shares, present, 1)
    logs = [jnp.log(reduce(jnp.multiply, factors[at : at + _GROUP])) for at in range(0, len(factors), _GROUP)]
    return jnp.where(total > 0, jnp.exp(reduce(jnp.add, logs) / count) * count / total, 0)


def dc_reward(shares: Array, present: Array) -> Array:
    """One DC's term of Eq. 4."""
    return minimum_availability(shares, present) + balance_index(shares, present)
