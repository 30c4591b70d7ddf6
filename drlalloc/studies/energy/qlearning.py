"""One episode of deep Q-learning for both stages, as a single compiled function."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from drlalloc.studies.energy.cloud import Cloud
from drlalloc.studies.energy.dqn import Params, decide, init_params, q_values
from drlalloc.studies.energy.layout import REPLAY_CAPACITY, STAGES, option_shapes
from drlalloc.studies.energy.replay import Batch, Replay, empty_replay, end_episode, record, sample
from drlalloc.studies.energy.simulator import Problem, State, empty_state, step
from drlalloc.studies.energy.workload import REJECTED

REJECTION_PENALTY = 20.0  # for each task of a rejected job, in the unit of `State.cost`
REWARD_SCALE = 10.0
BATCH_SIZE = 64
STEPS_PER_UPDATE = 4
STEPS_PER_TARGET_COPY = 500


class UpdateRule(NamedTuple):
    optimizer: str
    learning_rate: float
    discount: float

    def transformation(self) -> optax.GradientTransformation:
        return {"adam": optax.adam, "sgd": optax.sgd}[self.optimizer](self.learning_rate)


class Agent(NamedTuple):
    params: Params
    target: Params
    optimizer: optax.OptState
    replay: Replay
    updates: Array


@partial(jax.jit, static_argnums=(0, 1))
def new_agent(rule: UpdateRule, cloud: Cloud, key: Array) -> Agent:
    params = init_params(key)
    replay = empty_replay(REPLAY_CAPACITY, option_shapes(cloud))
    return Agent(params, params, rule.transformation().init(params), replay, jnp.int32(0))


def td_targets(reward: Array, terminal: Array, next_values: Array, feasible: Array, discount: float) -> Array:
    """r + γ max Q over the feasible next actions, or r at the end of an episode."""
    best: Array = jnp.where(feasible, next_values, -jnp.inf).max(axis=-1)
    return reward + jnp.where(terminal, 0.0, discount * best)


def td_loss(params: Params, target: Params, batch: Batch, discount: float) -> Array:
    """The sum of the stages' mean squared errors. They share no weights, so each trains on its own."""
    loss: Array = jnp.float32(0)
    for stage, following in batch.following.items():
        next_values = q_values(target, stage, following.features)
        targets = td_targets(batch.reward, batch.terminal, next_values, following.feasible, discount)
        loss += jnp.mean((targets - q_values(params, stage, batch.chosen[stage])) ** 2)
    return loss


@partial(jax.jit, static_argnums=0)
def train_episode(
    rule: UpdateRule, agent: Agent, problem: Problem, epsilon: Array, key: Array
) -> tuple[Agent, Array]:
    """Schedule one workload ε-greedily while learning. Also returns the mean loss."""
    explore_key, sample_key = jax.random.split(key)
    # Below ε, a draw divided by ε is uniform again and says which action to take.
    draws = jax.random.uniform(explore_key, (len(STAGES), len(problem.tasks.arrival)))
    quantiles = jnp.where(draws < epsilon, draws / epsilon, -1.0)

    def act(params: Params, carry: tuple[State, Replay, Array]) -> tuple[State, Replay, Array]:
        state, replay, steps = carry
        task = problem.task(state.next_task)
        explore = dict(zip(STAGES, quantiles[:, state.next_task], strict=True))
        choice, decisions = decide(params, problem, state, task, explore)
        placed = choice.server != REJECTED
        after = step(problem, state, choice)
        penalty = jnp.where(placed, 0, REJECTION_PENALTY * (task.job_end - task.job_begin))
        reward = (state.cost - after.cost - penalty) / REWARD_SCALE
        return after, record(replay, decisions, reward, placed), steps + 1

    def act_and_learn(carry: tuple[State, Agent, Array]) -> tuple[State, Agent, Array]:
        state, agent, loss_sum = carry
        state, replay, _ = lax.while_loop(
            lambda carry: (carry[0].next_task < problem.task_count) & (carry[2] < STEPS_PER_UPDATE),
            partial(act, agent.params),
            (state, agent.replay, jnp.int32(0)),
        )
        batch = sample(replay, jax.random.fold_in(sample_key, agent.updates), BATCH_SIZE)
        loss, gradient = jax.value_and_grad(td_loss)(agent.params, agent.target, batch, rule.discount)
        # Until the replay holds a batch, nothing is learned.
        loss, gradient = jax.tree.map(
            lambda x: jnp.where(replay.written > BATCH_SIZE, x, 0), (loss, gradient)
        )
        change, optimizer = rule.transformation().update(gradient, agent.optimizer)
        params = optax.apply_updates(agent.params, change)
        updates = agent.updates + 1
        copy = updates % (STEPS_PER_TARGET_COPY // STEPS_PER_UPDATE) == 0
        target = jax.tree.map(partial(jnp.where, copy), params, agent.target)
        return state, Agent(params, target, optimizer, replay, updates), loss_sum + loss

    _, trained, loss_sum = lax.while_loop(
        lambda carry: carry[0].next_task < problem.task_count,
        act_and_learn,
        (empty_state(problem), agent, jnp.float32(0)),
    )
    return trained._replace(replay=end_episode(trained.replay)), loss_sum / (trained.updates - agent.updates)
