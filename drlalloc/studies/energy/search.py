"""The search through every server and start time of a task, a block of consecutive start times at once."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from drlalloc.studies.energy.layout import DELAYS
from drlalloc.studies.energy.simulator import (
    Choice,
    Problem,
    State,
    Task,
    cost_increase,
    earliest_starts,
    has_room,
    server_power,
    supports,
)
from drlalloc.studies.energy.workload import REJECTED

# From a block's first start, and where timing and VM type allow the task, to costs. Both are [DELAYS, servers].
BlockCosts = Callable[[Array, Array], Array]


def block(table: Array, slot: Array) -> Array:
    return lax.dynamic_slice_in_dim(table, slot, DELAYS)


def slot_costs(problem: Problem, state: State, task: Task, slot: Array) -> Array:
    """[DELAYS, servers] what the task would add in each slot from `slot` on; infinite without room."""
    cpu = block(state.cpu, slot)
    extra = server_power(cpu + task.cpu) - server_power(cpu)
    price, power = (block(table, slot)[:, None] for table in (problem.time_of_use, state.power))
    cost = cost_increase(problem, price, power, extra)
    return jnp.where(has_room(task, cpu, block(state.memory, slot)), cost, jnp.inf)


def least_option(
    problem: Problem, state: State, task: Task, costs: BlockCosts, tie: float
) -> tuple[Array, Choice]:
    """The least cost and its option; within `tie`, the earliest and then the lowest server. +inf is none."""
    servers, farm_size = problem.server_ids.size, problem.server_ids.shape[1]
    earliest = jnp.repeat(earliest_starts(problem, state, task), farm_size)
    supported = supports(task, problem.server_ids.ravel())
    latest = task.deadline - task.duration

    def search_block(carry: tuple[Array, Array, Choice]) -> tuple[Array, Array, Choice]:
        first_start, best_cost, best = carry
        start = first_start + jnp.arange(DELAYS)[:, None]
        options = costs(first_start, supported & (start >= earliest) & (start <= latest)).ravel()
        least = options.min()
        option = jnp.where(options <= least + tie, jnp.arange(options.size), options.size).min()
        found = least, Choice(option % servers, first_start + option // servers)
        best_cost, best = jax.tree.map(partial(jnp.where, least < best_cost - tie), found, (best_cost, best))
        return first_start + DELAYS, best_cost, best

    nothing = earliest.min(), jnp.float32(jnp.inf), Choice(jnp.int32(REJECTED), jnp.int32(0))
    return lax.while_loop(lambda carry: carry[0] <= latest, search_block, nothing)[1:]
