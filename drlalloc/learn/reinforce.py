"""REINFORCE with a per-timestep mean baseline, as in DeepRM (Mao et al. 2016).

It suits episodes that are fixed by a *case*, such as a sequence of arrivals, and in which several decisions
can fall in one tick of the clock. Each case is played several times, and a decision is judged by how the
return from its tick compares with that of the other plays from the same tick.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from drlalloc.learn.actor_critic import masked_log_softmax
from drlalloc.learn.fusion import fused_jit

# Decisions are differentiated in blocks of this many, so that one compilation serves any number of them.
_BLOCK = 512
_ADAM = optax.scale_by_adam()


class Environment(Protocol):
    """The rules of one episode, as pure functions. Any sequence of legal actions must end it.

    An observation has a boolean `legal` [actions] with at least one true entry. A state has an integer
    `now`, which starts at 0 and rises by at most 1 a decision. Only a decision that raises it is rewarded.
    """

    def reset(self, case: Any, /) -> Any: ...
    def observe(self, case: Any, state: Any, /) -> Any: ...
    def step(self, case: Any, state: Any, action: jax.Array, /) -> tuple[Any, jax.Array]: ...
    def done(self, case: Any, state: Any, /) -> jax.Array: ...


class Decision(NamedTuple):
    observation: Any
    action: Any
    reward: Any
    tick: Any


def play(environment: Environment, score: Callable[[Any], jax.Array], case: Any) -> tuple[Any, jax.Array]:
    """Take the best-scoring legal action until the episode ends; return the last state and the return."""

    def decide(carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        state, total = carry
        observation = environment.observe(case, state)
        # Finite scores keep a legal action on top, so that even a diverged network ends its episode.
        scores = jnp.where(observation.legal, jnp.nan_to_num(score(observation)), -jnp.inf)
        state, reward = environment.step(case, state, scores.argmax())
        return state, total + reward

    start = environment.reset(case), jnp.zeros(())
    return jax.lax.while_loop(lambda carry: ~environment.done(case, carry[0]), decide, start)


def advantages(reward: np.ndarray, tick: np.ndarray) -> np.ndarray:
    """For the plays of one case, [plays, decisions]: the return from each decision's tick, less its mean."""
    by_tick = np.stack([np.bincount(when, paid, len(paid)) for when, paid in zip(tick, reward, strict=True)])
    returns = by_tick[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.take_along_axis(returns - returns.mean(axis=0), tick, axis=1)


class Reinforce:
    """Trains a network of dense layers that gives a score per action. An instance holds compiled code."""

    def __init__(self, environment: Environment, network: nn.Module) -> None:
        self._environment, self._network = environment, network
        self._explore_all = fused_jit(self._explore_cases)
        self._gradient = jax.jit(jax.grad(self._loss))

    def init(self, rng: np.random.Generator, case: Any) -> tuple[Any, Any]:
        """Parameters and optimiser state. Biases and one-output layers are zero, so the policy is uniform."""

        def fill(like: Any) -> np.ndarray:
            spread = like.shape[0] ** -0.5 if like.ndim == 2 and like.shape[1] > 1 else 0.0
            return np.asarray(rng.normal(0, spread, like.shape), np.float32)

        # Flax's own initialisers would take seconds to compile.
        params = jax.tree.map(fill, jax.eval_shape(self._flax_init, case))
        zeros = jax.tree.map(np.zeros_like, params)
        return params, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)

    def update(
        self, params: Any, moments: Any, cases: Any, draws: Any, rate: float, entropy_weight: float
    ) -> tuple[Any, Any, float]:
        """One Adam step; also return the plays' mean return.

        `draws` is uniform, [cases, plays, decisions]; an episode that needs more decisions is cut off.
        """
        record = jax.device_get(self._explore_all(params, cases, draws))
        is_choice = record.observation.legal.sum(axis=-1) > 1
        advantage = np.stack(list(map(advantages, record.reward, record.tick))) * is_choice
        # Scaled per case, so that cases with large returns do not drown the rest.
        choices = np.maximum(is_choice.sum(axis=(1, 2), keepdims=True), 1)
        advantage /= np.sqrt((advantage**2).sum(axis=(1, 2), keepdims=True) / choices) + 1e-3

        rows = np.flatnonzero(is_choice)
        decisions = jax.tree.map(
            lambda each: each.reshape(-1, *each.shape[3:]),
            (record.observation, record.action, advantage.astype(np.float32)),
        )
        gradient = jax.tree.map(np.zeros_like, params)
        for start in range(0, len(rows), _BLOCK):
            block = jax.tree.map(partial(np.take, indices=np.resize(rows[start:], _BLOCK), axis=0), decisions)
            # The last block repeats rows to fill up; the repeats weigh nothing.
            weights = (np.arange(start, start + _BLOCK) < len(rows)) / np.float32(len(rows))
            gradient = jax.tree.map(np.add, gradient, self._gradient(params, block, weights, entropy_weight))
        params, moments = jax.device_get(_descend(params, moments, gradient, rate))
        return params, moments, float(record.reward.sum(axis=-1).mean())

    def _flax_init(self, case: Any) -> Any:
        observation = self._environment.observe(case, self._environment.reset(case))
        return self._network.init(jax.random.key(0), observation)

    def _log_policy(self, params: Any, observation: Any) -> jax.Array:
        scores: Any = self._network.apply(params, observation)
        return masked_log_softmax(scores, observation.legal)

    def _loss(self, params: Any, decisions: Any, weights: jax.Array, entropy_weight: float) -> jax.Array:
        observations, actions, advantage = decisions
        log_policy = jax.vmap(partial(self._log_policy, params))(observations)
        taken = (log_policy * jax.nn.one_hot(actions, log_policy.shape[-1])).sum(axis=-1)
        entropy = -jnp.where(observations.legal, jnp.exp(log_policy) * log_policy, 0).sum(axis=-1)
        return -jnp.sum(weights * (advantage * taken + entropy_weight * entropy))

    def _explore_cases(self, params: Any, cases: Any, draws: jax.Array) -> Any:
        return jax.lax.map(
            lambda one: jax.lax.map(partial(self._explore, params, one[0]), one[1]), (cases, draws)
        )

    def _explore(self, params: Any, case: Any, draws: jax.Array) -> Any:
        """Sample a decision per draw until the episode ends. The rest of the record stays zero."""
        environment = self._environment

        def decide(state: Any, draw: jax.Array) -> tuple[Any, Decision]:
            observation = environment.observe(case, state)
            wheel = jnp.exp(self._log_policy(params, observation))
            wheel = jnp.where(jnp.tri(len(wheel), dtype=bool), wheel, 0).sum(axis=1)
            # The margin keeps the last legal action within reach whatever the rounding.
            action = jnp.argmax(observation.legal & (wheel >= draw * wheel[-1] * (1 - 1e-6)))
            following, reward = environment.step(case, state, action)
            return following, Decision(observation, action, reward, state.now)

        def advance(carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
            index, state, record = carry
            state, decision = decide(state, draws[index])
            write = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
            return index + 1, state, jax.tree.map(write, record, decision)

        start = environment.reset(case)
        shapes = jax.eval_shape(decide, start, draws[0])[1]
        record = jax.tree.map(lambda like: jnp.zeros((len(draws), *like.shape), like.dtype), shapes)
        return jax.lax.while_loop(
            lambda carry: (carry[0] < len(draws)) & ~environment.done(case, carry[1]),
            advance,
            (0, start, record),
        )[2]


@jax.jit
def _descend(params: Any, moments: Any, gradient: Any, rate: float) -> tuple[Any, Any]:
    direction, moments = _ADAM.update(gradient, moments)
    return jax.tree.map(lambda value, step: value - rate * step, params, direction), moments
