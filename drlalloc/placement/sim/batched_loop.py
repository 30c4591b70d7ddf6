"""Runs without a queue as one program for a GPU: a scan over sorted events, under `vmap`.

Every step lets one job leave and offers one job. An event is one of the two, and the other is done for no job.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, jaxprs_in_params

from drlalloc.placement.sim import position, stepping
from drlalloc.placement.sim.cluster_spec import ClusterSpec
from drlalloc.placement.sim.compiled import CompiledPolicy
from drlalloc.placement.sim.episode import Episode
from drlalloc.placement.sim.policy import Params
from drlalloc.placement.sim.position import Position
from drlalloc.placement.sim.rules import BLOCKED
from drlalloc.runtime.arrays import pick
from drlalloc.runtime.batching import tracing_a_batch


class CannotBatchError(Exception):
    """Its text completes "because ..."."""


class Outcome(NamedTuple):
    """In a batch, each array has the first axes [sets of weights, runs]."""

    placed: Array  # [jobs]
    gave_nan: Array
    left: Array  # [events, resources] after each event, the free units of the DC that it changed


def play_batch(
    compiled: CompiledPolicy,
    cluster: ClusterSpec,
    params: Params,
    episodes: Episode,
    unflatten: Callable[[Array], Params] | None = None,
) -> Outcome:
    """All three have a first axis over sets of weights, and `episodes` has a second over runs.

    With `unflatten`, `params` is [candidates, parameters], and the candidates share the cluster and the runs.
    """
    program = _program(compiled, unflatten)
    args = jax.device_put((cluster, params, episodes), jax.devices()[0])
    # Either would make a GPU wait for the host at every step.
    for name in _operations(program.trace(*args).jaxpr.jaxpr):
        if name == "while":
            raise CannotBatchError("the policy has a loop whose length depends on data")
        if "callback" in name or name == "debug_print":
            raise CannotBatchError("the policy calls back to Python")
    outcome: Outcome = program(*args)
    return outcome


@lru_cache(maxsize=16)
def _program(compiled: CompiledPolicy, unflatten: Callable[[Array], Params] | None) -> Any:
    def play_runs(cluster: ClusterSpec, params: Params, episodes: Episode) -> Outcome:
        params = compiled.policy.prepare_params(unflatten(params) if unflatten else params)
        return jax.vmap(partial(_play, compiled, cluster, params))(episodes)

    def play_all(cluster: ClusterSpec, params: Params, episodes: Episode) -> Outcome:
        # A GPU's default precision for matrix products would change near ties.
        with tracing_a_batch(), jax.default_matmul_precision("highest"):
            return jax.vmap(play_runs, (None, 0, None) if unflatten else 0)(cluster, params, episodes)

    return jax.jit(play_all)


def _play(compiled: CompiledPolicy, cluster: ClusterSpec, params: Params, episode: Episode) -> Outcome:
    policy, episode = compiled.policy, compiled.shown(episode)
    no_job = jnp.int32(len(episode.kind) - 1)

    def step(carry: tuple[Position, Array], code: Array) -> tuple[tuple[Position, Array], Array]:
        (at, gave_nan), job, leaves = carry, code >> 1, (code & 1) == 1
        arrives, arrival = ~leaves & (job < episode.last), pick(episode.arrival, job)
        leaving, end = jnp.where(leaves, job, no_job), arrival + pick(episode.duration, job)
        at = position.release(cluster, episode, policy, at, leaving, end).into(at)

        at = at._replace(job=jnp.where(arrives, job, no_job), time=arrival)
        choice, is_nan = compiled.choose(cluster, episode, params, at)
        choice = choice._replace(dc=jnp.where(arrives, choice.dc, BLOCKED))
        obs = position.observe(cluster, episode, at)
        after = stepping.decide(cluster, episode, policy, stepping.Progress(at, code), obs, choice).position
        offers, memory = jax.tree.map(
            partial(jnp.where, arrives), (after.offers, after.memory), (at.offers, at.memory)
        )

        dc = jnp.where(leaves, position.holding(episode, at, leaving)[0], choice.dc)
        left = pick(after.available.free[: len(cluster.resources)], dc, 1)
        return (after._replace(offers=offers, memory=memory), gave_nan | (arrives & is_nan)), left

    start = stepping.at_start(cluster, episode, policy).position
    (end, gave_nan), left = lax.scan(step, (start, jnp.bool_(False)), episode.codes)
    return Outcome(end.placed, gave_nan, left)


def _operations(jaxpr: Jaxpr) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from _operations(inner)
