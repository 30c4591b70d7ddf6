"""Runs a policy on a batch of workloads in one compiled call."""

import time
from collections.abc import Callable, Sequence
from functools import partial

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


def schedule_batch(
    policy: str | Params, cloud: Cloud, workloads: Sequence[Workload]
) -> tuple[list[Schedule], float]:
    """Schedules by a baseline's name or a DQN's weights, and the CPU seconds they took once compiled."""
    baseline, params = (policy, None) if isinstance(policy, str) else (None, policy)
    problems = jax.block_until_ready(stack_problems(cloud, workloads))
    compiled = _schedule.lower(baseline, params, problems).compile()
    began = time.process_time()
    placements = jax.block_until_ready(compiled(params, problems))
    seconds = time.process_time() - began
    servers, starts = (np.asarray(values, dtype=np.int64) for values in placements)
    return [Schedule(servers[i, : len(w)], starts[i, : len(w)]) for i, w in enumerate(workloads)], seconds


@partial(jax.jit, static_argnums=0)
def _schedule(baseline: str | None, params: Params, problems: Problem) -> tuple[Array, Array]:
    def one_run(problem: Problem) -> tuple[Array, Array]:
        state = dqn(problem, params) if baseline is None else BASELINES[baseline](problem)
        return state.server, state.start

    # Not vmap: it would copy every run's tables at each turn of loops whose lengths differ between runs.
    placements: tuple[Array, Array] = lax.map(one_run, problems)
    return placements
