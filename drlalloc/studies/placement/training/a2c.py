"""A2C-MRM: the same network and reward as NES, trained with advantage actor-critic."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from drlalloc.learn.actor_critic import actor_critic_loss, lambda_returns
from drlalloc.learn.fusion import fused_jit
from drlalloc.learn.loop import named_weights
from drlalloc.learn.seeds import key_for
from drlalloc.studies.placement import stepping
from drlalloc.studies.placement.balance import dc_reward
from drlalloc.studies.placement.policies.networks import first_params, network_policy, scores
from drlalloc.studies.placement.rules import choose
from drlalloc.studies.placement.settings import A2cSettings
from drlalloc.studies.placement.stepping import Episode, Position
from drlalloc.studies.placement.streams import Arrivals
from drlalloc.studies.placement.training.episodes import Validation, bench_for, draw_episode, training_random
from drlalloc.studies.placement.training.task import TrainingTask

_FINAL_SHARE = 0.05  # of the learning rate and the entropy bonus
_GRADIENT_NORM = 1.0


class Rollout(NamedTuple):
    """[environments, steps, ...]; the shares have one more step, the state that the rollout was cut off in."""

    free_share: Array
    demand_share: Array
    fits: Array
    dc: Array
    free_after: Array


class A2cLearner:
    def __init__(self, task: TrainingTask) -> None:
        assert isinstance(task.settings, A2cSettings) and task.network is not None
        self._task, self._settings, self._network = task, task.settings, task.network
        self._bench, self._arrivals = bench_for(task, task.train), Arrivals(task.train)
        self._policy = network_policy(task.network, tuple(range(len(task.cluster.resources))))
        self._validation = Validation(task, "reward", 0, task.settings.episode)
        self._optimizer = optax.chain(optax.clip_by_global_norm(_GRADIENT_NORM), optax.scale_by_adam())
        self._roll_out = fused_jit(self._roll_out_all, wide_vectors=True)
        self._learn = jax.jit(self._gradient_step)

    def init(self) -> Any:
        shape = self._task.cluster.capacity.shape
        params = {
            role: first_params(self._network, key_for(self._task.seed, role), *shape)
            for role in ("actor", "critic")
        }
        return params, self._optimizer.init(params)

    def update(self, state: Any, iteration: int) -> tuple[Any, dict[str, float]]:
        """One episode in every environment, with a gradient step after each rollout."""
        settings, world = self._settings, self._bench.world
        random = training_random(self._task, iteration)
        # One more arrival than decisions, so that the last rollout has a true state to bootstrap from.
        jobs = settings.episode + 1
        streams = [
            draw_episode(self._arrivals, self._task, random, jobs) for _ in range(settings.environments)
        ]
        arrays = [stepping.episode_arrays(stream, self._bench.units.sizes, jobs) for stream in streams]
        episodes = Episode(*(jnp.asarray(np.stack(column)) for column in zip(*arrays, strict=True)))
        positions = jax.tree.map(
            lambda leaf: np.stack([leaf] * len(streams)), stepping.first_position(world, jobs)
        )
        share = np.float32(max(_FINAL_SHARE, 1 - iteration / settings.decay_iterations))

        rewards = []
        for _ in range(settings.episode // settings.rollout):
            noise = random.gumbel(size=(len(streams), settings.rollout, self._task.cluster.dcs)).astype(
                np.float32
            )
            positions, rollout = self._roll_out(state[0]["actor"], episodes, positions, noise)
            state, reward = self._learn(state, rollout, share)
            rewards.append(float(reward))
        stats = {
            "reward": float(np.mean(rewards)),
            "decisions": (iteration + 1) * len(streams) * settings.episode,
        }
        return state, stats | self._validation.stats(iteration, self._policy, lambda: state[0]["actor"])

    def export(self, state: Any) -> dict[str, Any]:
        return named_weights(state[0]["actor"])

    def _roll_out_all(
        self, actor: Any, episodes: Episode, positions: Position, noise: Array
    ) -> tuple[Position, Rollout]:
        world, unused_key = self._bench.world, jnp.zeros(2, jnp.uint32)
        actor = self._policy.prepare(actor)

        def roll_out(environment: tuple[Episode, Position, Array]) -> tuple[Position, Rollout]:
            episode, start, gumbels = environment

            def act(position: Position, gumbel: Array) -> tuple[Position, Rollout]:
                obs = stepping.look(world, episode, position, unused_key)
                # The best of the scores plus Gumbel noise is a draw from the masked softmax.
                logits = lax.cond(
                    obs.fits.sum() > 1,
                    lambda: self._policy.score(actor, (), obs),
                    lambda: jnp.zeros_like(gumbel),
                )
                position, dc, free_after = stepping.step(episode, position, choose(logits + gumbel, obs.fits))
                return position, Rollout(obs.free_share, obs.demand_share, obs.fits, dc, free_after)

            end, steps = lax.scan(act, start, gumbels)
            last = stepping.look(world, episode, end, unused_key)
            return end, steps._replace(
                free_share=jnp.concatenate([steps.free_share, last.free_share[None]]),
                demand_share=jnp.concatenate([steps.demand_share, last.demand_share[None]]),
            )

        rolled: tuple[Position, Rollout] = lax.map(roll_out, (episodes, positions, noise))
        return rolled

    def _gradient_step(self, state: Any, rollout: Rollout, share: Array) -> tuple[Any, Array]:
        settings, world = self._settings, self._bench.world
        rewards = stepping.reward(world, rollout.free_after)
        # Values are scaled by 1 - γ. The critic then only has to correct the guess that the reward stays as it is.
        unchanged = dc_reward(rollout.free_share, world.share_of_unit.T > 0).sum(axis=-1)

        def loss(params: Any) -> Array:
            values = unchanged + 0.1 * scores(
                self._network, params["critic"], rollout.free_share, rollout.demand_share
            ).sum(-1)
            logits = scores(
                self._network, params["actor"], rollout.free_share[:, :-1], rollout.demand_share[:, :-1]
            )
            scaled = (1 - settings.discount) * rewards.T
            targets = lambda_returns(
                scaled, values[:, :-1].T, values[:, -1], settings.discount, settings.trace
            ).T
            return actor_critic_loss(
                logits, rollout.fits, rollout.dc, values[:, :-1], targets, settings.entropy * share
            )

        params, moments = state
        direction, moments = self._optimizer.update(jax.grad(loss)(params), moments)
        params = jax.tree.map(
            lambda weight, step: weight - settings.learning_rate * share * step, params, direction
        )
        return (params, moments), rewards.mean()
