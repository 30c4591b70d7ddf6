"""What a placement learner is given. It never holds a test job."""

from dataclasses import dataclass

import numpy as np

from drlalloc.experiment.study import Fit, Keys, Task
from drlalloc.messages import InputError
from drlalloc.studies.placement.cluster import Cluster
from drlalloc.studies.placement.settings import A2cSettings, HeadroomSettings, NesSettings, PlacementSettings
from drlalloc.studies.placement.streams import recorded_erlangs
from drlalloc.studies.placement.workloads import SizeMix, Source, Workload

PAPER_LOADS = (50, 100, 150, 200, 250, 300, 350)
# A user's file trains around the load that would just fill the cluster's scarcest resource.
_SATURATION_RANGE = (0.5, 2.5)
_LEARNERS = {"nes": "nes:NesLearner", "a2c": "a2c:A2cLearner", "headroom": "headroom:HeadroomLearner"}


@dataclass(frozen=True)
class TrainingTask:
    cluster: Cluster
    train: Source
    validation: Source
    mix: SizeMix
    erlangs: tuple[float, float]  # each episode's load is drawn between these
    seed: int
    network: str | None
    settings: NesSettings | A2cSettings | HeadroomSettings


def policy_name(algo: str, settings: PlacementSettings) -> str:
    if algo == "headroom" and settings.headroom.objective == "blocking_weighted":
        return "headroom-weighted"
    return "nesrl" if algo == "nes" else algo


def training_fit(
    algo: str,
    settings: PlacementSettings,
    workload: Workload,
    cluster: Cluster,
    erlangs: tuple[float, float],
    seed: int,
) -> Fit:
    network = None if algo == "headroom" else settings.network
    own = getattr(settings, algo)
    sources = workload.source("train"), workload.source("validation")
    task = TrainingTask(cluster, *sources, workload.training_mix(), erlangs, seed, network, own)
    name = policy_name(algo, settings)
    label = "file" if workload.is_file else workload.name
    keys: Keys = {
        "policy": name,
        "train_seed": seed,
        "workload": workload.name,
        "reading": reading(settings, algo),
    }
    info = {
        "algo": algo,
        "network": network,
        "workload": workload.name,
        "data": dict(workload.data),
        "resources": list(cluster.resources),
        "dcs": cluster.dcs,
        "erlangs": list(erlangs),
        "seed": seed,
        algo: own.model_dump(),
    }
    iterations = settings.iterations or getattr(settings.budget, algo)
    learner = Task(f"placement.{algo}", f"{__package__}.{_LEARNERS[algo]}")
    return Fit(f"{name}-{label}-seed{seed}", learner, task, iterations, keys, info)


def reading(settings: PlacementSettings, algo: str | None = None) -> str:
    """How these settings depart from our default reading of the paper; with `algo`, only for its training."""
    departures = {
        f"{settings.erlangs_per_load:g} Erlangs per load": settings.erlangs_per_load != 1,
        "dense network": settings.network == "dense" and algo != "headroom",
        "literal NES update": settings.nes.literal and algo in (None, "nes"),
        "mrbi_min": settings.mrbi_min and algo is None,
    }
    return ", ".join(name for name, applies in departures.items() if applies) or "default"


def training_erlangs(
    settings: PlacementSettings,
    workload: Workload,
    cluster: Cluster,
    loads: tuple[float, ...] | None,
    scales: tuple[float, ...] | None,
) -> tuple[float, float]:
    train = workload.source("train")
    if scales:
        levels = np.array(scales) * recorded_erlangs(train)
    elif loads or not workload.is_file:
        levels = np.array(loads or PAPER_LOADS) * settings.erlangs_per_load
    else:
        held = (
            (train.relative_duration * cluster.holds(train.sizes)[train.kind])
            @ train.sizes[train.kind]
            / len(train.kind)
        )
        with np.errstate(divide="ignore"):
            levels = np.array(_SATURATION_RANGE) / (held / cluster.capacity.sum(axis=0)).max()
    if not (np.isfinite(levels).all() and levels.min() > 0):
        raise InputError(
            f"The training jobs of {workload.name} give no load to train at. Set one with --load."
        )
    return float(levels.min()), float(levels.max())
