"""Plays the runs of one cell side by side, or those of a policy's cells for all loads and training seeds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from drlalloc.experiment.study import CellCall
from drlalloc.messages import InputError, collect_notes
from drlalloc.placement.cases import JOBS_A_BATCH, Evaluation
from drlalloc.placement.policies.build import Runnable, build_policy
from drlalloc.placement.sim.batched import Runs, refuse_unbatchable, run_side_by_side
from drlalloc.placement.sim.batched_loop import CannotBatchError
from drlalloc.placement.sim.compiled import CompiledPolicy
from drlalloc.placement.sim.metrics import Schedule
from drlalloc.placement.sim.policy import Params
from drlalloc.placement.sim.simulation import Simulation, simulation_of
from drlalloc.runtime.sharing import shareable


def batched_schedules(
    args: Evaluation, simulation: Simulation, policy: Runnable, runs: range
) -> Iterator[Schedule]:
    """Raises CannotBatchError before the first schedule, if at all."""
    refuse_unbatchable(args.scenario)
    if args.scenario.source.generator:
        raise CannotBatchError("the workload's function gives each run its own sizes of job")
    if ahead := _played_ahead().pop(id(args), None):
        for run in runs:
            args.scenario.stream(run)  # for its notes
        yield from ahead
        return
    step = max(1, JOBS_A_BATCH // len(args.scenario.stream(runs[0])))
    for at in range(0, len(runs), step):
        some = _runs(simulation, policy.params, runs[at : at + step])
        yield from run_side_by_side(policy.compiled, [some], args.extras)[0]


def play_ahead(cells: Sequence[CellCall]) -> None:
    """Whatever goes wrong here is met again by the cell that it concerns, and reported there."""
    groups: defaultdict[object, list[tuple[Evaluation, CompiledPolicy, Runs]]] = defaultdict(list)
    with collect_notes(), suppress(CannotBatchError, FloatingPointError, InputError):
        for args, fits, numbers in cells:
            simulation = simulation_of(args.scenario)
            compiled, params = build_policy(args.policy, simulation, fits.get("trained"))
            runs = _runs(simulation, params, numbers or range(args.runs or 1))
            groups[args.policy.code or compiled, runs.shapes, args.extras].append((args, compiled, runs))
        for group in groups.values():
            alike, (compiled, *_), sets = zip(*group, strict=True)
            schedules = run_side_by_side(compiled, sets, alike[0].extras)
            _played_ahead().update(zip(map(id, alike), schedules, strict=True))


def _runs(simulation: Simulation, params: Params, numbers: range) -> Runs:
    return Runs(simulation, params, list(map(simulation.scenario.stream, numbers)), numbers)


@shareable
def _played_ahead() -> dict[int, list[Schedule]]:
    """By the `id` of a cell's arguments. The cells that run together all get the same dictionary."""
    return {}
