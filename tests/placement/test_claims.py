"""Made-up results, and the verdicts and answers that they must give."""

import numpy as np
import pandas as pd
import pytest

from drlalloc.report.claims import NOT_REPRODUCED, REPRODUCED, RULED_OUT
from drlalloc.report.results import Results
from drlalloc.report.statistics import summarise
from drlalloc.studies.placement.policies.catalogue import PAPER_POLICIES
from drlalloc.studies.placement.report.claims import judge
from drlalloc.studies.placement.report.series import series_of
from drlalloc.studies.placement.report.tables import planner_table, training_times

RIVAL = {"blocking": 0.3, "mu": 0.3, "mrbi": 0.2, "reward": 10}
STAR = {"blocking": 0.05, "mu": 0.5, "mrbi": 0.9, "reward": 12}


def made_up(value, x="load", points=(100, 200), bound=0.0, noise=0.001, **settings):
    """`value(policy, point)` gives the metrics."""
    random = np.random.default_rng(0)
    keys = {"workload": "ec2", "dcs": 15, "load": 100, "scale": np.nan}
    runs = pd.DataFrame(
        {
            "policy": policy,
            "train_seed": np.nan,
            **keys,
            x: point,
            "run": run,
            "metric": metric,
            "value": mean,
        }
        for policy in PAPER_POLICIES
        for point in points
        for metric, mean in value(policy, point).items()
        for run in range(10)
    )
    runs["value"] += random.normal(0, noise, len(runs))
    bounds = pd.DataFrame([keys | {x: point, "blocking": bound} for point in points])
    return list(series_of(Results({"settings": {"": settings}}, runs, summarise(runs), {"bound": bounds})))


def verdicts(series, times=None, timings=None):
    return {claim.number: claim for claim in judge(series[0], times, timings)}


def test_a_clear_win_reproduces_every_claim():
    found = verdicts(made_up(lambda policy, load: STAR if policy == "nesrl" else RIVAL))
    assert {number: claim.verdict for number, claim in found.items()} == dict.fromkeys(
        ["1", "3a", "3b", "4a", "4b", "4c", "5a", "5b", "5c"], REPRODUCED
    )


def test_one_lost_point_is_not_reproduced_and_the_rest_are_named():
    found = verdicts(made_up(lambda policy, load: STAR if (policy, load) == ("nesrl", 100) else RIVAL))
    assert {(claim.verdict, claim.detail) for claim in found.values()} == {
        (NOT_REPRODUCED, "holds at load 100; fails at load 200")
    }


def test_a_lead_inside_the_noise_is_no_win():
    found = verdicts(
        made_up(lambda policy, load: RIVAL | {"reward": 10 + 0.1 * (policy == "nesrl")}, noise=1)
    )
    assert found["1"].verdict == NOT_REPRODUCED


def test_bounds_rule_claims_out():
    found = verdicts(made_up(lambda policy, load: RIVAL | {"mrbi": 0.5}, bound=0.25))
    assert [number for number, claim in found.items() if claim.verdict == RULED_OUT] == ["4c", "5b", "5c"]


@pytest.mark.parametrize(("slope", "verdict"), [(-0.002, REPRODUCED), (0.002, NOT_REPRODUCED)])
def test_claims_on_the_number_of_dcs(slope, verdict):
    def value(policy, dcs):
        return {"blocking": 0.11 + slope * dcs if policy == "nesrl" else 0.12}

    found = verdicts(made_up(value, "dcs", (11, 18, 21, 26)))
    assert [found[number].verdict for number in ("6a", "6b", "7")] == [verdict] * 3


@pytest.mark.parametrize(("slower", "faster", "verdict"), [(2, 0.1, REPRODUCED), (1, 1, NOT_REPRODUCED)])
def test_claims_on_time(slower, faster, verdict):
    keys = {"workload": "ec2", "reading": "default"}
    curves = pd.DataFrame(
        keys
        | {
            "policy": policy,
            "train_seed": seed,
            "iteration": at,
            "validation_reward": min(at, 5),
            "seconds": s,
        }
        for policy, s in (("nesrl", slower), ("a2c", 1))
        for seed in range(3)
        for at in range(1, 11)
    )
    timings = pd.DataFrame(
        {"policy": policy, "run": run, "metric": "single", "value": micros}
        for policy, micros in (("nesrl", faster), ("a2c", 1))
        for run in range(3)
    )
    times = training_times(curves)
    found = verdicts(made_up(lambda policy, load: RIVAL), times, timings)
    assert set(times["iterations to converge"]) == {5}
    assert (found["2a"].verdict, found["2b"].verdict) == (verdict, verdict)


def test_the_planner_judges_the_top_of_the_interval():
    limits = {"nesrl": 30, "a2c": 0}

    def value(policy, load):
        return {"blocking": 0.0999 if policy == "rra" else 0.05 if load <= limits.get(policy, 20) else 0.2}

    series = made_up(value, points=(10, 20, 30), noise=0.002, target_blocking=0.1)
    answers = planner_table(series).set_index("policy")
    assert answers["answer"][["nesrl", "tetris"]].tolist() == [30, 20]
    assert answers["answer"][["a2c", "rra"]].isna().all()
    assert "widen" in answers["remark"]["nesrl"]


def test_the_planner_finds_the_fewest_dcs():
    series = made_up(lambda policy, dcs: {"blocking": 0.005 if dcs >= 4 else 0.1}, "dcs", (3, 4, 5))
    assert set(planner_table(series)["answer"]) == {4}
