"""The random part of an online run: which nodes, which cells are known at first, and what arrives."""

from typing import NamedTuple

import numpy as np

from drlalloc.messages import InputError
from drlalloc.studies.edge.matrix import Indices, Mask, Matrix, sample_cells
from drlalloc.studies.edge.simulator import Arrival

MIN_TASKS = 10
ATTEMPTS = 200


class Cluster(NamedTuple):
    # Every task keeps its row, so that all clusters have one shape and share a compilation.
    matrix: Matrix
    tasks: Indices  # those measured on all of these nodes; no other arrives
    revealed: Mask  # [tasks, nodes]


def draw_cluster(matrix: Matrix, nodes: int, revealed: float, rng: np.random.Generator) -> Cluster:
    for _ in range(ATTEMPTS):
        chosen = matrix.on_nodes(rng.choice(len(matrix.nodes), nodes, replace=False))
        complete = np.asarray(chosen.measured.all(axis=1))
        if complete.sum() >= MIN_TASKS:
            cells = chosen.measured & complete[:, None]
            return Cluster(chosen, np.flatnonzero(complete), sample_cells(cells, revealed, rng))
    raise InputError(
        f"The online simulation needs {MIN_TASKS} tasks measured on each of {nodes} nodes, and no "
        f"random choice of nodes in {matrix.source} had them. Lower online.nodes or measure more cells."
    )


def draw_arrivals(cluster: Cluster, load: float, count: int, rng: np.random.Generator) -> Arrival:
    """Poisson arrivals. The mean holding time is the unit of time, so their rate is the load."""
    # One row of numbers per arrival makes a longer run begin as the shorter one did.
    task, gap, hold, *draws = rng.random((count, 5)).T
    return Arrival(
        cluster.tasks[(task * len(cluster.tasks)).astype(int)].astype(np.int32),
        (-np.log1p(-gap) / load).astype(np.float32),
        (-np.log1p(-hold)).astype(np.float32),
        np.stack(draws, axis=1).astype(np.float32),
    )
