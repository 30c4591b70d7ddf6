"""Training a queue order by evolution strategies, on windows of one log or of several."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from drlalloc.learn.nes import Evolution, Search
from drlalloc.placement.policies.base import named
from drlalloc.placement.policies.build import build_policy
from drlalloc.placement.policies.orders.build import build_order
from drlalloc.placement.policies.orders.catalogue import FEATURES
from drlalloc.placement.sim.objectives import sign_of
from drlalloc.placement.sim.orders import RULES, Order, PairParams
from drlalloc.placement.sim.policy import Params
from drlalloc.placement.sim.population import Population
from drlalloc.placement.sim.simulation import Simulation
from drlalloc.placement.training.evaluator import Evaluator
from drlalloc.placement.training.order_task import OrderOutcome, OrderTask, Validated
from drlalloc.placement.training.trials import Trials
from drlalloc.runtime.seeds import key_for

_CHECK_EVERY = 25
_FINAL_SHARE = 0.1  # of the learning rate
# Slowdown alone is lowest when long, wide jobs starve, so training also counts the logarithms of these.
_ALSO_COUNTED = {"wait_mean": 0.25, "wait_max": 0.1}
_LEAST_GUARD = 3600


class State(NamedTuple):
    search: Search  # over moves away from the first weights
    best: Params  # the weights that did best on validation
    of_best: np.ndarray  # as Validated
    of_rules: np.ndarray  # [rules] the same


class _Log:
    """One log's share of a generation and of a check."""

    def __init__(
        self,
        task: OrderTask,
        evaluator: Evaluator[Trials],
        order: Order,
        params_of: Callable[[Any], Params],
    ) -> None:
        self._task, self._evaluator, self._trials = task, evaluator, evaluator.task
        compiled, placing = build_policy(task.policy, evaluator.training, order=order)
        self._population = Population(compiled, lambda moves: PairParams(placing, params_of(moves)))

    def fitness(self, moves: np.ndarray, window: int, is_guarded: bool) -> np.ndarray:
        trials, key = self._trials, key_for("order", window)
        stream = trials.training_stream(window)
        simulation = self._guarded if is_guarded else self._evaluator.training
        if trials.objective != "slowdown":
            return self._evaluator.of_candidates(self._population, moves, stream, key, simulation)
        schedules = self._population.schedules(moves, simulation, stream, key)
        shortest = trials.training.shortest_duration
        return -np.array(
            [
                np.log(waits["slowdown"])
                + sum(weight * np.log(waits[name] + shortest) for name, weight in _ALSO_COUNTED.items())
                for waits in map(simulation.meter.overall_waits, schedules)
            ]
        )

    def validate(self, order: Order, params: Params) -> Validated:
        simulation = self._evaluator.validation
        compiled, params = build_policy(self._task.policy, simulation, order=order, order_params=params)
        streams = self._trials.validation_streams()
        schedules = [simulation.run(compiled, params, stream, run) for run, stream in enumerate(streams)]
        runs = [
            (self._evaluator.objective(simulation, each), simulation.meter.objective("wait_max", each))
            for each in schedules
        ]
        return Validated(*np.mean(runs, axis=0))

    @cached_property
    def _guarded(self) -> Simulation:
        """With the limit on waiting that one job in a hundred exceeds when they go in order of arrival."""
        simulation, scenario = self._evaluator.training, self._trials.training
        schedule = simulation.run(*build_policy(self._task.policy, simulation), scenario.stream(0))
        guard = max(_LEAST_GUARD, round(simulation.meter.objective("wait_p99", schedule)))
        return Simulation(replace(scenario, max_wait=float(guard)))


class OrderLearner:
    """Each iteration is a generation, judged on one window of every log."""

    def __init__(self, task: OrderTask) -> None:
        self._task, self._objective, seed = task, task.logs[0].objective, task.logs[0].training.seed
        evaluators = [Evaluator[Trials](log) for log in task.logs]
        self._order, self._start = build_order(task.order, evaluators[0].training, key_for(seed, "order"))
        self._steps = (
            jax.tree.map(lambda _: 1.0, self._start)
            if task.order.code
            else {name: feature.step for name, feature in FEATURES.items()}
        )
        settings, zero = task.settings, jax.tree.map(np.zeros_like, self._start)
        rate = optax.cosine_decay_schedule(settings.learning_rate, task.generations, _FINAL_SHARE)
        self._evolution = evolution = Evolution(
            zero, key_for(seed, "order noise"), settings.population, settings.sigma, optax.adam(rate)
        )
        self._logs = [
            _Log(task, evaluator, self._order, lambda flat: self._moved(evolution.unflatten(flat)))
            for evaluator in evaluators
        ]

    def init(self) -> State:
        unknown = np.full(len(Validated._fields), np.nan)
        start = jax.tree.map(np.asarray, self._start)
        return State(self._evolution.init(), start, unknown, np.tile(unknown, (len(RULES), 1)))

    def update(self, state: State, iteration: int) -> tuple[State, dict[str, float]]:
        task, name, stats = self._task, f"validation_{self._objective}", {}
        if iteration == 0:
            state = state._replace(of_best=self._validate(self._order, self._start))
            stats[f"untrained_{name}"] = state.of_best[0]
            if task.may_keep_rule:
                state = state._replace(
                    of_rules=np.array([self._validate(rule, None) for rule in RULES.values()])
                )

        def fitness(moves: np.ndarray) -> np.ndarray:
            each = [
                log.fitness(
                    moves, iteration * len(self._logs) + at, task.for_any_site and (iteration + at) % 2 == 1
                )
                for at, log in enumerate(self._logs)
            ]
            return np.asarray(np.mean(each, axis=0))

        search, values = self._evolution.step(state.search, iteration, fitness)
        state, stats["fitness"] = state._replace(search=search), values.mean()
        if (iteration + 1) % _CHECK_EVERY == 0 or iteration + 1 == task.generations:
            weights = self._weights(state)
            validated = self._validate(self._order, weights)
            stats |= {name: validated[0], "wait_max_on_validation": validated[1]}
            if self._is_better(validated, state.of_best):
                state = state._replace(best=weights, of_best=validated)
        return state, stats

    def export(self, state: State) -> Mapping[str, Any]:
        if not self._task.may_keep_rule:
            return named(self._weights(state))
        best = int(np.argmax(sign_of(self._objective) * state.of_rules[:, 0]))
        of_rule = state.of_rules[best]
        is_kept = not self._is_better(state.of_best, of_rule)
        outcome = OrderOutcome(list(RULES)[best], is_kept, Validated(*state.of_best), Validated(*of_rule))
        return named(state.best) | outcome.as_weights()

    def _moved(self, moves: Params) -> Params:
        return jax.tree.map(lambda start, step, move: start + step * move, self._start, self._steps, moves)

    def _weights(self, state: State) -> Params:
        return jax.tree.map(np.asarray, self._moved(self._evolution.mean(state.search)))

    def _validate(self, order: Order, params: Params) -> np.ndarray:
        """As Validated. Of several logs, the geometric mean, so that the busiest does not decide alone."""
        each = np.array([log.validate(order, params) for log in self._logs])
        return np.asarray(each.prod(axis=0) ** (1 / len(each)) if each.min() > 0 else each.mean(axis=0))

    def _is_better(self, one: np.ndarray, other: np.ndarray) -> bool:
        return bool(sign_of(self._objective) * (one[0] - other[0]) > 0)
