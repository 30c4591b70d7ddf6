"""A problem in the form that the compiled searches take, and its objective."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drlalloc.studies.batch.assignment.problem import (
    Problem,
    Weights,
    coefficients,
    longest_first_order,
    round_robin,
    time_cost_risk,
)

# Tasks are padded to a multiple of this, so that one compilation serves many batch sizes.
PADDING = 100


class Instance(NamedTuple):
    """Tasks come longest first. Time is in round-robin makespans, which keeps any input within float32."""

    seconds: jax.Array  # [padded tasks, vms], zero in the padding
    round_robin: jax.Array  # [padded tasks]
    time_weight: jax.Array
    cost_weight: jax.Array  # [vms]
    risk_weight: jax.Array
    failure_rate: jax.Array  # [vms]


def prepare(problem: Problem, weights: Weights) -> Instance:
    order, padding = longest_first_order(problem), -problem.tasks % PADDING
    start = round_robin(problem)
    unit = time_cost_risk(problem, start)[0]
    time, cost, risk = coefficients(problem, weights)
    return Instance(
        seconds=jnp.asarray(np.pad(problem.seconds[order] / unit, ((0, padding), (0, 0)))),
        round_robin=jnp.asarray(np.pad(start[order], (0, padding))),
        time_weight=jnp.asarray(time * unit),
        cost_weight=jnp.asarray(cost * problem.price * unit),
        risk_weight=jnp.asarray(risk),
        failure_rate=jnp.asarray(problem.failure_rate * unit),
    )


def objective(instance: Instance, busy: jax.Array) -> jax.Array:
    """Score busy times [vms, candidates]; lower is better and round robin scores 1."""
    risk = -jnp.expm1(-(instance.failure_rate[:, None] * busy).sum(axis=0))
    cost = (instance.cost_weight[:, None] * busy).sum(axis=0)
    return instance.time_weight * busy.max(axis=0) + cost + instance.risk_weight * risk
