"""Round robin, Greedy and a FERPTS-style stand-in. Each may use any start time up to a task's deadline."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from drlalloc.studies.energy.cloud import KNEE, SERVER
from drlalloc.studies.energy.search import block, least_option, slot_costs
from drlalloc.studies.energy.simulator import (
    Choice,
    Problem,
    State,
    Task,
    earliest_starts,
    empty_state,
    has_room,
    place_tasks,
    release,
    step,
    supports,
)
from drlalloc.studies.energy.workload import REJECTED

# Costs closer than this are tied; float32 noise must not decide between equal options.
TIE = 1e-5
FERPTS_PASSES = 5
CONGESTION_WEIGHT = 0.2


def round_robin(problem: Problem) -> State:
    """The next feasible server in circular order, at its earliest feasible start."""

    def place(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, turn = carry
        choice = _next_feasible(problem, state, problem.task(state.next_task), turn)
        return step(problem, state, choice), jnp.where(choice.server == REJECTED, turn, choice.server + 1)

    initial = empty_state(problem), jnp.int32(0)
    return lax.while_loop(lambda carry: carry[0].next_task < problem.task_count, place, initial)[0]


def greedy(problem: Problem) -> State:
    """The feasible option that adds the least cost; of equals, the earliest and then the lowest server."""
    return place_tasks(problem, empty_state(problem), problem.task_count, partial(_cheapest, problem, None))


def ferpts_style(problem: Problem) -> State:
    """Greedy, then passes that re-place each job away from server-slots which earlier passes overloaded."""

    def replace_job(congestion: Array, before: Choice, state: State) -> State:
        begin, end = state.next_task, problem.tasks.job_end[state.next_task]
        state = release(problem, state, begin, end)
        state = place_tasks(problem, state, end, partial(_cheapest, problem, congestion))
        # A job that finds no new place goes back. Otherwise passes lose more jobs than they win.
        lost = (state.server[begin] == REJECTED) & (before.server[begin] != REJECTED)
        return place_tasks(
            problem,
            state._replace(next_task=jnp.where(lost, begin, end)),
            end,
            lambda state, _: Choice(before.server[state.next_task], before.start[state.next_task]),
        )

    def one_pass(number: Array, carry: tuple[State, State, Array]) -> tuple[State, State, Array]:
        state, best, congestion = carry
        state = lax.while_loop(
            lambda state: state.next_task < problem.task_count,
            partial(replace_job, congestion, Choice(state.server, state.start)),
            state._replace(next_task=jnp.int32(0)),
        )
        gain = jnp.sum(state.server != REJECTED) - jnp.sum(best.server != REJECTED)
        better = (number == 0) | (gain > 0) | ((gain == 0) & (state.cost < best.cost))
        best = jax.tree.map(partial(jnp.where, better), state, best)
        return state, best, congestion + (state.cpu > round(KNEE * SERVER))

    # With nothing placed and no history, pass 0 is Greedy.
    empty = empty_state(problem)
    best: State = lax.fori_loop(0, 1 + FERPTS_PASSES, one_pass, (empty, empty, jnp.zeros_like(empty.cpu)))[1]
    return best


def _next_feasible(problem: Problem, state: State, task: Task, turn: Array) -> Choice:
    """Stops at the first server that works, so that round robin's run time does not grow with the cloud."""
    servers, farm_size = problem.server_ids.size, problem.server_ids.shape[1]
    earliest = earliest_starts(problem, state, task)

    def try_server(carry: tuple[Array, Choice]) -> tuple[Array, Choice]:
        server = (turn + carry[0]) % servers

        def searching(span: tuple[Array, Array]) -> Array:
            start, slot = span
            return supports(task, server) & (slot < start + task.duration) & (slot < task.deadline)

        def extend(span: tuple[Array, Array]) -> tuple[Array, Array]:
            start, slot = span
            room = has_room(task, state.cpu[slot, server], state.memory[slot, server])
            return jnp.where(room, start, slot + 1), slot + 1

        start, end = lax.while_loop(searching, extend, (earliest[server // farm_size],) * 2)
        return carry[0] + 1, Choice(jnp.where(end - start == task.duration, server, REJECTED), start)

    return lax.while_loop(
        lambda carry: (carry[1].server == REJECTED) & (carry[0] < servers),
        try_server,
        (jnp.int32(0), Choice(jnp.int32(REJECTED), jnp.int32(0))),
    )[1]


def _cheapest(problem: Problem, congestion: Array | None, state: State, task: Task) -> Choice:
    def costs(first_start: Array, allowed: Array) -> Array:
        def add_slot(offset: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            slot = first_start + offset
            cost = slot_costs(problem, state, task, slot)
            return sums[0] + cost, sums[1] if congestion is None else sums[1] + block(congestion, slot)

        zeros = jnp.zeros(allowed.shape, jnp.float32)
        cost, history = lax.fori_loop(0, task.duration, add_slot, (zeros, zeros))
        # The sign keeps congestion a penalty where a negative price pays for power.
        return jnp.where(allowed, cost * (1 + CONGESTION_WEIGHT * history * jnp.sign(cost)), jnp.inf)

    return least_option(problem, state, task, costs, TIE)[1]
