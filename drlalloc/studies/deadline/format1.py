"""What folders of format 1 hashed. The names and defaults on the left are frozen."""

from drlalloc.experiment.format1 import Format1, OldCell, OldFit, args, keys, record
from drlalloc.experiment.study import Cell

_PACKAGE = "drlalloc.studies.deadline"
_CLUSTERS = record("names normal maximum factor")
_SYNTHETIC = record("pattern gap")
_JOBS = record("arrival category time deadline batches sensitivity mean_executors executors")


def _workload(workload: object) -> object:
    return (_SYNTHETIC if hasattr(workload, "pattern") else _JOBS)(workload)


_CELL = record("policy seed jobs placements file_rows", clusters=_CLUSTERS, workload=_workload)
_FIT = record(
    "algo seed train_seed episodes jobs updates learning_rate decay_iterations",
    clusters=_CLUSTERS,
    workload=_workload,
)


def _cell(cell: Cell) -> object:
    shape = _CELL(cell.args)
    assert isinstance(shape, dict)
    return shape | {"runs": cell.runs} if isinstance(cell.args.policy, str) else None


FORMAT1: Format1 = {
    "deadline.evaluate": OldCell(f"{_PACKAGE}.evaluation:evaluate", _cell),
    "deadline.value": OldFit(
        f"{_PACKAGE}.training:ValueLearner", args(_FIT), keys("policy train_seed trained_on")
    ),
}
