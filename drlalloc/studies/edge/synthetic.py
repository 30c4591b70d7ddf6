"""A made-up matrix for when the Pitot measurements are absent. It says nothing about real hardware."""

import numpy as np

from drlalloc.studies.edge.matrix import Matrix

RANK = 4
MISSING = 0.01


def synthetic_matrix(tasks: int = 240, nodes: int = 200) -> Matrix:
    """ln time = task size + node slowness + a low-rank affinity + noise. Side information hints at each."""
    rng = np.random.default_rng(0)
    task_traits, node_traits = rng.normal(size=(tasks, 1 + RANK)), rng.normal(size=(nodes, 1 + RANK))
    log_time = 12 + 1.5 * task_traits[:, :1] + node_traits[:, 0]
    log_time += 0.4 * task_traits[:, 1:] @ node_traits[:, 1:].T + rng.normal(0, 0.1, log_time.shape)
    log_time[rng.random(log_time.shape) < MISSING] = np.nan
    task_features, node_features = (
        (traits + rng.normal(0, 0.3, traits.shape)).astype(np.float32)
        for traits in (task_traits, node_traits)
    )
    return Matrix(
        "synthetic",
        tuple(f"synthetic-task-{task}" for task in range(tasks)),
        tuple(f"synthetic-node-{node}" for node in range(nodes)),
        log_time[..., None].astype(np.float32),
        np.ones(1, np.float32),
        task_features,
        node_features,
    )
