"""The one host loop that runs every learner, a slice of time at a go."""

import time
from collections.abc import Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from drlalloc.learn.checkpoint import Checkpoint


class Learner(Protocol):
    def init(self) -> Any:
        """The first state: a pytree of JAX or NumPy arrays, without typed PRNG keys."""

    def update(self, state: Any, iteration: int) -> tuple[Any, Mapping[str, Any]]:
        """One iteration and its scalar statistics. It depends on nothing but its arguments."""

    def export(self, state: Any) -> Mapping[str, Any]:
        """The policy's weights by name."""


def advance(learner: Learner, start: Checkpoint, iterations: int, seconds: float) -> Checkpoint:
    """Train towards `iterations` for about `seconds`. Where the slices fall does not change the result."""
    state = learner.init()
    if start.iterations:
        fresh, structure = jax.tree.flatten(state)
        leaves = [
            jnp.asarray(stored) if isinstance(like, jax.Array) else np.array(stored)
            for like, stored in zip(fresh, start.leaves, strict=True)
        ]
        state = jax.tree.unflatten(structure, leaves)

    rows: list[dict[str, float]] = []
    deadline = time.monotonic() + seconds
    for iteration in range(start.iterations, iterations):
        began = time.perf_counter()
        state, stats = learner.update(state, iteration)
        row = {name: float(value) for name, value in stats.items()}
        jax.block_until_ready(state)
        rows.append(row | {"seconds": time.perf_counter() - began})
        if time.monotonic() > deadline:
            break

    # A statistic that is not reported in an iteration, such as a periodic validation, is NaN there.
    earlier = np.full(start.iterations, np.nan)
    curve = {
        name: np.concatenate([start.curve.get(name, earlier), [row.get(name, np.nan) for row in rows]])
        for name in sorted(set(start.curve).union(*rows))
    }
    weights = {name: np.array(array) for name, array in learner.export(state).items()}
    return Checkpoint([np.array(leaf) for leaf in jax.tree.leaves(state)], curve, weights)


def named_weights(params: Any) -> dict[str, Any]:
    """Flax parameters under flat names, for `export`."""
    return dict(flatten_dict(params, sep="/"))


def nested_weights(weights: Mapping[str, Any]) -> Any:
    return unflatten_dict({name: jnp.asarray(array) for name, array in weights.items()}, sep="/")
