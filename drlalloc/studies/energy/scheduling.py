"""Runs a policy on a batch of workloads in one compiled call."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial

import jax
import numpy as np
from jax import Array, lax

from drlalloc.studies.energy.baselines import ferpts_style, greedy, round_robin
from drlalloc.studies.energy.cloud import Cloud
from drlalloc.studies.energy.dqn import Params, dqn
from drlalloc.studies.energy.simulator import Problem, State, stack_problems
from drlalloc.studies.energy.workload import Schedule, Workload

BASELINES: dict[str, Callable[[Problem], State]] = {
    "round-robin": round_robin,
    "greedy": greedy,
    "ferpts-style": ferpts_style,
}
TASKS_PER_BATCH = 3000
MAX_BATCH = 5


def runs_per_batch(tasks: int) -> int:
    """Small runs share a call; large ones go alone, which bounds memory and times each of them."""
    return min(max(TASKS_PER_BATCH // tasks, 1), MAX_BATCH)


def schedule_batch(
    policy: str | Params, cloud: Cloud, workloads: Sequence[Workload]
) -> tuple[list[Schedule], float]:
    """Schedules by a baseline's name or a DQN's weights, and the CPU seconds they took once compiled."""
    run, params = (_compiled(policy), {}) if isinstance(policy, str) else (_compiled(None), policy)
    problems = jax.device_put(stack_problems(cloud, workloads))
    # A call without tasks compiles, so that the clock sees only the scheduling.
    jax.block_until_ready(
        run(params, problems._replace(task_count=jax.device_put(np.zeros(len(workloads), np.int32))))
    )
    began = time.process_time()
    placements = jax.block_until_ready(run(params, problems))
    seconds = time.process_time() - began
    servers, starts = (np.asarray(values, dtype=np.int64) for values in placements)
    return [Schedule(servers[i, : len(w)], starts[i, : len(w)]) for i, w in enumerate(workloads)], seconds


@cache
def _compiled(baseline: str | None) -> Callable[[Params, Problem], tuple[Array, Array]]:
    def one_run(params: Params, problem: Problem) -> tuple[Array, Array]:
        state = dqn(problem, params) if baseline is None else BASELINES[baseline](problem)
        return state.server, state.start

    # Not vmap: it would copy every run's tables at each turn of loops whose lengths differ between runs.
    return jax.jit(lambda params, problems: lax.map(partial(one_run, params), problems))
