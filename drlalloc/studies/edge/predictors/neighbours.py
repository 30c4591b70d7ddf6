"""Task-based neighbour collaborative filtering (Ko et al., section 3.1)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drlalloc.studies.edge.matrix import Floats, Observations
from drlalloc.studies.edge.predictors.base import Predictor
from drlalloc.studies.edge.predictors.biases import fit_biases

MIN_SHARED_NODES = 3
# Below this, a sum of squares in float32 is rounding error and a correlation means nothing.
FLAT = 1e-4

Sums = tuple[Array, Array, Array]


def jaccard(good: Array, seen: Array) -> Array:
    """[tasks, tasks]: nodes with equal outcomes over nodes observed for either task."""
    passed, failed = (good & seen).astype(float), (~good & seen).astype(float)
    either = passed + failed
    counts = either.sum(1)
    union = counts[:, None] + counts - either @ either.T
    return (passed @ passed.T + failed @ failed.T) / jnp.maximum(union, 1)


def cosine(values: Array, seen: Array) -> Array:
    """[tasks, tasks]: the cosine between two tasks' values on the nodes that they share."""
    weight = seen.astype(float)
    values = values * weight
    return _normalise(values @ values.T, values**2 @ weight.T)


def pearson(values: Array, seen: Array) -> Array:
    """[tasks, tasks]: the correlation between two tasks' values on the nodes that they share."""
    weight = seen.astype(float)
    values = values * weight
    shared = jnp.maximum(weight @ weight.T, 1)
    sums = values @ weight.T
    return _normalise(values @ values.T - sums * sums.T / shared, values**2 @ weight.T - sums**2 / shared)


def _normalise(products: Array, squares: Array) -> Array:
    varied = (squares > FLAT) & (squares.T > FLAT)
    return jnp.where(varied, products / jnp.sqrt(jnp.where(varied, squares * squares.T, 1.0)), 0.0)


def neighbour_average(similarity: Array, values: Array, seen: Array, neighbours: int) -> tuple[Array, Array]:
    """Σ s·F / Σ s over the most similar tasks seen on each node, and where there was any such task."""
    order = jnp.argsort(-similarity, axis=1)
    ranked = jnp.take_along_axis(similarity, order, axis=1)

    # Adding every task's k-th neighbour at once avoids a tasks × tasks × nodes array.
    def add(sums: Sums, kth: tuple[Array, Array]) -> tuple[Sums, None]:
        (count, weights, total), (other, closeness) = sums, kth
        used = seen[other] & (closeness[:, None] > 0) & (count < neighbours)
        weight = used * closeness[:, None]
        return (count + used, weights + weight, total + weight * values[other]), None

    zeros = jnp.zeros(values.shape)
    (count, weights, total), _ = jax.lax.scan(add, (zeros, zeros, zeros), (order.T, ranked.T))
    return total / jnp.where(count > 0, weights, 1.0), count > 0


@partial(jax.jit, static_argnames="measure")
def _predict(values: Array, seen: Array, measure: str, neighbours: int) -> Array:
    biases = fit_biases(values, seen)
    # A task's plain mean would depend on whether it happened to be tried on fast or slow nodes.
    level = (biases.mean + biases.task)[:, None]
    centred = (values - level) * seen
    if measure == "jaccard":
        median = jnp.nanmedian(jnp.where(seen, centred, jnp.nan), axis=1, keepdims=True)
        similarity = jaccard(centred < median, seen)
    else:
        similarity = {"pearson": pearson, "cosine": cosine}[measure](centred, seen)
    shared = seen.astype(float) @ seen.T.astype(float)
    eligible = (shared >= MIN_SHARED_NODES) & ~jnp.eye(len(seen), dtype=bool)
    average, found = neighbour_average(similarity * eligible, centred, seen, neighbours)
    return jnp.where(found, level + average, biases.matrix)


@dataclass
class Neighbours(Predictor):
    measure: str
    neighbours: int

    def predict(self, state: Any, data: Observations) -> Floats:
        return np.asarray(_predict(data.log_cost, data.seen, self.measure, self.neighbours))
