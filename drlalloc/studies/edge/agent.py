"""The learned scheduler: an actor-critic that scores each node, within the candidates if guided."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from drlalloc.learn.actor_critic import actor_critic_loss, lambda_returns, masked_log_softmax
from drlalloc.learn.loop import named_weights
from drlalloc.learn.seeds import generator_for
from drlalloc.studies.edge.arguments import AgentJob
from drlalloc.studies.edge.online import Modeller, stack
from drlalloc.studies.edge.predictors.catalogue import make_predictor
from drlalloc.studies.edge.simulator import Arrival, Knowledge, Rules, View, look, place
from drlalloc.studies.edge.strategies import draw
from drlalloc.studies.edge.streams import draw_arrivals, draw_cluster
from drlalloc.studies.edge.weights import initial_weights

FEATURES = 5
UTILITY_SCALE = 4.0  # most utilities on offer are near 0.2
HIDDEN = 32
CLUSTERS = 16
STEPS = 32
DISCOUNT = 0.95
TRACE = 0.8
ENTROPY_WEIGHT = 0.003
OPTIMISER = optax.flatten(optax.adam(3e-3))
# A run reveals cells as it goes, so the frozen predictors of training know from its first share up to this.
MOST_REVEALED = 0.6


def features(view: View) -> Array:
    """[nodes, FEATURES]. Utility for the average task shows what a slot is worth to later arrivals."""
    occupancy = jnp.broadcast_to(1 - view.free.mean(), view.free.shape)
    rank = view.rank / len(view.rank)
    return jnp.stack(
        [UTILITY_SCALE * view.predicted, UTILITY_SCALE * view.typical, view.free, rank, occupancy], axis=-1
    )


class Scorer(nn.Module):
    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        return nn.Dense(1, name="output")(nn.relu(nn.Dense(HIDDEN, name="hidden")(inputs)))[..., 0]


def allowed(view: View, guided: Array | bool) -> Array:
    return jnp.where(guided, view.candidate, view.open)


def act(params: tuple[Any, bool], view: View, draws: Array) -> Array:
    """The trained strategy: the allowed node with the highest score."""
    actor, guided = params
    scores: Any = Scorer().apply(actor, features(view))
    return jnp.argmax(jnp.where(allowed(view, guided), jnp.nan_to_num(scores), -jnp.inf))


class State(NamedTuple):
    params: dict[str, Any]  # actor and critic
    optimiser: Any
    remaining: Any  # [clusters, nodes, slots]


@jax.jit
def _update(
    state: State, guided: bool, rules: Rules, knowledge: Knowledge, arrivals: Arrival
) -> tuple[State, Array]:
    """`arrivals` is [clusters, STEPS + 1]. The last of them only gives the value to bootstrap from."""

    def rollout(remaining: Array, knowledge: Knowledge, arrivals: Arrival) -> Any:
        def step(remaining: Array, arrival: Arrival) -> tuple[Array, Any]:
            view = look(remaining, knowledge, arrival.task, rules)
            inputs, mask = features(view), allowed(view, guided)
            scores: Any = Scorer().apply(state.params["actor"], inputs)
            node = draw(jnp.exp(masked_log_softmax(scores, mask)), arrival.draws[0])
            remaining, outcome = place(remaining, view, arrival, node)
            return remaining, (inputs, mask, node, outcome.utility)

        return jax.lax.scan(step, remaining, arrivals)

    remaining, (inputs, masks, nodes, rewards) = jax.vmap(rollout, out_axes=(0, 1))(
        state.remaining, knowledge, arrivals
    )

    def loss(params: dict[str, Any]) -> Array:
        scores: Any = Scorer().apply(params["actor"], inputs[:-1])
        values: Any = Scorer().apply(params["critic"], inputs)
        values = values.sum(axis=-1)  # a cluster is worth the sum of its nodes
        targets = lambda_returns(rewards[:-1], values[:-1], values[-1], DISCOUNT, TRACE)
        return actor_critic_loss(scores, masks[:-1], nodes[:-1], values[:-1], targets, ENTROPY_WEIGHT)

    updates, optimiser = OPTIMISER.update(jax.grad(loss)(state.params), state.optimiser)
    return State(optax.apply_updates(state.params, updates), optimiser, remaining), rewards.mean()


class AgentLearner:
    """Trains on CLUSTERS clusters at once. Guided and unguided agents of one seed meet the same arrivals."""

    def __init__(self, job: AgentJob) -> None:
        self._job, scenario, online = job, job.scenario, job.scenario.online
        self._rng = partial(generator_for, scenario.seed, "train", job.train_seed)
        shares = np.linspace(online.revealed, max(online.revealed, MOST_REVEALED), CLUSTERS)
        self._clusters = [
            draw_cluster(scenario.matrix, online.nodes, share, self._rng("cluster", index))
            for index, share in enumerate(shares)
        ]
        predictor, rng = make_predictor(online.predictor, scenario.model), self._rng("modeller")
        self._knowledge = stack([Modeller(cluster, predictor, rng).knowledge() for cluster in self._clusters])

    def init(self) -> State:
        rng, online = self._rng("weights"), self._job.scenario.online
        params = {
            role: initial_weights(Scorer(), rng, np.zeros(FEATURES, np.float32))
            for role in ("actor", "critic")
        }
        remaining = np.zeros((CLUSTERS, online.nodes, online.slots), np.float32)
        return State(params, jax.jit(OPTIMISER.init)(params), jax.device_put(remaining))

    def update(self, state: State, iteration: int) -> tuple[State, dict[str, Any]]:
        scenario, rng = self._job.scenario, self._rng("arrivals", iteration)
        arrivals = stack(
            [draw_arrivals(cluster, scenario.load, STEPS + 1, rng) for cluster in self._clusters]
        )
        rules = Rules(scenario.online.interference, scenario.online.candidates)
        state, utility = _update(state, self._job.guided, rules, self._knowledge, arrivals)
        return state, {"utility": utility, "placements": (iteration + 1) * arrivals.task.size}

    def export(self, state: State) -> dict[str, Any]:
        return named_weights(state.params["actor"])
