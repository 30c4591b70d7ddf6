"""What folders of format 1 hashed. The names and defaults on the left are frozen."""

from drlalloc.experiment.format1 import Format1, OldCell, OldFit, Shape, args, keys, record, section
from drlalloc.experiment.study import Cell

_PACKAGE = "drlalloc.studies.placement"
_CLUSTER = record("resources capacity")
_SOURCE = record("family split sizes kind duration arrival row type_names")
_MIX = record("sizes frequencies")
_SCENARIO = record("seed runs warmup jobs erlangs scale", cluster=_CLUSTER, source=_SOURCE, mix=_MIX)
_NES = section(population=50, sigma=0.05, learning_rate=0.05, literal=False, episode=1000)
_A2C = section(
    environments=8,
    rollout=50,
    learning_rate=0.003,
    decay_iterations=300,
    discount=0.95,
    trace=0.5,
    entropy=0.01,
    episode=1000,
)
_HEADROOM = section(
    objective="blocking", population=32, sigma=0.2, learning_rate=0.03, decay_iterations=2400, episode=4000
)


def _policy_cell(cell: Cell) -> object | None:
    """(choice, scenario), and for an evaluation also mrbi_min and placements."""
    choice, scenario, *flags = cell.args
    if choice.source is not None:
        return None  # only the file's text was hashed, not what it read
    named: dict[str, object] = {"name": choice.name, "source": None, "function_name": "", "keywords": {}}
    return (named, _SCENARIO(scenario), *flags)


def _bound(cell: Cell) -> object:
    cluster, source, erlangs = cell.args
    return _CLUSTER(cluster), _SOURCE(source), erlangs


def _learner(code: str, settings: Shape) -> OldFit:
    task = record(
        "erlangs seed network",
        cluster=_CLUSTER,
        train=_SOURCE,
        validation=_SOURCE,
        mix=_MIX,
        settings=settings,
    )
    return OldFit(f"{_PACKAGE}.training.{code}", args(task), keys("policy train_seed workload reading"))


FORMAT1: Format1 = {
    "placement.evaluate": OldCell(f"{_PACKAGE}.evaluation:evaluate_cell", _policy_cell),
    "placement.timing": OldCell(f"{_PACKAGE}.timing:timing_cell", _policy_cell),
    "placement.bound": OldCell(f"{_PACKAGE}.bound:bound_cell", _bound),
    "placement.trunk": OldFit(
        f"{_PACKAGE}.training.trunk:TrunkTuner", args(_SCENARIO), keys("policy workload")
    ),
    "placement.nes": _learner("nes:NesLearner", _NES),
    "placement.a2c": _learner("a2c:A2cLearner", _A2C),
    "placement.headroom": _learner("headroom:HeadroomLearner", _HEADROOM),
}
