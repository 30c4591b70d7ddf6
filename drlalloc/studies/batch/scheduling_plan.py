"""The fits and cells of a DeepRM or TVW-RL experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from drlalloc.experiment.policy_folder import load_policy, shipped_policy
from drlalloc.experiment.study import Cell, Fit, Keys, Plan, Task, Trained
from drlalloc.messages import InputError, note, suggestion
from drlalloc.studies.batch.deeprm import jobs
from drlalloc.studies.batch.settings import BatchSettings
from drlalloc.studies.batch.tvw import workloads
from drlalloc.studies.batch.work import Scheduling, Training

NO_UNDERUSE = "tvw-rl-ku0"


@dataclass(frozen=True)
class Family:
    """One problem's policies, each with a line about it, and its loads in percent."""

    learned: Mapping[str, str]  # `drlalloc train` trains the first
    heuristics: Mapping[str, str]
    default_load: float
    train_loads: tuple[float, ...]
    full_load: float

    @property
    def policies(self) -> dict[str, str]:
        return {**self.learned, **self.heuristics}


FAMILIES = {
    "deeprm": Family(
        learned={"deeprm": "deeprm: a network trained by REINFORCE"},
        heuristics={
            "sjf": "deeprm: the shortest job that fits now",
            "packer": "deeprm: the job best aligned with the free resources",
            "tetris": "deeprm and tvw: alignment plus shortness",
            "sjf-hold": "deeprm: shortest job first, holding long jobs until arrivals end",
        },
        default_load=70,
        train_loads=(30, 70, 110, 150, 180),
        full_load=jobs.FULL_LOAD,
    ),
    "tvw": Family(
        learned={
            "tvw-rl": "tvw: a network trained by REINFORCE, using DTW classes",
            NO_UNDERUSE: "tvw: the same, trained with an under-use exponent of 0",
        },
        heuristics={
            "best-fit": "tvw: the tightest machine, reserving peaks",
            "best-fit-usage": "tvw: the tightest machine by its usage now",
            "best-fit-class": "tvw: the tightest machine by what DTW classes predict",
            "tetris": "deeprm and tvw: alignment plus shortness",
        },
        default_load=50,
        train_loads=(30, 50, 80),
        full_load=workloads.FULL_LOAD,
    ),
}


def training_fit(settings: BatchSettings) -> Fit:
    family = FAMILIES[settings.problem]
    return _fit(settings, next(iter(family.learned)), 0, _loads(settings, family.train_loads))


def plan_scheduling(settings: BatchSettings) -> Plan:
    family = FAMILIES[settings.problem]
    loads = _loads(settings, [family.default_load])
    function = Task(f"batch.{settings.problem}.evaluate", f"{__package__}.{settings.problem}.cell:evaluate")
    cells = []
    for policy in settings.chosen_policies(tuple(family.policies)):
        heuristic = policy if policy in family.heuristics else None
        for train_seed, fits in _variants(settings, policy).items():
            for load in loads:
                keys = {"policy": policy, "train_seed": train_seed, "workload": "synthetic", "load": load}
                work = Scheduling(heuristic, load, settings.penalties, settings.seed, settings.runs)
                cells.append(Cell(keys, function, work, fits))
    return Plan(cells)


def _loads(settings: BatchSettings, default: Sequence[float]) -> tuple[float, ...]:
    loads = tuple(dict.fromkeys(map(float, settings.load or default)))
    full_load = FAMILIES[settings.problem].full_load
    if max(loads) > full_load:
        raise InputError(
            f"load = {max(loads):g}: {settings.problem} has at most one arrival a step, which is a load of "
            f"{full_load:g}%. Ask for less."
        )
    return loads


def _fit(settings: BatchSettings, policy: str, train_seed: int, loads: Sequence[float]) -> Fit:
    penalties = settings.penalties
    if policy == NO_UNDERUSE:
        penalties = penalties.model_copy(update={"underuse_exponent": 0.0})
    training = Training(
        settings.seed, train_seed, tuple(map(float, loads)), settings.learning_rate, penalties
    )
    info = {
        "problem": settings.problem,
        "seed": settings.seed,
        "train_seed": train_seed,
        "loads": list(training.loads),
        "learning_rate": settings.learning_rate,
        **({"penalties": penalties.model_dump()} if settings.problem == "tvw" else {}),
    }
    learner = Task(f"batch.{settings.problem}.train", f"{__package__}.{settings.problem}.cell:Trainee")
    keys: Keys = {"policy": policy, "train_seed": train_seed}
    return Fit(f"{policy}-{train_seed}", learner, training, settings.iterations, keys, info)


def _variants(settings: BatchSettings, policy: str) -> dict[int | None, dict[str, Fit | Trained]]:
    """The fits that a policy's cells need, by training seed."""
    family = FAMILIES[settings.problem]
    if policy in family.heuristics:
        return {None: {}}
    if policy in family.learned and settings.train_seeds:
        seeds = range(settings.train_seeds)
        return {seed: {"trained": _fit(settings, policy, seed, family.train_loads)} for seed in seeds}
    return {None: {"trained": _stored(settings, policy)}}


def _stored(settings: BatchSettings, policy: str) -> Trained:
    family = FAMILIES[settings.problem]
    if policy in family.learned:
        trained = shipped_policy(f"batch-{policy}", "batch")
    elif Path(policy).is_dir():
        trained = load_policy(Path(policy), "batch")
    else:
        raise InputError(
            f"'{policy}' is neither a policy of {settings.problem} nor a folder. "
            f"{suggestion(policy, family.policies)} For a policy of another problem, choose it with --part."
        )
    problem = trained.info.get("problem")
    if problem != settings.problem:
        raise InputError(f"{policy} was trained for {problem}, not {settings.problem}. Add --part {problem}.")
    loads = ", ".join(f"{load:g}%" for load in trained.info.get("loads", ()))
    note(f"{policy} was trained on synthetic {problem} episodes at loads of {loads}.")
    penalties = trained.info.get("penalties")
    if policy != NO_UNDERUSE and penalties and penalties != settings.penalties.model_dump():
        note(f"{policy} was trained with other penalties than it is scored by: {penalties}.")
    return trained
