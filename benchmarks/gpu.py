"""A GPU beside the same machine's CPU with all its cores: a sweep, the environment and NES."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import jax
import numpy as np

import drlalloc
from benchmarks.environments import first_fit_in
from benchmarks.measure import SWEEP, medians, scenario_of, show
from drlalloc.messages import InputError
from drlalloc.placement.cases import Evaluation
from drlalloc.placement.evaluation import evaluate_cell
from drlalloc.placement.learner_settings import NesSettings
from drlalloc.placement.policies.build import build_policy
from drlalloc.placement.policies.catalogue import PolicySpec
from drlalloc.placement.settings import PlacementSettings
from drlalloc.placement.sim.balance_means import BALANCE_METRICS
from drlalloc.placement.sim.batched import episodes_of
from drlalloc.placement.sim.batched_loop import play_batch
from drlalloc.placement.sim.batched_metrics import measure_batch
from drlalloc.placement.sim.simulation import Simulation
from drlalloc.placement.study import STUDY
from drlalloc.placement.training.nes import NesLearner
from drlalloc.runtime.cores import THREADS, available_cores, use_platform

Work = Callable[[], Any]

_JOBS, _REPEATS = 2000, 3


def run() -> None:
    try:
        use_platform("gpu")
    except InputError as error:
        raise SystemExit(error) from None
    THREADS.set(available_cores())
    show("devices", f"{jax.devices()[0].device_kind}; {available_cores()} cores")
    for runs in (256, 4096):
        sweep(runs)
    environment(8192)
    nes(1024)


def _compare(name: str, count: int, unit: str, work: dict[str, Work]) -> None:
    medians(work, 1)
    times = medians(work, _REPEATS)
    for way, elapsed in times.items():
        show(f"{name}: {way}", f"{count / elapsed:,.0f} {unit}/s, {times['CPU'] / elapsed:.2f}× the CPU")


def _batched(setting: str, work: Work) -> object:
    with patch.dict(os.environ, DRLALLOC_BATCHED=setting):
        return jax.block_until_ready(work())


def _both_ways(work: Work) -> dict[str, Work]:
    return {"CPU": partial(_batched, "0", work), "GPU": partial(_batched, "1", work)}


def sweep(runs: int) -> None:
    args = Evaluation(PolicySpec("first-fit"), scenario_of(load=100, warmup=0, jobs=_JOBS))
    ways = _both_ways(lambda: evaluate_cell(args, runs=range(runs))["runs"]["value"].to_numpy())
    if not np.allclose(ways["CPU"](), ways["GPU"](), atol=1e-5):
        raise SystemExit("The GPU and the CPU give different metrics.")

    simulation, streams = Simulation(args.scenario), list(map(args.scenario.stream, range(runs)))
    prepared = [simulation.prepare(stream, simulation.key(run)) for run, stream in enumerate(streams)]
    episodes = jax.device_put(episodes_of([prepared]), jax.devices()[0])
    cluster = jax.tree.map(lambda array: array[None], simulation.cluster_spec)
    compiled, _ = build_policy(args.policy, simulation)

    def on_device() -> object:
        placed, _, left = play_batch(compiled, cluster, None, episodes)
        own = jax.tree.map(lambda array: array[0], episodes)
        return measure_batch(simulation.meter, streams, own, placed, left, BALANCE_METRICS)

    ways["GPU, streams drawn before"] = on_device
    _compare(f"{runs:,} runs with metrics", runs * _JOBS, "decisions", ways)


def environment(episodes: int) -> None:
    def on(device: object) -> Work:
        with jax.default_device(device):
            env = drlalloc.make_env(load=100, reward="accepted", jobs=_JOBS // 2, draw="device").auto_reset()
            play, keys = first_fit_in(env, _JOBS), jax.random.split(jax.random.key(0), episodes)

        def work() -> object:
            with jax.default_device(device):
                return play(keys).block_until_ready()

        return work

    ways = {"CPU": on(jax.devices("cpu")[0]), "GPU": on(jax.devices()[0])}
    _compare(f"{episodes:,} environments with resets (1 core)", episodes * _JOBS, "steps", ways)


def nes(population: int) -> None:
    settings = NesSettings(population=population, episode=_JOBS // 2, episodes=1)
    learner = NesLearner(STUDY.training(PlacementSettings(nes=settings), SWEEP).args)
    generation = partial(learner.improve, learner.start(), 1)
    _compare(
        f"NES with {population:,} candidates",
        population * settings.episode,
        "decisions",
        _both_ways(generation),
    )
