"""The sizes of the DQN's arrays, which planning checks without JAX."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from drlalloc.studies.energy.cloud import Cloud

# Policies look at this many consecutive start times at once.
DELAYS = 8
# The features of one action, by stage.
STAGES = {"farm": 16, "server": 9}
HIDDEN_UNITS = 64
REPLAY_CAPACITY = 20_000


def option_shapes(cloud: Cloud) -> dict[str, tuple[int, int]]:
    """(actions, features) by stage."""
    return {"farm": (cloud.farms * DELAYS, STAGES["farm"]), "server": (cloud.farm_size, STAGES["server"])}


def replay_bytes(cloud: Cloud) -> int:
    return REPLAY_CAPACITY * sum(
        actions * (2 * width + 1) for actions, width in option_shapes(cloud).values()
    )


def weight_shapes() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for stage, width in STAGES.items():
        for layer, shape in enumerate(pairwise([width, HIDDEN_UNITS, HIDDEN_UNITS, 1])):
            shapes |= {f"{stage}/Dense_{layer}/kernel": shape, f"{stage}/Dense_{layer}/bias": shape[1:]}
    return shapes


def fits_network(weights: Mapping[str, np.ndarray]) -> bool:
    return {name: array.shape for name, array in weights.items()} == weight_shapes()
