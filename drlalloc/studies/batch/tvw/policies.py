"""TVW-RL's network and its baselines. Each maps an observation to a score per action."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from drlalloc.studies.batch.tvw.simulator import Observation
from drlalloc.studies.batch.tvw.workloads import ARRIVAL_STEPS, CAPACITY

HIDDEN = 20


def _room_after(seen: Observation, taken: jax.Array) -> jax.Array:
    """[resources, slots, machines]: what each workload's peak would leave beside `taken`."""
    return CAPACITY - taken[:, None] - seen.peak[:, :, None]


def _expected_room(seen: Observation) -> jax.Array:
    """The same, with every peak scaled by what its class predicts."""
    return CAPACITY - seen.expected[:, None] - (seen.peak * seen.outlook)[:, :, None]


def _place(fits: jax.Array, merit: jax.Array) -> jax.Array:
    """Prefer the pair with the most (positive) merit among those that fit; wait only if none does."""
    return jnp.append(jnp.where(fits, merit, -1.0).ravel(), 0.0)


def _tightest(room: jax.Array) -> jax.Array:
    return _place((room >= 0).all(axis=0), 2 * CAPACITY + 1 - room.sum(axis=0))


def best_fit(seen: Observation) -> jax.Array:
    """Reserve peaks, and leave the least room. It never overshoots."""
    return _tightest(_room_after(seen, seen.reserved))


def best_fit_by_usage(seen: Observation) -> jax.Array:
    """Leave the least room beside what is in use now, which overcommits."""
    return _tightest(_room_after(seen, seen.used))


def best_fit_by_class(seen: Observation) -> jax.Array:
    """Leave the least room beside what the classes predict: TVW-RL's information without its learning."""
    return _tightest(_expected_room(seen))


def tetris(seen: Observation) -> jax.Array:
    """Reserve peaks; add alignment with the free room to smallness of work, each relative to its best."""
    fits = (_room_after(seen, seen.reserved) >= 0).all(axis=0) & seen.legal[:-1].reshape(len(seen.length), -1)
    alignment = (seen.peak[:, :, None] * (CAPACITY - seen.reserved)[:, None]).sum(axis=0)
    work = (seen.length * seen.peak.sum(axis=0))[:, None]
    widest, least = jnp.where(fits, alignment, 1).max(), jnp.where(fits, work, work.max()).min()
    # One division of whole numbers, so that equal scores tie exactly.
    return _place(fits, (alignment * work + least * widest) / work)


HEURISTICS: dict[str, Callable[[Observation], jax.Array]] = {
    "best-fit": best_fit,
    "best-fit-usage": best_fit_by_usage,
    "best-fit-class": best_fit_by_class,
    "tetris": tetris,
}


class Network(nn.Module):
    """Scores every (workload, machine) pair with the same hidden layer; waiting scores 0."""

    @nn.compact
    def __call__(self, seen: Observation) -> jax.Array:
        reserved_room = _room_after(seen, seen.reserved)
        pair = jnp.stack(
            [
                jnp.clip(reserved_room.min(axis=0), -3, 0),
                jnp.clip(_expected_room(seen).min(axis=0), -2, 1),
                reserved_room.mean(axis=0) / 2 - 1,
                _room_after(seen, seen.used).min(axis=0) / 2 - 1,
                jnp.maximum(seen.length[:, None] - seen.remaining, 0) / 10 - 1,
            ],
            axis=-1,
        )
        active = seen.remaining > 0
        workload = jnp.stack([seen.peak.mean(axis=0) - 2.5, seen.length / 10 - 2.5], axis=-1)
        machine = jnp.stack([jnp.where(active, 1.0, -1.0), seen.used.mean(axis=0) / 2 - 1], axis=-1)
        cluster = jnp.stack(
            [jnp.log1p(seen.waiting) - 1, active.mean() * 2 - 1, jnp.minimum(seen.now / ARRIVAL_STEPS, 1)]
        )
        hidden = (
            nn.Dense(HIDDEN, name="pair")(pair)
            + nn.Dense(HIDDEN, use_bias=False, name="workload")(workload)[:, None]
            + nn.Dense(HIDDEN, use_bias=False, name="machine")(machine)
            + nn.Dense(HIDDEN, use_bias=False, name="cluster")(cluster)
        )
        score = nn.Dense(1, name="score")(nn.relu(hidden))
        return jnp.append(score.ravel(), 0.0)
