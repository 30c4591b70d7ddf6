"""The rule-based policies. Ties go to the first cluster."""

import jax
import jax.numpy as jnp

from .simulator import Observation, Policy

# Of 0.25, 0.4, 0.5, 0.6, 0.75 and 1, this missed the fewest deadlines on workloads drawn for the purpose.
FAST_MARGIN = 0.6


def random(_: None, seen: Observation) -> jax.Array:
    """RAN."""
    return jax.random.uniform(seen.key, seen.load.shape)


def round_robin(_: None, seen: Observation) -> jax.Array:
    """RR."""
    count = len(seen.load)
    return -((jnp.arange(count) - seen.last_cluster - 1) % count)


def most_available(_: None, seen: Observation) -> jax.Array:
    """MAF."""
    return seen.capacity - seen.load


def fast_uncommitted(margin: float, seen: Observation) -> jax.Array:
    """Ours: the fastest cluster with room for the job and a margin, else the one with most room."""
    room = seen.capacity - seen.committed
    roomy = room >= seen.executors * (1 + margin) - 1e-3  # so that rounding never decides
    return jnp.where(roomy.any(), jnp.where(roomy, -seen.factor, -jnp.inf), room)


RULES = {
    "random": Policy(random),
    "round-robin": Policy(round_robin),
    "maf": Policy(most_available),
    "fast-uncommitted": Policy(fast_uncommitted, FAST_MARGIN),
}
