"""Evolution strategies on episodes that the whole population shares, as in Wei et al. (2023)."""

from dataclasses import asdict

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from drlalloc.learn.nes import Evolution, Search
from drlalloc.placement.learner_settings import NesSettings, Optimizer
from drlalloc.placement.sim.policy import Params
from drlalloc.placement.sim.population import Population
from drlalloc.placement.sim.streams import Stream
from drlalloc.placement.training.learner import DIRECTIONS, FINAL_SHARE, ValidatedLearner
from drlalloc.placement.training.trials import TrainingTask
from drlalloc.runtime.seeds import key_for


class NesLearner(ValidatedLearner[Search]):
    def __init__(self, task: TrainingTask) -> None:
        super().__init__(task)
        assert isinstance(task.settings, NesSettings)
        self._settings = settings = task.settings
        self.evolution = Evolution(
            self.first_params("actor"),
            key_for(task.seed, "nes"),
            settings.population,
            settings.sigma,
            decaying(settings.optimizer, settings.learning_rate, settings.decay_iterations),
            settings.literal,
            **(asdict(task.strategy) if task.strategy else {}),
        )
        self._population = Population(self.compiled, self.evolution.unflatten)

    def start(self) -> Search:
        return self.evolution.init()

    def episodes(self, iteration: int) -> list[Stream]:
        random, settings = self.random(iteration), self._settings
        return [
            self.task.episode(random, settings.episode, settings.window) for _ in range(settings.episodes)
        ]

    def fitness(self, candidates: np.ndarray, stream: Stream, iteration: int) -> np.ndarray:
        """Summed over the episode, as the paper's reward is. Only the literal update depends on the scale."""
        key = key_for(self.task.seed, "training policy", iteration)
        return np.asarray(
            len(stream) * self.evaluator.of_candidates(self._population, candidates, stream, key)
        )

    def improve(self, own: Search, iteration: int) -> tuple[Search, dict[str, float]]:
        streams, objective = self.episodes(iteration), self.task.objective
        own, fitness = self.evolution.step(
            own,
            iteration,
            lambda tried: np.sum([self.fitness(tried, each, iteration) for each in streams], 0),
        )
        jobs = sum(map(len, streams))
        stats = {
            objective: self.evaluator.sign * fitness.mean() / jobs,
            "decisions": (iteration + 1) * len(fitness) * jobs,
        }
        return own, stats

    def weights(self, own: Search) -> Params:
        return self.evolution.mean(own)


def decaying(optimizer: Optimizer, rate: float, iterations: int) -> optax.GradientTransformation:
    """An optimiser whose step size falls linearly over `iterations` steps. With 0 it is constant."""

    def schedule(iteration: Array) -> Array:
        return rate * jnp.maximum(FINAL_SHARE, 1 - iteration / iterations)

    return optax.chain(
        DIRECTIONS[optimizer](), optax.scale_by_learning_rate(schedule if iterations else rate)
    )
