"""What Ko et al. argue, as paired comparisons. The paper has no experiments, so it gives no figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from drlalloc.report.claims import Claim, interval_text
from drlalloc.report.results import Results, select
from drlalloc.report.statistics import paired

EARLY_PLACEMENTS = 100_000
# Training starts on empty clusters, whose free fast nodes would flatter the guided agent.
FILLING_ITERATIONS = 10
_LOWER_IS_BETTER = ("log_rmse", "peak_load")
_STATISTICAL = ("uniform", "two-choices", "weighted")


@dataclass(frozen=True)
class Comparison:
    """Holds where each of `policies` beats each of `rivals` with the 95% interval clear of zero."""

    number: str
    text: str
    metric: str
    policies: Sequence[str]
    rivals: Sequence[str]
    hold_out: str | None = None
    reading: str = ""


COMPARISONS = (
    Comparison(
        "1",
        "Similar tasks predict a task's performance",
        "log_rmse",
        ("jaccard", "pearson", "cosine"),
        ("biases",),
        "cells",
        "better than a term per task and per node",
    ),
    Comparison(
        "2", "Matrix factorisation predicts it", "log_rmse", ("mf",), ("biases",), "cells", "as claim 1"
    ),
    Comparison(
        "3",
        "The neural model improves on matrix factorisation",
        "log_rmse",
        ("ncf",),
        ("mf",),
        "cells",
        "only the neural model reads side information",
    ),
    Comparison("4", "Side information overcomes the cold start", "log_rmse", ("ncf",), ("biases",), "tasks"),
    Comparison(
        "5",
        "Choosing among the predicted candidates improves performance",
        "utility",
        (*_STATISTICAL, "guided-rl"),
        ("random", "least-loaded"),
    ),
    Comparison(
        "6",
        "Two choices lower the maximum load",
        "peak_load",
        ("two-choices",),
        ("uniform",),
        reading="the busiest node's mean occupancy",
    ),
    Comparison(
        "7",
        "Statistical selection uses resources fairly",
        "jain",
        _STATISTICAL,
        ("greedy",),
        reading="more fairly than greedy; it is not compared with random or least-loaded",
    ),
    Comparison(
        "8",
        "Reinforcement learning is effective at maximising performance",
        "utility",
        ("guided-rl",),
        (*_STATISTICAL, "greedy"),
        reading="the algorithm and its inputs are ours",
    ),
)
_EXPLORATION = Comparison(
    "9",
    "Guidance by the candidates makes exploration cheaper",
    "early_utility",
    ("guided-rl",),
    ("unguided-rl",),
    reading=f"mean utility from when the clusters have filled to training placement {EARLY_PLACEMENTS:,}, "
    "paired by seed; the unguided agent also sees the predictions",
)


def find_claims(results: Results) -> list[Claim]:
    """Each claim whose policies were all run."""
    claims = [claim for comparison in COMPARISONS for claim in _judge(comparison, results.runs)]
    curves = results.tables.get("curves")
    if curves is not None:
        counted = (curves["iteration"] > FILLING_ITERATIONS) & (curves["placements"] <= EARLY_PLACEMENTS)
        early = curves[counted].rename(columns={"train_seed": "run"})
        means = (
            early.groupby(["policy", "workload", "load", "run"])["utility"].mean().reset_index(name="value")
        )
        claims += _judge(_EXPLORATION, means.assign(metric=_EXPLORATION.metric))
    return claims


def _judge(comparison: Comparison, runs: pd.DataFrame) -> Iterator[Claim]:
    runs = select(runs, metric=comparison.metric)
    if comparison.hold_out:
        runs = runs[runs.get("hold_out", pd.Series(index=runs.index)) == comparison.hold_out]
    for workload, rows in runs.groupby("workload", sort=False):
        if not {*comparison.policies, *comparison.rivals} <= set(rows["policy"]):
            continue
        gaps = pd.concat(paired(rows, rival).assign(rival=rival) for rival in comparison.rivals)
        gaps = gaps[gaps["policy"].isin(comparison.policies)].reset_index(drop=True)
        # Without an interval, as with a single run, there is nothing to judge by.
        if gaps.empty or gaps["diff_low"].isna().any():
            continue
        margin = -gaps["diff_high"] if comparison.metric in _LOWER_IS_BETTER else gaps["diff_low"]
        points = [
            f"{100 * row.observed:g}% observed" if comparison.hold_out else f"load {row.load:g}"
            for row in gaps.itertuples()
        ]
        weakest = int(margin.idxmin())
        gap = gaps.iloc[weakest]
        interval = interval_text(gap["diff"], gap["diff_low"], gap["diff_high"], "+.3g")
        case = f"{gap['policy']} minus {gap['rival']} at {points[weakest]}"
        ours = f"{comparison.metric} {interval}, {case}" + ", the weakest case" * (len(points) > 1)
        holds = (margin > 0).groupby(pd.Series(points), sort=False).all().to_dict()
        yield Claim(
            comparison.number,
            str(workload),
            comparison.text,
            "no figure",
            ours,
            holds,
            reading=comparison.reading,
        )
