"""Turns settings into the scenarios to run, and checks that the jobs suit the cluster."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from drlalloc.experiment.study import Context, Keys, Task
from drlalloc.messages import InputError, note
from drlalloc.placement.clusters import swept_clusters
from drlalloc.placement.policies.catalogue import PolicySpec
from drlalloc.placement.settings import PAPER_LOADS, PlacementSettings
from drlalloc.placement.sim.cluster import Cluster
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.placement.sim.streams import MAX_JOBS, Source, run_length
from drlalloc.placement.splits import Workload
from drlalloc.placement.user_metrics import UserMetric
from drlalloc.placement.workloads import load_workload
from drlalloc.report.results import RESAMPLED
from drlalloc.stored_fields import added

_SINGLE_LOAD = 100.0
_FILL_RUNS = 10  # as in Weng et al. (2023)
RESAMPLED_INTERVALS = (
    "Each figure is a mean over resamples of the file. Its interval is their spread: how far the figure could be "
    "off because the file is only one sample. More resamples steady it, and only a longer file narrows it."
)


@dataclass(frozen=True)
class Case:
    """A scenario, the keys that label its rows in the results, and how often to run it."""

    keys: Keys
    scenario: Scenario
    runs: int


def plan_cases(settings: PlacementSettings, context: Context) -> tuple[Workload, list[Case]]:
    if context.command == "evaluate":
        for name in ("load", "scale", "dcs", "growth"):
            if len(getattr(settings, name) or ()) > 1:
                raise InputError(f"`evaluate` takes one --{name}. Use `drlalloc sweep` for several.")
        if settings.capacity_lists:
            raise InputError(
                "`evaluate` takes one capacity for each resource. Use `drlalloc sweep` for several."
            )
    clusters = list(swept_clusters(settings))
    workload = load_workload(settings, clusters[0][1], context)
    several_loads = context.command != "evaluate" and len(clusters) == 1
    loads = settings.load or (PAPER_LOADS if several_loads else (_SINGLE_LOAD,))
    cases = [
        replace(case, keys={**case.keys, **capacities})
        for (capacities, cluster), growth in itertools.product(
            clusters, dict.fromkeys(settings.growth or [None])
        )
        for case in _cases(settings, workload, cluster, loads, growth)
    ]
    if settings.resamples:
        note(RESAMPLED_INTERVALS)
        if misfit := cases[0].scenario.resampler.misfit():
            note(
                f"The resamples do not stand for {workload.name}: {misfit}. Trust the replay, without --resamples."
            )
    return workload, cases


def base_scenario(settings: PlacementSettings, workload: Workload, cluster: Cluster, split: str) -> Scenario:
    """A replay of the split, with the settings' queue and fill."""
    source = workload.source(split)
    check_sizes(workload.name, source, cluster)
    mix = workload.mix("all" if settings.fill else "train", exact=cluster.devices is not None)
    scenario = Scenario(
        cluster,
        source if settings.fill else workload.replayed(split),
        mix,
        settings.seed,
        warmup=0,
        jobs=None,
        erlangs=None,
        queue=settings.queue,
        patience=settings.patience,
        fill=settings.fill,
        max_wait=settings.max_wait,
    )
    # Set only where they can matter, since they are part of what identifies stored work.
    if not settings.fill and (workload.is_file or settings.growth):
        scenario = replace(scenario, growth_as=settings.growth_as, resample_as=settings.resample_as)
    if settings.fill:
        _check_fill(workload.name, scenario)
    return scenario


def _cases(
    settings: PlacementSettings,
    workload: Workload,
    cluster: Cluster,
    loads: tuple[float, ...],
    growth: float | None,
) -> Iterator[Case]:
    is_replay = workload.is_file and not settings.load
    source = workload.source(settings.split or ("all" if is_replay else "test"))
    base = replace(base_scenario(settings, workload, cluster, source.split), growth=growth or 1.0)
    runs_given = "runs" in settings.model_fields_set

    def case(scenario: Scenario, runs: int, load: float | None = None, scale: float | None = None) -> Case:
        keys: Keys = {
            "workload": workload.name,
            "split": source.split,
            "cluster": cluster.name,
            "dcs": cluster.dcs,
        }
        extra = {name: value for name, value in (("growth", growth), ("fill", settings.fill)) if value}
        extra |= {RESAMPLED: 1} if scenario.resampled else {}
        jobs = len(source.kind) if scenario.jobs is None else scenario.warmup + scenario.jobs
        if (
            not scenario.fill
            and growth
            and min(jobs, len(source.kind) if is_replay else jobs) * growth > MAX_JOBS
        ):
            raise InputError(
                f"--growth {growth:g} gives a run more than {MAX_JOBS:,} jobs, the limit. Lower it."
            )
        return Case({**keys, "load": load, "scale": scale, **extra}, scenario, runs)

    if settings.resamples and (settings.fill or not is_replay):
        raise InputError(
            "--resamples needs a job file that is replayed, without --load or --fill. Otherwise use --runs."
        )
    if settings.fill:
        settings.note_unused("load", "scale", "jobs", "warmup", "growth", when="with --fill")
        yield case(base, settings.runs if runs_given else _FILL_RUNS)
    elif is_replay:
        length = source.segment_jobs or len(source.kind)
        if (settings.warmup or 0) >= length:
            raise InputError(f"--warmup {settings.warmup} leaves none of the {length:,} jobs. Lower it.")
        base = replace(base, warmup=settings.warmup or 0, jobs=settings.jobs)
        runs_differ = base.growth % 1 if base.growth_as == "copies" else base.growth != 1
        runs = settings.runs if runs_given and runs_differ else 1
        if settings.resamples:
            base, runs = resampled(settings, workload.name, base), settings.resamples
        elif source.segment_jobs:
            runs = _runs_on_segments(settings, workload.name, source)
        elif runs_given and settings.runs > runs:
            note("A replay is one run, so --runs does not apply. Give --resamples 20 for intervals.")
        for scale in dict.fromkeys(settings.scale or [None]):
            yield case(replace(base, scale=scale or 1.0), runs, None, scale)
    else:
        runs = _runs_on_segments(settings, workload.name, source) if source.segment_jobs else settings.runs
        for load in dict.fromkeys(map(float, loads)):
            erlangs = load * settings.erlangs_per_load
            warmup, jobs = run_length(source, erlangs, settings.warmup, settings.jobs)
            yield case(replace(base, source=source, warmup=warmup, jobs=jobs, erlangs=erlangs), runs, load)


def _runs_on_segments(settings: PlacementSettings, name: str, source: Source) -> int:
    """Two runs on one segment would count as independent, and make the intervals too narrow."""
    runs = min(settings.runs, source.segments)
    note(
        f"Each run on {name} uses another segment of {source.segment_jobs:,} jobs: {runs} of the {source.segments} "
        f"in the split '{source.split}'. Intervals are over segments."
    )
    return runs


def resampled(settings: PlacementSettings, name: str, scenario: Scenario) -> Scenario:
    if not scenario.resampler.is_possible:
        raise InputError(f"The jobs of {name} all arrive at one instant, so there is nothing to resample.")
    if settings.placements:
        raise InputError("--placements writes where the file's own jobs went. Leave out --resamples.")
    settings.note_unused("runs", when="with --resamples")
    return replace(scenario, resampled=True)


def _check_fill(name: str, scenario: Scenario) -> None:
    assert scenario.fill is not None
    source, resource = scenario.source, scenario.cluster.resources[scenario.filled]
    mean = source.total_sizes[source.kind, scenario.filled].mean()
    if not mean:
        raise InputError(f"--fill counts {resource}, and no job of {name} asks for any. Check the columns.")
    if scenario.fill * scenario.cluster.capacity[:, scenario.filled].sum() > mean * MAX_JOBS:
        raise InputError(
            f"--fill {scenario.fill:g} would take more than {MAX_JOBS:,} jobs, the limit. Lower it."
        )


def check_sizes(name: str, source: Source, cluster: Cluster) -> None:
    _check_devices(name, source, cluster)
    too_large = int((~cluster.holds(source.sizes, span=source.span))[source.kind].sum())
    things = "job types" if source.type_names else "jobs"
    count = f"{too_large:,} of the {len(source.kind):,} {things} of {name} fit no empty DC"
    if source.span is not None:
        count += ", or fewer DCs than they span"
    if 2 * too_large > len(source.kind):
        over = (source.sizes > cluster.capacity.max(axis=0))[source.kind].sum(axis=0).argmax()
        raise InputError(
            f"{count}. Check that jobs and cluster use the same units: the median job asks for "
            f"{np.median(source.sizes[source.kind, over]):g} {cluster.resources[over]} and the largest DC has "
            f"{cluster.capacity[:, over].max():g}. Set the cluster with --capacity or --cluster."
        )
    if too_large:
        note(f"{count}, and count as blocked.")
    if source.accepts is not None:
        anywhere, accepted = (
            cluster.holds(source.sizes, each, source.span) for each in (None, source.accepts)
        )
        unmatched = (anywhere & ~accepted)[source.kind]
        if unmatched.any():
            example = ", ".join(filter(None, source.accepts[source.kind[unmatched.argmax()]]))
            note(
                f"{unmatched.sum():,} of the {len(source.kind):,} jobs of {name} fit no DC that they accept, "
                f"and count as blocked. The first accepts only '{example}'."
            )


def _check_devices(name: str, source: Source, cluster: Cluster) -> None:
    if cluster.devices:
        asked = source.sizes[:, cluster.resources.index(cluster.devices)]
        if (wrong := asked[(asked > 1) & (asked % 1 != 0)]).size:
            raise InputError(
                f"--devices {cluster.devices}: a job of {name} asks for {wrong[0]:g}. A job takes a share of one "
                "device or a whole number of them. Round it up, or leave out --devices."
            )


EVALUATE = Task("placement.evaluate", f"{__package__}.evaluation:evaluate_cell")
PLAY_AHEAD = Task("placement.play_ahead", f"{__package__}.batched_cells:play_ahead")
JOBS_A_BATCH = 2**24  # about 2 GB of memory
TIMING = Task("placement.timing", f"{__package__}.paper.timing:timing_cell")
BOUND = Task("placement.bound", f"{__package__}.paper.bound:bound_cell")


@dataclass(frozen=True)
class Evaluation:
    """What a worker is given to run one policy in one scenario."""

    policy: PolicySpec
    scenario: Scenario
    extras: tuple[str, ...] = ()  # metrics that cost extra: mrbi_min, machines_on
    placements: bool = False
    runs: int | None = None  # only where all runs are judged together, so that the cell cannot be extended
    metrics: tuple[UserMetric, ...] = added(())
