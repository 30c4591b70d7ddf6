"""NES generations beside NumPy, on the same episodes, population and network."""

from functools import partial
from typing import Any, Literal

import jax
import numpy as np
from drlalloc.studies.placement.events import order_events

from benchmarks import peers
from benchmarks.measure import SWEEP, medians, seconds, show
from drlalloc.learn.cores import THREADS, available_cores
from drlalloc.studies.placement.settings import PlacementSettings
from drlalloc.studies.placement.study import STUDY
from drlalloc.studies.placement.training.nes import NesLearner

# Generations 1 to 8 have no validation episodes.
_GENERATIONS = range(1, 9)


def run() -> None:
    compare("dense")
    compare("shared")


def compare(network: Literal["shared", "dense"]) -> None:
    task = STUDY.training(PlacementSettings(network=network), SWEEP).args
    learner = NesLearner(task)
    state = learner.init()

    def ours(threads: int) -> None:
        THREADS.set(threads)
        for generation in _GENERATIONS:
            jax.block_until_ready(learner.update(state, generation))

    compiling = seconds(partial(ours, 1))
    cases: list[tuple[Any, ...]] = []
    for generation in _GENERATIONS:
        stream = learner.episode(generation)

        def check(candidates: np.ndarray, stream: Any = stream) -> np.ndarray:
            params = jax.vmap(learner.evolution.unflatten)(jax.device_put(candidates))
            layers = [
                (np.array(p["kernel"]), np.array(p["bias"])[:, None]) for _, p in sorted(params.items())
            ]
            capacity, demand = task.cluster.capacity, task.train.sizes[stream.kind]
            cases.append(
                (layers, capacity.astype(np.float32), demand.astype(np.float32), order_events(stream).code)
            )
            fitness = learner.summed_reward(candidates, stream)
            # A near tie between two scores can send a candidate down another path.
            if np.isclose(fitness, peers.numpy_fitness(network, *cases[-1]), rtol=1e-4).mean() < 0.8:
                raise SystemExit("NumPy and drlalloc disagree on the fitness.")
            return fitness

        learner.evolution.step(state, generation, check)

    cores = available_cores()
    times = medians(
        {
            "NumPy": lambda: [peers.numpy_fitness(network, *case) for case in cases],
            "one": partial(ours, 1),
            "many": partial(ours, cores),
        }
    )
    decisions = len(_GENERATIONS) * task.settings.population * task.settings.episode
    show(f"{network}: NumPy", f"{decisions / times['NumPy']:,.0f} decisions/s")
    for name, count in (("one", 1), ("many", cores)):
        rate = f"{decisions / times[name]:,.0f} decisions/s, {times['NumPy'] / times[name]:.1f}× NumPy"
        show(f"{network}: drlalloc, cores: {count}", rate)
    show(f"{network}: {cores} cores over one", f"{times['one'] / times['many']:.2f}×")
    show(f"{network}: compiling, apart", f"{compiling - times['one']:.1f} s")
