"""Advantage actor-critic through the environment. On the paper's network and reward it is A2C-MRM."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from drlalloc.learn import actor_critic
from drlalloc.learn.actor_critic import Objective, Rollout, Weights
from drlalloc.placement.learner_settings import A2cSettings
from drlalloc.placement.policies.heuristics import share_of
from drlalloc.placement.policies.networks import Network, Perceptron
from drlalloc.placement.sim import balance, stepping
from drlalloc.placement.sim.balance import Reward
from drlalloc.placement.sim.environment import State, transition
from drlalloc.placement.sim.episode import Episode, padded_length
from drlalloc.placement.sim.observation import Observation
from drlalloc.placement.sim.policy import Memory, Params
from drlalloc.placement.sim.position import observe
from drlalloc.placement.sim.rules import Choice
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.placement.sim.stepping import Progress
from drlalloc.placement.sim.streams import Stream
from drlalloc.placement.training.learner import DIRECTIONS, FINAL_SHARE, ValidatedLearner
from drlalloc.placement.training.trials import TrainingTask
from drlalloc.runtime.arrays import stack_trees
from drlalloc.runtime.batching import is_batched, note_one_by_one
from drlalloc.runtime.fusion import fused_jit
from drlalloc.runtime.seeds import key_for

_RULED_OUT = -1e6
_DC_WEIGHT = 0.1  # of a critic's outputs, so that an untrained one corrects little
_CONSTANT = ("capacity", "sizes", "frequencies", "sizes_allowed")  # the same in every observation


class _Inputs(NamedTuple):
    """What the networks read at one decision."""

    obs: Observation  # without the fields in _CONSTANT
    memory: Memory


class _LoadCritic:
    """Sees the episode's load, which differs between episodes and which the actor cannot see.

    A network values each DC from its free shares, the demand and the load. A weight on the present reward learns
    how soon a rise in it fades at that load, which the network alone fits too roughly to guide the actor.
    """

    def init(self, key: Array, obs: Observation) -> Params:
        load = jnp.zeros_like(obs.free_share[0])
        network = Perceptron(1).init(key, self._inputs(obs, load))["params"]
        return {"network": network, "fading": jnp.zeros(1 + len(load), load.dtype)}

    def correction(self, params: Params, obs: Observation, load: Array, excess: Array) -> Array:
        by_dc = jnp.asarray(Perceptron(1).apply({"params": params["network"]}, self._inputs(obs, load)))
        return jnp.asarray(_DC_WEIGHT * by_dc.sum() + params["fading"] @ jnp.append(1, load) * excess)

    def _inputs(self, obs: Observation, load: Array) -> Array:
        return jnp.concatenate(jnp.broadcast_arrays(obs.free_share, obs.demand_share, load), axis=1)


class _StateCritic:
    """The actor's network with weights of its own, which sees only what the actor does."""

    def __init__(self, arrangement: str) -> None:
        self._network = Network(arrangement)

    def init(self, key: Array, obs: Observation) -> Params:
        return self._network.init(key, obs)

    def correction(self, params: Params, obs: Observation, load: Array, excess: Array) -> Array:
        return _DC_WEIGHT * self._network.score(params, self._network.start(obs), obs).sum()


class A2cLearner(ValidatedLearner[Weights]):
    def __init__(self, task: TrainingTask) -> None:
        super().__init__(task)
        assert isinstance(task.settings, A2cSettings)
        self._settings, self._policy, self._simulation = (
            task.settings,
            self.compiled.policy,
            self.evaluator.training,
        )
        if is_batched():
            note_one_by_one("A2C learns from one episode at a time")
        self._example = self._simulation.example()
        self._critic = (
            _LoadCritic() if task.settings.critic_sees_load else _StateCritic(task.network or "shared")
        )
        self._reward = _reward_for(task.objective, task.scenario)
        self._begin = jax.jit(
            jax.vmap(lambda episode: stepping.begin(self._simulation.cluster_spec, episode, self._policy))
        )
        self._roll_out = fused_jit(self._roll_out_all, wide_vectors=True)
        self._learn = jax.jit(self._gradient_step)

    def start(self) -> Weights:
        critic = self._critic.init(jnp.asarray(key_for(self.task.seed, "critic")), self._example)
        params = {"actor": self.first_params("actor"), "critic": critic}
        return Weights(params, self._optimiser(0).init(params))

    def improve(self, own: Weights, iteration: int) -> tuple[Weights, dict[str, float]]:
        """One episode in every environment, with a gradient step after each rollout."""
        settings, task, random = self._settings, self.task, self.random(iteration)
        # One more arrival than decisions, so that the last rollout has a true state to bootstrap from.
        streams = [
            task.episode(random, settings.episode + 1, settings.window) for _ in range(settings.environments)
        ]
        length = padded_length(max(map(len, streams)))
        made = [
            self._simulation.episodes.make(
                stream, key_for(task.seed, "training policy", iteration, at), length=length
            )
            for at, stream in enumerate(streams)
        ]
        episodes = jax.device_put(stack_trees(made))
        progress, loads = (
            self._begin(episodes),
            np.stack([_log_load(each, task.scenario) for each in streams]),
        )
        share = np.float32(max(FINAL_SHARE, 1 - iteration / (settings.decay_iterations or np.inf)))

        rewards, shape = [], (len(streams), settings.rollout, task.scenario.cluster.dcs)
        for _ in range(max(1, (min(map(len, streams)) - 1) // settings.rollout)):
            noise = random.gumbel(size=shape).astype(np.float32)
            progress, rollout = self._roll_out(own.params["actor"], episodes, progress, noise)
            own, reward = self._learn(own, rollout, loads, share)
            rewards.append(float(reward))
        stats = {
            "reward": float(np.mean(rewards)),
            "decisions": (iteration + 1) * len(streams) * len(rewards) * settings.rollout,
        }
        return own, stats

    def weights(self, own: Weights) -> Params:
        return own.params["actor"]

    def observe(self, episode: Episode, progress: Progress) -> tuple[_Inputs, Array]:
        obs = observe(self._simulation.cluster_spec, episode, progress.position)
        return _Inputs(replace(obs, **dict.fromkeys(_CONSTANT)), progress.position.memory), obs.fits  # type: ignore[arg-type]

    def step(self, episode: Episode, progress: Progress, action: Array) -> tuple[Progress, Array]:
        cluster_spec, state = self._simulation.cluster_spec, State(episode, progress)
        state, _, reward, _, _ = transition(cluster_spec, self._reward, self._policy, state, Choice(action))
        return state.progress, reward

    def _whole(self, inputs: _Inputs) -> Observation:
        return replace(inputs.obs, **{name: getattr(self._example, name) for name in _CONSTANT})

    def _logits(self, actor: Params, inputs: _Inputs) -> Array:
        scores = self._policy.score(actor, inputs.memory, self._whole(inputs)).astype(jnp.float32)
        scores = jnp.where(scores > _RULED_OUT, scores, _RULED_OUT)
        return scores if scores.ndim == 1 else scores.max(axis=1)

    def _values(self, critic: Params, steps: _Inputs, load: Array) -> Array:
        """The return times 1 - γ at each step of a rollout: the present reward, plus the critic's correction."""

        def reward(inputs: _Inputs) -> Array:
            return self._reward(self._whole(inputs), jnp.int32(0), self._whole(inputs))

        def correction(inputs: _Inputs, excess: Array) -> Array:
            return self._critic.correction(critic, self._whole(inputs), load, excess)

        rewards = jax.vmap(reward)(steps)
        return rewards + jax.vmap(correction)(steps, rewards - rewards.mean())

    def _roll_out_all(
        self, actor: Params, episodes: Episode, progress: Progress, noise: Array
    ) -> tuple[Progress, Rollout[_Inputs, Array]]:
        actor = self._policy.prepare_params(actor)
        return actor_critic.roll_out(
            self, lambda inputs: self._logits(actor, inputs), episodes, progress, noise
        )

    def _optimiser(self, rate: float | Array) -> optax.GradientTransformation:
        direction = DIRECTIONS[self._settings.optimizer]()
        return optax.chain(optax.clip_by_global_norm(1.0), direction, optax.scale_by_learning_rate(rate))

    def _gradient_step(
        self, state: Weights, rollout: Rollout[_Inputs, Array], loads: Array, share: Array
    ) -> tuple[Weights, Array]:
        settings = self._settings
        logits = jax.vmap(jax.vmap(self._logits, (None, 0)), (None, 0))
        values = jax.vmap(self._values, (None, 0, 0))
        state = actor_critic.update(
            state,
            self._optimiser(settings.learning_rate * share),
            lambda params, inputs: logits(params["actor"], inputs),
            lambda params, inputs: values(params["critic"], inputs, loads),
            rollout,
            (1 - settings.discount) * rollout.outcomes,
            Objective(settings.discount, settings.trace, settings.entropy * share),
        )
        return state, rollout.outcomes.mean()


def _log_load(stream: Stream, scenario: Scenario) -> np.ndarray:
    """For each resource, the logarithm of the work that an episode offers over what the cluster can do meanwhile."""
    work = stream.duration.astype(float) @ scenario.source.total_sizes[stream.kind]
    load = scenario.cluster.shares(work / max(1, stream.arrival[-1]))
    return np.asarray(np.log(load.clip(0.05, 20)), np.float32)


def _reward_for(objective: str, scenario: Scenario) -> Reward:
    """A reward for each decision, whose sum rises as the objective improves."""
    if objective == "reward":
        return balance.balance
    if objective.startswith("utilization_"):
        return _in_use([scenario.cluster.resources.index(objective.removeprefix("utilization_"))])
    if objective == "allocated":
        return _in_use([scenario.filled])
    if objective in ("blocking_weighted", "wait_mean", "wait_p95"):
        # Work that is running is neither lost nor waiting.
        return _in_use(list(range(len(scenario.cluster.resources))))
    rewards = {
        "mu": _of_balance(balance.minimum_utilization, jnp.sum),
        "mrbi": _of_balance(balance.balance_index, jnp.sum),
        "ma": _of_balance(balance.minimum_availability, jnp.sum),
        "mrbi_min": _of_balance(balance.balance_index, jnp.min),
        "machines_on": _machines_off,
    }
    return rewards.get(objective, balance.accepted)


def _of_balance(measure: Callable[[Array, Array], Array], over_dcs: Callable[[Array], Array]) -> Reward:
    return lambda obs, dc, after: over_dcs(measure(after.free_share.T, after.capacity.T > 0))


def _in_use(columns: list[int]) -> Reward:
    def reward(obs: Observation, dc: Array, after: Observation) -> Array:
        used = 1 - share_of(after.free.sum(axis=0), after.capacity.sum(axis=0), if_none=1)
        return len(after.fits) * jnp.stack([used[at] for at in columns]).mean()

    return reward


def _machines_off(obs: Observation, dc: Array, after: Observation) -> Array:
    assert after.empty is not None
    return after.empty.sum().astype(jnp.float32)
