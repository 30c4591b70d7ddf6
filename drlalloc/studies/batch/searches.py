"""Simulated annealing, an ant colony and GAACO, each on many problems of one size at once.

Random numbers come from a NumPy generator per problem, so a result does not depend on the rest of its batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drlalloc.runtime.arrays import stack_trees
from drlalloc.studies.batch.assignment import (
    Assignment,
    Floats,
    Problem,
    Weights,
    coefficients,
    longest_first_order,
    round_robin,
    time_cost_risk,
)

# Tasks are padded to a multiple of this, so that one compilation serves many batch sizes.
PADDING = 100

FIRST_TEMPERATURE = 0.05
LAST_TEMPERATURE = 1e-4

# Table 1 of Zhang et al. (2024). A genome is (α, β, ρ, Q), each between 0 and its maximum.
GENOME_MAX = (1.0, 2.0, 0.1, 50.0)
POPULATION = 10
ANTS = 31
CROSSOVER = 0.35
MUTATION = 0.08

# The least pheromone is this over the number of assignments that differ from a given one in one task, so that
# ants depart from a converged assignment about equally often whatever the problem's size.
FLOOR_MASS = 18.0

EVALUATIONS_PER_GENERATION = POPULATION * ANTS

Generators = Sequence[np.random.Generator]


class Instance(NamedTuple):
    """Tasks come longest first. Time is in round-robin makespans, which keeps any input within float32."""

    seconds: jax.Array  # [padded tasks, vms], zero in the padding
    round_robin: jax.Array  # [padded tasks]
    time_weight: jax.Array
    cost_weight: jax.Array  # [vms]
    risk_weight: jax.Array
    failure_rate: jax.Array  # [vms]


def prepare(problem: Problem, weights: Weights) -> Instance:
    order, padding = longest_first_order(problem), -problem.tasks % PADDING
    start = round_robin(problem)
    unit = time_cost_risk(problem, start)[0]
    time, cost, risk = coefficients(problem, weights)
    return Instance(
        seconds=jnp.asarray(np.pad(problem.seconds[order] / unit, ((0, padding), (0, 0)))),
        round_robin=jnp.asarray(np.pad(start[order], (0, padding))),
        time_weight=jnp.asarray(time * unit),
        cost_weight=jnp.asarray(cost * problem.price * unit),
        risk_weight=jnp.asarray(risk),
        failure_rate=jnp.asarray(problem.failure_rate * unit),
    )


def objective(instance: Instance, busy: jax.Array) -> jax.Array:
    """Score busy times [vms, candidates]; lower is better and round robin scores 1."""
    risk = -jnp.expm1(-(instance.failure_rate[:, None] * busy).sum(axis=0))
    cost = (instance.cost_weight[:, None] * busy).sum(axis=0)
    return instance.time_weight * busy.max(axis=0) + cost + instance.risk_weight * risk


class Annealing(NamedTuple):
    assignment: jax.Array  # [padded tasks]
    best: jax.Array  # [padded tasks]
    best_score: jax.Array


def annealing_stage(
    instance: Instance, tasks: jax.Array, state: Annealing, progress: jax.Array, draws: jax.Array
) -> Annealing:
    """Try one change per entry of `progress`, which runs from 0 to 1 over the whole search.

    `draws` is uniform, [changes, 4]. Half the changes move a task to another VM and half swap two tasks'
    VMs: with moves alone the search gets stuck when each VM holds few tasks.
    """
    vms = instance.seconds.shape[1]
    rows, columns = jnp.arange(len(state.assignment)), jnp.arange(vms)
    temperature = FIRST_TEMPERATURE * (LAST_TEMPERATURE / FIRST_TEMPERATURE) ** progress
    # Metropolis: a rise of d is accepted with probability exp(−d / temperature).
    tolerances = -temperature * jnp.log1p(-draws[:, 3])
    Carry = tuple[Annealing, jax.Array, jax.Array]

    def change(carry: Carry, proposal: tuple[jax.Array, jax.Array]) -> tuple[Carry, None]:
        state, busy, score = carry
        (pick, aim, kind, _), tolerance = proposal
        task, swap = (pick * tasks).astype(int), kind < 0.5
        partner = (task + 1 + (aim * (tasks - 1)).astype(int)) % tasks
        source = state.assignment[task]
        target = jnp.where(
            swap, state.assignment[partner], (source + 1 + (aim * (vms - 1)).astype(int)) % vms
        )
        moved = instance.seconds[task] - swap * instance.seconds[partner]
        new_busy = busy + moved * ((columns == target) * 1.0 - (columns == source))
        new_score = objective(instance, new_busy[:, None])[0]
        accept = new_score - score <= tolerance
        assignment = jnp.where(accept & swap & (rows == partner), source, state.assignment)
        assignment = jnp.where(accept & (rows == task), target, assignment)
        busy, score = jnp.where(accept, new_busy, busy), jnp.where(accept, new_score, score)
        best = jnp.where(score < state.best_score, assignment, state.best)
        return (Annealing(assignment, best, jnp.minimum(score, state.best_score)), busy, score), None

    # Summing afresh at each stage stops float32 rounding from building up.
    busy = (instance.seconds * jax.nn.one_hot(state.assignment, vms)).sum(axis=0)
    start = state, busy, objective(instance, busy[:, None])[0]
    return jax.lax.scan(change, start, (draws, tolerances))[0][0]


def random_genomes(rng: np.random.Generator) -> Floats:
    return rng.uniform(0, GENOME_MAX, (POPULATION, len(GENOME_MAX)))


def breed(rng: np.random.Generator, genomes: Floats, scores: Floats) -> Floats:
    """The next generation: one elite, binary tournaments, blend crossover and uniform-reset mutation."""
    first, second = rng.integers(0, POPULATION, (2, 2, POPULATION))
    mother, father = np.where(scores[first] <= scores[second], first, second)
    blend = rng.random(genomes.shape) * (rng.random((POPULATION, 1)) < CROSSOVER)
    children = genomes[mother] + blend * (genomes[father] - genomes[mother])
    rate = np.where(scores[mother] < scores.mean(), MUTATION / 2, MUTATION)
    children = np.where(rng.random(genomes.shape) < rate[:, None], random_genomes(rng), children)
    children[0] = genomes[scores.argmin()]
    return children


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
        cumulative = running_total @ weight
        vm = (cumulative[:-1] <= draws[task] * cumulative[-1]).sum(axis=0)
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


_annealing_stages = jax.jit(jax.vmap(annealing_stage, in_axes=(0, None, 0, None, 0)))
_colony_generations = jax.jit(jax.vmap(generation, in_axes=(0, None, 0, 0, 0)))


def _anneal(instances: Instance, tasks: int, rngs: Generators, generations: int) -> jax.Array:
    start = instances.round_robin
    state = Annealing(start, start, jax.device_put(np.ones(len(rngs), np.float32)))
    schedule = np.linspace(0, 1, generations * EVALUATIONS_PER_GENERATION, dtype=np.float32)
    for progress in schedule.reshape(generations, -1):
        draws = np.stack([rng.random((len(progress), 4), np.float32) for rng in rngs])
        state = _annealing_stages(instances, tasks, state, progress, draws)
    return state.best


def _run_colony(
    instances: Instance, tasks: int, rngs: Generators, generations: int, evolve: bool
) -> jax.Array:
    runs, padded, _ = instances.seconds.shape
    fresh = np.ones(instances.seconds.shape, np.float32), np.full(runs, np.inf, np.float32)
    pheromone, best_score = jax.device_put(fresh)
    state = Colony(pheromone, instances.round_robin, best_score)
    genomes = [random_genomes(rng) if evolve else np.tile(GENOME_MAX, (POPULATION, 1)) for rng in rngs]
    draws = np.zeros((runs, POPULATION, padded, ANTS), np.float32)
    for _ in range(generations):
        draws[:, :, :tasks] = [rng.random((POPULATION, tasks, ANTS), np.float32) for rng in rngs]
        state, scores = _colony_generations(instances, tasks, state, np.array(genomes, np.float32), draws)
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
    instances = jax.device_put(stack_trees(prepared))
    if method == "sa":
        found = _anneal(instances, tasks, rngs, generations)
    else:
        found = _run_colony(instances, tasks, rngs, generations, evolve={"gaaco": True, "aco": False}[method])
    return [
        best[np.argsort(longest_first_order(problem))].astype(np.int64)
        for problem, best in zip(problems, np.asarray(found), strict=True)
    ]
