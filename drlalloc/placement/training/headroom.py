"""Training `headroom`: evolution strategies on episodes that vary, so that it learns a rule and not one trace."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np
import optax

from drlalloc.learn.nes import Evolution, Search
from drlalloc.messages import InputError, collect_notes
from drlalloc.placement.clusters import PAPER_DCS
from drlalloc.placement.learner_settings import HeadroomSettings
from drlalloc.placement.sim.cluster import Cluster, resize
from drlalloc.placement.sim.policy import Params
from drlalloc.placement.sim.population import Population
from drlalloc.placement.sim.simulation import Simulation
from drlalloc.placement.sim.streams import Arrivals, Stream
from drlalloc.placement.training.learner import ValidatedLearner
from drlalloc.placement.training.trials import TrainingTask
from drlalloc.runtime.seeds import key_for

_FINAL_SHARE = 0.1  # of the learning rate
_FEWEST_DCS = 4
_RESIZED_EPISODES = 0.25
_DC_SIZES = (0.55, 1.4)
_REMIXED_JOBS = 4000
_POPULARITY_SPREAD = 4  # in the logarithm
_LIFE_SPREAD = 1.0  # in the logarithm
_EXTRA_LOAD = 1.7  # another mix may load the cluster more than the training mix does
_LIFE_RANGE = (0.2, 5)  # of a size's mean duration, over the mean of all


class HeadroomLearner(ValidatedLearner[Search]):
    def __init__(self, task: TrainingTask) -> None:
        assert isinstance(task.settings, HeadroomSettings)
        self._settings = settings = task.settings
        super().__init__(scaled_down(task, settings.warmup))
        schedule = optax.cosine_decay_schedule(
            settings.learning_rate, settings.decay_iterations, _FINAL_SHARE
        )
        start, key = self.first_params("headroom"), key_for(task.seed, "headroom noise")
        self._evolution = Evolution(start, key, settings.population, settings.sigma, optax.adam(schedule))
        self._population = Population(self.compiled, self._evolution.unflatten)

    def start(self) -> Search:
        return self._evolution.init()

    def improve(self, own: Search, iteration: int) -> tuple[Search, dict[str, float]]:
        task, settings, evaluator = self.task, self._settings, self.evaluator
        cluster, stream = _varied_episode(task, self.random(iteration), settings.warmup, settings.episode)
        simulation, key = evaluator.training, key_for(task.seed, "training policy", iteration)
        if cluster is not task.scenario.cluster:
            with collect_notes():  # any rounding here comes from our own resizing
                simulation = Simulation(replace(task.scenario, cluster=cluster))
        own, fitness = self._evolution.step(
            own,
            iteration,
            lambda tried: evaluator.of_candidates(self._population, tried, stream, key, simulation),
        )
        decisions = (iteration + 1) * len(fitness) * settings.episode
        return own, {task.objective: evaluator.sign * fitness.mean(), "decisions": decisions}

    def weights(self, own: Search) -> Params:
        return self._evolution.mean(own)


def scaled_down(task: TrainingTask, most_erlangs: int) -> TrainingTask:
    """The task on a sample of a large cluster, so that episodes stay short and still reach steady state."""
    whole = task.scenario.cluster
    wanted = np.clip(int(whole.dcs * most_erlangs / task.erlangs[1]), _FEWEST_DCS, PAPER_DCS + 1)
    for dcs in range(int(wanted), whole.dcs):
        with suppress(InputError):  # too few DCs to have every resource
            share = dcs / whole.dcs
            scenario = replace(task.scenario, cluster=resize(whole, dcs))
            return replace(
                task, scenario=scenario, erlangs=(task.erlangs[0] * share, task.erlangs[1] * share)
            )
    return task


def _varied_episode(
    task: TrainingTask, random: np.random.Generator, warmup: int, jobs: int
) -> tuple[Cluster, Stream]:
    """An episode of `jobs` arrivals in all, at a random load and now and then on DCs of another size."""
    cluster = task.scenario.cluster
    if task.scenario.fill:
        return cluster, task.scenario.shuffle(random)
    # Uniform in the logarithm, because the hardest choices are at low loads.
    erlangs = float(np.exp(random.uniform(*np.log(np.array(task.erlangs) * (0.9, 1.1)))))
    if random.random() < _RESIZED_EPISODES and not cluster.devices:
        factor = random.uniform(*_DC_SIZES)
        cluster, erlangs = replace(cluster, capacity=cluster.capacity * factor), erlangs * factor
    if task.scenario.source.duration is None or task.scenario.source.generator:
        stream = task.scenario.arrivals.draw(random, erlangs, warmup, jobs - warmup)
    else:
        stream = _remixed(task, random, erlangs, warmup, jobs)
    return cluster, task.scenario.finish(stream, random)


def _remixed(
    task: TrainingTask, random: np.random.Generator, erlangs: float, warmup: int, jobs: int
) -> Stream:
    """A trace's mix of sizes, and which sizes run long, change from day to day, so both are redrawn.

    Durations are exponential. Steady-state blocking hardly depends on their shape, and long tails are noise.
    """
    source = task.scenario.source
    counts = np.bincount(source.kind)
    mean_life = np.bincount(source.kind, source.relative_duration) / counts
    chance = counts ** random.uniform(0.3, 1) * random.lognormal(
        0, random.uniform(0, _POPULARITY_SPREAD), len(counts)
    )
    chance /= chance.sum()
    life = mean_life.clip(*_LIFE_RANGE) ** random.uniform(0, 1)
    life *= random.lognormal(0, random.uniform(0, _LIFE_SPREAD), len(counts))
    life /= chance @ life

    shares = task.scenario.cluster.shares(source.sizes * task.scenario.placeable[:, None])
    use_before, use_now = (counts * mean_life / counts.sum()) @ shares, (chance * life) @ shares
    if use_now.any():
        erlangs *= use_before.max() / use_now.max()
    erlangs = min(erlangs * _EXTRA_LOAD ** random.random(), jobs / 2)

    kind = random.choice(len(counts), _REMIXED_JOBS, p=chance)
    remix = replace(source, kind=kind, duration=None, segment_jobs=None)
    stream = Arrivals(remix).draw(random, erlangs, warmup, jobs - warmup)
    # The first jobs come all at once, which fills the cluster without a long warm-up.
    arrival = np.maximum(stream.arrival, stream.arrival[min(int(erlangs), warmup)])
    duration = (stream.duration * life[stream.kind]).astype(np.int64)
    assert source.duration is not None
    tick = stream.tick * Fraction(source.duration.mean()) / 10**source.places
    job = np.unique(source.kind, return_index=True)[1][stream.kind]
    return replace(stream, arrival=arrival, duration=duration, job=job, tick=tick)
