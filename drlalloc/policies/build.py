"""A chosen policy made runnable for a scenario."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drlalloc.experiment.study import Trained
from drlalloc.messages import InputError
from drlalloc.policies.base import Configured, Scorer
from drlalloc.policies.catalogue import CATALOGUE, TRAINED_BY, PolicySpec
from drlalloc.policies.user import load_planned
from drlalloc.policies.weights import restored
from drlalloc.sim.fast.player import Player
from drlalloc.sim.observation import Observation
from drlalloc.sim.policy import Params, Policy, overrides
from drlalloc.sim.scenario import Scenario
from drlalloc.sim.simulation import Simulation

_UNTRAINED_KEY = np.zeros(2, np.uint32)


class Runnable(NamedTuple):
    player: Player
    params: Params


def build_policy(spec: PolicySpec, simulation: Simulation, trained: Trained | None = None) -> Runnable:
    info = trained.info if trained else spec.config or {}
    player = build_player(spec, simulation, info)
    policy = player.policy
    if trained is not None and trained.weights:
        like = jax.eval_shape(policy.init, _UNTRAINED_KEY, simulation.example())
        return Runnable(player, restored(trained.weights, like, spec.name))
    if overrides(policy, "init"):
        return Runnable(player, first_params(policy, _UNTRAINED_KEY, simulation.example()))
    return Runnable(
        player, policy.constants(simulation.scenario, info) if isinstance(policy, Configured) else None
    )


def build_player(spec: PolicySpec, simulation: Simulation, info: Mapping[str, object]) -> Player:
    """`info` is the settings of a policy folder. Users' code is compiled afresh, so it is never stale."""
    if spec.code is not None:
        return Player(load_planned(spec.code, simulation.example()), checked=True)
    return _player(built_in(built_in_name(spec.name, info), simulation.scenario, info))


def built_in_name(name: str, info: Mapping[str, object]) -> str:
    return str(info.get("policy") or TRAINED_BY.get(str(info.get("algo")), name))


def built_in(name: str, scenario: Scenario, info: Mapping[str, object]) -> Policy:
    module, _, attribute = CATALOGUE[name].code.partition(":")
    code = getattr(import_module(f"{__package__}.{module}"), attribute)
    if not inspect.isclass(code):
        return Scorer(code)
    return code.suited_to(scenario, info) if issubclass(code, Configured) else _instance(code)


def first_params(policy: Policy, key: np.ndarray, example: Observation) -> Params:
    return jax.tree.map(jnp.asarray, policy.init(jnp.asarray(key), example))


@contextmanager
def explaining_nan(name: str) -> Iterator[None]:
    try:
        yield
    except FloatingPointError:
        raise InputError(
            f"The policy {name} gave NaN for a DC that fits. Guard divisions and logarithms, "
            "as in jnp.where(x > 0, y / x, 0), and use -inf to rule a DC out."
        ) from None


@cache
def _instance(kind: type[Policy]) -> Policy:
    return kind()


@lru_cache(maxsize=64)
def _player(policy: Policy) -> Player:
    return Player(policy)
