"""Where a run stands between two decisions, and what placing or releasing a job does to it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from drlalloc.sim import rules
from drlalloc.sim.episode import Episode
from drlalloc.sim.fast.arrays import pick, put
from drlalloc.sim.memory import after_departure
from drlalloc.sim.observation import Departure, Observation
from drlalloc.sim.policy import Memory, Policy
from drlalloc.sim.rules import BLOCKED, Choice, Offer
from drlalloc.sim.world import Room, World


class Position(NamedTuple):
    """The cluster with a job awaiting its decision."""

    room: Room
    job: Array
    time: Array  # float32, in the workload's unit
    offers: Array  # decisions so far
    last_dc: Array
    placed: Array  # [jobs] each job's DC so far
    held: Array | None  # [jobs, words] each job's devices
    memory: Memory


def first_position(world: World, episode: Episode) -> Position:
    jobs, zero, none = len(episode.kind), jnp.int32(0), jnp.int32(BLOCKED)
    held = rules.no_devices_held(world, jobs)
    return Position(world.empty, zero, episode.arrival[0], zero, none, jnp.full(jobs, none), held, None)


def _labels(episode: Episode, job: Array) -> dict[str, Array]:
    return {name: pick(codes, job) for name, codes in episode.labels.items()}


def look(world: World, episode: Episode, at: Position) -> Observation:
    offer = Offer(pick(episode.kind, at.job), at.time, _labels(episode, at.job))
    return rules.observe(world, at.room, offer, at.last_dc, jax.random.fold_in(episode.key, at.offers))


def place(world: World, episode: Episode, at: Position, choice: Choice) -> Position:
    room, bits = rules.take(world, at.room, pick(episode.kind, at.job), choice)
    return at._replace(
        room=room,
        offers=at.offers + 1,
        last_dc=jnp.where(choice.dc >= 0, choice.dc, at.last_dc),
        placed=put(at.placed, at.job, choice.dc),
        held=None if at.held is None or bits is None else put(at.held, at.job, bits),
    )


def release(
    world: World, episode: Episode, policy: Policy, at: Position, job: Array, time: Array
) -> tuple[Room, Memory]:
    """The room and memory after `job` has left. A job that was blocked changes neither."""
    kind, dc = pick(episode.kind, job), pick(at.placed, job)
    room = rules.give_back(world, at.room, kind, dc, None if at.held is None else pick(at.held, job))
    demand, left = rules.demand_of(world, kind), pick(rules.free_shares(world, room), dc)
    departure = Departure(demand, dc, pick(episode.duration, job), time, _labels(episode, job), left)
    return room, after_departure(policy, at.memory, departure)
