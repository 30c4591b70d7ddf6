"""The two baselines: one global mean, and that mean plus a term per task and per node."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drlalloc.studies.edge.matrix import Floats, Observations
from drlalloc.studies.edge.predictors.base import Predictor

RIDGE = 0.1
SWEEPS = 20


class Biases(NamedTuple):
    mean: Array  # []
    task: Array  # [tasks]
    node: Array  # [nodes]

    @property
    def matrix(self) -> Array:
        return self.mean + self.task[:, None] + self.node


@jax.jit
def fit_biases(values: Array, seen: Array) -> Biases:
    """Ridge regression on task and node indicators, solved for each side in turn."""
    weight = seen.astype(values.dtype)
    mean = (values * weight).sum() / weight.sum()
    centred = (values - mean) * weight
    task_sum, task_count = centred.sum(1), weight.sum(1) + RIDGE
    node_sum, node_count = centred.sum(0), weight.sum(0) + RIDGE

    def sweep(_: Array, biases: Biases) -> Biases:
        task = (task_sum - weight @ biases.node) / task_count
        return Biases(mean, task, (node_sum - task @ weight) / node_count)

    start = Biases(mean, jnp.zeros_like(task_sum), jnp.zeros_like(node_sum))
    biases: Biases = jax.lax.fori_loop(0, SWEEPS, sweep, start)
    return biases


class GlobalMean(Predictor):
    def predict(self, state: Any, data: Observations) -> Floats:
        return np.full(data.seen.shape, data.log_cost[data.seen].mean(), np.float32)


class BiasOnly(Predictor):
    def predict(self, state: Any, data: Observations) -> Floats:
        return np.asarray(fit_biases(data.log_cost, data.seen).matrix)
