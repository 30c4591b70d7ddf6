"""The study's entry point: what to train, and which cells to run."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from drlalloc.experiment.policy_folder import load_policy, shipped_policy
from drlalloc.experiment.study import Cell, Context, Fit, Plan, Study, Task, Trained
from drlalloc.messages import InputError, note, suggestion

from .format1 import FORMAT1
from .model import Clusters, Jobs
from .scenario import Scenario, load_scenarios
from .settings import ITERATIONS, CellArgs, DeadlineSettings, FitArgs
from .workloads import PATTERNS

if TYPE_CHECKING:
    from drlalloc.report.page import Report
    from drlalloc.report.results import Results

POLICIES = {
    "rl-lsfc": "the paper's value network: an LSTM with partly shared heads",
    "rl-fc": "a fully connected value network",
    "maf": "most available first",
    "fast-uncommitted": "the fastest cluster not promised to other jobs (not in the paper)",
    "round-robin": "each cluster in turn",
    "random": "any cluster",
}
FEWEST_TRAINING_JOBS = 100
EVALUATE = Task("deadline.evaluate", f"{__package__}.evaluation:evaluate")

# A policy's algorithm, and its fit for each training seed.
Variants = tuple[str, Mapping[int | None, Mapping[str, Fit | Trained]]]


class DeadlineStudy(Study[DeadlineSettings]):
    name = "deadline"
    summary = "Time-critical jobs on unequal, elastic clusters (RL-LSFC)"
    policies: ClassVar[Mapping[str, str]] = POLICIES
    workloads: ClassVar[Mapping[str, str]] = PATTERNS
    settings = DeadlineSettings
    format1 = FORMAT1

    def training(self, settings: DeadlineSettings, context: Context) -> Fit:
        _note_unused(settings, ("jobs", "runs"), "in training, which has training.jobs and training.episodes")
        gaps = (settings.training.gap,) if settings.training.gap else settings.gap
        scenarios = load_scenarios(settings.cluster, settings.training.workload or settings.workload, gaps)
        if len(scenarios) > 1:
            raise InputError("A policy is trained at one gap. Give `gap` a single value.")
        if scenarios[0].gap is None:
            _note_unused(settings, ("gap",), "with a job file")
        return _fit(settings, settings.algo, scenarios[0], train_seed=0)

    def plan(self, settings: DeadlineSettings, context: Context) -> Plan:
        _note_unused(settings, ("algo",), "outside `train`; choose with --policy")
        if not settings.train_seeds and not context.quick:
            _note_unused(settings, ("iterations", "training"), "while train_seeds is 0")
        cells = []
        data: dict[str, str] = {}
        for scenario in load_scenarios(settings.cluster, settings.workload, settings.gap):
            runs, jobs = settings.runs, settings.jobs
            if isinstance(scenario.workload, Jobs):
                _note_unused(
                    settings, ("gap", "jobs", "runs"), "with a job file, which is replayed whole, once"
                )
                runs, jobs = 1, len(scenario.workload)
            labels = {
                "workload": scenario.workload_name,
                "source": "synthetic" if scenario.gap else "file",
                "gap": scenario.gap,
                "cluster": scenario.cluster_name,
                "jobs": jobs,
            }
            data |= scenario.data
            for policy in settings.chosen_policies(tuple(POLICIES)):
                algo, variants = _variants(policy, settings, scenario)
                args = CellArgs(
                    policy=algo,
                    clusters=scenario.clusters,
                    workload=scenario.workload,
                    seed=settings.seed,
                    runs=runs,
                    jobs=jobs,
                    placements=settings.placements,
                    file_rows=scenario.file_rows,
                )
                for seed, fits in variants.items():
                    keys = {"policy": policy, "train_seed": seed, **labels}
                    cells.append(Cell(keys, EVALUATE, args, fits))
        return Plan(cells, data)

    def report(self, results: Results) -> Report:
        from .report import build_report

        return build_report(results, POLICIES)


def _note_unused(settings: DeadlineSettings, names: tuple[str, ...], when: str) -> None:
    for name in names:
        if name in settings.model_fields_set:
            note(f"The setting '{name}' has no effect {when}.")


def _variants(policy: str, settings: DeadlineSettings, scenario: Scenario) -> Variants:
    if policy in POLICIES and policy not in ITERATIONS:
        return policy, {None: {}}
    if policy in ITERATIONS and settings.train_seeds:
        lessons = _training_scenario(settings, scenario)
        fits = [_fit(settings, policy, lessons, seed) for seed in range(settings.train_seeds)]
        _note_origin(policy, fits[0].info, scenario)
        return policy, {seed: {"trained": fit} for seed, fit in enumerate(fits)}

    if policy in ITERATIONS:
        trained = shipped_policy(f"deadline-{policy}", "deadline")
    elif Path(policy).is_dir():
        trained = load_policy(Path(policy), "deadline")
    else:
        raise InputError(
            f"'{policy}' is neither a policy nor a `train` folder. {suggestion(policy, POLICIES)}"
        )
    algo, clusters = trained.info.get("algo"), trained.info.get("clusters")
    if algo not in tuple(ITERATIONS) or not isinstance(clusters, list):
        raise InputError(f"The policy.json of {policy} is damaged. Restore it or train the policy again.")
    if algo == "rl-fc" and len(clusters) != len(scenario.clusters):
        problem = f"{policy} has outputs for {len(clusters)} clusters, not {len(scenario.clusters)}"
        remedy = "Train one with `drlalloc train deadline --algo rl-fc --cluster FILE`."
        if settings.policies or policy == settings.baseline:
            raise InputError(f"{problem}. {remedy}")
        note(f"{problem}, so it is skipped. {remedy}")
        return algo, {}
    _note_origin(policy, trained.info, scenario)
    return str(algo), {None: {"trained": trained}}


def _training_scenario(settings: DeadlineSettings, evaluated: Scenario) -> Scenario:
    training = settings.training
    if training.workload is None and training.gap is None:
        return evaluated
    gap = training.gap or evaluated.gap or settings.gap[0]
    return load_scenarios(settings.cluster, training.workload or settings.workload, (gap,))[0]


def _note_origin(policy: str, info: Mapping[str, object], scenario: Scenario) -> None:
    elsewhere = info["clusters"] != _cluster_rows(scenario.clusters)
    note(f"{policy} was trained on {info.get('workload')}{', on other clusters than these' * elsewhere}.")
    if scenario.workload_hash and info.get("workload_sha256") == scenario.workload_hash:
        note(f"{policy} is evaluated on its own training jobs, which flatters it. Replay another file.")


def _cluster_rows(clusters: Clusters) -> list[dict[str, float]]:
    return [
        {"executors": normal, "max_executors": maximum, "time_factor": factor}
        for normal, maximum, factor in zip(clusters.normal, clusters.maximum, clusters.factor, strict=True)
    ]


def _fit(settings: DeadlineSettings, algo: str, scenario: Scenario, train_seed: int) -> Fit:
    training, jobs = settings.training, settings.training.jobs
    if isinstance(scenario.workload, Jobs):
        if training.gap:
            note("The setting 'training.gap' has no effect with a job file.")
        if len(scenario.workload) < FEWEST_TRAINING_JOBS:
            raise InputError(
                f"{scenario.workload_name} has {len(scenario.workload)} jobs, and training needs at least "
                f"{FEWEST_TRAINING_JOBS}. Give a longer file, or train on a built-in workload."
            )
        jobs = min(jobs, len(scenario.workload) // 5)
    recipe: dict[str, Any] = training.model_dump(exclude={"workload", "gap"}) | {
        "algo": algo,
        "seed": settings.seed,
        "train_seed": train_seed,
        "jobs": jobs,
        "decay_iterations": training.decay_iterations or ITERATIONS[algo],
    }
    origin = {
        "workload": scenario.description,
        "workload_sha256": scenario.workload_hash,
        "clusters": _cluster_rows(scenario.clusters),
    }
    return Fit(
        name=f"{algo}-{train_seed}",
        learner=Task("deadline.value", f"{__package__}.training:ValueLearner"),
        args=FitArgs(clusters=scenario.clusters, workload=scenario.workload, **recipe),
        iterations=settings.iterations or ITERATIONS[algo],
        keys={"policy": algo, "train_seed": train_seed, "trained_on": scenario.description},
        info=recipe | origin,
    )


STUDY = DeadlineStudy()
