"""The sentences that open the report, and what its metrics mean."""

from collections.abc import Iterator

import pandas as pd

from drlalloc.report import statistics
from drlalloc.report.comparison import against_untrained, is_control
from drlalloc.report.results import select
from drlalloc.studies.edge.claims import points_of
from drlalloc.studies.edge.settings import LEARNED, STRATEGIES

GLOSSARY = {
    "log_rmse": "The root mean squared error of ln(cost) on held-out cells; 0.1 is an error of about 10%.",
    "top5_recall": "The share of the five held-out nodes predicted best for a task that are among its best five.",
    "regret": "The cost on the held-out node predicted best over that on the truly best one, minus 1.",
    "training_log_rmse": "The root mean squared error of ln(cost) on the cells trained on, which flatters.",
    "utility": "A task's best solo time in the cluster over the time it took, and 0 for a rejection; 1 is ideal.",
    "utility_p5": "The utility that 95% of the arrivals reach.",
    "peak_load": "The mean share of busy slots on the busiest node.",
    "jain": "Jain's index of the nodes' mean occupancies: 1 if they are even, 1/nodes if one does everything.",
    "rejected": "The share of arrivals that got no slot.",
}
# No real scheduler knows the true times.
_RULES = tuple(name for name in STRATEGIES if name not in (*LEARNED, "true-greedy"))


def find_findings(runs: pd.DataFrame) -> Iterator[str]:
    for workload, rows in runs.groupby("workload", sort=False):
        for hold_out, subject in (("cells", "Unmeasured pairs"), ("tasks", "New tasks")):
            if points := points_of(rows, hold_out):
                point = list(points)[-1]
                yield _best_predictor(points[point], f"{subject} of {workload}, at {point},")
        if points := points_of(rows, None):
            point = list(points)[-1]
            yield _best_strategy(points[point], f"On {workload} at {point},")
            controls = {
                name: against_untrained({point: points[point]}, name, "utility", True) for name in LEARNED
            }
            gains = [f"for {name}, {control.text}" for name, control in controls.items() if control]
            if gains:
                yield f"Against the untrained network: {'; '.join(gains)}."


def _means(runs: pd.DataFrame, metric: str) -> pd.Series:
    return select(runs, metric=metric).groupby("policy", sort=False)["value"].mean()


def _best_predictor(runs: pd.DataFrame, subject: str) -> str:
    best, *others = _means(runs, "log_rmse").sort_values(kind="stable").index
    error = statistics.mean(runs, best, "log_rmse").text(".3g")
    if not others:
        return f"{subject} are predicted by {best} with a log_rmse of {error}."
    lead = statistics.change(runs, best, others[0], "log_rmse").text("+.1%")
    return f"{subject} are predicted best by {best}: its log_rmse is {error}, which is {lead} against {others[0]}."


def _best_strategy(runs: pd.DataFrame, where: str) -> str:
    ranked = list(_means(runs, "utility").sort_values(ascending=False, kind="stable").index)
    best, *others = [name for name in ranked if name != "true-greedy" and not is_control(name)] or ranked
    text = f"{where} {best} has {'the highest' if others else 'a'} mean utility"
    text += f"{' of any real scheduler' * ('true-greedy' in ranked and bool(others))}: "
    text += statistics.mean(runs, best, "utility").text(".3g")
    if others:
        rival = next((name for name in others if name in _RULES), others[0])
        text += f", which is {statistics.change(runs, best, rival, 'utility').text('+.1%')} against {rival}"
        text += ", the best fixed rule" * (rival in _RULES and best not in _RULES)
    return text + "."
