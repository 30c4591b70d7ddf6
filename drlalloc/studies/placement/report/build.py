"""Assembles the placement report from whatever the results hold."""

from collections.abc import Iterator, Sequence

import pandas as pd

from drlalloc.report.claims import Claim, claims_table
from drlalloc.report.figures import Palette
from drlalloc.report.page import Report, Section
from drlalloc.report.results import Results
from drlalloc.studies.placement.report import figures, tables
from drlalloc.studies.placement.report.claims import judge
from drlalloc.studies.placement.report.series import Series, series_of
from drlalloc.studies.placement.training.task import reading

_METHOD = (
    "Every policy sees the same job streams. Brackets and error bars are 95% Student t intervals over the "
    "runs, widened by the spread between training seeds where there are several. A replay is a single run "
    "and has none."
)
_VERDICTS = (
    "A claim of Wei et al. (2023) is reproduced if the paired intervals support it at every point, and ruled "
    "out if a bound shows that no policy could meet it at some point. Ours quotes the point least favourable "
    "to the claim. The paper leaves much open, so each verdict names the reading that it rests on."
)
_SOURCES = {
    "ec2": "ec2 jobs are synthetic, drawn from the paper's nine EC2 instance types.",
    "google": "google jobs are real tasks of the Google 2011 cluster trace (CC BY 4.0), given Poisson arrivals.",
    "google-synthetic": "google-synthetic is a synthetic stand-in, and is not the Google trace.",
}
_BOUND = (
    "The dashed line, where drawn, is the least that any policy blind to durations blocks in steady state."
)


def build_report(results: Results) -> Report:
    series = list(series_of(results))
    palette = figures.palette_for(list(results.summary["policy"].unique()))
    curves = results.tables.get("curves", pd.DataFrame())
    times = tables.training_times(curves) if "validation_reward" in curves else None
    claims = [
        claim
        for one in series
        if one.settings.claims
        for claim in judge(one, times, results.part(one.part).tables.get("timings"))
    ]
    sections = [
        *_readings(claims, series),
        *([] if claims else [_planner(results)]),
        *_blocking(series, palette),
        *_balance([one for one in series if one.x != "dcs"] or series, palette),
        *_learning(curves, times, results.tables.get("timings"), palette),
    ]
    sources = " ".join(text for name, text in _SOURCES.items() if name in {one.workload for one in series})
    text = "\n\n".join([_METHOD, sources, _VERDICTS * bool(claims)])
    title = "Wei et al. (2023): placement on data centers" if claims else "Placement policies compared"
    return Report(title, text, sections, sorted(claims, key=lambda claim: claim.number))


def _readings(claims: Sequence[Claim], series: Sequence[Series]) -> Iterator[Section]:
    if claims and len({reading(one.settings) for one in series}) > 1:
        table = claims_table(claims).pivot_table("verdict", ["number", "claim"], "scope", "first", sort=False)
        text = "Each column changes one reading of the paper. An empty cell was not run."
        yield Section("Verdicts by reading", text, tables={"readings": table.sort_index().reset_index()})


def _planner(results: Results) -> Section:
    text = (
        "The hardest tested point at which the top of the blocking interval is under the target, as it is at "
        "every easier point. Set the target with --target-blocking."
    )
    table = tables.planner_table(list(series_of(results, both_ways=True)))
    return Section("How much each policy can carry", text, tables={"planner": table})


def _blocking(series: Sequence[Series], palette: Palette) -> Iterator[Section]:
    by_load, by_dcs = ([one for one in series if (one.x == "dcs") == wanted] for wanted in (False, True))
    for title, name, chosen in (
        ("Blocking (Fig. 7)", "fig7_blocking", by_load),
        ("Blocking by number of DCs (Fig. 8)", "fig8_dcs", by_dcs),
    ):
        if not chosen:
            continue
        figure = figures.metric_figure(chosen, "blocking", "Jobs blocked (%)", palette)
        yield Section(title, _BOUND, {name: figure}, {name: tables.metric_table(chosen, "blocking", ".1%")})
        for at, baseline in enumerate(dict.fromkeys(filter(None, (one.settings.baseline for one in chosen)))):
            own, key = (
                [one for one in chosen if one.settings.baseline == baseline],
                f"{name}_paired{at or ''}",
            )
            yield Section(
                f"{title.partition(' (')[0]}, minus that of {baseline}",
                "Differences on the same streams, in points. Below zero is better than the baseline.",
                {key: figures.metric_figure(own, "blocking", "Difference (points)", palette, paired=True)},
                {key: tables.metric_table(own, "blocking", "+.2%", paired=True)},
            )

    chosen = by_load or by_dcs
    yield Section(
        "Blocking by job size",
        "A policy can block few jobs by starving the large ones. A job's size is its largest share of the "
        "largest DC. summary.csv has these figures at every point, with intervals.",
        {"blocking_by_size": figures.size_figure(chosen)},
    )
    yield Section(
        "Jobs blocked against work blocked",
        "Work weights each job by its duration times its largest share of total capacity (blocking_weighted).",
        {"trade_off": figures.trade_off_figure(chosen, palette)},
        {"blocking_weighted": tables.metric_table(chosen, "blocking_weighted", ".1%")},
    )


def _balance(series: Sequence[Series], palette: Palette) -> Iterator[Section]:
    for title, name, metric, axis_label in (
        ("Minimum utilization (Fig. 5)", "fig5_mu", "mu", "MU, mean over DCs"),
        ("Balance index (Fig. 6)", "fig6_mrbi", "mrbi", "MRBI, mean over DCs"),
        ("Balance index of the least balanced DC", "mrbi_min", "mrbi_min", "MRBI, minimum over DCs"),
        ("The paper's reward", "reward", "reward", "Reward a decision"),
    ):
        if chosen := [one for one in series if len(one.metric(metric))]:
            figure = figures.metric_figure(chosen, metric, axis_label, palette)
            yield Section(title, "", {name: figure}, {name: tables.metric_table(chosen, metric, ".3f")})


def _learning(
    curves: pd.DataFrame, times: pd.DataFrame | None, timings: pd.DataFrame | None, palette: Palette
) -> Iterator[Section]:
    text = "Measured on fixed validation episodes across the training loads. Bands span the training seeds."
    for title, name, metric, axis_label in (
        ("Training (Fig. 4)", "fig4_training", "validation_reward", "Reward a decision"),
        ("Training on blocking", "training_blocking", "validation_blocking", "Share of jobs blocked"),
        ("Training on work", "training_work", "validation_blocking_weighted", "Share of work blocked"),
    ):
        if metric in curves:
            yield Section(title, text, {name: figures.training_figure(curves, metric, axis_label, palette)})
    measured = {} if times is None else {"table3_training": tables.training_table(times)}
    measured |= {} if timings is None else {"table3_decisions": tables.decision_table(timings)}
    if measured:
        text = (
            "A learner has converged once it has made 95% of its whole gain in validation reward. Decisions are "
            "timed one call at a time, and batched inside the simulation. Compilation is left out of all."
        )
        yield Section("Training and decision time (Table III)", text, tables=measured)
