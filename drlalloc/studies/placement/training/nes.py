"""NESRL-MRM (Wei et al. 2023): evolve the network on the summed reward of one shared episode."""

from typing import Any

import numpy as np
import optax

from drlalloc.learn.loop import named_weights
from drlalloc.learn.nes import Evolution
from drlalloc.learn.seeds import key_for
from drlalloc.studies.placement import metrics
from drlalloc.studies.placement.events import order_events
from drlalloc.studies.placement.policies.networks import first_params, network_policy
from drlalloc.studies.placement.settings import NesSettings
from drlalloc.studies.placement.simulator import Trail
from drlalloc.studies.placement.streams import Arrivals, Stream
from drlalloc.studies.placement.training.episodes import (
    Population,
    Validation,
    bench_for,
    draw_episode,
    training_random,
)
from drlalloc.studies.placement.training.task import TrainingTask


class NesLearner:
    def __init__(self, task: TrainingTask) -> None:
        assert isinstance(task.settings, NesSettings) and task.network is not None
        self._task, self._settings = task, task.settings
        dcs, resources = task.cluster.capacity.shape
        self._policy = network_policy(task.network, tuple(range(resources)))
        self.evolution = Evolution(
            first_params(task.network, key_for(task.seed, "actor"), dcs, resources),
            key_for(task.seed, "nes"),
            self._settings.population,
            self._settings.sigma,
            optax.sgd(self._settings.learning_rate),
            self._settings.literal,
        )
        self._bench, self._arrivals = bench_for(task, task.train), Arrivals(task.train)
        self._population = Population(self._policy, self.evolution.unflatten)
        self._validation = Validation(task, "reward", 0, self._settings.episode)

    def init(self) -> Any:
        return self.evolution.init()

    def episode(self, iteration: int) -> Stream:
        return draw_episode(
            self._arrivals, self._task, training_random(self._task, iteration), self._settings.episode
        )

    def summed_reward(self, candidates: np.ndarray, stream: Stream) -> np.ndarray:
        events = order_events(stream)
        weights = metrics.decisions_after(events, stream) / metrics.STEPS

        def measure(placed: np.ndarray, trail: Trail) -> np.ndarray:
            changes = np.asarray(metrics.reward_changes(trail.shares))[:, : len(weights)]
            return np.asarray(len(stream.kind) * (2 * self._task.cluster.dcs + changes @ weights))

        demand = self._bench.units.sizes[stream.kind]
        return self._population.fitness(candidates, self._bench.world, demand, events, measure)

    def update(self, state: Any, iteration: int) -> tuple[Any, dict[str, float]]:
        stream = self.episode(iteration)
        state, fitness = self.evolution.step(
            state, iteration, lambda tried: self.summed_reward(tried, stream)
        )
        stats = {
            "reward": fitness.mean() / len(stream.kind),
            "decisions": (iteration + 1) * len(fitness) * len(stream.kind),
        }
        return state, stats | self._validation.stats(
            iteration, self._policy, lambda: self.evolution.mean(state)
        )

    def export(self, state: Any) -> dict[str, Any]:
        return named_weights(self.evolution.mean(state))
