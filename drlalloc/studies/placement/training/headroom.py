"""Training `headroom` with evolution strategies, directly on blocking."""

from typing import Any

import numpy as np
import optax

from drlalloc.learn.loop import named_weights
from drlalloc.learn.nes import Evolution
from drlalloc.learn.seeds import key_for
from drlalloc.messages import collect_notes
from drlalloc.studies.placement import metrics
from drlalloc.studies.placement.accounting import count_in_units
from drlalloc.studies.placement.events import order_events
from drlalloc.studies.placement.policies.headroom import HEADROOM, first_params
from drlalloc.studies.placement.rules import build_world
from drlalloc.studies.placement.settings import HeadroomSettings
from drlalloc.studies.placement.simulator import Trail
from drlalloc.studies.placement.training.episodes import Population, Validation, training_random
from drlalloc.studies.placement.training.task import TrainingTask
from drlalloc.studies.placement.training.variety import draw_varied, scaled_down

_FINAL_SHARE = 0.1  # of the learning rate
_VALIDATE_EVERY = 50


class HeadroomLearner:
    def __init__(self, task: TrainingTask) -> None:
        assert isinstance(task.settings, HeadroomSettings)
        self._settings = settings = task.settings
        self._task = task = scaled_down(task, settings.episode // 4)
        schedule = optax.cosine_decay_schedule(
            settings.learning_rate, settings.decay_iterations, _FINAL_SHARE
        )
        start, key = first_params(key_for(task.seed, "headroom")), key_for(task.seed, "headroom noise")
        self._evolution = Evolution(start, key, settings.population, settings.sigma, optax.adam(schedule))
        self._population = Population(HEADROOM, self._evolution.unflatten)
        self._warmup = settings.episode // 4
        self._validation = Validation(
            task, settings.objective, self._warmup, settings.episode - self._warmup, _VALIDATE_EVERY
        )

    def init(self) -> Any:
        return self._evolution.init()

    def update(self, state: Any, iteration: int) -> tuple[Any, dict[str, float]]:
        settings, random = self._settings, training_random(self._task, iteration)
        cluster, stream = draw_varied(self._task, random, self._warmup, settings.episode)
        source = self._task.train
        with collect_notes():  # any rounding here comes from our own resizing
            units = count_in_units(cluster, source.sizes)
        weights = None
        if settings.objective == "blocking_weighted":
            weights = stream.duration * cluster.largest_share(source.sizes)[stream.kind]

        def measure(placed: np.ndarray, trail: Trail) -> np.ndarray:
            return np.asarray(-np.nan_to_num(metrics.blocking(placed < 0, stream, weights)))

        run = build_world(cluster, units, self._task.mix), units.sizes[stream.kind], order_events(stream)
        state, fitness = self._evolution.step(
            state, iteration, lambda tried: self._population.fitness(tried, *run, measure)
        )
        stats = {
            settings.objective: -fitness.mean(),
            "decisions": (iteration + 1) * len(fitness) * settings.episode,
        }
        return state, stats | self._validation.stats(iteration, HEADROOM, lambda: self._evolution.mean(state))

    def export(self, state: Any) -> dict[str, Any]:
        return named_weights(self._evolution.mean(state))
