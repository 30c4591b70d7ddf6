"""NES generations beside NumPy, on the same episodes, population and network."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Literal

import jax
import numpy as np

from benchmarks import peers
from benchmarks.measure import REPEATS, SWEEP, medians, seconds, show
from drlalloc.placement.learner_settings import NesSettings
from drlalloc.placement.settings import PlacementSettings
from drlalloc.placement.sim.streams import order_events
from drlalloc.placement.study import STUDY
from drlalloc.placement.training.nes import NesLearner
from drlalloc.runtime.cores import THREADS, available_cores

_AS_IN_THE_PAPER = NesSettings(population=50, episode=1000, episodes=1)
_GENERATIONS = range(1, 9)


def run() -> None:
    compare("dense")
    compare("shared")


def compare(network: Literal["shared", "dense"]) -> None:
    task = STUDY.training(PlacementSettings(network=network, nes=_AS_IN_THE_PAPER), SWEEP).args
    learner = NesLearner(task)
    state = learner.start()

    def ours(threads: int) -> None:
        THREADS.set(threads)
        for generation in _GENERATIONS:
            jax.block_until_ready(learner.improve(state, generation))

    compiling = seconds(partial(ours, 1))
    cases: list[tuple[Any, ...]] = []
    for generation in _GENERATIONS:
        stream = learner.episodes(generation)[0]

        def check(candidates: np.ndarray, stream: Any = stream) -> np.ndarray:
            params = jax.vmap(learner.evolution.unflatten)(jax.device_put(candidates))
            layers = [
                (np.array(p["kernel"]), np.array(p["bias"])[:, None]) for _, p in sorted(params.items())
            ]
            capacity, demand = task.scenario.cluster.capacity, task.scenario.source.sizes[stream.kind]
            cases.append(
                (layers, capacity.astype(np.float32), demand.astype(np.float32), order_events(stream).code)
            )
            fitness = learner.fitness(candidates, stream, 0)
            # A near tie between two scores can send a candidate down another path.
            if np.isclose(fitness, peers.numpy_fitness(network, *cases[-1]), rtol=1e-4).mean() < 0.8:
                raise SystemExit("NumPy and drlalloc disagree on the fitness.")
            return fitness

        learner.evolution.step(state, generation, check)

    def separately() -> None:
        """The most that the cores can give: a whole training on each, with nothing to wait for."""
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(ours, [1] * cores))

    cores = available_cores()
    times = medians(
        {
            "NumPy": lambda: [peers.numpy_fitness(network, *case) for case in cases],
            "one": partial(ours, 1),
            "many": partial(ours, cores),
            "separately": separately,
        },
        REPEATS,
    )
    decisions = len(_GENERATIONS) * task.settings.population * task.settings.episode
    show(f"{network}: NumPy", f"{decisions / times['NumPy']:,.0f} decisions/s")
    for name, count in (("one", 1), ("many", cores)):
        rate = f"{decisions / times[name]:,.0f} decisions/s, {times['NumPy'] / times[name]:.1f}× NumPy"
        show(f"{network}: drlalloc, cores: {count}", rate)
    show(f"{network}: {cores} cores over one", f"{times['one'] / times['many']:.2f}×")
    show(f"{network}: a separate training on each core", f"{cores * times['one'] / times['separately']:.2f}×")
    show(f"{network}: compiling, apart", f"{compiling - times['one']:.1f} s")
