"""The sentences that open the report, and what its metrics mean."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from drlalloc.report.comparison import Comparison, above, against_untrained, below, is_control, points_by
from drlalloc.report.results import select
from drlalloc.report.statistics import change, mean
from drlalloc.studies.batch.scheduling_plan import FAMILIES, NO_UNDERUSE
from drlalloc.studies.batch.settings import BatchSettings

GLOSSARY = {
    "time": "The makespan: how long the busiest VM works.",
    "cost": "The VMs' busy seconds times their prices.",
    "multiqos": "Time, cost and risk of failure, each over round robin's, weighed by 0.5, 0.3 and 0.2.",
    "imbalance": "The standard deviation of the VMs' busy times over their mean.",
    "slowdown": "A job's time from arrival to finish over its duration; slowdown:long counts jobs of 10 steps or more.",
    "withheld": "The share of steps that passed while a visible job could have started.",
    "return": "Minus the sum of an episode's four penalties: contention, under-use, overshoot and waiting.",
    "utilisation": "The share of active machines' capacity in use. A policy can raise it by making workloads wait.",
    "active machines": "The mean number of machines that run something; the column machines.",
    "overshoot": "The share of demand that is beyond a machine's capacity.",
    "mean wait": "The steps from a workload's arrival to its start; the column wait.",
}


class Goal(NamedTuple):
    """What a problem's learned policies are trained on."""

    metric: str
    higher_is_better: bool
    customary_rival: str


GOALS = {"deeprm": Goal("slowdown", False, "packer"), "tvw": Goal("return", True, "best-fit")}


def best_heuristic(runs: pd.DataFrame, problem: str) -> str | None:
    ranked = _ranked(runs, GOALS[problem].metric, GOALS[problem].higher_is_better)
    return next((name for name in ranked if name in FAMILIES[problem].heuristics), None)


def find_findings(runs: pd.DataFrame, settings: BatchSettings) -> Iterator[str]:
    if settings.problem == "gaaco":
        yield _best_assignment(runs, settings.objective)
        return
    goal, rival = GOALS[settings.problem], best_heuristic(runs, settings.problem)
    points = points_by(runs, "load", "load {:g}%")
    left_out = (*FAMILIES[settings.problem].heuristics, NO_UNDERUSE)
    ranked = _ranked(runs, goal.metric, goal.higher_is_better)
    judged = [name for name in ranked if name not in left_out and not is_control(name)]
    target = above(0) if goal.higher_is_better else below(0)
    outcome = Comparison(goal.metric, judged[:1], [rival], target, "change").at(points) if rival else None
    if not outcome:
        for best in ranked[:1]:
            yield f"The best {goal.metric} is that of {best}: {mean(runs, best, goal.metric).text('.4g')}."
        return
    ends = sorted(outcome.cases, key=lambda case: target.margin(case.estimate.mean))
    gaps = dict.fromkeys(f"{case.estimate.text('+.1%')} at {case.point}" for case in (ends[0], ends[-1]))
    amount = "between " * (len(gaps) > 1) + " and ".join(gaps)
    text = f"Against {rival}, the best heuristic here, {judged[0]} changes {goal.metric} by {amount}."
    control = against_untrained(points, judged[0], goal.metric, goal.higher_is_better)
    yield text + (f" Against its untrained network, {control.text}." if control else "")


def _ranked(runs: pd.DataFrame, metric: str, higher_is_better: bool) -> list[str]:
    means = select(runs, metric=metric).groupby("policy", sort=False)["value"].mean().dropna()
    return list(means.sort_values(ascending=not higher_is_better, kind="stable").index)


def _best_assignment(runs: pd.DataFrame, objective: str) -> str:
    ranked = _ranked(runs, objective, False)
    best = "exact" if "exact" in ranked and objective == "time" else ranked[0]
    text = f"Assigning tasks to VMs, {best} has the lowest {objective}: {mean(runs, best, objective).text('.3g')}"
    others = [name for name in ranked if name != best][:3]
    behind = ", ".join(f"{name} {change(runs, name, best, objective).text('+.1%')}" for name in others)
    return f"{text}. Against it: {behind}." if others else f"{text}."
