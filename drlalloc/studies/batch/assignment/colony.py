"""One generation of an ant colony: ten iterations, each with its own parameters, on shared pheromone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from drlalloc.studies.batch.assignment.genetics import GENOME_MAX
from drlalloc.studies.batch.assignment.objective import Instance, objective

# The floor is this over the number of alternatives to an assignment that differ in one task, so that ants on
# a settled trail leave it about equally often whatever the problem's size.
FLOOR_MASS = 18.0


class Colony(NamedTuple):
    pheromone: jax.Array  # [padded tasks, vms]
    best: jax.Array  # [padded tasks]
    best_score: jax.Array


def send_ants(
    instance: Instance, tasks: jax.Array, pheromone: jax.Array, genome: jax.Array, draws: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Build an assignment per ant from uniform draws [padded tasks, ants]; also return the busy times.

    An ant picks a VM with probability proportional to pheromone^α × (finishing time there)^−β.
    """
    vms, ants = instance.seconds.shape[1], draws.shape[1]
    trail = genome[0] * jnp.log(pheromone)
    running_total = jnp.tri(vms)

    def place(task: jax.Array, built: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        choices, busy = built
        finish = busy + instance.seconds[task, :, None]
        # The bound keeps the weights finite for a task that is tiny beside the rest.
        weight = jnp.exp(trail[task, :, None] - genome[1] * jnp.log(jnp.maximum(finish, 1e-12)))
        wheel = running_total @ weight
        vm = (wheel[:-1] <= draws[task] * wheel[-1]).sum(axis=0)
        return choices.at[task].set(vm), jnp.where(jnp.arange(vms)[:, None] == vm, finish, busy)

    nothing = jnp.zeros(draws.shape, jnp.int32), jnp.zeros((vms, ants))
    built: tuple[jax.Array, jax.Array] = jax.lax.fori_loop(0, tasks, place, nothing)
    return built


def generation(
    instance: Instance, tasks: jax.Array, colony: Colony, genomes: jax.Array, draws: jax.Array
) -> tuple[Colony, jax.Array]:
    """For each genome: send the ants, evaporate, let the best ant deposit. Also return its score."""
    vms = instance.seconds.shape[1]
    floor = FLOOR_MASS / (tasks * max(vms - 1, 1))

    def iterate(colony: Colony, turn: tuple[jax.Array, jax.Array]) -> tuple[Colony, jax.Array]:
        genome, draws = turn
        choices, busy = send_ants(instance, tasks, colony.pheromone, genome, draws)
        scores = objective(instance, busy)
        winner, score = choices[:, scores.argmin()], scores.min()
        deposit = genome[3] / (GENOME_MAX[3] * score) * jax.nn.one_hot(winner, vms)
        pheromone = jnp.maximum((1 - genome[2]) * colony.pheromone + deposit, floor)
        best = jnp.where(score < colony.best_score, winner, colony.best)
        return Colony(pheromone, best, jnp.minimum(score, colony.best_score)), score

    return jax.lax.scan(iterate, colony, (genomes, draws))
