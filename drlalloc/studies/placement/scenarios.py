"""From settings to the scenarios that they describe."""

from dataclasses import dataclass

import numpy as np

from drlalloc.experiment.study import Context, Keys
from drlalloc.messages import InputError, note
from drlalloc.studies.placement.cluster import Cluster, build_clusters
from drlalloc.studies.placement.scenario import Scenario
from drlalloc.studies.placement.settings import PlacementSettings
from drlalloc.studies.placement.streams import run_length
from drlalloc.studies.placement.training.task import PAPER_LOADS
from drlalloc.studies.placement.workloads import Source, Workload, load_workload

_SINGLE_LOAD = 100.0


@dataclass(frozen=True)
class Point:
    keys: Keys
    scenario: Scenario


def plan_points(settings: PlacementSettings, context: Context) -> tuple[Workload, list[Point]]:
    if context.command == "evaluate":
        for name in ("load", "scale", "dcs"):
            if len(getattr(settings, name) or ()) > 1:
                raise InputError(f"`evaluate` takes one --{name}. Use `drlalloc sweep` for several.")
    clusters = build_clusters(settings, list(dict.fromkeys(settings.dcs or [None])))
    workload = load_workload(settings, clusters[0].resources, context)
    check_scale(settings, workload)
    is_replay = workload.is_file and not settings.load
    source = workload.source(settings.split or ("all" if is_replay else "test"))
    mix = workload.training_mix()
    several_loads = context.command != "evaluate" and len(clusters) == 1
    loads = settings.load or (PAPER_LOADS if several_loads else (_SINGLE_LOAD,))
    if is_replay and (settings.warmup or 0) >= len(source.kind):
        raise InputError(
            f"--warmup {settings.warmup} leaves none of the {len(source.kind):,} jobs. Lower it."
        )
    if is_replay and "runs" in settings.model_fields_set and settings.runs > 1:
        note("A replay is one run, so --runs does not apply. Give --load to draw several runs from the file.")

    points = []
    for cluster in clusters:
        check_sizes(workload.name, source, cluster)
        keys: dict[str, str | float | None] = {
            "workload": workload.name,
            "split": source.split,
            "cluster": cluster.name,
            "dcs": cluster.dcs,
        }
        common = (cluster, source, mix, settings.seed)
        if is_replay:
            for scale in dict.fromkeys(settings.scale or [None]):
                scenario = Scenario(*common, 1, settings.warmup or 0, settings.jobs, None, scale or 1.0)
                points.append(Point(keys | {"load": None, "scale": scale}, scenario))
        else:
            for load in dict.fromkeys(map(float, loads)):
                erlangs = load * settings.erlangs_per_load
                length = run_length(source, erlangs, settings.warmup, settings.jobs)
                points.append(
                    Point(
                        keys | {"load": load, "scale": None},
                        Scenario(*common, settings.runs, *length, erlangs),
                    )
                )
    return workload, points


def check_scale(settings: PlacementSettings, workload: Workload) -> None:
    if settings.scale and not workload.is_file:
        raise InputError(f"--scale speeds up a job file, and {workload.name} is not one. Use --load.")


def check_sizes(name: str, source: Source, cluster: Cluster) -> None:
    too_large = int((~cluster.holds(source.sizes))[source.kind].sum())
    things = "job types" if source.type_names else "jobs"
    count = f"{too_large:,} of the {len(source.kind):,} {things} of {name} fit no empty DC"
    if 2 * too_large > len(source.kind):
        over = (source.sizes > cluster.capacity.max(axis=0))[source.kind].sum(axis=0).argmax()
        raise InputError(
            f"{count}. Check that jobs and cluster use the same units: the median job asks for "
            f"{np.median(source.sizes[source.kind, over]):g} {cluster.resources[over]} and the largest DC has "
            f"{cluster.capacity[:, over].max():g}. Set the cluster with --capacity or --cluster."
        )
    if too_large:
        note(f"{count}, and count as blocked.")
