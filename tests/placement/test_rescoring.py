"""Scoring only the DCs that changed places every job as scoring them all does."""

import itertools

import jax
import numpy as np
import pytest

from drlalloc.placement.policies.build import build_policy, first_params
from drlalloc.placement.policies.catalogue import PolicySpec
from drlalloc.placement.policies.waste import Waste
from drlalloc.placement.sim import rescoring
from drlalloc.placement.sim.compiled import CompiledPolicy
from tests.placement.cases import simulation, write_csv

SIZES = list(itertools.product([1, 3], [0, 0.3, 1, 2], ["", "a"]))


def busy_cluster(folder, **settings):
    """70 unequal DCs, and more jobs than they can hold."""
    random, jobs = np.random.default_rng(0), 900
    nodes = [(random.integers(3, 9), random.choice([0, 2, 4]), "ab"[at % 2]) for at in range(70)]
    rows = []
    for arrival in range(jobs):
        (cpu, gpu, model), count = SIZES[random.integers(len(SIZES))], 1
        if "span" in settings and gpu == 1:
            count = 2
        rows.append((arrival, random.integers(600), cpu * count, gpu * count, model, count, arrival % 3, 2))
    columns = ["arrival", "duration", "cpu", "gpu", "model", "nodes", "app", "max_per_node"]
    return simulation(
        cluster=write_csv(folder / "nodes.csv", ["cpu", "gpu", "model"], nodes),
        workload=write_csv(folder / "jobs.csv", columns, rows),
        devices="gpu",
        match="model",
        **settings,
    )


def with_random_weights(ready):
    random, params = np.random.default_rng(1), first_params(Waste(), np.zeros(2, np.uint32), ready.example())
    return Waste(), jax.tree.map(
        lambda weight: weight + np.float32(random.normal(0, 0.1, weight.shape)), params
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "settings"),
    [("fgd", {}), ("kubernetes", {"queue": "retry", "span": "nodes", "spread": "app"}), ("waste", {})],
)
def test_rescoring_changes_no_placement(tmp_path, monkeypatch, name, settings):
    ready = busy_cluster(tmp_path, **settings)
    if name == "waste":
        policy, params = with_random_weights(ready)
    else:
        compiled, params = build_policy(PolicySpec(name), ready)
        policy = compiled.policy
    stream = ready.scenario.stream(0)
    episode = ready.prepare(stream, ready.key(0)).episode
    assert isinstance(rescoring.if_faster(policy, ready.cluster_spec, episode), rescoring.Rescoring)

    some = ready.run(CompiledPolicy(policy), params, stream)
    monkeypatch.setattr(rescoring, "if_faster", lambda policy, *_: policy)
    every = ready.run(CompiledPolicy(policy), params, stream)

    assert len(set(every.placed.tolist())) > 30
    assert ((every.placed < 0) | (every.starts > stream.arrival)).any()
    for field in ("placed", "starts", "machines"):
        np.testing.assert_array_equal(getattr(some, field), getattr(every, field))
