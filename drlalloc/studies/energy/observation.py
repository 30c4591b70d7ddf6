"""What the two stages see: a row of features for each action, and which actions are feasible.

Features are shares and ratios, so that a network trained on one cloud runs on a cloud of any size.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from drlalloc.studies.energy.cloud import SERVER
from drlalloc.studies.energy.layout import DELAYS
from drlalloc.studies.energy.simulator import Problem, State, Task, has_room, supports
from drlalloc.studies.energy.workload import MAX_DURATION, MAX_JOB_TASKS


class Options(NamedTuple):
    features: Array  # [actions, features]
    feasible: Array  # [actions]


def farm_options(problem: Problem, state: State, task: Task, earliest: Array) -> Options:
    """Stage 1. Action farm * DELAYS + delay starts the task `delay` slots after `earliest[farm]`."""
    farms, farm_size = problem.server_ids.shape
    delay = jnp.arange(DELAYS)
    start = earliest[:, None] + delay

    def rows(table: Array, offset: Array) -> Array:
        """[farms, DELAYS, farm_size] of a [slots, servers] table."""
        row = (start + offset) * farms + jnp.arange(farms)[:, None]
        return jnp.take(table.reshape(-1, farm_size), row, axis=0, mode="clip")

    def add_slot(offset: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        fits, cpu_sum, memory_sum, slots_on, price_sum, power_sum, power_peak = sums
        cpu, memory = rows(state.cpu, offset), rows(state.memory, offset)
        power = state.power[start + offset]
        return (
            fits & has_room(task, cpu, memory),
            cpu_sum + cpu,
            memory_sum + memory,
            slots_on + (cpu > 0),
            price_sum + problem.time_of_use[start + offset],
            power_sum + power,
            jnp.maximum(power_peak, power),
        )

    per_server, per_start = jnp.zeros((farms, DELAYS, farm_size)), jnp.zeros((farms, DELAYS))
    supported = jnp.broadcast_to(supports(task, problem.server_ids)[:, None], per_server.shape)
    fits, cpu_sum, memory_sum, slots_on, price_sum, power_sum, power_peak = lax.fori_loop(
        0, task.duration, add_slot, (supported, *[per_server] * 3, *[per_start] * 3)
    )

    # Of the servers with room, describe the emptiest among those that are on for the most slots.
    # One maximum finds it: the whole part of the rank is the slots on, and the fraction is half the free CPU.
    full_run = task.duration * jnp.float32(SERVER)
    rank = jnp.where(fits, slots_on + 0.5 * (1 - cpu_sum / full_run), 0.0).max(axis=2)
    slack = task.deadline - task.duration - start
    features = _columns(
        *_task_features(task),
        jnp.minimum(task.descendant_chain / MAX_DURATION, 2),
        jnp.minimum((task.job_end - state.next_task - 1) / MAX_JOB_TASKS, 1),
        _job_share_elsewhere(problem, state, task)[:, None],
        delay / DELAYS,
        1 / (1 + jnp.maximum(slack, 0)),
        _relative_price(problem, price_sum / task.duration),
        _relative_power(problem, power_sum / task.duration),
        _relative_power(problem, power_peak),
        1 - cpu_sum.mean(axis=2) / full_run,
        1 - memory_sum.mean(axis=2) / full_run,
        slots_on.mean(axis=2) / task.duration,
        jnp.floor(rank) / task.duration,
        2 * (rank - jnp.floor(rank)),
    )
    return Options(features.reshape(farms * DELAYS, -1), ((rank > 0) & (slack >= 0)).ravel())


def server_options(problem: Problem, state: State, task: Task, farm: Array, start: Array) -> Options:
    """Stage 2: the servers of one farm, over the slots that the task would hold."""
    servers = problem.server_ids[farm]

    def add_slot(slot: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        cpu_peak, memory_peak, cpu_sum, slots_on, price_sum, power_sum = sums
        cpu, memory = (
            lax.dynamic_slice(table, (slot, servers[0]), (1, len(servers)))[0]
            for table in (state.cpu, state.memory)
        )
        return (
            jnp.maximum(cpu_peak, cpu),
            jnp.maximum(memory_peak, memory),
            cpu_sum + cpu / SERVER,
            slots_on + (cpu > 0),
            price_sum + problem.time_of_use[slot],
            power_sum + state.power[slot],
        )

    zeros = *[jnp.zeros_like(servers)] * 2, *[jnp.zeros(len(servers))] * 2, *[jnp.float32(0)] * 2
    cpu_peak, memory_peak, cpu_sum, slots_on, price_sum, power_sum = lax.fori_loop(
        start, start + task.duration, add_slot, zeros
    )
    features = _columns(
        *_task_features(task),
        _relative_price(problem, price_sum / task.duration),
        _relative_power(problem, power_sum / task.duration),
        1 - cpu_peak / SERVER,
        1 - memory_peak / SERVER,
        1 - cpu_sum / task.duration,
        slots_on / task.duration,
    )
    return Options(features, supports(task, servers) & has_room(task, cpu_peak, memory_peak))


def _task_features(task: Task) -> tuple[Array, ...]:
    return 4 * task.cpu / SERVER, 4 * task.memory / SERVER, jnp.minimum(task.duration / MAX_DURATION, 2)


def _job_share_elsewhere(problem: Problem, state: State, task: Task) -> Array:
    """[farms] the share of the job's placed tasks that run in other farms."""
    farms, farm_size = problem.server_ids.shape
    elsewhere: Array = lax.fori_loop(
        task.job_begin,
        state.next_task,
        lambda index, count: count + (jnp.arange(farms) != state.server[index] // farm_size),
        jnp.zeros(farms),
    )
    return elsewhere / jnp.maximum(state.next_task - task.job_begin, 1)


def _relative_price(problem: Problem, time_of_use: Array) -> Array:
    return time_of_use / jnp.maximum(problem.typical_price, 1e-9) - 1


def _relative_power(problem: Problem, power: Array) -> Array:
    return jnp.minimum(power / problem.threshold, 3) - 1


def _columns(*features: Array) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*features), axis=-1)
