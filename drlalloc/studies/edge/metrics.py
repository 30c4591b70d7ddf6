"""How predictions and schedules are scored."""

import numpy as np
from numpy.typing import NDArray

from drlalloc.studies.edge.matrix import Floats, Mask

TOP = 5


def prediction_metrics(
    predicted: Floats, actual: Floats, held_out: Mask, rng: np.random.Generator
) -> dict[str, float]:
    """Error on the held-out cells, and how well each task's held-out nodes are ranked."""
    metrics = {"log_rmse": float(np.sqrt(np.mean((predicted - actual)[held_out].astype(float) ** 2)))}
    recalls, regrets = [], []
    for task in np.flatnonzero(held_out.sum(axis=1) > 1):
        # Shuffled, or a predictor that ties would be credited with the order of the columns.
        nodes = rng.permutation(np.flatnonzero(held_out[task]))
        costs = actual[task, nodes].astype(float)
        ranked = costs[np.argsort(predicted[task, nodes], kind="stable")]
        regrets.append(np.expm1(ranked[0] - costs.min()))
        if len(nodes) > TOP:
            recalls.append(np.mean(ranked[:TOP] <= np.sort(costs)[TOP - 1]))
    if recalls:
        metrics["top5_recall"] = float(np.mean(recalls))
    if regrets:
        metrics["regret"] = float(np.mean(regrets))
    return metrics


def schedule_metrics(
    node: NDArray[np.integer], utility: Floats, busy: NDArray[np.integer], slots: int
) -> dict[str, float]:
    """For one run. Poisson arrivals see time averages, so loads are averaged over arrivals."""
    load = busy.mean(axis=0) / slots
    return {
        "utility": float(utility.mean(dtype=float)),
        "utility_p5": float(np.quantile(utility, 0.05)),
        "peak_load": float(load.max()),
        "jain": float(load.sum() ** 2 / (len(load) * (load**2).sum())) if load.any() else 1.0,
        "rejected": float(np.mean(node < 0)),
    }
