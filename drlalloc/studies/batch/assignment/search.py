"""The three searches, each on many problems of one size at once.

Random numbers come from a NumPy generator per problem, so a result does not depend on the rest of its batch.
"""

from collections.abc import Sequence

import jax
import numpy as np

from drlalloc.studies.batch.assignment import annealing, colony
from drlalloc.studies.batch.assignment.genetics import ANTS, GENOME_MAX, POPULATION, breed, random_genomes
from drlalloc.studies.batch.assignment.objective import Instance, prepare
from drlalloc.studies.batch.assignment.problem import Assignment, Problem, Weights, longest_first_order

EVALUATIONS_PER_GENERATION = POPULATION * ANTS

Generators = Sequence[np.random.Generator]

_stage = jax.jit(jax.vmap(annealing.stage, in_axes=(0, None, 0, None, 0)))
_generation = jax.jit(jax.vmap(colony.generation, in_axes=(0, None, 0, 0, 0)))


def _anneal(instances: Instance, tasks: int, rngs: Generators, generations: int) -> jax.Array:
    start = instances.round_robin
    walk = annealing.Walk(start, start, jax.device_put(np.ones(len(rngs), np.float32)))
    schedule = np.linspace(0, 1, generations * EVALUATIONS_PER_GENERATION, dtype=np.float32)
    for progress in schedule.reshape(generations, -1):
        draws = np.stack([rng.random((len(progress), 4), np.float32) for rng in rngs])
        walk = _stage(instances, tasks, walk, progress, draws)
    return walk.best


def _swarm(instances: Instance, tasks: int, rngs: Generators, generations: int, evolve: bool) -> jax.Array:
    runs, padded, _ = instances.seconds.shape
    fresh = np.ones(instances.seconds.shape, np.float32), np.full(runs, np.inf, np.float32)
    pheromone, unbeaten = jax.device_put(fresh)
    state = colony.Colony(pheromone, instances.round_robin, unbeaten)
    genomes = [random_genomes(rng) if evolve else np.tile(GENOME_MAX, (POPULATION, 1)) for rng in rngs]
    draws = np.zeros((runs, POPULATION, padded, ANTS), np.float32)
    for _ in range(generations):
        draws[:, :, :tasks] = [rng.random((POPULATION, tasks, ANTS), np.float32) for rng in rngs]
        state, scores = _generation(instances, tasks, state, np.array(genomes, np.float32), draws)
        # Reading the scores also waits for the generation, after which `draws` may be overwritten.
        scores = np.asarray(scores)
        if evolve:
            genomes = [breed(*each) for each in zip(rngs, genomes, scores, strict=True)]
    return state.best


def search(
    method: str, problems: Sequence[Problem], rngs: Generators, weights: Weights, generations: int
) -> list[Assignment]:
    """The best assignment that `gaaco`, `aco` or `sa` sees for each problem."""
    tasks = problems[0].tasks
    prepared = [prepare(problem, weights) for problem in problems]
    instances = jax.device_put(jax.tree.map(lambda *each: np.stack(each), *prepared))
    if method == "sa":
        found = _anneal(instances, tasks, rngs, generations)
    else:
        found = _swarm(instances, tasks, rngs, generations, evolve={"gaaco": True, "aco": False}[method])
    return [
        best[np.argsort(longest_first_order(problem))].astype(np.int64)
        for problem, best in zip(problems, np.asarray(found), strict=True)
    ]
