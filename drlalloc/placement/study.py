"""The placement study as the shared commands see it: what to train, what to run and how to report it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from drlalloc.experiment.resolver import UNTRAINED
from drlalloc.experiment.study import Batch, Cell, Context, Fit, Plan, Study, Trained
from drlalloc.messages import InputError
from drlalloc.placement.algorithms import ALGORITHMS
from drlalloc.placement.candidates import Candidate, resolve_policies, with_labels_of_policies
from drlalloc.placement.cases import (
    BOUND,
    EVALUATE,
    JOBS_A_BATCH,
    PLAY_AHEAD,
    TIMING,
    Case,
    Evaluation,
    plan_cases,
)
from drlalloc.placement.format1 import FORMAT1
from drlalloc.placement.order_choices import fit_for_train
from drlalloc.placement.order_training import is_order, order_files, order_remark
from drlalloc.placement.paper import bound
from drlalloc.placement.policies.catalogue import POLICIES
from drlalloc.placement.policies.orders.catalogue import ORDERS
from drlalloc.placement.public_traces import with_public_trace
from drlalloc.placement.settings import PUBLIC_TRACES, WORKLOADS, PlacementSettings
from drlalloc.placement.splits import Workload, counts_training_jobs
from drlalloc.placement.user_metrics import UserMetric, user_metrics
from drlalloc.report.results import ORDER, orders_as_policies

if TYPE_CHECKING:
    from drlalloc.report.page import Report
    from drlalloc.report.results import Headline, Results

_JOBS_SHARED = 500_000  # bounds the memory of the streams that a worker keeps for the next policy


class Placement(Study[PlacementSettings]):
    name = "placement"
    summary = "Online placement of jobs on data centers (Wei et al. 2023)"
    policies: ClassVar[dict[str, str]] = POLICIES
    orders: ClassVar[dict[str, str]] = ORDERS
    workloads: ClassVar[dict[str, str]] = WORKLOADS | PUBLIC_TRACES
    settings = PlacementSettings
    has_batches = True
    format1 = FORMAT1

    def training(self, settings: PlacementSettings, context: Context) -> Fit:
        return fit_for_train(with_public_trace(settings, context.traces), context)

    def plan(self, settings: PlacementSettings, context: Context) -> Plan:
        if settings.policy is not None and "policy" in settings.model_fields_set and not settings.policies:
            raise InputError("`policy` names what `train` trains. Did you mean 'policies'?")
        if context.command == "evaluate":
            settings.note_unused("target_blocking", "claims", when="in `evaluate`, which writes no report")
        settings.note_unused(
            "targets", "keep", "margin", "remark", "checks", "effort", when="outside `drlalloc plan`"
        )
        settings = with_labels_of_policies(with_public_trace(settings, context.traces))
        workload, cases = plan_cases(settings, context)
        candidates = resolve_policies(settings, context, workload, cases)
        metrics = user_metrics(settings.own_metrics, context.functions, cases[0].scenario)
        cells = []
        for case in cases:
            for candidate in candidates:
                cells += _cells(
                    settings, workload, case, candidate, metrics, settings.timing and case is cases[0]
                )
            if context.command != "evaluate" and bound.applies(case.scenario):
                runs = case.runs if case.scenario.source.segment_jobs else None
                cells.append(Cell(case.keys, BOUND, case.scenario, runs=runs))
        return Plan(cells, workload.data, facts=_facts(cases))

    def closing_remark(self, trained: Trained, folder: Path) -> str | None:
        if is_order(trained):
            return order_remark(trained)
        return ALGORITHMS[trained.info["algo"]].remark(trained, folder)

    def policy_files(self, trained: Trained) -> Mapping[str, str]:
        if is_order(trained):
            return order_files(trained)
        algo = trained.info.get("algo")  # a tuned heuristic has none
        return ALGORITHMS[algo].files(trained) if algo else {}

    def policy_option(self, trained: Trained) -> str:
        return "--order" if is_order(trained) else "--policy"

    def policy_text(self, trained: Trained, folder: str) -> str:
        return f"{trained.info['code']}:weights={folder}" if "code" in trained.info else folder

    def report(self, results: "Results") -> "Report":
        from drlalloc.placement.paper.report import is_about_the_paper, paper_report
        from drlalloc.placement.planning.report import build_report as plan_report
        from drlalloc.placement.report.build import general_report
        from drlalloc.placement.report.wording import Wording

        if "plan" in results.manifest:
            return plan_report(results, Wording(True).palette(list(results.summary["policy"].unique())))
        results = orders_as_policies(results)
        return paper_report(results) if is_about_the_paper(results) else general_report(results)

    def headline(self, results: "Results") -> "Headline":
        from drlalloc.placement.report.headline import headline

        return headline(results)


def _facts(cases: list[Case]) -> dict[str, object]:
    """What a report must say of the jobs. `unplaceable` is the fewest and the most that fit no empty DC."""
    scenarios = [case.scenario for case in cases]
    source = scenarios[0].source
    jobs_by_size = np.bincount(source.kind[source.carried or 0 :], minlength=len(source.sizes))
    unplaceable = [int(jobs_by_size[~scenario.placeable].sum()) for scenario in scenarios]
    return {
        "counts_training_jobs": any(map(counts_training_jobs, scenarios)),
        "jobs": source.own_jobs,
        "segment_jobs": source.segment_jobs,
        "unplaceable": [min(unplaceable), max(unplaceable)],
    }


def _cells(
    settings: PlacementSettings,
    workload: Workload,
    case: Case,
    candidate: Candidate,
    metrics: tuple[UserMetric, ...],
    timed: bool,
) -> list[Cell]:
    scenario, order = case.scenario, candidate.order
    names = {"policy": candidate.label} | ({ORDER: order.spec.name} if order else {})
    keys = {**names, "train_seed": candidate.train_seed, **case.keys}
    spec, fits = candidate.spec(scenario), candidate.fits(workload, scenario)
    order_fits = {"order": order.trained} if order and order.trained else {}
    together = case.runs if scenario.may_not_settle else None
    evaluation = Evaluation(spec, scenario, settings.extra_metrics, settings.placements, together, metrics)
    shares = scenario if case.runs * scenario.jobs_a_run <= _JOBS_SHARED else None
    batch = None
    if not scenario.queue and scenario.source.span is None and not scenario.source.generator:
        batch = Batch(PLAY_AHEAD, candidate.label, case.runs * scenario.jobs_a_run / JOBS_A_BATCH)
    cells = [
        Cell(keys, EVALUATE, evaluation, fits | order_fits, None if together else case.runs, shares, batch)
    ]
    timed &= not candidate.label.endswith(UNTRAINED)
    return (
        cells
        + [Cell(keys, TIMING, Evaluation(replace(spec, order=None), scenario, runs=case.runs), fits)] * timed
    )


STUDY = Placement()
