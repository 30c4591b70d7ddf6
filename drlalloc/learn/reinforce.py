"""REINFORCE with a per-timestep mean baseline (Williams 1992; Mao et al. 2016, Fig. 3).

It suits episodes that are fixed by a *case*, such as a sequence of arrivals, and in which several decisions
can fall in one tick of the clock. Each case is played several times, and a decision is judged by how the
return from its tick compares with that of the other plays from the same tick.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax


class Environment(Protocol):
    """The rules of one episode, as pure functions. It must be hashable, and every episode must end.

    An observation has a boolean `legal` [actions] with at least one true entry. A state has an integer
    `now`, which starts at 0 and rises by at most 1 a decision. Only a decision that raises it is rewarded.
    """

    def reset(self, case: Any) -> Any: ...
    def observe(self, case: Any, state: Any) -> Any: ...
    def step(self, case: Any, state: Any, action: jax.Array) -> tuple[Any, jax.Array]: ...
    def done(self, case: Any, state: Any) -> jax.Array: ...


class Episode(NamedTuple):
    """Each field leads with [decisions]; `live` is false once the episode has ended."""

    observation: Any
    action: jax.Array
    reward: jax.Array
    tick: jax.Array
    live: jax.Array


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


def log_policy(network: nn.Module, params: Any, observation: Any) -> jax.Array:
    scores: Any = network.apply(params, observation)
    return jax.nn.log_softmax(jnp.where(observation.legal, scores, -1e9))


def explore(
    environment: Environment, network: nn.Module, params: Any, case: Any, draws: jax.Array
) -> Episode:
    """Sample one decision per uniform draw."""

    def decide(state: Any, draw: jax.Array) -> tuple[Any, Episode]:
        observation = environment.observe(case, state)
        chances = jnp.exp(log_policy(network, params, observation))
        wheel = jnp.tri(len(chances)) @ chances
        action = jnp.argmax(observation.legal & (wheel >= draw * wheel[-1] * (1 - 1e-6)))
        live = ~environment.done(case, state)
        following, reward = environment.step(case, state, action)
        return following, Episode(observation, action, jnp.where(live, reward, 0.0), state.now, live)

    return jax.lax.scan(decide, environment.reset(case), draws)[1]


def advantages(reward: jax.Array, tick: jax.Array) -> jax.Array:
    """For the plays of one case, [plays, decisions]: the return from each decision's tick, less its mean."""
    by_tick = jax.vmap(lambda paid, when: jnp.zeros_like(paid).at[when].add(paid))(reward, tick)
    returns = jax.lax.cumsum(by_tick, axis=1, reverse=True)
    return jnp.take_along_axis(returns - returns.mean(axis=0), tick, axis=1)


@dataclass(frozen=True)
class Reinforce:
    """One update rule. Equal instances share a compilation."""

    environment: Environment
    network: nn.Module  # observation -> a score per action

    @partial(jax.jit, static_argnums=0)
    def init(self, key: jax.Array, case: Any) -> tuple[Any, Any]:
        """Fresh parameters and optimiser state."""
        params = self.network.init(key, self.environment.observe(case, self.environment.reset(case)))
        return params, optax.scale_by_adam().init(params)

    @partial(jax.jit, static_argnums=0)
    def update(self, params: Any, moments: Any, cases: Any, draws: Any, learning_rate: float) -> tuple[Any, Any, jax.Array]:
        """One Adam step; also return the plays' mean return.

        `draws` is uniform, [cases, plays, decisions]; an episode that needs more decisions is cut off.
        """
        sample = partial(explore, self.environment, self.network, params)
        episodes = jax.vmap(jax.vmap(sample, in_axes=(None, 0)))(cases, draws)
        # One case at a time keeps the network's activations in the processor's cache.
        gradients = jax.lax.map(partial(jax.grad(self._loss), params), episodes)
        gradient = jax.tree.map(lambda each: each.mean(axis=0), gradients)
        direction, moments = optax.scale_by_adam().update(gradient, moments)
        params = jax.tree.map(lambda value, step: value - learning_rate * step, params, direction)
        return params, moments, episodes.reward.sum(axis=-1).mean()

    def _loss(self, params: Any, plays: Episode) -> jax.Array:
        advantage = advantages(plays.reward, plays.tick) * plays.live
        # Scaled per case, so that cases with large returns do not drown the rest.
        advantage /= jnp.sqrt((advantage**2).sum() / jnp.maximum(plays.live.sum(), 1)) + 1e-3
        chances = jax.vmap(jax.vmap(partial(log_policy, self.network, params)))(plays.observation)
        taken = (chances * jax.nn.one_hot(plays.action, chances.shape[-1])).sum(axis=-1)
        return -(advantage * taken).mean()
