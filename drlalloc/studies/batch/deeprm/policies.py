"""DeepRM's network and its baselines. Each maps an observation to a score per action."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from drlalloc.studies.batch.deeprm.jobs import ARRIVAL_STEPS, CAPACITY, LONGEST_JOB, SHORTEST_LONG_JOB
from drlalloc.studies.batch.deeprm.simulator import HORIZON, Observation

HIDDEN = 20
# An untrained network mostly waits. Holding a long job back pays only when it is done consistently, so a
# network that starts out eager rarely finds that it does.
WAIT_SCORE = 4.0


def _start_now(seen: Observation, merit: jax.Array) -> jax.Array:
    """Prefer the job with the most merit among those that fit now; wait if none has any."""
    return jnp.append(jnp.where(seen.delay == 0, merit, -1.0), 0.0)


def _alignment(seen: Observation) -> jax.Array:
    return (seen.demand * seen.free[:, :1]).sum(axis=0)


def shortest_job_first(seen: Observation) -> jax.Array:
    return _start_now(seen, 1 / seen.duration)


def packer(seen: Observation) -> jax.Array:
    return _start_now(seen, _alignment(seen))


def tetris(seen: Observation) -> jax.Array:
    """The other two scores, each divided by its largest value among the jobs that fit, added up."""
    fits, alignment = seen.delay == 0, _alignment(seen)
    widest = jnp.where(fits, alignment, 1).max()
    shortest = jnp.where(fits, seen.duration, LONGEST_JOB).min()
    # One division of whole numbers, so that equal scores tie exactly.
    return _start_now(seen, (alignment * seen.duration + shortest * widest) / seen.duration)


def holding_sjf(seen: Observation) -> jax.Array:
    """Shortest job first, but long jobs wait for the arrivals to end unless they fill every slot."""
    long = seen.duration >= SHORTEST_LONG_JOB
    clogged = (seen.waiting >= len(long)) & long.all()
    hold = long & (seen.now < ARRIVAL_STEPS) & ~clogged
    return _start_now(seen, jnp.where(hold, -0.5, 1 / seen.duration))


HEURISTICS: dict[str, Callable[[Observation], jax.Array]] = {
    "sjf": shortest_job_first,
    "packer": packer,
    "tetris": tetris,
    "sjf-hold": holding_sjf,
}


class Network(nn.Module):
    """Scores every visible job with the same hidden layer."""

    @nn.compact
    def __call__(self, seen: Observation) -> jax.Array:
        left = (seen.free[:, :1] - seen.demand) / CAPACITY
        job = jnp.stack(
            [
                seen.duration / 5 - 1,
                2 / seen.duration - 1,
                seen.demand.max(axis=0) / 2.5 - 3,
                seen.demand.min(axis=0) - 1.5,
                left.min(axis=0),
                left.max(axis=0),
                jnp.where(seen.delay == 0, 1.0, -1.0),
                seen.delay / 5,
            ],
            axis=-1,
        )
        bookable = seen.delay < HORIZON
        pool = jnp.stack(
            [
                (seen.free < CAPACITY).any(axis=0).sum() / 5,
                jnp.log1p(seen.waiting) - 1,
                jnp.where(bookable, 1 / seen.duration, 0).sum() / 2,
                jnp.minimum(seen.now / ARRIVAL_STEPS, 1),
                jnp.where(seen.now < ARRIVAL_STEPS, 1.0, -1.0),
            ]
        )
        hidden = nn.Dense(HIDDEN, name="job")(job) + nn.Dense(HIDDEN, use_bias=False, name="pool")(pool)
        score = nn.Dense(1, name="score")(nn.relu(hidden))
        return jnp.append(score[:, 0], WAIT_SCORE)
