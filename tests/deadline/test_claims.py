import numpy as np
import pandas as pd
import pytest

from drlalloc.report.claims import NOT_REPRODUCED, REPRODUCED
from drlalloc.studies.deadline.claims import judge_claims
from drlalloc.studies.deadline.comparisons import dominance_text, ratio


def runs(gap=32, cluster="default", **policies):
    labels = {
        "train_seed": np.nan,
        "workload": "uniform",
        "source": "synthetic",
        "gap": gap,
        "cluster": cluster,
    }
    return pd.DataFrame(
        {
            "policy": name.replace("lsfc", "rl-lsfc"),
            **labels,
            "run": run,
            "metric": metric,
            "value": float(value),
        }
        for name, episodes in policies.items()
        for run, episode in enumerate(episodes)
        for metric, value in zip(("tmdl", "ajer"), episode, strict=True)
    )


MAF = [(100, 98), (200, 97), (300, 99)]
STRONG = [(10, 90), (21, 89), (30, 91)]


def test_a_tie_is_no_win():
    assert dominance_text(runs(maf=MAF, lsfc=[(99, 97), (200, 96), (300, 99)]), "rl-lsfc", "maf") == "1/1/1"


def test_a_ratios_interval_comes_from_paired_episodes():
    # The residuals from 0.1 × MAF are 2, −2 and 0: a standard error of 2/√3, and t is 4.303.
    estimate = ratio(runs(maf=MAF, lsfc=[(12, 90), (18, 90), (30, 90)]), "rl-lsfc", "maf", "tmdl")
    half = 4.303 * 2 / 3**0.5 / 200
    assert estimate == pytest.approx((0.1, 0.1 - half, 0.1 + half), rel=1e-3)


def test_verdicts_need_the_whole_interval_in_every_scenario():
    assert [claim.verdict for claim in judge_claims(runs(maf=MAF, lsfc=STRONG))] == [REPRODUCED] * 3
    # The means would pass: a sixth of the misses, and an AJER 3% lower.
    noisy = runs(gap=36, maf=MAF, lsfc=[(90, 99), (5, 96), (5, 90)])
    claims = judge_claims(pd.concat([runs(maf=MAF, lsfc=STRONG), noisy]))
    assert [claim.verdict for claim in claims] == [NOT_REPRODUCED] * 3
    assert claims[0].detail.startswith("holds at uniform b=32;")


def test_the_papers_claims_are_not_judged_on_a_users_clusters():
    assert judge_claims(runs(cluster="mine.csv", maf=MAF, lsfc=STRONG)) == []
