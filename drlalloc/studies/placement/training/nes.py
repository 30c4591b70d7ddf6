"""Evolution strategies on one episode a generation, shared by the population, as in Wei et al. (2023)."""

from typing import Any

import numpy as np
import optax
from jax import Array

from drlalloc.learn.nes import Evolution
from drlalloc.learn.seeds import key_for
from drlalloc.policies.weights import named
from drlalloc.sim.objectives import sign_of
from drlalloc.sim.simulation import Population
from drlalloc.sim.streams import Stream
from drlalloc.studies.placement.settings import NesSettings
from drlalloc.studies.placement.training.task import TrainingTask
from drlalloc.studies.placement.training.trainee import Trainee, Validation


class NesLearner:
    def __init__(self, task: TrainingTask) -> None:
        assert isinstance(task.settings, NesSettings)
        self._task, self._settings, self._trainee = task, task.settings, Trainee(task)
        self.evolution = Evolution(
            self._trainee.first_params("actor"),
            key_for(task.seed, "nes"),
            self._settings.population,
            self._settings.sigma,
            optax.sgd(self._settings.learning_rate),
            self._settings.literal,
        )
        self._population = Population(self._trainee.player, self.evolution.unflatten)
        self._validation = Validation(self._trainee, 0, self._settings.episode)

    def init(self) -> Any:
        return self.evolution.init()

    def episode(self, iteration: int) -> Stream:
        return self._task.episode(self._trainee.random(iteration), self._settings.episode)

    def fitness(self, candidates: np.ndarray, stream: Stream, iteration: int) -> np.ndarray:
        """Summed over the episode, as the paper's reward is. Only the literal update sees the scale."""
        trainee = self._trainee
        return len(stream) * trainee.fitness(
            self._population, candidates, trainee.simulation, stream, iteration
        )

    def update(self, state: Any, iteration: int) -> tuple[Any, dict[str, float]]:
        stream, objective = self.episode(iteration), self._task.objective
        state, fitness = self.evolution.step(
            state, iteration, lambda tried: self.fitness(tried, stream, iteration)
        )
        stats = {
            objective: sign_of(objective) * fitness.mean() / len(stream),
            "decisions": (iteration + 1) * len(fitness) * len(stream),
        }
        return state, stats | self._validation.stats(iteration, lambda: self.evolution.mean(state))

    def export(self, state: Any) -> dict[str, Array]:
        return named(self.evolution.mean(state))
