"""What folders of format 1 hashed. The names and defaults on the left are frozen."""

from drlalloc.experiment.format1 import Format1, OldCell, OldFit, args, keys, record, section

_PACKAGE = "drlalloc.studies.batch"
_PENALTIES = section(contention=0.1, underuse_exponent=3.0, overshoot=30_000.0, wait=50.0)
_BATCH = record("task_names vm_names", problem=record("seconds price failure_rate"))
_ASSIGNING = args(record("policy objective generations seed runs placements", batch=_BATCH))
_SCHEDULING = args(record("heuristic load seed runs", penalties=_PENALTIES))
_TRAINING = args(record("seed train_seed loads learning_rate", penalties=_PENALTIES))

FORMAT1: Format1 = {
    "batch.assign": OldCell(f"{_PACKAGE}.assignment.cell:evaluate", _ASSIGNING),
    "batch.deeprm.evaluate": OldCell(f"{_PACKAGE}.deeprm.cell:evaluate", _SCHEDULING),
    "batch.tvw.evaluate": OldCell(f"{_PACKAGE}.tvw.cell:evaluate", _SCHEDULING),
    "batch.deeprm.train": OldFit(f"{_PACKAGE}.deeprm.cell:Trainee", _TRAINING, keys("policy train_seed")),
    "batch.tvw.train": OldFit(f"{_PACKAGE}.tvw.cell:Trainee", _TRAINING, keys("policy train_seed")),
}
