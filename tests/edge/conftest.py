from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from drlalloc.studies.edge.matrix import Matrix

SAMPLES = Path(__file__).parent / "samples"
# One shape for nearly every test, so that each function compiles once.
TASKS, NODES = 40, 12


@pytest.fixture(scope="package", autouse=True)
def quick_compilation():
    """At these sizes the optimiser costs far more time than it saves."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def matrix_of(log_metrics, weights=(1,), task_features=None):
    tasks, nodes = log_metrics.shape[:2]
    return Matrix(
        "made-up",
        tuple(f"t{task:02}" for task in range(tasks)),
        tuple(f"n{node:02}" for node in range(nodes)),
        log_metrics.reshape(tasks, nodes, -1).astype(np.float32),
        np.array(weights, np.float32),
        np.zeros((tasks, 0), np.float32) if task_features is None else task_features.astype(np.float32),
        np.zeros((nodes, 0), np.float32),
    )


@pytest.fixture(scope="session")
def matrix():
    """Biases plus an exact rank-one affinity."""
    rng = np.random.default_rng(0)
    (size, taste), (slowness, flavour) = rng.normal(size=(2, TASKS, 1)), rng.normal(size=(2, NODES))
    return matrix_of(5 + size + slowness + taste * flavour)


@pytest.fixture
def edge(cli, matrix):
    rows = [
        (matrix.tasks[t], matrix.nodes[n], np.exp(cost)) for (t, n), cost in np.ndenumerate(matrix.log_cost)
    ]
    table = pd.DataFrame(rows, columns=["task", "node", "value"])
    table.to_csv("all.csv", index=False)
    table.sample(frac=0.75, random_state=0).to_csv("some.csv", index=False)
    return lambda command, *words, **status: cli(command, "edge", "--workers", 1, *words, **status)
