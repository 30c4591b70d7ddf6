import pandas as pd
import pytest

from drlalloc.report.results import Results
from drlalloc.studies.edge.claims import find_claims


def verdicts(metric, values, **keys):
    rows = [
        {"policy": policy, "workload": "w", **keys, "run": run, "metric": metric, "value": value}
        for policy, runs in values.items()
        for run, value in enumerate(runs)
    ]
    return {claim.number: claim.verdict for claim in find_claims(Results({}, pd.DataFrame(rows), None, {}))}


@pytest.mark.parametrize(
    ("ncf", "verdict"),
    [
        ([0.5, 1.51, 2.49], "reproduced"),
        ([1.5, 2.5, 3.5], "not reproduced"),
        ([0.1, 2.2, 2.9], "not reproduced"),
    ],
)
def test_a_claim_needs_the_paired_interval_on_its_side(ncf, verdict):
    values = {"ncf": ncf, "biases": [1, 2, 3]}
    assert verdicts("log_rmse", values, hold_out="tasks", observed=0.5) == {"4": verdict}


def test_every_policy_of_a_claim_must_win():
    values = {"greedy": [0.5, 0.6], "uniform": [0.7, 0.8], "two-choices": [0.7, 0.8], "weighted": [0.7, 0.8]}
    assert verdicts("jain", values, load=48) == {"7": "reproduced"}
    assert verdicts("jain", values | {"weighted": [0.4, 0.5]}, load=48) == {"7": "not reproduced"}


def test_one_run_gives_no_verdict():
    assert verdicts("peak_load", {"two-choices": [0.1], "uniform": [0.9]}, load=48) == {}
