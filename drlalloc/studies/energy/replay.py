"""A ring of past decisions. Rows are consecutive, so a row's next state is the row after it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from drlalloc.studies.energy.dqn import Decision
from drlalloc.studies.energy.observation import Options


class Replay(NamedTuple):
    decisions: dict[str, Decision]  # by stage, with a leading axis of rows
    reward: Array  # [rows]
    terminal: Array  # [rows] the last decision of its episode
    written: Array  # rows ever added


class Batch(NamedTuple):
    chosen: dict[str, Array]  # by stage, the features of the action taken
    following: dict[str, Options]
    reward: Array
    terminal: Array


def empty_replay(capacity: int, shapes: dict[str, tuple[int, int]]) -> Replay:
    """`shapes` gives each stage's (actions, features). Half precision halves every checkpoint."""
    decisions = {
        stage: Decision(
            Options(jnp.zeros((capacity, *shape), jnp.float16), jnp.zeros((capacity, shape[0]), bool)),
            jnp.zeros(capacity, jnp.int32),
        )
        for stage, shape in shapes.items()
    }
    return Replay(decisions, jnp.zeros(capacity), jnp.ones(capacity, bool), jnp.int32(0))


def record(replay: Replay, decisions: dict[str, Decision], reward: Array, placed: Array) -> Replay:
    """Add a placement. A rejection is no decision: its reward goes to the placement that led to it."""
    capacity = len(replay.reward)
    newest = (replay.written - 1) % capacity
    # Writes to the row past the end are dropped.
    row = jnp.where(placed, replay.written % capacity, capacity)
    blamed = jnp.where(placed | replay.terminal[newest], capacity, newest)
    return Replay(
        jax.tree.map(
            lambda rows, new: rows.at[row].set(new.astype(rows.dtype), mode="drop"),
            replay.decisions,
            decisions,
        ),
        replay.reward.at[row].set(reward, mode="drop").at[blamed].add(reward, mode="drop"),
        replay.terminal.at[row].set(False, mode="drop"),
        replay.written + placed,
    )


def end_episode(replay: Replay) -> Replay:
    return replay._replace(terminal=replay.terminal.at[(replay.written - 1) % len(replay.reward)].set(True))


def sample(replay: Replay, key: Array, size: int) -> Batch:
    """Uniform over the rows held, but for the newest, whose next state is not known yet."""
    capacity = len(replay.reward)
    age = jax.random.randint(key, (size,), 1, jnp.minimum(replay.written, capacity))
    row = (replay.written - 1 - age) % capacity
    following = (row + 1) % capacity
    held = replay.decisions.items()
    return Batch(
        {stage: d.options.features[row, d.action[row]].astype(jnp.float32) for stage, d in held},
        {
            stage: Options(d.options.features[following].astype(jnp.float32), d.options.feasible[following])
            for stage, d in held
        },
        replay.reward[row],
        replay.terminal[row],
    )
