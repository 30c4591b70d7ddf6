"""The study's entry point. A policy that is a predictor is scored; one that is a strategy is simulated."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from drlalloc.experiment.resolver import BuiltIn, NamedPolicy, PolicyFolder
from drlalloc.experiment.study import Cell, Context, Fit, Keys, Plan, Study, Task, Trained, resolve
from drlalloc.experiment.user_code import PlannedCode, UserCode
from drlalloc.messages import InputError, note
from drlalloc.studies.edge.arguments import AgentJob, HoldOutJob, PredictorJob, Scenario, ScheduleJob
from drlalloc.studies.edge.best_nodes import Query, check_task
from drlalloc.studies.edge.format1 import FORMAT1
from drlalloc.studies.edge.matrix import Matrix
from drlalloc.studies.edge.settings import (
    LEARNED,
    MF_SWEEPS,
    NEURAL,
    PREDICTORS,
    RL_ITERATIONS,
    STRATEGIES,
    EdgeSettings,
)
from drlalloc.studies.edge.stored import find_policy
from drlalloc.studies.edge.workloads import WORKLOADS, load_matrix

if TYPE_CHECKING:
    from drlalloc.report.page import Report
    from drlalloc.report.results import Results

_PACKAGE = "drlalloc.studies.edge"
_SIDES = ("task_features", "node_features")
_HOLD_OUTS = ("observed", "hold_out")
_SIMULATION = ("online", "load", "jobs", "warmup")
_LISTING = ("task", "top")


class Edge(Study[EdgeSettings]):
    name = "edge"
    summary = "Edge placement by collaborative filtering (Ko, Leung and Salonidis, 2018)"
    policies: ClassVar = STRATEGIES | PREDICTORS
    workloads: ClassVar = WORKLOADS
    settings = EdgeSettings
    format1 = FORMAT1

    def training(self, settings: EdgeSettings, context: Context) -> Fit:
        matrix, _ = load_matrix(settings, context)
        algo = settings.algo
        settings.note_unused(
            *_HOLD_OUTS, *_LISTING, "jobs", "warmup", "split", "policies", when="in training"
        )
        if (settings.online.predictor if algo in LEARNED else algo) not in NEURAL:
            settings.note_unused(*_SIDES, when=f"on {algo}; only ncf reads side information")
        if algo in LEARNED:
            if len(settings.loads) > 1:
                raise InputError("An agent trains at one load. Give --load a single number.")
            return _agent_fit(algo, _scenario(settings, matrix, settings.loads[0]), settings, 0)
        settings.note_unused("online", "load", when="in training a predictor")
        rounds = settings.model.rounds if algo in NEURAL else MF_SWEEPS
        if algo not in (*NEURAL, "mf"):
            settings.note_unused("iterations", when=f"on {algo}, which has a closed form")
        iterations = (settings.iterations or rounds) if algo in (*NEURAL, "mf") else 1
        info = {"algo": algo, "workload": matrix.source, "model": settings.model.model_dump()}
        names = {"metrics": settings.metrics, "tasks": list(matrix.tasks), "nodes": list(matrix.nodes)}
        job = PredictorJob(matrix, algo, settings.model, settings.seed)
        return Fit(
            algo,
            Task("edge.predictor", f"{_PACKAGE}.prediction:PredictorLearner"),
            job,
            iterations,
            info=info | names,
        )

    def plan(self, settings: EdgeSettings, context: Context) -> Plan:
        chosen = [find_policy(text, context) for text in settings.chosen_policies(tuple(STRATEGIES))]
        models = {
            policy.label: policy.trained
            for policy in chosen
            if isinstance(policy, PolicyFolder) and policy.trained.info["algo"] in PREDICTORS
        }
        predictors = [policy.label for policy in chosen if policy.label in PREDICTORS]
        strategies = [policy for policy in chosen if policy.label not in (*predictors, *models)]
        _check_relevance(settings, predictors, strategies, list(models))

        cells = [_model_cell(policy, model, settings, context) for policy, model in models.items()]
        if not predictors and not strategies:
            return Plan(cells)
        matrix, data = load_matrix(settings, context)
        for policy in predictors:
            cells += _hold_out_cells(policy, matrix, settings)
        for strategy in strategies:
            cells += _strategy_cells(strategy, matrix, settings)
        return Plan(cells, data)

    def report(self, results: Results) -> Report:
        from drlalloc.studies.edge.report import build_report

        return build_report(results)


def _check_relevance(
    settings: EdgeSettings, predictors: list[str], strategies: list[NamedPolicy], models: list[str]
) -> None:
    if not models and settings.task is not None:
        raise InputError(
            "The setting task asks a trained predictor. Give its folder with --policy, "
            "as in ./mf if it has the name of a built-in policy."
        )
    if settings.placements and not strategies:
        raise InputError(
            "--placements needs a scheduling strategy. For a predictor's best nodes, use --show best_nodes."
        )
    neural = set(NEURAL) & {*predictors, settings.online.predictor if strategies else ""}
    for keys, used in (
        (_HOLD_OUTS, predictors),
        (_SIMULATION, strategies),
        (_LISTING, models),
        (_SIDES, neural),
        (("iterations",), settings.train_seeds and any(policy.label in LEARNED for policy in strategies)),
        (("algo",), False),
    ):
        if not used:
            settings.note_unused(*keys, when="on these policies")


def _model_cell(policy: str, model: Trained, settings: EdgeSettings, context: Context) -> Cell:
    if settings.task is not None:
        check_task(settings.task, model, policy)
    later = None
    if settings.workload:
        metrics = model.info["metrics"]
        if "metrics" in settings.model_fields_set and settings.metrics != metrics:
            raise InputError(
                f"{policy} was trained with metrics = {metrics}. Drop the setting, or train again."
            )
        own = settings.workload not in WORKLOADS
        later, _ = load_matrix(settings.model_copy(update={"metrics": metrics}) if own else settings, context)
    keys = {"policy": policy, "workload": model.info["workload"]}
    return Cell(
        keys,
        Task("edge.consult", f"{_PACKAGE}.best_nodes:consult"),
        Query(settings.task, settings.top, later),
        {"model": model},
    )


def _hold_out_cells(policy: str, matrix: Matrix, settings: EdgeSettings) -> Iterator[Cell]:
    if matrix.measured.any(axis=1).sum() < 2:
        raise InputError(f"{matrix.source} measures one task, so nothing can be held out. Add other tasks.")
    fit = PredictorJob(matrix, policy, settings.model, settings.seed)
    keys = {
        "policy": policy,
        "workload": matrix.source,
        "split": settings.split,
        "hold_out": settings.hold_out,
    }
    for observed in dict.fromkeys(settings.observed):
        job = HoldOutJob(fit, observed, settings.hold_out, settings.split, settings.runs)
        yield Cell(
            {**keys, "observed": observed},
            Task("edge.hold_out", f"{_PACKAGE}.prediction:score_hold_outs"),
            job,
        )


def _scenario(settings: EdgeSettings, matrix: Matrix, load: float) -> Scenario:
    if settings.online.nodes > len(matrix.nodes):
        raise InputError(
            f"online.nodes is {settings.online.nodes}, but {matrix.source} has {len(matrix.nodes)} nodes. "
            "Lower it with --set online.nodes=N, or choose a predictor such as --policy mf."
        )
    return Scenario(matrix, settings.model, settings.online, load, settings.seed)


def _agent_fit(algo: str, scenario: Scenario, settings: EdgeSettings, train_seed: int) -> Fit:
    info = {"algo": algo, "workload": scenario.matrix.source, "load": scenario.load}
    return Fit(
        f"{algo}-{train_seed}",
        Task("edge.agent", f"{_PACKAGE}.agent:AgentLearner"),
        AgentJob(scenario, algo == "guided-rl", train_seed),
        settings.iterations or RL_ITERATIONS,
        {"policy": algo, "train_seed": train_seed, "workload": scenario.matrix.source, "load": scenario.load},
        info | {"online": scenario.online.model_dump(), "seed": scenario.seed, "train_seed": train_seed},
    )


def _strategy_cells(policy: NamedPolicy, matrix: Matrix, settings: EdgeSettings) -> Iterator[Cell]:
    scenarios = [_scenario(settings, matrix, load) for load in settings.loads]
    strategy = _strategy(policy, settings)
    for scenario in scenarios:
        job = ScheduleJob(
            scenario,
            strategy,
            settings.split,
            settings.runs,
            settings.jobs,
            settings.warmup,
            settings.placements,
        )
        keys: Keys = {
            "policy": policy.label,
            "workload": matrix.source,
            "split": settings.split,
            "load": scenario.load,
        }
        function = Task("edge.schedule", f"{_PACKAGE}.scheduling:run_strategy")
        agents = _agents(policy, scenario, settings)
        if not agents:
            yield Cell(keys, function, job)
        for seed, agent in agents.items():
            if isinstance(agent, Trained):
                note(
                    f"{policy.label} was trained on {agent.info['workload']} at load {agent.info['load']:g}."
                )
            yield Cell(
                keys if seed is None else {**keys, "train_seed": seed}, function, job, {"agent": agent}
            )


def _strategy(policy: NamedPolicy, settings: EdgeSettings) -> str | PlannedCode:
    if isinstance(policy, UserCode):
        planned: PlannedCode = resolve(f"{_PACKAGE}.user:scoring")(settings.online.nodes).plan(policy)
        return planned
    if isinstance(policy, PolicyFolder):
        return str(policy.trained.info["algo"])
    return policy.name if isinstance(policy, BuiltIn) else policy.label


def _agents(
    policy: NamedPolicy, scenario: Scenario, settings: EdgeSettings
) -> dict[int | None, Fit | Trained]:
    """By training seed; none for a strategy without a network."""
    if isinstance(policy, BuiltIn) and policy.learned:
        fit = partial(_agent_fit, policy.name, scenario, settings)
        return policy.weights(settings.train_seeds, fit, f"edge-{policy.name}")
    return {None: policy.trained} if isinstance(policy, PolicyFolder) else {}


STUDY = Edge()
