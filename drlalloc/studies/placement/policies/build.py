"""A chosen policy made runnable for a scenario."""

from functools import cache
from typing import Any

import jax
import numpy as np

from drlalloc.experiment.study import Trained
from drlalloc.learn.cores import run_jax_inline
from drlalloc.messages import InputError
from drlalloc.studies.placement.accounting import count_in_units
from drlalloc.studies.placement.policies import heuristics
from drlalloc.studies.placement.policies.catalogue import Choice
from drlalloc.studies.placement.policies.user import user_policy
from drlalloc.studies.placement.rules import Policy, build_world, observe
from drlalloc.studies.placement.scenario import Scenario

_COSTLY = {"fgd": 2, "trunk-reservation": 1}


@cache
def heuristic(name: str) -> Policy:
    function = getattr(heuristics, name.replace("-", "_"))
    return Policy(lambda params, memory, obs: function(obs, **params), needs_fitting=_COSTLY.get(name, 0))


def build_policy(choice: Choice, scenario: Scenario, trained: Trained | None = None) -> tuple[Policy, Any]:
    if choice.source is not None or choice.function is not None:
        return user_policy(choice), {}
    if choice.name == "trunk-reservation" and trained is not None:
        return heuristic(choice.name), dict(trained.weights)
    if choice.name == "min-diff":
        sizes = scenario.source.sizes
        largest = sizes[scenario.cluster.holds(sizes)].max(axis=0, initial=0)
        return heuristic(choice.name), {"largest_demand": largest.astype(np.float32)}
    if trained is None:
        return heuristic(choice.name), {}

    # Flax is slow to import, and heuristics do not need it.
    from drlalloc.learn.loop import nested_weights
    from drlalloc.studies.placement.policies.headroom import HEADROOM
    from drlalloc.studies.placement.policies.networks import network_policy

    order = tuple(scenario.cluster.resources.index(name) for name in trained.info["resources"])
    policy = (
        HEADROOM if trained.info["algo"] == "headroom" else network_policy(trained.info["network"], order)
    )
    params = nested_weights(trained.weights)
    if not all(np.isfinite(array).all() for array in trained.weights.values()):
        raise InputError(
            f"The weights of {choice.name} are not finite. Train it again with a lower learning rate."
        )
    return policy, params


def check_user_policy(choice: Choice, scenario: Scenario) -> None:
    """Trace it once, so that a mistake is reported before any work is done."""
    run_jax_inline()
    cluster, mix = scenario.cluster, scenario.mix
    world = build_world(cluster, count_in_units(cluster, np.zeros_like(mix.sizes)), mix)
    obs = jax.eval_shape(
        observe, world, world.capacity, world.capacity[:, 0], np.int32(0), np.zeros(2, np.uint32)
    )
    jax.eval_shape(user_policy(choice).score, {}, (), obs)
