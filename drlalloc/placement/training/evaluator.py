"""The one harness: it measures policies on a task's training and validation runs, for every learner."""

from collections.abc import Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from drlalloc.intervals import half_width_of_mean
from drlalloc.placement.policies.orders.build import fixed_order
from drlalloc.placement.sim.compiled import CompiledPolicy
from drlalloc.placement.sim.metrics import Schedule
from drlalloc.placement.sim.objectives import sign_of
from drlalloc.placement.sim.policy import Params
from drlalloc.placement.sim.population import Population
from drlalloc.placement.sim.simulation import Simulation
from drlalloc.placement.sim.streams import Stream
from drlalloc.placement.training.trials import TrainingTask, Trials
from drlalloc.runtime.cores import map_on_cores

Task = TypeVar("Task", TrainingTask, Trials)


class Gain(NamedTuple):
    """How much better one policy did than another on the validation runs, in the objective's unit."""

    mean: float
    margin: float  # what chance could explain

    @property
    def is_clear(self) -> bool:
        return self.mean > self.margin


class Evaluator(Generic[Task]):
    """Every value that it gives is the objective times `sign`, so that higher is better."""

    def __init__(self, task: Task) -> None:
        self.task: Task = task
        self.sign = sign_of(task.objective)
        self.training, self.validation = map(Simulation, task.scenarios)
        self.order = fixed_order(task.order, self.training)  # to compile every policy with

    def on_validation(self, compiled: CompiledPolicy, params: Params) -> np.ndarray:
        return self.on_streams(self.validation, compiled, params, self._validation_streams)

    def on_training(
        self: "Evaluator[Trials]", compiled: CompiledPolicy, params: Params, runs: Sequence[int]
    ) -> np.ndarray:
        return self.on_streams(self.training, compiled, params, list(map(self.task.training_stream, runs)))

    def on_streams(
        self, simulation: Simulation, compiled: CompiledPolicy, params: Params, streams: Sequence[Stream]
    ) -> np.ndarray:
        def measure(run: int) -> float:
            return self.objective(simulation, simulation.run(compiled, params, streams[run], run))

        return np.asarray(self.sign * np.nan_to_num(map_on_cores(measure, range(len(streams)))))

    def objective(self, simulation: Simulation, schedule: Schedule) -> float:
        """Of one run, without the sign."""
        if self.task.metric:
            return self.task.metric.objective(simulation.scenario, schedule)
        return simulation.meter.objective(self.task.objective, schedule)

    def of_candidates(
        self,
        population: Population,
        candidates: np.ndarray,
        stream: Stream,
        key: np.ndarray,
        simulation: Simulation | None = None,
    ) -> np.ndarray:
        """A value for each candidate of a generation, all on one training stream."""
        simulation = simulation or self.training
        if own := self.task.metric:
            schedules = population.schedules(candidates, simulation, stream, key)
            return np.array([self.sign * own.objective(simulation.scenario, each) for each in schedules])
        values = population.measure(candidates, simulation, stream, self.task.objective, key)
        return np.asarray(self.sign * np.nan_to_num(values))

    def gain(self: "Evaluator[Trials]", ours: np.ndarray, theirs: np.ndarray) -> Gain:
        """From two results of `on_validation`. The margin is half the paired 95% interval.

        Resamples of a replay share their jobs, so there it is their standard deviation, which more runs do not shrink.
        """
        difference = ours - theirs
        margin = difference.std(ddof=1) if self.task.is_replay else half_width_of_mean(difference)
        return Gain(float(difference.mean()), float(margin))

    @cached_property
    def _validation_streams(self) -> list[Stream]:
        return self.task.validation_streams()
