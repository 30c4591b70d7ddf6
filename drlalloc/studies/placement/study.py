"""The placement study's side of the study contract."""

from typing import TYPE_CHECKING, ClassVar

from drlalloc.experiment.study import Cell, Context, Fit, Plan, Study, Task
from drlalloc.messages import InputError
from drlalloc.studies.placement import bound
from drlalloc.studies.placement.cluster import build_clusters
from drlalloc.studies.placement.format1 import FORMAT1
from drlalloc.studies.placement.lineup import line_up
from drlalloc.studies.placement.policies.catalogue import POLICIES
from drlalloc.studies.placement.scenarios import check_scale, check_sizes, plan_points
from drlalloc.studies.placement.settings import PlacementSettings
from drlalloc.studies.placement.training.task import training_erlangs, training_fit
from drlalloc.studies.placement.workloads import WORKLOADS, load_workload

if TYPE_CHECKING:
    from drlalloc.report.page import Report
    from drlalloc.report.results import Results

EVALUATE = Task("placement.evaluate", f"{__package__}.evaluation:evaluate_cell")
TIMING = Task("placement.timing", f"{__package__}.timing:timing_cell")
BOUND = Task("placement.bound", f"{__package__}.bound:bound_cell")


class Placement(Study[PlacementSettings]):
    name = "placement"
    summary = "Online placement of jobs on data centers (Wei et al. 2023)"
    policies: ClassVar[dict[str, str]] = POLICIES
    workloads: ClassVar[dict[str, str]] = WORKLOADS
    settings = PlacementSettings
    format1 = FORMAT1

    def training(self, settings: PlacementSettings, context: Context) -> Fit:
        if len(settings.dcs or ()) > 1:
            raise InputError("`train` takes one --dcs. A shared network then runs on any number.")
        if settings.algo == "headroom" and settings.network == "dense":
            raise InputError("headroom has a network of its own. Leave out --network.")
        (cluster,) = build_clusters(
            settings, [settings.train_dcs] if settings.train_dcs else settings.dcs or [None]
        )
        workload = load_workload(settings, cluster.resources, context)
        check_scale(settings, workload)
        check_sizes(workload.name, workload.source("train"), cluster)
        erlangs = training_erlangs(
            settings, workload, cluster, settings.train_load or settings.load, settings.scale
        )
        return training_fit(settings.algo, settings, workload, cluster, erlangs, settings.seed)

    def plan(self, settings: PlacementSettings, context: Context) -> Plan:
        workload, points = plan_points(settings, context)
        entrants = line_up(settings, context, workload, points)
        cells = []
        for point in points:
            scenario = point.scenario
            for entrant in entrants:
                keys = {"policy": entrant.name, "train_seed": entrant.train_seed, **point.keys}
                fits = entrant.fits(workload, point)
                args = (entrant.choice, scenario, settings.mrbi_min, settings.placements)
                cells.append(Cell(keys, EVALUATE, args, fits))
                if settings.timing and point is points[0]:
                    cells.append(Cell(keys, TIMING, (entrant.choice, scenario), fits))
            # The bound needs Poisson arrivals in steady state, so a replay has none.
            if (
                context.command != "evaluate"
                and scenario.erlangs
                and len(scenario.source.sizes) <= bound.MAX_SIZES
            ):
                problem = (scenario.cluster, scenario.source, scenario.erlangs)
                cells.append(Cell(point.keys, BOUND, problem))
        return Plan(cells, workload.data)

    def report(self, results: "Results") -> "Report":
        from drlalloc.studies.placement.report.build import build_report

        return build_report(results)


STUDY = Placement()
