"""The rules of the edge cluster: tasks arrive one at a time and each holds one slot of a node.

Every function sees one run; `play` batches them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# NumPy arrays between stretches of a run, and JAX arrays within one.
AnyArray = np.ndarray | Array
Params = TypeVar("Params")

REJECTED = -1


class Knowledge(NamedTuple):
    """What stays fixed between two refits."""

    predicted: AnyArray  # [tasks, nodes]: the modeller's best solo time for the task / its solo time here
    typical: AnyArray  # [nodes]: the same for the average task
    actual: AnyArray  # [tasks, nodes]: the same from the true times


class Arrival(NamedTuple):
    task: AnyArray
    gap: AnyArray  # time until the next arrival
    hold: AnyArray  # how long it keeps its slot
    draws: AnyArray  # [2], uniform on [0, 1): all the chance that a strategy gets


class View(NamedTuple):
    """What the scheduler knows about one arrival. All are [nodes]; utilities allow for co-runners."""

    predicted: Array
    typical: Array
    actual: Array  # for the reward, and for the one baseline that is allowed to know it
    free: Array  # share of the node's slots
    rank: Array  # by predicted utility among nodes with a free slot, from 0
    candidate: Array  # among the modeller's top N

    @property
    def open(self) -> Array:
        return self.free > 0


class Outcome(NamedTuple):
    node: AnyArray  # negative for a rejection
    utility: AnyArray  # 0 for a rejection
    busy: AnyArray  # [nodes]: slots in use just before the arrival


class Rules(NamedTuple):
    interference: float  # slowdown per co-runner
    candidates: int


Strategy = Callable[[Params, View, Array], Array]  # (parameters, view, draws) -> node


def look(remaining: Array, knowledge: Knowledge, task: AnyArray, rules: Rules) -> View:
    """`remaining` [nodes, slots] is the time left in each slot. There is no clock to lose precision."""
    nodes, slots = remaining.shape
    busy = (remaining > 0).sum(axis=1)
    slowdown = 1 + rules.interference * busy
    predicted = jnp.asarray(knowledge.predicted)[task] / slowdown
    is_open = busy < slots
    merit, index = jnp.where(is_open, predicted, -jnp.inf), jnp.arange(nodes)
    ahead = (merit > merit[:, None]) | ((merit == merit[:, None]) & (index < index[:, None]))
    rank = ahead.sum(axis=1)
    return View(
        predicted,
        jnp.asarray(knowledge.typical) / slowdown,
        jnp.asarray(knowledge.actual)[task] / slowdown,
        (slots - busy) / slots,
        rank,
        is_open & (rank < rules.candidates),
    )


def place(remaining: Array, view: View, arrival: Arrival, node: Array) -> tuple[Array, Outcome]:
    """Start the task on `node`, or reject it if that is full or negative, then move on to the next arrival."""
    accepted = view.open[node] & (node >= 0)
    outcome = Outcome(
        jnp.where(accepted, node, jnp.minimum(node, REJECTED)),
        jnp.where(accepted, view.actual[node], 0.0),
        (remaining > 0).sum(axis=1),
    )
    nodes, slots = jnp.indices(remaining.shape)
    taken = accepted & (nodes == node) & (slots == remaining[node].argmin())
    remaining = jnp.where(taken, arrival.hold, remaining)
    return jnp.maximum(remaining - arrival.gap, 0.0), outcome


@partial(jax.jit, static_argnums=0)
def play(
    strategy: Strategy[Params],
    params: Params,
    rules: Rules,
    remaining: AnyArray,
    knowledge: Knowledge,
    arrivals: Arrival,
) -> tuple[Array, Outcome]:
    """Schedule a stretch of arrivals. The last three arguments and the results lead with a runs axis."""

    def one_run(remaining: AnyArray, knowledge: Knowledge, arrivals: Arrival) -> tuple[Array, Outcome]:
        def step(remaining: Array, arrival: Arrival) -> tuple[Array, Outcome]:
            view = look(remaining, knowledge, arrival.task, rules)
            return place(remaining, view, arrival, strategy(params, view, jnp.asarray(arrival.draws)))

        return jax.lax.scan(step, jnp.asarray(remaining), arrivals)

    return jax.vmap(one_run)(remaining, knowledge, arrivals)
