"""Fits a value network to the values that its own placements turn out to have."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from drlalloc.learn.loop import named_weights
from drlalloc.learn.seeds import generator_for, key_for
from drlalloc.messages import InputError

from . import rules
from .metrics import measure
from .model import Ints, Jobs
from .networks import Greedy, estimate, initial_params
from .settings import FitArgs
from .simulator import Observation, Policy, simulate
from .state import CLUSTER_VALUES, JOB_VALUES
from .value import Penalties, value_terms
from .workloads import Synthetic

REPLAY_SIZE = 10_000
BATCH_SIZE = 128
VALIDATE_EVERY = 5
FIRST_EPSILON, LAST_EPSILON = 0.8, 0.05
EXPLORING_SHARE = 0.8  # of the decay iterations, after which ε stays at its last value
LAST_RATE_SHARE = 0.1
_ADAM = optax.scale_by_adam()


class Experience(NamedTuple):
    state: np.ndarray  # [placements, values], in half precision to keep checkpoints small
    cluster: np.ndarray  # [placements]
    terms: np.ndarray  # [placements, 2]


class State(NamedTuple):
    params: Any
    moments: Any
    replay: Experience  # oldest first
    stored: np.ndarray


@dataclass(frozen=True)
class Exploring:
    """The paper's modified ε-greedy rule: half the exploratory moves follow MAF, and half are random."""

    algo: str

    def __call__(self, params: tuple[Any, jax.Array], seen: Observation) -> jax.Array:
        weights, epsilon = params
        draws = jax.random.uniform(seen.key, (1 + len(seen.load),))
        explored = jnp.where(draws[0] < epsilon / 2, rules.most_available(None, seen), draws[1:])
        return jnp.where(draws[0] < epsilon, explored, Greedy(self.algo)(weights, seen))


class ValueLearner:
    def __init__(self, args: FitArgs) -> None:
        self.args = args

    def init(self) -> State:
        args = self.args
        key = key_for(args.seed, "weights", args.train_seed)
        replay = Experience(
            np.zeros((REPLAY_SIZE, len(args.clusters) * CLUSTER_VALUES + JOB_VALUES), np.float16),
            np.zeros(REPLAY_SIZE, np.int32),
            np.zeros((REPLAY_SIZE, 2), np.float32),
        )
        params, moments = _initial(args.algo, len(args.clusters), key)
        return State(params, moments, replay, np.array(0))

    def update(self, state: State, iteration: int) -> tuple[State, dict[str, float]]:
        args = self.args
        rng = generator_for(args.seed, "train", args.train_seed, iteration)
        progress = min(1, iteration / args.decay_iterations)
        epsilon = float(np.interp(progress, [0, EXPLORING_SHARE], [FIRST_EPSILON, LAST_EPSILON]))
        rate = args.learning_rate * LAST_RATE_SHARE**progress

        fresh = self._explore(self._policy(state.params, epsilon), rng)
        mixed = rng.permutation(len(fresh.cluster))  # in case there is more than the replay holds
        joined = (np.concatenate([old, new[mixed]]) for old, new in zip(state.replay, fresh, strict=True))
        replay = Experience(*(column[-REPLAY_SIZE:] for column in joined))
        stored = min(REPLAY_SIZE, int(state.stored) + len(mixed))

        params, moments, losses = state.params, state.moments, []
        for rows in rng.integers(REPLAY_SIZE - stored, REPLAY_SIZE, (args.updates, BATCH_SIZE)):
            batch = Experience(*(column[rows] for column in replay))
            params, moments, loss = _descend(args.algo, params, moments, batch, rate)
            losses.append(float(loss))
        if not np.isfinite(losses).all():
            raise InputError(
                "Training diverged. Lower training.learning_rate, or use a coarser unit of time."
            )

        stats = {
            "loss": float(np.mean(losses)),
            "value": float(fresh.terms.sum(axis=1).mean()),
            "epsilon": epsilon,
        }
        if iteration == 0 or (iteration + 1) % VALIDATE_EVERY == 0:
            stats |= self._validate(self._policy(params, 0), "")
        if iteration == 0:
            for name in ("maf", "fast-uncommitted"):
                stats |= self._validate(rules.RULES[name], f"{name}:")
        return State(params, moments, replay, np.array(stored)), stats

    def export(self, state: State) -> Mapping[str, Any]:
        return named_weights(state.params)

    def episodes(self, rng: np.random.Generator, validation: bool) -> list[Jobs]:
        """Of a job file, training draws from the first four fifths and validation from the last."""
        workload, jobs = self.args.workload, self.args.jobs
        if isinstance(workload, Synthetic):
            return [workload.draw(rng, jobs) for _ in range(self.args.episodes)]
        border = len(workload) - len(workload) // 5
        first, end = (border, len(workload)) if validation else (0, border)
        return [
            workload.window(start, jobs) for start in rng.integers(first, end - jobs + 1, self.args.episodes)
        ]

    def _policy(self, params: Any, epsilon: float) -> Policy:
        return Policy(Exploring(self.args.algo), (params, np.float32(epsilon)), picks_job=True)

    def _explore(self, policy: Policy, rng: np.random.Generator) -> Experience:
        clusters, episodes = self.args.clusters, self.episodes(rng, validation=False)
        offered: list[np.ndarray] = []
        seeds = rng.integers(2**32, size=len(episodes)).tolist()
        schedules = simulate(
            clusters, episodes, policy, seeds, lambda seen: offered.append(np.asarray(seen.state))
        )
        pieces = [
            (
                states[np.arange(len(jobs)), buffer_slots(schedule.order)],
                schedule.cluster[schedule.order],
                value_terms(clusters, jobs, schedule, Penalties())[schedule.order],
            )
            for states, jobs, schedule in zip(np.stack(offered, axis=1), episodes, schedules, strict=True)
        ]
        states, chosen, terms = map(np.concatenate, zip(*pieces, strict=True))
        storable = np.minimum(states, np.finfo(np.float16).max).astype(np.float16)
        return Experience(storable, chosen.astype(np.int32), terms.astype(np.float32))

    def _validate(self, policy: Policy, prefix: str) -> dict[str, float]:
        episodes = self.episodes(generator_for(self.args.seed, "validation"), validation=True)
        schedules = simulate(self.args.clusters, episodes, policy, range(len(episodes)))
        measured = [measure(jobs, schedule) for jobs, schedule in zip(episodes, schedules, strict=True)]
        return {
            prefix + name: float(np.mean([row[name] for row in measured]))
            for name in ("tmdl", "ajer", "s_log")
        }


def buffer_slots(order: Ints) -> Ints:
    """Where each placed job stood in the buffer: behind the earlier jobs that were placed after it."""
    slots: Ints = np.triu(order[None, :] < order[:, None]).sum(axis=1)
    return slots


@partial(jax.jit, static_argnums=(0, 1))
def _initial(algo: str, clusters: int, key: jax.Array) -> tuple[Any, Any]:
    params = initial_params(algo, clusters, key)
    return params, _ADAM.init(params)


@partial(jax.jit, static_argnums=0)
def _descend(
    algo: str, params: Any, moments: Any, batch: Experience, rate: float
) -> tuple[Any, Any, jax.Array]:
    def loss(params: Any) -> jax.Array:
        estimates = estimate(algo, params, jnp.asarray(batch.state, jnp.float32))
        chosen = estimates[jnp.arange(len(batch.cluster)), batch.cluster]
        # RL-FC has one output a cluster, for the sum of the terms.
        target = batch.terms if chosen.shape[1] == 2 else batch.terms.sum(axis=1, keepdims=True)
        return jnp.mean(optax.huber_loss(chosen, target).sum(axis=1))

    value, gradient = jax.value_and_grad(loss)(params)
    direction, moments = _ADAM.update(gradient, moments)
    return jax.tree.map(lambda weight, step: weight - rate * step, params, direction), moments, value
