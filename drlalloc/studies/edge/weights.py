"""Initial weights for a flax network, drawn by NumPy because flax's initialisers take seconds to compile."""

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict


def initial_weights(network: nn.Module, rng: np.random.Generator, *inputs: object) -> optax.Params:
    """Kernels with variance 1 / inputs, small embeddings and zero biases."""
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), *inputs))
    weights = {}
    for path, array in sorted(flatten_dict(shapes).items()):
        spread = {"kernel": array.shape[0] ** -0.5, "embedding": 0.01, "bias": 0.0}[path[-1]]
        weights[path] = rng.normal(0, spread, array.shape).astype(np.float32)
    return jax.device_put(unflatten_dict(weights))
