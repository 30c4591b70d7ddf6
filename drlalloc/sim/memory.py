"""Keeping a policy's memory through a run."""

import jax
import jax.numpy as jnp
from jax import Array

from drlalloc.messages import InputError
from drlalloc.sim.fast.arrays import when
from drlalloc.sim.observation import Departure, Observation
from drlalloc.sim.policy import Memory, Policy, overrides


def first_memory(policy: Policy, obs: Observation) -> Memory:
    """In the types that it takes on later, so that a start of 0 can go on to hold fractions."""
    memory = jax.tree.map(jnp.asarray, policy.start(obs))
    job = Departure(obs.demand, obs.last_dc, jnp.float32(0), jnp.float32(0), obs.labels, obs.free_share[0])
    updates = {
        "placed": lambda memory: policy.placed(memory, obs, obs.last_dc),
        "blocked": lambda memory: policy.blocked(memory, obs),
        "departed": lambda memory: policy.departed(memory, job),
    }
    for name, update in updates.items():
        if overrides(policy, name):
            later = jax.eval_shape(update, memory)
            shapes = [jax.tree.map(lambda leaf: list(leaf.shape), each) for each in (later, memory)]
            if len({jax.tree.structure(each) for each in (later, memory)}) > 1 or shapes[0] != shapes[1]:
                raise InputError(
                    f"A policy's `{name}` returned memory of the shape {shapes[0]}, and its `start` {shapes[1]}. "
                    "Return the whole memory, in the same shape."
                )
            memory = jax.tree.map(
                lambda now, then: now.astype(jnp.promote_types(now.dtype, then.dtype)), memory, later
            )
    return memory


def after_offer(policy: Policy, memory: Memory, obs: Observation, dc: Array) -> Memory:
    if overrides(policy, "_offered"):
        return _like(memory, policy._offered(memory, obs, dc))
    if overrides(policy, "placed"):
        memory = when(dc >= 0, lambda kept: _like(kept, policy.placed(kept, obs, dc)), memory)
    if overrides(policy, "blocked"):
        memory = when(dc < 0, lambda kept: _like(kept, policy.blocked(kept, obs)), memory)
    return memory


def after_departure(policy: Policy, memory: Memory, job: Departure) -> Memory:
    """A job that was blocked has a `dc` of -1, and the policy is not told of it."""
    if not overrides(policy, "departed"):
        return memory
    return when(job.dc >= 0, lambda kept: _like(kept, policy.departed(kept, job)), memory)


def _like(old: Memory, new: Memory) -> Memory:
    return jax.tree.map(lambda before, after: jnp.asarray(after, before.dtype), old, new)
