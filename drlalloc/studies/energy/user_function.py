"""A user's function as a policy: it scores every server at one start time, and is asked about every start."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.experiment.tracing import Program, Scoring
from drlalloc.experiment.user_code import PlannedCode, UserCode
from drlalloc.studies.energy.cloud import SERVER
from drlalloc.studies.energy.layout import DELAYS
from drlalloc.studies.energy.search import block, least_option, slot_costs
from drlalloc.studies.energy.simulator import Problem, State, Task, empty_state, step

_LARGEST = np.finfo(np.float32).max


class Observation(NamedTuple):
    """One task at one start time. Users' functions rely on these names."""

    fits: Array  # [servers] bool
    added_cost: Array  # [servers] cents; infinite without room
    free_cpu: Array  # [servers] the least share that is free while the task would run
    free_memory: Array  # [servers]
    on: Array  # [servers] the share of that time in which the server is on already
    farm: Array  # [servers] int32
    cpu: Array  # the task's share of a server
    memory: Array
    duration: Array  # hours
    wait: Array  # hours from the job's arrival to this start
    slack: Array  # hours by which the task could still start later
    price: Array  # the mean time-of-use price while it would run
    key: Array  # random, new for every task and start


class _Held(NamedTuple):
    """Over the slots that a task would hold, for each start of a block and each server."""

    cost: Array
    peak_cpu: Array
    peak_memory: Array
    slots_on: Array
    price: Array  # for each start only


def plan_function(code: UserCode, servers: int) -> PlannedCode:
    return _scoring(servers).plan(code)


def traced_function(planned: PlannedCode, servers: int) -> Program[Array]:
    return _scoring(servers).program(planned)


def place_by_scores(problem: Problem, program: Program[Array], key: Array) -> tuple[State, Array]:
    """The best score wins, and -inf is never taken. Also returns whether a feasible option scored NaN."""

    def place(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, gave_nan = carry
        task = problem.task(state.next_task)

        def costs(first_start: Array, allowed: Array) -> Array:
            seen = _observe(problem, state, task, key, first_start, allowed)
            scores = jnp.minimum(jax.vmap(program)(seen), _LARGEST)
            # Only NaN gives a cost of -inf, so it wins and is found.
            return jnp.where(seen.fits, jnp.where(jnp.isnan(scores), -jnp.inf, -scores), jnp.inf)

        least, choice = least_option(problem, state, task, costs, tie=0)
        return step(problem, state, choice), gave_nan | (least == -jnp.inf)

    initial = empty_state(problem), jnp.array(False)
    return lax.while_loop(lambda carry: carry[0].next_task < problem.task_count, place, initial)


def _observe(
    problem: Problem, state: State, task: Task, key: Array, first_start: Array, allowed: Array
) -> Observation:
    """With a leading axis of DELAYS consecutive starts."""

    def add_slot(slot: Array, held: _Held) -> _Held:
        cpu = block(state.cpu, slot)
        return _Held(
            held.cost + slot_costs(problem, state, task, slot),
            jnp.maximum(held.peak_cpu, cpu),
            jnp.maximum(held.peak_memory, block(state.memory, slot)),
            held.slots_on + (cpu > 0),
            held.price + block(problem.time_of_use, slot),
        )

    counts = jnp.zeros(allowed.shape, jnp.int32)
    nothing = _Held(counts.astype(jnp.float32), counts, counts, counts, jnp.zeros(DELAYS, jnp.float32))
    held = lax.fori_loop(first_start, first_start + task.duration, add_slot, nothing)
    start, each = first_start + jnp.arange(DELAYS), partial(jnp.full, DELAYS)
    seen = Observation(
        fits=allowed & jnp.isfinite(held.cost),
        added_cost=held.cost * problem.slot_hours,
        free_cpu=1 - held.peak_cpu / SERVER,
        free_memory=1 - held.peak_memory / SERVER,
        on=held.slots_on / task.duration,
        farm=jnp.broadcast_to(problem.server_ids.ravel() // problem.server_ids.shape[1], allowed.shape),
        cpu=each(task.cpu / SERVER),
        memory=each(task.memory / SERVER),
        duration=each(task.duration * problem.slot_hours),
        wait=(start - task.arrival) * problem.slot_hours,
        slack=(task.deadline - task.duration - start) * problem.slot_hours,
        price=held.price / task.duration,
        key=jax.vmap(partial(jax.random.fold_in, jax.random.fold_in(key, state.next_task)))(start),
    )
    return Observation._make(
        value.astype(like.dtype) for value, like in zip(seen, _example(allowed.shape[1]), strict=True)
    )


def _example(servers: int) -> Observation:
    number, numbers = (jax.ShapeDtypeStruct(shape, np.float32) for shape in ((), (servers,)))
    shapes = (
        dict.fromkeys(Observation._fields, number)
        | dict.fromkeys(("added_cost", "free_cpu", "free_memory", "on"), numbers)
        | {
            "fits": jax.ShapeDtypeStruct((servers,), bool),
            "farm": jax.ShapeDtypeStruct((servers,), np.int32),
            "key": jax.ShapeDtypeStruct((2,), np.uint32),
        }
    )
    return Observation._make(shapes.values())


def _scoring(servers: int) -> Scoring:
    return Scoring(_example(servers), (servers,), "server")
