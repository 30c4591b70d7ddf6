"""The energy study's entry point: what to train and what to evaluate."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from drlalloc.experiment.policy_folder import load_policy, shipped_policy
from drlalloc.experiment.study import Cell, Context, Fit, Plan, Study, Task, Trained
from drlalloc.messages import InputError, note, suggestion
from drlalloc.report.page import Report
from drlalloc.report.results import Results
from drlalloc.studies.energy.format1 import FORMAT1, jobs_digest
from drlalloc.studies.energy.layout import fits_network, replay_bytes
from drlalloc.studies.energy.scenario import WORKLOADS, Inputs, Scenario, read_inputs
from drlalloc.studies.energy.settings import EnergySettings, Learning

BASELINES = {
    "round-robin": "the next feasible server in circular order",
    "greedy": "the feasible server and start time that add the least cost",
    "ferpts-style": "our stand-in for FERPTS: Greedy, then five congestion-aware passes",
}
MAX_REPLAY_BYTES = 150_000_000
EVALUATE = Task("energy.evaluate", f"{__package__}.evaluation:evaluate")


@dataclass(frozen=True)
class Training:
    scenario: Scenario
    learning: Learning
    seed: int
    train_seed: int


@dataclass(frozen=True)
class Evaluation:
    scenario: Scenario
    baseline: str | None  # None runs the cell's fit
    seed: int
    runs: int
    placements: bool


class EnergyStudy(Study[EnergySettings]):
    name = "energy"
    summary = "Schedule DAG jobs on server farms at the least electricity cost (DRL-Cloud)"
    policies: ClassVar[dict[str, str]] = {"dqn": "two-stage deep Q-network", **BASELINES}
    workloads: ClassVar[dict[str, str]] = WORKLOADS
    settings = EnergySettings
    format1 = FORMAT1

    def training(self, settings: EnergySettings, context: Context) -> Fit:
        inputs = read_inputs(settings, context)
        if len(inputs.scenarios) > 1:
            raise InputError("Training takes one number of servers and one of tasks, not a list.")
        return _fit(settings, inputs, inputs.scenarios[0], train_seed=0)

    def plan(self, settings: EnergySettings, context: Context) -> Plan:
        inputs = read_inputs(settings, context)
        policies = settings.chosen_policies(tuple(self.policies))
        _note_unused(settings, context, inputs, trains="dqn" in policies and settings.train_seeds > 0)
        cells = []
        for scenario in inputs.scenarios:
            runs = 1 if scenario.job_file else settings.runs
            for policy in policies:
                baseline = policy if policy in BASELINES else None
                args = Evaluation(scenario, baseline, settings.seed, runs, settings.placements)
                for train_seed, fits in self._fits(policy, settings, inputs, scenario).items():
                    keys = {"policy": policy, "train_seed": train_seed, "workload": inputs.workload}
                    cells.append(Cell(keys | scenario.size, EVALUATE, args, fits))
        return Plan(cells, inputs.hashes)

    def report(self, results: Results) -> Report:
        from drlalloc.studies.energy.report import build_report

        return build_report(results, tuple(self.policies))

    def _fits(
        self, policy: str, settings: EnergySettings, inputs: Inputs, scenario: Scenario
    ) -> dict[int | None, dict[str, Fit | Trained]]:
        """The fits of each of a policy's cells, by training seed."""
        if policy in BASELINES:
            return {None: {}}
        weights: dict[int | None, Fit | Trained]
        if policy == "dqn" and settings.train_seeds:
            weights = {seed: _fit(settings, inputs, scenario, seed) for seed in range(settings.train_seeds)}
        elif policy == "dqn":
            name = "energy-dqn-google" if inputs.workload == "google" else "energy-dqn"
            weights = {None: shipped_policy(name, self.name)}
        elif Path(policy).is_dir():
            weights = {None: load_policy(Path(policy), self.name)}
        else:
            raise InputError(
                f"The policy '{policy}' is neither built in nor a folder from `drlalloc train energy`. "
                f"{suggestion(policy, self.policies)}"
            )
        for fit in weights.values():
            _vet(policy, fit, scenario)
        return {seed: {"policy": fit} for seed, fit in weights.items()}


def _fit(settings: EnergySettings, inputs: Inputs, evaluated: Scenario, train_seed: int) -> Fit:
    scenario = evaluated.resized(settings.train_on)
    if replay_bytes(scenario.cloud) > MAX_REPLAY_BYTES:
        raise InputError(
            f"Training on {scenario.cloud.servers} servers in {scenario.cloud.farms} farms needs a replay "
            f"of over {MAX_REPLAY_BYTES // 10**6} MB. A policy runs on a cloud of any size, so train on a "
            "smaller one: --set train_on.servers=100 --set train_on.farms=10."
        )
    trained_on = {"workload": inputs.workload, **scenario.size}
    info = {"tariff": Path(settings.tariff).name, "jobs": _jobs_digest(scenario), "seed": settings.seed}
    return Fit(
        f"dqn-{'file' if scenario.job_file else inputs.workload}-{train_seed}",
        Task("energy.dqn", f"{__package__}.learner:DqnLearner"),
        Training(scenario, settings.dqn, settings.seed, train_seed),
        settings.iterations,
        keys={"policy": "dqn", "train_seed": train_seed, **trained_on},
        info=trained_on
        | info
        | {"real_time": settings.real_time.model_dump(), "dqn": settings.dqn.model_dump()},
    )


def _jobs_digest(scenario: Scenario) -> str | None:
    return jobs_digest(scenario.job_file.workload) if scenario.job_file else None


def _vet(policy: str, fit: Fit | Trained, scenario: Scenario) -> None:
    if isinstance(fit, Trained) and not fits_network(fit.weights):
        raise InputError(f"The weights of {policy} are not those of this study's networks. Train it again.")
    workload, tasks, servers, tariff = map(fit.info.get, ("workload", "tasks", "servers", "tariff"))
    note(f"{policy} was trained on {workload} ({tasks} tasks, {servers} servers, tariff {tariff}).")
    if scenario.job_file and fit.info.get("jobs") == _jobs_digest(scenario):
        note(f"{policy} is evaluated on its own training jobs, which may flatter it.")


def _note_unused(settings: EnergySettings, context: Context, inputs: Inputs, trains: bool) -> None:
    given = settings.model_fields_set
    if inputs.scenarios[0].job_file and "runs" in given and settings.runs > 1:
        note("A job file is replayed once, so runs has no effect and there are no intervals.")
    unused = sorted(given & {"iterations", "dqn", "train_on"})
    if unused and not trains and not context.quick:
        note(
            f"Nothing is trained here, so {' and '.join(unused)} has no effect. Set train_seeds to train dqn."
        )


STUDY = EnergyStudy()
