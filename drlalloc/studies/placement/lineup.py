"""From the user's policy names to what each cell needs: a choice, and any weights or fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from drlalloc.experiment.policy_folder import load_policy, shipped_policy
from drlalloc.experiment.study import Context, Fit, Task, Trained, resolve
from drlalloc.messages import InputError, note, suggestion
from drlalloc.studies.placement.cluster import build_clusters
from drlalloc.studies.placement.policies.catalogue import (
    ALGORITHM_OF,
    PAPER_POLICIES,
    POLICIES,
    Choice,
    is_source_file,
    read_choice,
)
from drlalloc.studies.placement.scenario import Scenario
from drlalloc.studies.placement.scenarios import Point
from drlalloc.studies.placement.settings import PlacementSettings
from drlalloc.studies.placement.streams import run_length
from drlalloc.studies.placement.training.task import policy_name, training_erlangs, training_fit
from drlalloc.studies.placement.workloads import Workload

_TRAINING_SETTINGS = (
    "algo",
    "network",
    "iterations",
    "budget",
    "train_load",
    "train_dcs",
    "nes",
    "a2c",
    "headroom",
)
_TUNING_RUNS, _TUNING_JOBS = 5, 100_000


@dataclass(frozen=True)
class Entrant:
    name: str
    choice: Choice
    train_seed: int | None = None
    trained: Fit | Trained | None = None

    def fits(self, workload: Workload, point: Point) -> dict[str, Fit | Trained]:
        if self.choice.name == "trunk-reservation":
            return {"trained": _tuning(workload, point)}
        return {} if self.trained is None else {"trained": self.trained}


def line_up(
    settings: PlacementSettings, context: Context, workload: Workload, points: list[Point]
) -> list[Entrant]:
    unused = [
        name for name in _TRAINING_SETTINGS if getattr(settings, name) != getattr(PlacementSettings(), name)
    ]
    if unused and not settings.train_seeds:
        note(
            f"Nothing is trained here, so {', '.join(unused)} changes nothing. Use --set train_seeds=1 to train."
        )
    entrants = []
    for name in settings.chosen_policies(PAPER_POLICIES):
        for entrant in _entrants(name, settings, context, workload, points[0].scenario):
            obstacle = next(filter(None, (_obstacle(entrant, point.scenario) for point in points)), None)
            if obstacle is None:
                entrants.append(entrant)
                _describe(entrant, workload, points[0].scenario)
            elif name in settings.policies or name == settings.baseline:
                raise InputError(
                    f"The policy {name} {obstacle}. Train one for this cluster with `drlalloc train`."
                )
            else:
                note(f"Skipping {name}: it {obstacle}.")
    return entrants


def _entrants(
    name: str, settings: PlacementSettings, context: Context, workload: Workload, scenario: Scenario
) -> Iterator[Entrant]:
    if name in POLICIES and (Path(name) / "policy.json").is_file():
        note(f"'{name}' is the built-in policy. For the folder of that name, write ./{name}.")
    if name in context.functions or is_source_file(name):
        choice = (
            Choice(name, function=context.functions[name]) if name in context.functions else read_choice(name)
        )
        resolve(f"{__package__}.policies.build:check_user_policy")(choice, scenario)
        yield Entrant(name, choice)
    elif name in ALGORITHM_OF and settings.train_seeds:
        algo = ALGORITHM_OF[name]
        if name == "headroom-weighted":
            weighted = settings.headroom.model_copy(update={"objective": "blocking_weighted"})
            settings = settings.model_copy(update={"headroom": weighted})
        (cluster,) = build_clusters(settings, [settings.train_dcs])
        erlangs = training_erlangs(settings, workload, cluster, settings.train_load, None)
        for seed in range(settings.seed, settings.seed + settings.train_seeds):
            fit = training_fit(algo, settings, workload, cluster, erlangs, seed)
            yield Entrant(policy_name(algo, settings), Choice(name), seed, fit)
    elif name in ALGORITHM_OF:
        # The Google policies have seen hundreds of sizes, so they suit a user's file best.
        shipped = f"{name}-{'ec2' if workload.name == 'ec2' and not workload.is_file else 'google'}"
        yield Entrant(name, Choice(name), trained=shipped_policy(shipped, "placement"))
    elif name in POLICIES:
        yield Entrant(name, Choice(name))
    elif Path(name).is_dir():
        trained = load_policy(Path(name), "placement")
        if not {"algo", "network", "resources", "dcs", "workload", "data"} <= set(trained.info):
            raise InputError(f"The policy in {name} is damaged (policy.json lacks settings). Train it again.")
        yield Entrant(name, Choice(name), trained=trained)
    else:
        raise InputError(
            f"--policy {name} is no built-in policy, folder or file.py:function. {suggestion(name, POLICIES)}"
        )


def _obstacle(entrant: Entrant, scenario: Scenario) -> str | None:
    if entrant.trained is None:
        return None
    info, cluster = entrant.trained.info, scenario.cluster
    if sorted(info["resources"]) != sorted(cluster.resources):
        return f"was trained for the resources {', '.join(info['resources'])}, not {', '.join(cluster.resources)}"
    if info["network"] == "dense" and info["dcs"] != cluster.dcs:
        return f"has a dense network for {info['dcs']} DCs and cannot run on {cluster.dcs}"
    return None


def _describe(entrant: Entrant, workload: Workload, scenario: Scenario) -> None:
    if entrant.trained is None:
        return
    info = entrant.trained.info
    if isinstance(entrant.trained, Trained):
        note(
            f"On {workload.name}, {entrant.name} is a policy trained on {info['workload']} with {info['dcs']} DCs."
        )
    same_jobs = set(info["data"].values()) & set(workload.data.values())
    if scenario.source.split in ("train", "all") and (
        same_jobs or info["workload"] == workload.name == "google-synthetic"
    ):
        note(
            f"{entrant.name} is being evaluated on its own training jobs, which flatters it. Use --split test."
        )


def _tuning(workload: Workload, point: Point) -> Fit:
    """The same scenario on validation jobs, at a length that keeps the search quick."""
    scenario, source = point.scenario, workload.source("validation")
    if scenario.erlangs is None:
        validation = replace(scenario, source=source, warmup=0, jobs=_TUNING_JOBS)
    else:
        warmup, jobs = run_length(source, scenario.erlangs, None, None)
        validation = replace(scenario, source=source, runs=_TUNING_RUNS, warmup=warmup, jobs=jobs)
    name = f"trunk-reservation-{source.family}-{scenario.cluster.dcs}-{scenario.erlangs or scenario.scale:g}"
    keys = {"policy": "trunk-reservation", "workload": workload.name}
    return Fit(name, Task("placement.trunk", f"{__package__}.training.trunk:TrunkTuner"), validation, 1, keys)
