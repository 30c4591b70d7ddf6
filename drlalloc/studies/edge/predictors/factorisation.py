"""Matrix factorisation, X ≈ UW (Ko et al., section 3.2), of what the biases leave unexplained."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drlalloc.studies.edge.matrix import Floats, Observations
from drlalloc.studies.edge.predictors.base import Predictor
from drlalloc.studies.edge.predictors.biases import fit_biases


class Factors(NamedTuple):
    task: Array  # [tasks, rank]
    node: Array  # [nodes, rank]


def ridge_rows(targets: Array, seen: Array, basis: Array, ridge: float) -> Array:
    """For each row, the coefficients of `basis` [columns, rank] that best match its seen targets."""
    gram = jnp.einsum("rc,cij->rij", seen.astype(float), basis[:, :, None] * basis[:, None, :])
    moments = (targets * seen) @ basis
    solution: Array = jnp.linalg.solve(gram + ridge * jnp.eye(basis.shape[1]), moments[..., None])
    return solution[..., 0]


@jax.jit
def _sweep(factors: Factors, values: Array, seen: Array, ridge: float) -> Factors:
    residual = values - fit_biases(values, seen).matrix
    task = ridge_rows(residual, seen, factors.node, ridge)
    return Factors(task, ridge_rows(residual.T, seen.T, task, ridge))


@jax.jit
def _predict(factors: Factors, values: Array, seen: Array) -> Array:
    matrix: Array = fit_biases(values, seen).matrix + factors.task @ factors.node.T
    return matrix


@dataclass
class Factorisation(Predictor):
    """Alternating least squares; a round is one sweep over both factors."""

    rank: int
    ridge: float
    rounds: int = field(kw_only=True)
    refit_rounds = 2

    def init(self, data: Observations, rng: np.random.Generator) -> Factors:
        task, node = (rng.normal(0, 0.1, (count, self.rank)).astype(np.float32) for count in data.seen.shape)
        return Factors(jax.device_put(task), jax.device_put(node))

    def improve(self, state: Factors, data: Observations, rng: np.random.Generator) -> Any:
        return _sweep(state, data.log_cost, data.seen, self.ridge)

    def predict(self, state: Factors, data: Observations) -> Floats:
        return np.asarray(_predict(state, data.log_cost, data.seen))
