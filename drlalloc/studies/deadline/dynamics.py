"""The rules of one episode between placements: completions, releases, starts and elasticity.

The clock jumps from one event to the next, so the cost follows the number of batches, not of steps.
Nothing branches: a rule with nothing to do leaves the world as it was, which lets episodes run side by side.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .model import GROW_AFTER, RESIZE_BY, SHRINK_AFTER, SHRINK_WHEN_IDLE, Clusters
from .state import HISTORY
from .tables import NEVER, NO_BATCH, Array, ClusterTable, EpisodeTable


class World(NamedTuple):
    now: Array
    next_release: Array  # a row of the batch table
    capacity: Array  # [clusters], like the fields down to `tail`
    running: Array  # executors
    queued: Array  # executors
    committed: Array  # mean executors of unfinished jobs
    misses: Array
    crowded_steps: Array
    idle_steps: Array
    head: Array  # the queue is a linked list through `behind`
    tail: Array
    finishes: Array  # [clusters, slots], of the running batches, soonest first
    finishers: Array  # [clusters, slots], which batches those are
    history: Array  # [clusters, 105], running + queued over the steps up to the next arrival
    behind: Array  # [batches]
    start: Array  # [batches]
    cluster: Array  # [jobs]


def empty_world(clusters: Clusters, jobs: int, rows: int, slots: int) -> World:
    """The start of an episode, as NumPy arrays. At most `slots` batches can run on a cluster at once."""
    count = len(clusters)
    zeros = np.zeros(count, int)
    return World(
        now=0,
        next_release=jobs,
        capacity=np.array(clusters.normal),
        running=zeros,
        queued=zeros,
        committed=zeros,
        misses=zeros,
        crowded_steps=zeros,
        idle_steps=zeros,
        head=np.full(count, NO_BATCH),
        tail=np.full(count, NO_BATCH),
        finishes=np.full((count, slots), NEVER),
        finishers=np.full((count, slots), NO_BATCH),
        history=np.zeros((count, HISTORY), int),
        behind=np.full(rows, NO_BATCH),
        start=np.zeros(rows, int),
        cluster=np.zeros(jobs, int),
    )


def place(episode: EpisodeTable, world: World, job: jax.Array, cluster: jax.Array) -> World:
    """Send a job that has just arrived to a cluster, whose queue its first batch joins; -1 does nothing."""
    chosen = jnp.arange(len(world.capacity)) == cluster
    world = world._replace(
        cluster=world.cluster.at[job].set(cluster),
        committed=world.committed + chosen * episode.mean_executors[job],
    )
    return _enqueue(episode, world, job, chosen)


def slide_history(world: World, until: jax.Array) -> World:
    """Move the history on so that it ends at `until`; `tick` fills in the steps between."""
    kept = jnp.minimum(jnp.arange(HISTORY) + (until - world.now), HISTORY - 1)
    return world._replace(history=world.history[:, kept])


def caught_up(episode: EpisodeTable, world: World, until: jax.Array) -> jax.Array:
    return jnp.logical_and(world.now >= until, _settled(episode, world))


def tick(clusters: ClusterTable, episode: EpisodeTable, world: World, until: jax.Array) -> World:
    """Move towards step `until` by at most one release, and one completion and one start per cluster.

    A batch may start before the same step's new jobs are placed. That changes nothing: they would queue
    behind it, and a policy sees only the sum of running and queued executors.
    """
    world = _move_clock(clusters, episode, world, until)
    return _start(episode, _release(episode, _complete(episode, world)))


def _settled(episode: EpisodeTable, world: World) -> jax.Array:
    """Whether nothing is left to happen in the present step."""
    return jnp.logical_and(_next_event(episode, world) > world.now, ~_head_fits(episode, world).any())


def _next_event(episode: EpisodeTable, world: World) -> jax.Array:
    return jnp.minimum(world.finishes[:, 0].min(), episode.release[world.next_release])


def _head_fits(episode: EpisodeTable, world: World) -> jax.Array:
    fits: jax.Array = episode.executors[world.head] <= world.capacity - world.running
    return fits


def _move_clock(clusters: ClusterTable, episode: EpisodeTable, world: World, until: jax.Array) -> World:
    """Close the present step and those like it, up to the next event or change of capacity."""
    crowded = (world.queued > 0) & (world.capacity < clusters.maximum)
    spare = world.capacity - world.running
    idle = (world.queued == 0) & (spare >= SHRINK_WHEN_IDLE) & (world.capacity > clusters.normal)
    to_resize = jnp.where(
        crowded, GROW_AFTER - world.crowded_steps, jnp.where(idle, SHRINK_AFTER - world.idle_steps, NEVER)
    )
    to_event = jnp.minimum(_next_event(episode, world), until) - world.now
    steps = jnp.where(_settled(episode, world), jnp.minimum(to_event, to_resize.min()), 0)

    # A streak is broken only by how a step ends, not by what happens within it.
    crowded_steps = jnp.where(crowded | (steps == 0), world.crowded_steps + steps, 0)
    idle_steps = jnp.where(idle | (steps == 0), world.idle_steps + steps, 0)
    grow, shrink = crowded_steps >= GROW_AFTER, idle_steps >= SHRINK_AFTER
    resized = world.capacity + RESIZE_BY * grow - RESIZE_BY * shrink

    from_now_on = jnp.arange(1 - HISTORY, 1) + until >= world.now
    return world._replace(
        now=world.now + steps,
        capacity=jnp.clip(resized, clusters.normal, clusters.maximum),
        crowded_steps=jnp.where(grow, 0, crowded_steps),
        idle_steps=jnp.where(shrink, 0, idle_steps),
        history=jnp.where(from_now_on, (world.running + world.queued)[:, None], world.history),
    )


def _complete(episode: EpisodeTable, world: World) -> World:
    done, batch = world.finishes[:, 0] <= world.now, world.finishers[:, 0]

    def pop(slots: jax.Array, empty: int) -> jax.Array:
        return jnp.where(done[:, None], jnp.pad(slots[:, 1:], ((0, 0), (0, 1)), constant_values=empty), slots)

    return world._replace(
        running=world.running - done * episode.executors[batch],
        committed=world.committed - done * episode.uncommits[batch],
        misses=world.misses + (done & (world.now > episode.due[batch])),
        finishes=pop(world.finishes, NEVER),
        finishers=pop(world.finishers, NO_BATCH),
    )


def _release(episode: EpisodeTable, world: World) -> World:
    batch = world.next_release
    released = episode.release[batch] <= world.now
    chosen = released & (jnp.arange(len(world.capacity)) == world.cluster[episode.job[batch]])
    return _enqueue(episode, world._replace(next_release=batch + released), batch, chosen)


def _enqueue(episode: EpisodeTable, world: World, batch: jax.Array, chosen: jax.Array) -> World:
    """Append a batch to the queue of the one cluster marked in `chosen`, if there is one."""
    empty = world.head == NO_BATCH
    ahead = jnp.where(chosen & ~empty, world.tail, NO_BATCH).max()
    return world._replace(
        queued=world.queued + chosen * episode.executors[batch],
        head=jnp.where(chosen & empty, batch, world.head),
        tail=jnp.where(chosen, batch, world.tail),
        behind=world.behind.at[ahead].set(batch),
    )


def _start(episode: EpisodeTable, world: World) -> World:
    fits, batch = _head_fits(episode, world), world.head
    executors = fits * episode.executors[batch]
    run_time = episode.run_time[episode.job[batch], jnp.arange(len(batch))]
    finish = jnp.where(fits, world.now + run_time, NEVER)

    def shifted(slots: jax.Array) -> jax.Array:
        return jnp.pad(slots[:, :-1], ((0, 0), (1, 0)))

    stays, is_new = world.finishes <= finish[:, None], shifted(world.finishes) <= finish[:, None]

    def insert(slots: jax.Array, new: jax.Array) -> jax.Array:
        return jnp.where(stays, slots, jnp.where(is_new, new[:, None], shifted(slots)))

    return world._replace(
        running=world.running + executors,
        queued=world.queued - executors,
        head=jnp.where(fits, world.behind[batch], batch),
        finishes=insert(world.finishes, finish),
        finishers=insert(world.finishers, batch),
        start=world.start.at[jnp.where(fits, batch, NO_BATCH)].set(world.now),
    )
