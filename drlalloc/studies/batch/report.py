"""The study's report: a section for each part that a result folder holds."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from drlalloc.report.claims import interval_text
from drlalloc.report.figures import Palette
from drlalloc.report.page import Report, Section
from drlalloc.report.results import Results, select
from drlalloc.studies.batch import figures
from drlalloc.studies.batch.claims import judge_claims
from drlalloc.studies.batch.comparisons import change
from drlalloc.studies.batch.scheduling_plan import FAMILIES

INTRODUCTION = (
    "Zhang et al. (2024) test GAACO, a genetic ant colony that assigns tasks to virtual machines (VMs). They "
    "also describe, without testing them, DeepRM (Mao et al. 2016) and TVW-RL (Mondal et al. 2021). Most "
    "constants are ours, so absolute figures cannot be compared with the papers'.\n\n"
    "Brackets and error bars are 95% intervals over runs and training seeds. Policies meet the same runs, "
    "so a change against another policy is far more exact than either mean."
)
TITLES = {"gaaco": "Tasks to VMs", "deeprm": "Jobs on one pool", "tvw": "Time-varying workloads"}
TEXTS = {
    "gaaco": (
        "Time is the makespan. MultiQoS weighs time, cost and risk by 0.5, 0.3 and 0.2, each relative to "
        "round robin. Imbalance is the standard deviation of the VMs' busy times over their mean. For all, "
        "lower is better."
    ),
    "deeprm": (
        "Slowdown is a job's time from arrival to finish over its duration. A step is withheld if it passes "
        "while a visible job could start. sjf-hold is ours: it keeps long jobs back until arrivals end."
    ),
    "tvw": (
        "The return is minus the sum of an episode's four penalties. Utilisation counts active machines "
        "only, so a policy can raise it by making workloads wait. Overshoot is the share of demand that is "
        "beyond capacity. tvw-rl-ku0 was trained with an under-use exponent of 0, and is scored like the "
        "rest."
    ),
}
METRICS = {
    "gaaco": {"time": "Time, s", "cost": "Cost", "multiqos": "MultiQoS", "imbalance": "Load imbalance"},
    "deeprm": {
        "slowdown": "Mean slowdown",
        "slowdown:long": "Mean slowdown of long jobs",
        "withheld": "Steps withheld, %",
    },
    "tvw": {
        "return": "Return",
        "utilisation": "Utilisation of active machines, %",
        "wait": "Mean wait, steps",
    },
}
# For a learned policy: the metric that it is trained on, 1 if lower is better, and the customary rival.
GOALS = {"deeprm": ("slowdown", 1, "packer"), "tvw": ("return", -1, "best-fit")}


def build_report(results: Results, policies: Iterable[str]) -> Report:
    palette = Palette(policies)
    sections, claims = [], []
    for name, settings in results.settings.items():
        part = results.part(name)
        stem = re.sub(r"\W", "-", name) or settings["problem"]
        build = _assignment if settings["problem"] == "gaaco" else _scheduling
        sections.append(build(part, settings, stem, palette))
        claims += judge_claims(part.runs, settings)
    if "curves" in results.tables:
        text = (
            "A line per training seed, without exploration, on validation episodes; lower is better. The "
            "weights that validated best are kept. Each panel is scored by the penalties it was trained with."
        )
        drawn = {"training": figures.training_curves(results.tables["curves"], palette)}
        sections.append(Section("Training", text, drawn))
    return Report("Batch scheduling (GAACO, DeepRM and TVW-RL)", INTRODUCTION, sections, claims)


def _assignment(part: Results, settings: Mapping[str, Any], stem: str, palette: Palette) -> Section:
    objective, sizes, ran = settings["objective"], part.runs["tasks"].unique(), set(part.runs["policy"])
    title = f"{part.runs['workload'].iloc[0]}{f', {sizes[0]:g} tasks' if len(sizes) == 1 else ''}"
    has_gaps = "exact" in ran and len(ran) > 1
    drawn = {}
    # Beside the exact solution, bars would all look alike.
    if len(sizes) > 1 or not has_gaps:
        drawn[stem] = figures.metric_panels(part.summary, "tasks", METRICS["gaaco"], title, palette)
    tables = {stem: _means(part.summary, "tasks", METRICS["gaaco"])}
    if "aco" in ran and ran - {"aco", "round-robin"} and len(sizes) > 1:
        labels = {metric: f"{metric}, % above ACO" for metric in METRICS["gaaco"]}
        changes = _changes_from_aco(part.runs)
        drawn[f"{stem}-against-aco"] = figures.metric_panels(changes, "tasks", labels, title, palette)
    if has_gaps:
        times = select(part.runs, metric="time").pivot(
            index=["tasks", "run"], columns="policy", values="value"
        )
        others = [policy for policy in part.runs["policy"].unique() if policy != "exact"]
        gaps = times[others].div(times["exact"], axis=0) - 1
        drawn[f"{stem}-against-exact"] = figures.gaps_to_exact(gaps, title, palette)
        tables[f"{stem}-against-exact"] = pd.DataFrame(
            {
                "policy": policy,
                "time above the shortest": change(part.runs, policy, "exact", "time").text("+.2%"),
                "in the worst run": f"{gaps[policy].max():+.2%}",
            }
            for policy in others
        )
    if len(part.tables.get("placements", ())):
        first = select(part.runs, tasks=sizes[0], run=0, metric=objective)
        best = first.loc[first["value"].idxmin(), "policy"]
        placements = select(part.tables["placements"], tasks=sizes[0], policy=best)
        drawn[f"{stem}-assignment"] = figures.assignment(
            placements, f"{best}, best in the first run", palette
        )
    return Section(f"{TITLES['gaaco']}, minimising {objective}", TEXTS["gaaco"], drawn, tables)


def _scheduling(part: Results, settings: Mapping[str, Any], stem: str, palette: Palette) -> Section:
    problem, loads = settings["problem"], part.runs["load"].unique()
    title = f"synthetic{f', load {loads[0]:g}%' if len(loads) == 1 else ''}"
    drawn = {stem: figures.metric_panels(part.summary, "load", METRICS[problem], title, palette)}
    tables = {
        f"{stem}-against-heuristics": _against_heuristics(part, problem),
        stem: _means(part.summary, "load", part.summary["metric"].unique()),
    }
    return Section(TITLES[problem], TEXTS[problem], drawn, {k: v for k, v in tables.items() if len(v)})


def _means(summary: pd.DataFrame, x: str, metrics: Iterable[str]) -> pd.DataFrame:
    texts = [
        interval_text(mean, low, high, ",.0f" if abs(mean) >= 1000 else ".3g")
        for mean, low, high in summary[["mean", "ci_low", "ci_high"]].to_numpy()
    ]
    cells = summary.assign(text=texts).sort_values(x, kind="stable")
    table = cells.pivot_table("text", [x, "policy"], "metric", aggfunc="first", sort=False)
    return table[list(metrics)].reset_index()


def _changes_from_aco(runs: pd.DataFrame) -> pd.DataFrame:
    """In percent, shaped like a summary. Round robin is left out, as it would flatten the rest."""
    rows = [
        (policy, tasks, metric, *(100 * value for value in change(of_size, policy, "aco", metric)))
        for tasks, of_size in runs.groupby("tasks")
        for policy in runs["policy"].unique()
        for metric in METRICS["gaaco"]
        if policy not in ("aco", "round-robin")
    ]
    return pd.DataFrame(rows, columns=["policy", "tasks", "metric", "mean", "ci_low", "ci_high"])


def _against_heuristics(part: Results, problem: str) -> pd.DataFrame:
    metric, sign, rival = GOALS[problem]
    rows = []
    for load, runs in part.runs.groupby("load"):
        scores = sign * select(part.summary, load=load, metric=metric).set_index("policy")["mean"]
        is_heuristic = scores.index.isin(FAMILIES[problem].heuristics)
        for policy in scores.index[~is_heuristic] if is_heuristic.any() else ():
            best = scores[is_heuristic].idxmin()
            row = {"load": load, "policy": policy, "best heuristic": best}
            row[f"{metric} against it"] = change(runs, policy, best, metric).text("+.1%")
            if rival in scores:
                row[f"against {rival}"] = change(runs, policy, rival, metric).text("+.1%")
            rows.append(row)
    return pd.DataFrame(rows)
