"""GAACO's genetic algorithm, which evolves the colony's parameters."""

import numpy as np

from drlalloc.studies.batch.assignment.problem import Floats

# Table 1 of Zhang et al. (2024). A genome is (α, β, ρ, Q), each between 0 and its maximum.
GENOME_MAX = (1.0, 2.0, 0.1, 50.0)
POPULATION = 10
ANTS = 31
CROSSOVER = 0.35
MUTATION = 0.08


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
