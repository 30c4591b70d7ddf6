"""The two-stage policy: one Q-network picks a farm and a start time, another picks a server there."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from drlalloc.studies.energy.layout import DELAYS, HIDDEN_UNITS, STAGES
from drlalloc.studies.energy.observation import Options, farm_options, server_options
from drlalloc.studies.energy.simulator import (
    Choice,
    Problem,
    State,
    Task,
    earliest_starts,
    empty_state,
    place_tasks,
)
from drlalloc.studies.energy.workload import REJECTED

# Flax parameters by stage.
Params = dict[str, optax.Params]


class QNetwork(nn.Module):
    """The value of each action from its own row of features, with the same weights for every row."""

    @nn.compact
    def __call__(self, features: Array) -> Array:
        hidden = nn.relu(nn.Dense(HIDDEN_UNITS)(features))
        hidden = nn.relu(nn.Dense(HIDDEN_UNITS)(hidden))
        return nn.Dense(1)(hidden)[..., 0]


class Decision(NamedTuple):
    options: Options
    action: Array


def init_params(key: Array) -> Params:
    return {
        stage: QNetwork().init(jax.random.fold_in(key, width), jnp.zeros(width))["params"]
        for stage, width in STAGES.items()
    }


def q_values(params: Params, stage: str, features: Array) -> Array:
    return jnp.asarray(QNetwork().apply({"params": params[stage]}, features))


def decide(
    params: Params, problem: Problem, state: State, task: Task, explore: dict[str, Array] | None = None
) -> tuple[Choice, dict[str, Decision]]:
    """Run both stages. A stage whose `explore` is in [0, 1) takes the feasible action at that quantile."""

    def pick(stage: str, options: Options) -> Decision:
        # Finite values keep a feasible action ahead of the masked ones, even if training has diverged.
        values = jnp.nan_to_num(q_values(params, stage, options.features), neginf=-1e30)
        action = jnp.argmax(jnp.where(options.feasible, values, -jnp.inf))
        if explore is not None:
            count = jnp.cumsum(options.feasible)
            drawn = jnp.argmax(count > jnp.minimum(explore[stage] * count[-1], count[-1] - 1))
            action = jnp.where(explore[stage] >= 0, drawn, action)
        return Decision(options, action)

    earliest = earliest_starts(problem, state, task)
    first = pick("farm", farm_options(problem, state, task, earliest))
    farm = first.action // DELAYS
    start = earliest[farm] + first.action % DELAYS
    second = pick("server", server_options(problem, state, task, farm, start))
    server = jnp.where(first.options.feasible.any(), problem.server_ids[farm, second.action], REJECTED)
    return Choice(server, start), {"farm": first, "server": second}


def dqn(problem: Problem, params: Params) -> State:
    return place_tasks(
        problem,
        empty_state(problem),
        problem.task_count,
        lambda state, task: decide(params, problem, state, task)[0],
    )
