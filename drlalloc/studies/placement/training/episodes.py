"""Training episodes, validation, and playing a population: what the placement learners share."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from drlalloc.learn.cores import map_on_cores
from drlalloc.learn.seeds import generator_for
from drlalloc.studies.placement.evaluation import Bench
from drlalloc.studies.placement.events import Events
from drlalloc.studies.placement.rules import Policy, World
from drlalloc.studies.placement.scenario import Scenario
from drlalloc.studies.placement.simulator import Trail, padded, population_player
from drlalloc.studies.placement.streams import Arrivals, Stream
from drlalloc.studies.placement.training.task import TrainingTask
from drlalloc.studies.placement.workloads import Source

_VALIDATE_EVERY = 10
_VALIDATION_EPISODES = 14
_LARGEST_BLOCK = 5


def bench_for(task: TrainingTask, source: Source) -> Bench:
    return Bench(Scenario(task.cluster, source, task.mix, task.seed, 1, 0, None, None))


def training_random(task: TrainingTask, *purpose: int) -> np.random.Generator:
    return generator_for(task.seed, "training episode", *purpose)


class Validation:
    """Fixed episodes across the training loads, the same for every learner and seed. They only draw the curve."""

    def __init__(
        self, task: TrainingTask, metric: str, warmup: int, jobs: int, every: int = _VALIDATE_EVERY
    ) -> None:
        self._bench, self._metric, self._every = bench_for(task, task.validation), metric, every
        arrivals = Arrivals(task.validation)
        self._streams = [
            arrivals.draw(generator_for("validation episode", index), erlangs, warmup, jobs, empty_start=True)
            for index, erlangs in enumerate(np.linspace(*task.erlangs, _VALIDATION_EPISODES))
        ]

    def stats(self, iteration: int, policy: Policy, params: Callable[[], Any]) -> dict[str, float]:
        if iteration and (iteration + 1) % self._every:
            return {}
        weights = params()
        values = map_on_cores(lambda stream: self._bench.run(policy, weights, stream).metrics, self._streams)
        return {f"validation_{self._metric}": float(np.mean([value[self._metric] for value in values]))}


class Population:
    """Plays every candidate on one stream, in fixed blocks so that the number of cores changes nothing."""

    def __init__(self, policy: Policy, unflatten: Callable[[Any], Any]) -> None:
        self._play = population_player(policy, unflatten)

    def fitness(
        self,
        candidates: np.ndarray,
        world: World,
        demand: np.ndarray,
        events: Events,
        measure: Callable[[np.ndarray, Trail], np.ndarray],
    ) -> np.ndarray:
        """`measure` turns a block's placements and trails into its fitness."""
        arrays = (
            demand,
            padded(events.code, 2 * len(demand)),
            np.int32(len(events.code)),
            np.zeros(2, np.uint32),
        )
        run = [jnp.asarray(array) for array in arrays]
        block = max(size for size in range(1, _LARGEST_BLOCK + 1) if len(candidates) % size == 0)

        def play(some: np.ndarray) -> np.ndarray:
            placed, trail = self._play(some, world, *run)
            return measure(np.asarray(placed), trail)

        return np.concatenate(map_on_cores(play, np.split(candidates, len(candidates) // block)))


def draw_episode(arrivals: Arrivals, task: TrainingTask, random: np.random.Generator, jobs: int) -> Stream:
    return arrivals.draw(random, random.uniform(*task.erlangs), 0, jobs, empty_start=True)
