"""One stage of simulated annealing over moves and swaps of tasks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from drlalloc.studies.batch.assignment.objective import Instance, objective

FIRST_TEMPERATURE = 0.05
LAST_TEMPERATURE = 1e-4


class Walk(NamedTuple):
    assignment: jax.Array  # [padded tasks]
    best: jax.Array  # [padded tasks]
    best_score: jax.Array


def stage(instance: Instance, tasks: jax.Array, walk: Walk, progress: jax.Array, draws: jax.Array) -> Walk:
    """Try one change per entry of `progress`, which runs from 0 to 1 over the whole search.

    `draws` is uniform, [changes, 4]. Half the changes move a task to another VM and half swap two tasks'
    VMs: with moves alone the walk gets stuck when each VM holds few tasks.
    """
    vms = instance.seconds.shape[1]
    rows, columns = jnp.arange(len(walk.assignment)), jnp.arange(vms)
    temperature = FIRST_TEMPERATURE * (LAST_TEMPERATURE / FIRST_TEMPERATURE) ** progress
    # Metropolis: a rise of d is accepted with probability exp(−d / temperature).
    tolerances = -temperature * jnp.log1p(-draws[:, 3])
    Carry = tuple[Walk, jax.Array, jax.Array]

    def change(carry: Carry, proposal: tuple[jax.Array, jax.Array]) -> tuple[Carry, None]:
        walk, busy, score = carry
        (pick, aim, kind, _), tolerance = proposal
        task, swap = (pick * tasks).astype(int), kind < 0.5
        partner = (task + 1 + (aim * (tasks - 1)).astype(int)) % tasks
        source = walk.assignment[task]
        target = jnp.where(swap, walk.assignment[partner], (source + 1 + (aim * (vms - 1)).astype(int)) % vms)
        moved = instance.seconds[task] - swap * instance.seconds[partner]
        new_busy = busy + moved * ((columns == target) * 1.0 - (columns == source))
        new_score = objective(instance, new_busy[:, None])[0]
        accept = new_score - score <= tolerance
        assignment = jnp.where(accept & swap & (rows == partner), source, walk.assignment)
        assignment = jnp.where(accept & (rows == task), target, assignment)
        busy, score = jnp.where(accept, new_busy, busy), jnp.where(accept, new_score, score)
        best = jnp.where(score < walk.best_score, assignment, walk.best)
        return (Walk(assignment, best, jnp.minimum(score, walk.best_score)), busy, score), None

    # Summing afresh at each stage stops float32 rounding from building up.
    busy = (instance.seconds * jax.nn.one_hot(walk.assignment, vms)).sum(axis=0)
    start = walk, busy, objective(instance, busy[:, None])[0]
    return jax.lax.scan(change, start, (draws, tolerances))[0][0]
