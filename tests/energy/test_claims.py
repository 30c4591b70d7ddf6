import numpy as np
import pandas as pd
import pytest

from drlalloc.studies.energy.claims import paper_claims

METRICS = ("cost_per_task", "cpu_seconds", "rejected")


def runs_of(servers, tasks, values):
    """Three nearly equal runs of each policy, given as (cost per task, CPU seconds, rejected)."""
    keys = {"train_seed": np.nan, "workload": "synthetic", "servers": servers, "tasks": tasks, "days": 1}
    return pd.DataFrame(
        keys
        | {
            "policy": policy,
            "run": run,
            "metric": metric,
            "value": value * (1 + 0.01 * run * (policy == "dqn")),
        }
        for policy, row in values.items()
        for metric, value in zip(METRICS, row, strict=True)
        for run in range(3)
    )


def reproduced(runs, curves=None):
    return {claim.number: claim.verdict == "reproduced" for claim in paper_claims(runs, curves)}


@pytest.mark.parametrize(
    ("ferpts", "round_robin", "expected"),
    [
        ((3.2, 100, 0), (2.2, 2.2, 0.04), True),
        ((2.9, 90, 0), (1.9, 1.9, 0.02), False),
        # The means pass, but the intervals do not.
        ((3.04, 93.5, 0), (2.03, 2.03, 0.0305), False),
    ],
)
def test_verdicts_follow_the_intervals(ferpts, round_robin, expected):
    small = runs_of(100, 3000, {"dqn": (1, 1, 0.01), "ferpts-style": ferpts})
    large = runs_of(500, 50_000, {"dqn": (1, 1, 0.01), "round-robin": round_robin})
    assert reproduced(pd.concat([small, large])) == dict.fromkeys("12345", expected)


def test_other_sizes_say_nothing_about_the_papers_claims():
    assert reproduced(runs_of(20, 600, {"dqn": (1, 1, 0), "round-robin": (9, 9, 0.5)})) == {}


@pytest.mark.parametrize(("last_spike", "expected"), [(8, True), (15, False)])
def test_convergence_counts_from_the_last_excursion(last_spike, expected):
    episodes = np.arange(1, 21)
    keys = {"workload": "synthetic", "servers": 20, "tasks": 600, "train_seed": 0, "iteration": episodes}
    curves = pd.DataFrame(keys | {"validation_cost_per_task": 1 + 0.2 * (episodes == last_spike)})
    assert reproduced(runs_of(20, 600, {"dqn": (1, 1, 0)}), curves) == {"6": expected}
