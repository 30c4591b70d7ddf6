"""Drives the rules over a run's sorted events, for evaluation and for evolution strategies."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.learn.fusion import fused_jit
from drlalloc.studies.placement.events import Events
from drlalloc.studies.placement.rules import (
    BLOCKED,
    Policy,
    Seat,
    World,
    apply,
    decide,
    first_seat,
    observe,
    pick,
    put,
)

# Bounds the memory of the trail in a very long run.
CHUNK_EVENTS = 2**20
_MIN_JOBS = 64


class State(NamedTuple):
    free: Array  # [resources, dcs] int32
    placed: Array  # [jobs] the DC of each job so far
    seat: Seat


class Trail(NamedTuple):
    """What each event did to the one DC that it touched; metrics are computed from it afterwards."""

    dc: Array  # [events]
    shares: Array  # [events, 2, resources] free shares before and after; negative where there is no capacity


def padded(array: np.ndarray, length: int) -> np.ndarray:
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def room_for(jobs: int) -> int:
    """A power of two, so that runs of similar length share one compilation."""
    return max(_MIN_JOBS, 1 << (jobs - 1).bit_length())


def first_state(world: World, policy: Policy, jobs: int) -> State:
    return State(world.capacity, jnp.full(jobs, BLOCKED, jnp.int32), first_seat(world, policy))


def play(
    policy: Policy,
    world: World,
    params: Any,
    state: State | None,
    demand: Array,
    codes: Array,
    count: Array,
    key: Array,
) -> tuple[State, Trail]:
    """The first `count` events of `codes`, from `state` or from an empty cluster."""
    params = policy.prepare(params)
    whole = jnp.where(world.share_of_unit > 0, world.capacity + world.remainder, -1)
    remainder = jnp.where(world.share_of_unit > 0, world.remainder, 1)

    def step(index: Array, carry: tuple[State, Trail]) -> tuple[State, Trail]:
        (free, placed, seat), trail = carry
        code = pick(codes, index)
        job, leaving = code >> 1, (code & 1) == 1
        size, held = pick(demand, job), pick(placed, job)

        def arrive() -> tuple[Array, Seat]:
            obs = observe(world, free, size, seat.last_dc, jax.random.fold_in(key, job))
            return decide(policy, params, seat, obs)

        def leave() -> tuple[Array, Seat]:
            return held, seat._replace(memory=policy.release(seat.memory, size * world.unit, held >= 0))

        # `placed` stays outside the branch, or it would be copied at every event.
        dc, seat = lax.cond(leaving, leave, arrive)
        change = jnp.where(dc < 0, 0, jnp.where(leaving, size, -size))
        free = apply(free, dc, change)
        column = jnp.maximum(dc, 0)
        units = pick(free, column, 1) - change * jnp.array([[1], [0]], jnp.int32)
        shares = (units + pick(remainder, column, 1)) / pick(whole, column, 1)
        return State(free, put(placed, job, dc), seat), Trail(
            put(trail.dc, index, dc), put(trail.shares, index, shares)
        )

    blank = Trail(
        jnp.full(len(codes), BLOCKED, jnp.int32), jnp.ones((len(codes), 2, demand.shape[1]), jnp.float32)
    )
    start = first_state(world, policy, len(demand)) if state is None else state
    played: tuple[State, Trail] = lax.fori_loop(0, count, step, (start, blank))
    return played


@lru_cache(maxsize=64)
def _compiled(policy: Policy) -> Callable[..., tuple[State, Trail]]:
    return fused_jit(partial(play, policy), wide_vectors=policy.needs_fitting > 0)


def simulate(
    policy: Policy, world: World, params: Any, demand: np.ndarray, events: Events, key: np.ndarray
) -> Iterator[tuple[slice, State, Trail]]:
    """One run, a chunk of events at a time. `demand` is [jobs, resources] in units."""
    room = room_for(len(demand))
    chunk = min(2 * room, CHUNK_EVENTS)
    sizes = jnp.asarray(padded(demand, room)) if room > chunk // 2 else padded(demand, room)
    state = None
    for start in range(0, len(events.code), chunk):
        codes = events.code[start : start + chunk]
        state, trail = _compiled(policy)(
            world, params, state, sizes, padded(codes, chunk), np.int32(len(codes)), key
        )
        yield slice(start, start + len(codes)), state, trail


def population_player(
    policy: Policy, unflatten: Callable[[Array], Any]
) -> Callable[..., tuple[Array, Trail]]:
    """Compile `(candidates, world, demand, codes, count, key) -> placements and trails`, batched over candidates."""

    def play_all(candidates: Array, world: World, *run: Array) -> tuple[Array, Trail]:
        def play_one(candidate: Array) -> tuple[Array, Trail]:
            state, trail = play(policy, world, unflatten(candidate), None, *run)
            return state.placed, trail

        # One after another keeps the branches real on a CPU; an accelerator wants them side by side.
        played: tuple[Array, Trail] = (
            lax.map(play_one, candidates)
            if jax.default_backend() == "cpu"
            else jax.vmap(play_one)(candidates)
        )
        return played

    return fused_jit(play_all, wide_vectors=True)
