"""The tables of the placement report."""

from collections.abc import Sequence

import pandas as pd

from drlalloc.report.claims import interval_text
from drlalloc.report.results import select
from drlalloc.report.statistics import Estimate, summarise
from drlalloc.studies.placement.report.figures import label
from drlalloc.studies.placement.report.series import MARKED_DCS, Series

_CONVERGED_SHARE = 0.95  # of the whole rise in validation reward
_QUESTIONS = {"load": "highest load", "scale": "highest scale", "dcs": "fewest DCs"}


def metric_table(series: Sequence[Series], metric: str, form: str, paired: bool = False) -> pd.DataFrame:
    """A row per scenario and policy, and a column per point."""
    estimate = ["diff", "diff_low", "diff_high"] if paired else ["mean", "ci_low", "ci_high"]
    rows = []
    for one in series:
        shown = MARKED_DCS if one.points == list(range(MARKED_DCS[0], MARKED_DCS[-1] + 1)) else one.points
        for policy, own in one.metric(metric).sort_values(one.x, kind="stable").groupby("policy", sort=False):
            own = own[own[one.x].isin(shown)]
            cells = {
                one.name(x): Estimate(*rest).text(form) for x, *rest in own[[one.x, *estimate]].to_numpy()
            }
            rows.append({"scenario": one.title, "policy": label(policy), **cells})
    return pd.DataFrame(rows)


def planner_table(series: Sequence[Series]) -> pd.DataFrame:
    """The hardest tested point up to which the top of the blocking interval stays under the target."""
    rows = []
    for one in series:
        target = one.settings.target_blocking
        for policy, own in one.metric("blocking").groupby("policy", sort=False):
            easiest_first = own.sort_values(one.x, ascending=one.x != "dcs")
            top = easiest_first["ci_high"].fillna(easiest_first["mean"])
            meets = (top < target) | (top == 0)
            # Dividing one total among more DCs makes nothing easier, so there each count stands alone.
            if not (one.x == "dcs" and one.settings.total_capacity):
                meets = meets.cummin()
            row: dict[str, object] = {
                "scenario": one.title,
                "policy": label(policy),
                "question": _QUESTIONS[one.x],
            }
            row |= {"target": f"{100 * target:g}%", "answer": None, "blocking there": ""}
            if not meets.any():
                rows.append(row | {"remark": "no tested point meets the target"})
                continue
            best = easiest_first[meets].iloc[-1]
            there = interval_text(best["mean"], best["ci_low"], best["ci_high"], ".2%")
            remark = "the hardest tested point: widen the sweep" * bool(meets.iloc[-1])
            rows.append(row | {"answer": best[one.x], "blocking there": there, "remark": remark})
    return pd.DataFrame(rows)


def training_times(curves: pd.DataFrame) -> pd.DataFrame:
    """A row per training run. The median iteration leaves out compilation and validation."""
    keys = ["workload", "reading", "policy", "train_seed"]
    rows = []
    for values, curve in curves.groupby(keys, sort=False):
        checks = curve.dropna(subset="validation_reward")
        if len(checks):
            reward = checks["validation_reward"]
            first, last = reward.iloc[0], reward.iloc[-1]
            goal = min(last, first + _CONVERGED_SHARE * (last - first))
            converged = checks["iteration"][reward >= goal].iloc[0]
            seconds = curve["seconds"].median()
            rows.append((*values, len(curve), seconds, converged, converged * seconds))
    measures = ["iterations", "seconds an iteration", "iterations to converge", "seconds to converge"]
    return pd.DataFrame(rows, columns=[*keys, *measures])


def training_table(times: pd.DataFrame) -> pd.DataFrame:
    groups = times.groupby(["workload", "reading", "policy"], sort=False)
    return (
        groups.mean().assign(train_seed=groups.size()).rename(columns={"train_seed": "seeds"}).reset_index()
    )


def decision_table(timings: pd.DataFrame) -> pd.DataFrame:
    summary = summarise(timings)
    rows = []
    for (workload, policy), own in summary.groupby(["workload", "policy"], sort=False):
        row = {"workload": workload, "policy": label(policy)}
        for metric, heading in (("single", "one at a time (µs)"), ("batched", "batched (µs)")):
            row[heading] = interval_text(*select(own, metric=metric).iloc[0][["mean", "ci_low", "ci_high"]])
        rows.append(row)
    return pd.DataFrame(rows)
