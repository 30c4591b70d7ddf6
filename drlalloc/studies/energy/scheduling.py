"""Runs a policy on a batch of workloads in one compiled call."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax

from drlalloc.experiment.tracing import Program
from drlalloc.messages import InputError
from drlalloc.studies.energy.baselines import ferpts_style, greedy, round_robin
from drlalloc.studies.energy.cloud import Cloud
from drlalloc.studies.energy.dqn import Params, dqn
from drlalloc.studies.energy.simulator import Problem, State, stack_problems
from drlalloc.studies.energy.user_function import place_by_scores
from drlalloc.studies.energy.workload import Schedule, Workload

BASELINES: dict[str, Callable[[Problem], State]] = {
    "round-robin": round_robin,
    "greedy": greedy,
    "ferpts-style": ferpts_style,
}
TASKS_PER_BATCH = 3000
MAX_BATCH = 5


class UserFunction(NamedTuple):
    label: str
    program: Program[Array]
    keys: np.ndarray  # [runs, 2] for its random choices


Policy = str | Params | UserFunction  # a baseline's name, a DQN's weights, or a user's function


class _Placed(NamedTuple):
    server: Array
    start: Array
    gave_nan: Array | bool


def runs_per_batch(tasks: int) -> int:
    """Small runs share a call; large ones go alone, which bounds memory and times each of them."""
    return min(max(TASKS_PER_BATCH // tasks, 1), MAX_BATCH)


def schedule_batch(
    policy: Policy, cloud: Cloud, workloads: Sequence[Workload]
) -> tuple[list[Schedule], float]:
    """The schedules, and the CPU seconds that they took once compiled."""
    if isinstance(policy, UserFunction):
        run = partial(_by_function, policy.program, policy.keys)
    else:
        run = partial(_by_baseline, policy) if isinstance(policy, str) else partial(_by_dqn, policy)
    problems = jax.device_put(stack_problems(cloud, workloads))
    # A call without tasks compiles, so that the clock sees only the scheduling.
    jax.block_until_ready(
        run(problems._replace(task_count=jax.device_put(np.zeros(len(workloads), np.int32))))
    )
    began = time.process_time()
    placed = jax.block_until_ready(run(problems))
    seconds = time.process_time() - began
    if isinstance(policy, UserFunction) and np.any(placed.gave_nan):
        raise InputError(
            f"The policy {policy.label} gave NaN for a server that fits. Look for 0/0, or the log of a "
            "negative number."
        )
    servers, starts = (np.asarray(values, dtype=np.int64) for values in (placed.server, placed.start))
    return [Schedule(servers[i, : len(w)], starts[i, : len(w)]) for i, w in enumerate(workloads)], seconds


# These map over runs. vmap would copy every run's tables at each turn of loops whose lengths differ between runs.
@partial(jax.jit, static_argnums=0)
def _by_baseline(name: str, problems: Problem) -> _Placed:
    return _Placed._make(lax.map(lambda problem: _placed(BASELINES[name](problem)), problems))


@jax.jit
def _by_dqn(params: Params, problems: Problem) -> _Placed:
    return _Placed._make(lax.map(lambda problem: _placed(dqn(problem, params)), problems))


@partial(jax.jit, static_argnums=0)
def _by_function(program: Program[Array], keys: Array, problems: Problem) -> _Placed:
    return _Placed._make(
        lax.map(lambda run: _placed(*place_by_scores(run[0], program, run[1])), (problems, keys))
    )


def _placed(state: State, gave_nan: Array | bool = False) -> _Placed:
    return _Placed(state.server, state.start, gave_nan)
