"""The waiting line of DeepRM and TVW-RL: a few visible slots, refilled from a backlog in arrival order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

EMPTY = -1


class Queue(NamedTuple):
    slots: jax.Array  # [slots], a job's index or EMPTY
    admitted: jax.Array  # how many jobs have left the backlog


def empty_queue(slots: int) -> Queue:
    return Queue(jnp.full(slots, EMPTY), jnp.zeros((), jnp.int32))


def refill(queue: Queue, arrived: jax.Array) -> Queue:
    """Fill the empty slots, lowest first, given that the first `arrived` jobs have come."""
    vacant = queue.slots == EMPTY
    job = queue.admitted + (jnp.tri(len(vacant), k=-1, dtype=bool) & vacant).sum(axis=1)
    enters = vacant & (job < arrived)
    return Queue(jnp.where(enters, job, queue.slots), queue.admitted + enters.sum())


def vacate(queue: Queue, chosen: jax.Array) -> Queue:
    """Empty the slots marked in `chosen`."""
    return queue._replace(slots=jnp.where(chosen, EMPTY, queue.slots))
