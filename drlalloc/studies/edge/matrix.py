"""The task × node performance matrix, and the part of it that a predictor may see."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Observations:
    """The measurements made so far. Other cells hold zero, so nothing held out can leak."""

    log_metrics: Floats  # [tasks, nodes, metrics]
    seen: Mask  # [tasks, nodes]
    weights: Floats  # [metrics]
    task_features: Floats  # [tasks, any]
    node_features: Floats  # [nodes, any]

    @property
    def log_cost(self) -> Floats:
        return (self.log_metrics * self.weights).sum(axis=2)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Matrix:
    source: str  # "pitot", "synthetic" or the name of the user's file
    tasks: tuple[str, ...]
    nodes: tuple[str, ...]
    log_metrics: Floats  # [tasks, nodes, metrics], NaN where nothing was measured
    weights: Floats  # [metrics]
    task_features: Floats  # [tasks, any]
    node_features: Floats  # [nodes, any]

    @property
    def measured(self) -> Mask:
        return ~np.isnan(self.log_metrics[..., 0])

    @property
    def log_cost(self) -> Floats:
        """[tasks, nodes]: the weighted sum of the log metrics. Lower is better."""
        return (self.log_metrics * self.weights).sum(axis=2)  # type: ignore[no-any-return]

    def reveal(self, seen: Mask) -> Observations:
        visible = np.where(seen[..., None], self.log_metrics, np.float32(0))
        return Observations(visible, seen, self.weights, self.task_features, self.node_features)

    def on_nodes(self, nodes: Indices) -> "Matrix":
        return replace(
            self,
            nodes=tuple(self.nodes[node] for node in nodes),
            log_metrics=self.log_metrics[:, nodes],
            node_features=self.node_features[nodes],
        )


def sample_cells(among: Mask, share: float, rng: np.random.Generator) -> Mask:
    """That share of the cells, and at least one. Given equal generators, a larger share holds a smaller."""
    cells = rng.permutation(np.flatnonzero(among))
    chosen = np.zeros(among.shape, bool)
    chosen.flat[cells[: max(1, round(share * len(cells)))]] = True
    return chosen
