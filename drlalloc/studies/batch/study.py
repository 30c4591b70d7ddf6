"""The batch study's entry point."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from drlalloc.experiment.study import Context, Fit, Plan, Study
from drlalloc.messages import InputError
from drlalloc.studies.batch.assignment.plan import POLICIES, plan_assignment
from drlalloc.studies.batch.format1 import FORMAT1
from drlalloc.studies.batch.scheduling_plan import FAMILIES, plan_scheduling, training_fit
from drlalloc.studies.batch.settings import BatchSettings

if TYPE_CHECKING:
    from drlalloc.report.page import Report
    from drlalloc.report.results import Results


class BatchStudy(Study[BatchSettings]):
    name = "batch"
    summary = "Batch scheduling by GAACO, DeepRM and TVW-RL (Zhang et al. 2024)"
    policies: ClassVar[Mapping[str, str]] = POLICIES | FAMILIES["deeprm"].policies | FAMILIES["tvw"].policies
    workloads: ClassVar[Mapping[str, str]] = {
        "synthetic": "random tasks, jobs or time-varying workloads, by problem; gaaco also takes a task file"
    }
    settings = BatchSettings
    format1 = FORMAT1

    def training(self, settings: BatchSettings, context: Context) -> Fit:
        if settings.problem == "gaaco":
            raise InputError("gaaco searches each batch afresh and trains nothing. Use --part deeprm or tvw.")
        return training_fit(settings)

    def plan(self, settings: BatchSettings, context: Context) -> Plan:
        if settings.problem == "gaaco":
            return plan_assignment(settings, context)
        return plan_scheduling(settings, context)

    def report(self, results: Results) -> Report:
        from drlalloc.studies.batch.report import build_report

        return build_report(results)


STUDY = BatchStudy()
