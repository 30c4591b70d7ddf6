"""The paper's network, ELU layers of 30, 15 and 10, in its two arrangements."""

from functools import cache
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from drlalloc.studies.placement.observation import Observation
from drlalloc.studies.placement.policies.lanes import elu, fill_lanes, settle
from drlalloc.studies.placement.rules import Policy

HIDDEN = (30, 15, 10)


class Perceptron(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        for width in HIDDEN:
            inputs = elu(nn.Dense(width)(inputs))
        return nn.Dense(self.outputs)(inputs)


def scores(network: str, params: Any, free_share: Array, demand_share: Array) -> Array:
    """A score per DC from shares of shape [..., dcs, resources].

    `shared` reads the demand and one DC at a time. `dense` reads the demand and all DCs at once.
    """
    module, inputs = _arrange(network, free_share, demand_share)
    outputs = jnp.asarray(module.apply({"params": params}, inputs))
    return outputs[..., 0] if network == "shared" else outputs


def first_params(network: str, key: np.ndarray, dcs: int, resources: int) -> Any:
    shares = jnp.zeros((dcs, resources), jnp.float32)
    module, inputs = _arrange(network, shares, shares)
    return module.init(jnp.asarray(key), inputs)["params"]


def _arrange(network: str, free_share: Array, demand_share: Array) -> tuple[Perceptron, Array]:
    if network == "shared":
        return Perceptron(1), jnp.concatenate([free_share, demand_share], axis=-1)
    flat = jnp.swapaxes(free_share, -1, -2).reshape(*free_share.shape[:-2], -1)
    return Perceptron(free_share.shape[-2]), jnp.concatenate([flat, demand_share.max(axis=-2)], axis=-1)


@cache
def network_policy(network: str, order: tuple[int, ...]) -> Policy:
    """`scores` for one decision, laid out for speed.

    `order` gives the cluster's column for each resource that the network was trained on.
    """

    def prepare(params: Any) -> list[tuple[Array, Array]]:
        layers = [(layer["kernel"], layer["bias"]) for _, layer in sorted(params.items())]
        if network == "shared":
            return [(kernel.T, bias[:, None]) for kernel, bias in layers]
        return [(fill_lanes(kernel), fill_lanes(bias)) for kernel, bias in layers]

    def score(layers: Any, memory: Any, obs: Observation) -> Array:
        free, demand = obs.free_share.T, obs.demand_share.T
        if order != tuple(sorted(order)):
            free, demand = (jnp.stack([shares[at] for at in order]) for shares in (free, demand))
        if network == "shared":
            values = fill_lanes(jnp.concatenate([free, demand]))
        else:
            values = settle(jnp.concatenate([free.ravel(), demand.max(axis=1)]))
        for at, (kernel, bias) in enumerate(layers):
            values = (kernel @ values if network == "shared" else values[: len(kernel)] @ kernel) + bias
            values = settle(elu(values)) if at < len(HIDDEN) else values
        return values.ravel()[: len(obs.fits)]

    return Policy(score, needs_fitting=2, prepare=prepare)
