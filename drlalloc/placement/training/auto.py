"""`--algo auto`: start from the best heuristic, learn, and keep the result only if it wins on validation runs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from drlalloc.experiment.study import Trained
from drlalloc.learn.nes import Evolution
from drlalloc.messages import collect_notes
from drlalloc.placement.policies.base import named
from drlalloc.placement.policies.build import Runnable, build_policy
from drlalloc.placement.policies.catalogue import PolicySpec
from drlalloc.placement.policies.lifetimes import Lifetimes, lifetime_weights
from drlalloc.placement.policies.shape import Weights
from drlalloc.placement.policies.survival import fit_survival
from drlalloc.placement.policies.waste import Waste, waste_weights
from drlalloc.placement.sim.compiled import CompiledPolicy
from drlalloc.placement.sim.population import Population
from drlalloc.placement.training.baselines import alignment_weights, tuned_reserve
from drlalloc.placement.training.evaluator import Evaluator
from drlalloc.placement.training.trials import VALIDATION_RUNS, AutoOutcome, AutoTask, Trials
from drlalloc.runtime.cores import map_on_cores
from drlalloc.runtime.seeds import key_for

# Ties go to the earliest, so the usually safe ones lead.
_HEURISTICS = (
    "best-fit", "fgd", "first-fit", "most-allocated", "tetris", "kubernetes", "least-allocated",
    "balanced-allocation", "greedy-mrbi", "min-diff", "rra", "tpa",
)  # fmt: skip
_SCREENING = range(-4, 0)  # training runs that no generation uses
_FIRST_CHECKS, _CHECK_EVERY = (1, 3), 10

# Starting points. These act as the simple heuristics do.
_SHAPES = (
    {"left_squared": -1.0},
    {"left": -1.0},
    {"index": -3.0},
    {"alignment": 3.0},
    {"left": 1.0},
    {"imbalance": -1.0},
)
_WASTES = ({"misses": 1.0, "left_squared": -0.3}, {"stranded": 0.1, "left_squared": -1.0})
_DEVICE_WASTES = tuple(
    {table: 1.0, "stranded": stranded, "contested": 0.3, "empty": -0.1, "left": -0.03, "groups": 0.02}
    for table in ("unusable", "leftover")
    for stranded in (0.02, 0.1)
)
_LIFETIMES = tuple(
    {"extension": -1.0, "horizons": 1.0, "left_squared": -0.3, "empty": -2.0, **shape}
    for shape in ({}, {"alignment": 1.0, "imbalance": -0.3}, {"alignment": 3.0, "imbalance": -0.3})
)
# How far each weight moves for a unit step of the search; the rest move by 1.
_STEPS = {"large": 0.0, "reserve": 0.0, "stranded": 0.3, "horizons": 3.0, "index": 0.5}
_DEVICE_STEPS = {"knots": 0.3, "groups": 0.15, "stranded": 0.15, "index": 0.03, "empty": 0.5}
_DEVICE_STEPS |= dict.fromkeys(("left_squared", "left", "alignment", "capacity", "imbalance"), 0.15)


class State(NamedTuple):
    search: Any
    start: Weights
    heuristic: np.ndarray  # the best one's place in the list
    heuristic_weights: dict[str, dict[str, np.ndarray]]  # of those that are tuned
    heuristic_values: np.ndarray  # [validation runs]
    best: Weights  # the learned weights that did best on validation
    best_values: np.ndarray


class AutoLearner:
    """Iteration 0 ranks the heuristics and the starting points. Each later one is a generation of NES."""

    def __init__(self, task: AutoTask) -> None:
        self._trials, self._evaluator = task.trials, Evaluator(task.trials)
        self._example = example = self._evaluator.training.example()
        self._names = _heuristics_for(task.trials)
        self._model = (
            fit_survival(task.trials.training.source) if task.trials.objective == "machines_on" else None
        )
        self._compiled = CompiledPolicy(
            Waste() if self._model is None else Lifetimes(self._model), order=self._evaluator.order
        )
        self._weights: Callable[..., Weights] = waste_weights if self._model is None else lifetime_weights
        settings, zero = task.settings, self._weights(example)
        rate = optax.cosine_decay_schedule(settings.learning_rate, task.generations, 0.1)
        noise = key_for(task.trials.training.seed, "auto")
        self._evolution = Evolution(zero, noise, settings.population, settings.sigma, optax.adam(rate))
        self._population = Population(self._compiled, self._evolution.unflatten)
        steps = _STEPS | (_DEVICE_STEPS if example.devices is not None and self._model is None else {})
        self._steps = _flat({name: jnp.full_like(array, steps.get(name, 1)) for name, array in zero.items()})

    def init(self) -> State:
        zero, unknown = self._weights(self._example), np.full(VALIDATION_RUNS, -np.inf)
        tuned = {"trunk-reservation": {name: np.float32(0) for name in ("large", "reserve")}}
        tuned["lifetime-alignment"] = {"long_groups": np.float32(0)}
        return State(self._evolution.init(), zero, np.int32(0), tuned, unknown, zero, unknown)  # type: ignore[arg-type]

    def update(self, state: State, iteration: int) -> tuple[State, dict[str, float]]:
        objective, sign, stats = self._trials.objective, self._evaluator.sign, {}
        if iteration == 0:
            with collect_notes():  # any notes are about heuristics that the user did not name
                state = self._choose_start(self._rank_heuristics(state))
        else:
            stream, key = self._trials.training_stream(iteration), key_for("auto", iteration)

            def fitness(moves: np.ndarray) -> np.ndarray:
                tried = _flat(state.start) + self._steps * moves
                return self._evaluator.of_candidates(self._population, tried, stream, key)

            search, values = self._evolution.step(state.search, iteration, fitness)
            state, stats = state._replace(search=search), {objective: sign * float(values.mean())}
        if iteration in (0, *_FIRST_CHECKS) or (iteration + 1) % _CHECK_EVERY == 0:
            weights = self._evolution.unflatten(
                _flat(state.start) + self._steps * _flat(self._evolution.mean(state.search))
            )
            values = self._evaluator.on_validation(self._compiled, weights)
            stats[f"validation_{objective}"] = sign * float(values.mean())
            if values.mean() > state.best_values.mean():
                state = state._replace(best=weights, best_values=values)
        return state, stats

    def export(self, state: State) -> Mapping[str, Any]:
        rival, sign = self._names[int(state.heuristic)], self._evaluator.sign
        with np.errstate(invalid="ignore"):
            gain = self._evaluator.gain(state.best_values, state.heuristic_values)
        if not gain.is_clear:
            kept, weights = rival, self._tuned(rival, state)
        elif self._model is None:
            kept, weights = "waste", named(state.best)
        else:
            kept, weights = "lifetimes", named(state.best) | named({"model": self._model})
        values = sign * state.best_values.mean(), sign * state.heuristic_values.mean()
        return weights | AutoOutcome(kept, rival, *values, gain.margin).as_weights()

    def _rank_heuristics(self, state: State) -> State:
        """On the training and validation runs together, since either alone may be too few to tell them apart."""
        tuned, evaluator = dict(state.heuristic_weights), self._evaluator
        if "trunk-reservation" in self._names:
            streams = [self._trials.training_stream(index) for index in _SCREENING]
            tuned["trunk-reservation"] = tuned_reserve(evaluator.training, streams)[0]
        if self._model is not None:
            stream = self._trials.training_stream(_SCREENING[0])
            tuned["lifetime-alignment"] = alignment_weights(evaluator.training, stream, self._model)
        state = state._replace(heuristic_weights=tuned)

        def result(name: str) -> tuple[float, np.ndarray]:
            validating = evaluator.on_validation(*self._heuristic(name, state, on_validation=True))
            training = evaluator.on_training(*self._heuristic(name, state, on_validation=False), _SCREENING)
            return validating.mean() + training.mean(), validating

        # Compiling takes longer than the runs, so each core takes whole heuristics.
        results = map_on_cores(result, self._names)
        best = int(np.argmax([total for total, _ in results]))
        return state._replace(heuristic=np.asarray(best, np.int32), heuristic_values=results[best][1])

    def _heuristic(self, name: str, state: State, on_validation: bool) -> Runnable:
        weights = self._tuned(name, state)
        trained = Trained(weights, {}, None) if weights else None
        return build_policy(
            PolicySpec(name),
            self._evaluator.validation if on_validation else self._evaluator.training,
            trained,
            self._evaluator.order,
        )

    def _tuned(self, name: str, state: State) -> dict[str, Any]:
        model = named({"model": self._model}) if name == "lifetime-alignment" else {}
        return dict(state.heuristic_weights.get(name, {})) | model

    def _choose_start(self, state: State) -> State:
        wastes = _WASTES if self._example.devices is None else _DEVICE_WASTES
        own = wastes if self._model is None else _LIFETIMES
        starts = [self._weights(self._example, **values) for values in (*own, *_SHAPES)]
        if (reserve := state.heuristic_weights["trunk-reservation"])["reserve"] > 0:
            starts += [
                start | {name: jnp.asarray(value) for name, value in reserve.items()} for start in starts
            ]
        values = [self._evaluator.on_training(self._compiled, start, _SCREENING).mean() for start in starts]
        return state._replace(start=starts[int(np.argmax(values))])


def _heuristics_for(trials: Trials) -> list[str]:
    if trials.objective == "machines_on":
        return [*_HEURISTICS, "lifetime-alignment"]
    if trials.objective == "blocking" and not trials.training.queue:
        return [*_HEURISTICS, "trunk-reservation"]  # it refuses jobs, which would flatter any other objective
    return list(_HEURISTICS)


def _flat(weights: Weights) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(weights)])
