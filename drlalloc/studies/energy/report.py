"""The report of the energy study: a section for each part, convergence, and the paper's claims."""

import re
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from drlalloc.report.figures import Palette
from drlalloc.report.page import Report, Section
from drlalloc.report.results import Results, select
from drlalloc.report.statistics import summarise
from drlalloc.studies.energy.claims import paper_claims
from drlalloc.studies.energy.comparison import against, estimate_text, with_timings
from drlalloc.studies.energy.figures import AXES, convergence, metric_panels, workload_label

INTRODUCTION = (
    "After DRL-Cloud (Cheng, Li and Nazarian 2018), of which only the slides were available. They give the "
    "form of the model and the algorithm; the power curve, prices, job generator and networks are ours. "
    "ferpts-style is our stand-in for FERPTS.\n\n"
    "Brackets and error bars are 95% intervals over runs and, where there are several, training seeds. "
    "Every policy sees the same jobs. Saving is in cost per accepted task, against round robin."
)
WORKLOAD_TEXT = {
    "synthetic": "Synthetic jobs",
    "google": "Synthetic DAGs with CPU and memory demands from the Google 2011 trace",
}
COLUMNS = {
    "cost": ("cost (cents)", ",.0f"),
    "cost_per_task": ("per accepted task", ".3f"),
    "saving": ("saving", ".1%"),
    "rejected": ("rejected", ".2%"),
    "cpu_seconds": ("CPU seconds", ".3g"),
}


def build_report(results: Results, policies: Sequence[str]) -> Report:
    runs, curves, palette = with_timings(results), results.tables.get("curves"), Palette(policies)
    sections = [_part(str(name), rows, palette) for name, rows in runs.groupby("part", sort=False)]
    if curves is not None:
        text = "The policy without exploration on fixed validation jobs, with a line for each training seed."
        sections.append(Section("Convergence", text, figures={"convergence": convergence(curves)}))
    violations = select(runs, metric="violations")["value"]
    audit = (
        f"An independent checker found {violations.sum():,.0f} broken rules (precedence, capacity, deadline, "
        f"arrival, VM type, partly placed job) in {len(violations):,} schedules."
    )
    title = "Energy-aware scheduling of DAG jobs"
    return Report(title, f"{INTRODUCTION}\n\n{audit}", sections, paper_claims(runs, curves))


def _part(name: str, runs: pd.DataFrame, palette: Palette) -> Section:
    summary = summarise(runs)
    workload, farms, days = runs.iloc[0][["workload", "farms", "days"]]
    text = f"{WORKLOAD_TEXT.get(workload, f'The jobs of {workload}')}, on {farms:.0f} farms."
    if pd.notna(days):
        text += f" Jobs arrive over {24 * days:.0f} hours."
    stem = re.sub(r"[^\w-]", "_", name) or "results"
    drawn = _figures(summary, workload_label(workload), palette)
    figures = {f"{stem}{suffix}": figure for suffix, figure in drawn.items()}
    savings = against(runs, "round-robin", "cost_per_task", "1 - own / other").assign(metric="saving")
    table = _table(pd.concat([summary, savings]) if len(savings) else summary)
    return Section(f"Part {name}" if name else "Results", text, figures, {stem: table})


def _figures(summary: pd.DataFrame, workload: str, palette: Palette) -> dict[str, Figure]:
    """Along each axis that varies, with the other at its largest value."""
    figures = {}
    for x, fixed in (("servers", "tasks"), ("tasks", "servers")):
        if summary[x].nunique() > 1:
            value = summary[fixed].max()
            title = f"{workload}, {value:,.0f} {fixed}"
            figures[f"-by-{x}"] = metric_panels(select(summary, **{fixed: value}), x, title, palette)
    size = ", ".join(f"{summary[axis].iloc[0]:,.0f} {axis}" for axis in AXES)
    return figures or {"": metric_panels(summary, None, f"{workload}, {size}", palette)}


def _table(summary: pd.DataFrame) -> pd.DataFrame:
    records = []
    for (servers, tasks, policy), rows in summary.groupby([*AXES, "policy"], sort=False):
        record = {"servers": int(servers), "tasks": int(tasks), "policy": policy, "runs": rows["runs"].max()}
        estimates = rows.set_index("metric").reindex(list(COLUMNS))
        for metric, (heading, form) in COLUMNS.items():
            record[heading] = estimate_text(estimates.loc[metric], form)
        records.append(record)
    return pd.DataFrame(records)
