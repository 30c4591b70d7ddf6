import numpy as np
import pandas as pd
import pytest

from drlalloc.report import statistics
from drlalloc.report.claims import INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED, Evidence, tally
from drlalloc.report.comparison import Comparison, above, against_untrained, at_least, at_most, below, between
from drlalloc.report.statistics import Estimate

WOBBLE = np.array([-1.0, 1, -1, 1, 0])


def table(**values):
    """Each is [runs] or [seeds, runs]."""
    return pd.DataFrame(
        {"policy": policy.replace("_", "-"), "train_seed": seed, "run": run, "metric": "m", "value": value}
        for policy, grid in values.items()
        for (seed, run), value in np.ndenumerate(np.atleast_2d(grid))
    )


@pytest.mark.parametrize(
    ("target", "interval", "evidence"),
    [
        (above(0), (1, 2), Evidence.SUPPORTED),
        (above(0), (-1, 2), Evidence.OPEN),
        (above(0), (0, 0), Evidence.EXCLUDED),
        (above(0), (1, np.inf), Evidence.SUPPORTED),
        (above(0), (np.nan, np.nan), Evidence.OPEN),
        (at_least(0), (0, 0), Evidence.SUPPORTED),
        (below(0), (1, 2), Evidence.EXCLUDED),
        (at_most(2), (1, 2), Evidence.SUPPORTED),
        (between(1.3, 3), (0, 470), Evidence.OPEN),
        (between(1.3, 3), (4, 5), Evidence.EXCLUDED),
    ],
)
def test_an_interval_supports_excludes_or_leaves_open(target, interval, evidence):
    assert target.judge(Estimate(interval[0], *interval)) is evidence


def test_means_and_differences_equal_the_summarys():
    rng = np.random.default_rng(0)
    runs = table(a=rng.normal(size=(3, 8)), b=rng.normal(size=(2, 8)))
    row = statistics.summarise(runs, "b").iloc[0]
    assert statistics.mean(runs, "a", "m") == pytest.approx((row["mean"], row.ci_low, row.ci_high))
    assert statistics.difference(runs, "a", "b", "m") == pytest.approx(
        (row["diff"], row.diff_low, row.diff_high)
    )


def test_a_ratios_limits_are_the_factors_at_which_the_difference_touches_zero():
    rng = np.random.default_rng(1)
    runs = table(a=rng.normal(5, 1, (3, 8)), b=rng.normal(2, 0.5, (3, 8)))
    found = statistics.ratio(runs, "a", "b", "m")
    assert statistics.difference(runs, "a", "b", "m", found.low).low == pytest.approx(0, abs=1e-9)
    assert statistics.difference(runs, "a", "b", "m", found.high).high == pytest.approx(0, abs=1e-9)


def test_a_ratio_is_unbounded_where_the_rival_could_be_zero():
    runs = table(a=9 + WOBBLE, b=[0, 0, 0, 0, 1], zero=np.zeros(5))
    found = statistics.ratio(runs, "a", "b", "m")
    assert found.high == np.inf
    assert statistics.difference(runs, "a", "b", "m", found.low).low == pytest.approx(0, abs=1e-9)
    assert at_least(3).judge(statistics.ratio(runs, "a", "zero", "m")) is Evidence.SUPPORTED


def test_a_change_is_a_share_of_the_rivals_size():
    assert statistics.change(table(a=[-1, -1], b=[-2, -2]), "a", "b", "m") == pytest.approx((0.5, 0.5, 0.5))


def test_a_verdict_lists_the_points_of_each_kind():
    points = {f"load {load}": table(a=gap + WOBBLE, b=np.zeros(5)) for load, gap in enumerate([5, 6, 0, -5])}

    def claim(count):
        outcome = Comparison("m", ["a"], ["b"], above(0)).at(dict(list(points.items())[:count]))
        return outcome.claim("1", "made up", "a beats b", "")

    assert [claim(count).verdict for count in (2, 3, 4)] == [REPRODUCED, INCONCLUSIVE, NOT_REPRODUCED]
    assert claim(4).detail == "holds at load 0, 1; inconclusive at load 2; fails at load 3"
    assert "a minus b at load 3: -5 [" in claim(4).ours
    assert not Comparison("m", ["a"], ["absent"], above(0)).at(points)


@pytest.mark.parametrize(
    ("untrained", "verdict"),
    [
        (np.full(5, 1.025), "reproduced; learning adds nothing"),
        (1.025 + 0.2 * WOBBLE, "reproduced; no gain from learning is shown"),
        (np.full(5, 2.0), "reproduced"),
    ],
)
def test_a_verdict_says_when_learning_adds_nothing(untrained, verdict):
    points = {"here": table(a=np.full(5, 1.023), b=5 + WOBBLE, a_untrained=untrained)}
    control = against_untrained(points, "a", "m", higher_is_better=False)
    claim = Comparison("m", ["a"], ["b"], below(0)).at(points).claim("3", "", "", "", control=control)
    assert claim.full_verdict == verdict
    assert ("untrained" in tally([claim])) == (verdict != REPRODUCED)
