"""The online loop of Ko et al., figure 3: monitor, modeller and scheduler."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np

from drlalloc.studies.edge.matrix import Floats, Indices
from drlalloc.studies.edge.predictors.base import Predictor
from drlalloc.studies.edge.settings import Online
from drlalloc.studies.edge.simulator import Arrival, Knowledge, Outcome, Params, Rules, Strategy, play
from drlalloc.studies.edge.streams import Cluster

Tree = TypeVar("Tree")


def stack(items: Sequence[Tree]) -> Tree:
    """Give like pytrees a leading runs axis."""
    stacked: Tree = jax.tree.map(lambda *leaves: np.stack(leaves), *items)
    return stacked


def _solo_utility(log_cost: Floats) -> Floats:
    utility: Floats = np.exp(log_cost.min(axis=-1, keepdims=True) - log_cost)
    return utility


class Modeller:
    """One cluster's record of measurements (the paper's RPM database) and the model of it (PPM)."""

    def __init__(self, cluster: Cluster, predictor: Predictor, rng: np.random.Generator) -> None:
        self._cluster, self._predictor, self._rng = cluster, predictor, rng
        self._actual = _solo_utility(np.nan_to_num(cluster.matrix.log_cost))
        self._data = cluster.matrix.reveal(cluster.revealed)
        self._state = predictor.fit(self._data, rng)

    def learn(self, tasks: Indices, nodes: Indices) -> None:
        """Record these placements and refit. The co-runner factor is known, so each yields the solo time."""
        seen = self._data.seen.copy()
        seen[tasks[nodes >= 0], nodes[nodes >= 0]] = True
        self._data = self._cluster.matrix.reveal(seen)
        self._state = self._predictor.refit(self._state, self._data, self._rng)

    def knowledge(self) -> Knowledge:
        """Measured costs where there are any, predicted ones elsewhere."""
        data = self._data
        estimate = np.where(data.seen, data.log_cost, self._predictor.predict(self._state, data))
        typical = _solo_utility(estimate[self._cluster.tasks].mean(axis=0))
        return Knowledge(_solo_utility(estimate), typical, self._actual)


def simulate(
    strategy: Strategy[Params],
    params: Params,
    modellers: Sequence[Modeller],
    arrivals: Arrival,
    online: Online,
) -> Outcome:
    """Run each modeller's cluster from empty. `arrivals` and the result lead with [runs, arrivals]."""
    rules = Rules(online.interference, online.candidates)
    remaining = np.zeros((len(modellers), online.nodes, online.slots), np.float32)
    stretches, count = [], arrivals.task.shape[1]
    for start in range(0, count, online.refit_every):
        end = start + online.refit_every
        stretch = Arrival(*(field[:, start:end] for field in arrivals))
        knowledge = stack([modeller.knowledge() for modeller in modellers])
        remaining, outcome = jax.device_get(play(strategy, params, rules, remaining, knowledge, stretch))
        stretches.append(outcome)
        if end < count:
            for modeller, tasks, nodes in zip(modellers, stretch.task, outcome.node, strict=True):
                modeller.learn(tasks, nodes)
    return Outcome(*(np.concatenate(field, axis=1) for field in zip(*stretches, strict=True)))
