"""Drives the rules one decision at a time, for A2C and Gymnasium."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.studies.placement.balance import dc_reward
from drlalloc.studies.placement.events import order_events
from drlalloc.studies.placement.observation import Observation
from drlalloc.studies.placement.rules import BLOCKED, World, apply, observe, pick, put
from drlalloc.studies.placement.simulator import padded
from drlalloc.studies.placement.streams import Stream


class Episode(NamedTuple):
    demand: Array  # [jobs, resources] int32
    codes: Array  # [2 × jobs] as in Events; the padding reads as an arrival, which stops `step`


class Position(NamedTuple):
    """The cluster with a job waiting for its decision."""

    free: Array  # [resources, dcs] int32
    placed: Array  # [jobs]
    event: Array  # the index of that job's arrival
    last_dc: Array


def episode_arrays(stream: Stream, sizes: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    return padded(sizes[stream.kind], room), padded(order_events(stream).code, 2 * room)


def first_position(world: World, jobs: int) -> Position:
    return Position(world.capacity, jnp.full(jobs, BLOCKED, jnp.int32), jnp.int32(0), jnp.int32(BLOCKED))


def look(world: World, episode: Episode, position: Position, key: Array) -> Observation:
    job = pick(episode.codes, position.event) >> 1
    return observe(world, position.free, pick(episode.demand, job), position.last_dc, key)


def step(episode: Episode, position: Position, dc: Array) -> tuple[Position, Array, Array]:
    """Place the waiting job, then let jobs leave up to the next arrival.

    A DC that does not fit blocks the job. Also returns the DC used and the free units right after placing.
    """
    job = pick(episode.codes, position.event) >> 1
    size = pick(episode.demand, job)
    fits = (
        (dc >= 0) & (dc < position.free.shape[1]) & (pick(position.free, jnp.maximum(dc, 0), 1) >= size).all()
    )
    dc = jnp.where(fits, dc, BLOCKED)
    after_placing, placed = apply(position.free, dc, -size), put(position.placed, job, dc)

    def leave(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        free, event = carry
        leaver = pick(episode.codes, event) >> 1
        return apply(free, pick(placed, leaver), pick(episode.demand, leaver)), event + 1

    free, event = lax.while_loop(
        lambda carry: (pick(episode.codes, carry[1]) & 1) == 1, leave, (after_placing, position.event + 1)
    )
    return Position(free, placed, event, jnp.where(fits, dc, position.last_dc)), dc, after_placing


def reward(world: World, free: Array) -> Array:
    """Eq. 4 for free units of shape [..., resources, dcs]."""
    shares = jnp.swapaxes((free + world.remainder) * world.share_of_unit, -1, -2)
    return dc_reward(shares, world.share_of_unit.T > 0).sum(axis=-1)
