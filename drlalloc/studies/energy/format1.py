"""What folders of format 1 hashed. The names and defaults on the left are frozen."""

from drlalloc.experiment.format1 import Format1, OldCell, OldDigests, OldFit, args, keys, record, section
from drlalloc.experiment.study import Cell
from drlalloc.experiment.user_code import PlannedCode

_PACKAGE = "drlalloc.studies.energy"
_WORKLOAD = record("job arrival job_deadline duration cpu memory vm_type edges")
_SCENARIO = record(
    "tasks days demands",
    cloud=record("servers farms tariff low_rate high_rate threshold_kw"),
    job_file=record("job_names task_names", workload=_WORKLOAD),
)
_LEARNING = section(optimizer="adam", learning_rate=1e-3, discount=0.9, exploration_episodes=75)


def _cell(cell: Cell) -> object:
    now = cell.args
    if isinstance(now.rule, PlannedCode):
        return None
    plain = {"baseline": now.rule, "seed": now.seed, "runs": cell.runs, "placements": now.placements}
    return plain | {"scenario": _SCENARIO(now.scenario)}


FORMAT1: Format1 = {
    "energy.evaluate": OldCell(f"{_PACKAGE}.evaluation:evaluate", _cell),
    "energy.dqn": OldFit(
        f"{_PACKAGE}.learner:DqnLearner",
        args(record("seed train_seed", scenario=_SCENARIO, learning=_LEARNING)),
        keys("policy train_seed workload servers farms tasks days"),
    ),
}


def jobs_digest(workload: object) -> str:
    """How a policy.json names the jobs that it was trained on."""
    return OldDigests().of(_WORKLOAD(workload))
