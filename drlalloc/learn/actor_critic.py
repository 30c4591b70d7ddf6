"""The advantage actor-critic loss (Mnih et al. 2016), for any environment with masked actions."""

import jax
import jax.numpy as jnp
from jax import Array

_MASKED = -1e9


def masked_log_softmax(logits: Array, mask: Array) -> Array:
    return jax.nn.log_softmax(jnp.where(mask, logits, _MASKED))


def lambda_returns(rewards: Array, values: Array, last_value: Array, discount: float, trace: float) -> Array:
    """TD(λ) targets along the first axis. `last_value` is that of the state after the last step.

    A rollout is only ever cut off, never ended, so it always bootstraps from `last_value`.
    """

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, next_value = now
        target = reward + discount * ((1 - trace) * next_value + trace * later)
        return target, target

    next_values = jnp.concatenate([values[1:], last_value[None]])
    return jax.lax.scan(step, last_value, (rewards, next_values), reverse=True)[1]


def actor_critic_loss(
    logits: Array, mask: Array, actions: Array, values: Array, targets: Array, entropy_weight: float | Array
) -> Array:
    """Logits and mask are [..., actions]; the rest are [...]. Only real choices train the actor."""
    log_policy = masked_log_softmax(logits, mask)
    chosen = (log_policy * jax.nn.one_hot(actions, logits.shape[-1])).sum(axis=-1)
    entropy = -jnp.where(mask, jnp.exp(log_policy) * log_policy, 0).sum(axis=-1)
    errors = jax.lax.stop_gradient(targets) - values

    is_choice = mask.sum(axis=-1) > 1
    weight = is_choice / jnp.maximum(is_choice.sum(), 1)
    advantage = jax.lax.stop_gradient(errors - (weight * errors).sum())
    advantage /= jnp.sqrt((weight * advantage**2).sum()) + 1e-8
    actor = -(weight * (chosen * advantage + entropy_weight * entropy)).sum()
    return actor + 0.5 * jnp.mean(errors**2)
