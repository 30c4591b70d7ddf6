"""What folders of format 1 hashed. The names and defaults on the left are frozen."""

from drlalloc.experiment.format1 import Format1, OldCell, OldFit, args, keys, record, section

_PACKAGE = "drlalloc.studies.edge"
_MATRIX = record("source tasks nodes log_metrics weights task_features node_features")
_MODEL = section(neighbours=20, rank=8, ridge=0.5, rounds=30, learning_rate=3e-3)
_ONLINE = section(
    nodes=20, slots=4, interference=0.2, predictor="mf", revealed=0.1, candidates=5, refit_every=100
)
_PREDICTOR = record("predictor seed", matrix=_MATRIX, model=_MODEL)
_SCENARIO = record("load seed", matrix=_MATRIX, model=_MODEL, online=_ONLINE)

FORMAT1: Format1 = {
    "edge.consult": OldCell(f"{_PACKAGE}.best_nodes:consult", args(record("task top", later=_MATRIX))),
    "edge.hold_out": OldCell(
        f"{_PACKAGE}.prediction:score_hold_outs", args(record("observed hold_out split runs", fit=_PREDICTOR))
    ),
    "edge.schedule": OldCell(
        f"{_PACKAGE}.scheduling:run_strategy",
        args(record("strategy split runs jobs warmup placements", scenario=_SCENARIO)),
    ),
    "edge.predictor": OldFit(f"{_PACKAGE}.prediction:PredictorLearner", args(_PREDICTOR), keys("")),
    "edge.agent": OldFit(
        f"{_PACKAGE}.agent:AgentLearner",
        args(record("guided train_seed", scenario=_SCENARIO)),
        keys("policy train_seed workload load"),
    ),
}
