"""DeepRM's rules. Action i books slot i's job at its earliest fit; the last action advances the clock."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from drlalloc.studies.batch.deeprm.jobs import CAPACITY, LONGEST_JOB, NEVER, JobSet
from drlalloc.studies.batch.queue import EMPTY, Queue, empty_queue, refill, vacate

HORIZON = 20


class State(NamedTuple):
    now: jax.Array
    free: jax.Array  # [resources, HORIZON], from now on
    queue: Queue
    finish: jax.Array  # [jobs], NEVER until booked
    withheld: jax.Array  # steps that passed while a visible job could have started


class Observation(NamedTuple):
    legal: jax.Array  # [slots + 1]
    duration: jax.Array  # [slots]
    demand: jax.Array  # [resources, slots]
    delay: jax.Array  # [slots], steps until the earliest fit; HORIZON if there is none, or no job
    free: jax.Array  # [resources, HORIZON]
    waiting: jax.Array  # visible or in the backlog
    now: jax.Array


def earliest_fit(free: jax.Array, demand: jax.Array, duration: jax.Array) -> jax.Array:
    """For each job, the first step of a long enough run with room for it, or HORIZON."""
    room = (demand[0, :, None] <= free[0]) & (demand[1, :, None] <= free[1])
    # Bit t says "there is room for `span` steps from t"; the span doubles until it is the duration.
    starts = (room * (1 << jnp.arange(HORIZON))).sum(axis=1)
    span = jnp.ones_like(duration)
    for _ in range(LONGEST_JOB.bit_length()):
        more = jnp.minimum(span, duration - span)
        starts, span = starts & (starts >> more), span + more
    return jnp.minimum(jax.lax.population_count((starts & -starts) - 1), HORIZON)


@dataclass(frozen=True)
class Pool:
    slots: int = 10

    def reset(self, jobs: JobSet) -> State:
        zero = jnp.zeros((), jnp.int32)
        queue = refill(empty_queue(self.slots), (jobs.arrival <= 0).sum())
        return State(zero, jnp.full((2, HORIZON), CAPACITY), queue, jnp.full(len(jobs.arrival), NEVER), zero)

    def observe(self, jobs: JobSet, state: State) -> Observation:
        visible = state.queue.slots
        duration, demand = jobs.duration[visible], jnp.asarray(jobs.demand)[:, visible]
        delay = jnp.where(visible == EMPTY, HORIZON, earliest_fit(state.free, demand, duration))
        bookable = delay < HORIZON
        # Waiting on an idle pool after the last arrival gains nothing, and would let an episode run forever.
        more_to_come = ((jobs.arrival > state.now) & (jobs.arrival < NEVER)).any()
        may_wait = more_to_come | (state.free < CAPACITY).any() | ~bookable.any()
        waiting = ((jobs.arrival <= state.now) & (state.finish == NEVER)).sum()
        legal = jnp.append(bookable, may_wait)
        return Observation(legal, duration, demand, delay, state.free, waiting, state.now)

    def step(self, jobs: JobSet, state: State, action: jax.Array) -> tuple[State, jax.Array]:
        seen = self.observe(jobs, state)
        chosen = (jnp.arange(self.slots) == action) & (seen.delay < HORIZON)
        books = chosen.any()
        slot = jnp.minimum(action, self.slots - 1)
        begin, end = seen.delay[slot], seen.delay[slot] + seen.duration[slot]
        held = (jnp.arange(HORIZON) >= begin) & (jnp.arange(HORIZON) < end)
        booked = state.free - seen.demand[:, slot, None] * held
        shifted = jnp.pad(state.free[:, 1:], ((0, 0), (0, 1)), constant_values=CAPACITY)
        is_job = books & (jnp.arange(len(jobs.arrival)) == state.queue.slots[slot])
        now = state.now + ~books
        following = State(
            now=now,
            free=jnp.where(books, booked, shifted),
            queue=refill(vacate(state.queue, chosen), (jobs.arrival <= now).sum()),
            finish=jnp.where(is_job, state.now + end, state.finish),
            withheld=state.withheld + (~books & (seen.delay == 0).any()),
        )
        # Over an episode these add up to minus the sum of the slowdowns.
        unfinished = (jobs.arrival <= state.now) & (state.now < state.finish)
        return following, jnp.where(books, 0.0, -(unfinished / jobs.duration).sum())

    def done(self, jobs: JobSet, state: State) -> jax.Array:
        finished: jax.Array = (state.finish <= state.now) | (jobs.arrival == NEVER)
        return finished.all()
