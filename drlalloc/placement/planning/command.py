"""Make a plan in its folder, for the command line and the Python API alike."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from drlalloc.experiment.definition import Experiment
from drlalloc.experiment.identity import Digests
from drlalloc.experiment.output import Output, open_output
from drlalloc.experiment.runner import run_fits
from drlalloc.experiment.store import Manifest, Store
from drlalloc.experiment.study import Context, Fit, Trained
from drlalloc.experiment.workers import Compute, Workers, open_workers
from drlalloc.files import write_atomic
from drlalloc.messages import InputError, note
from drlalloc.placement.kubernetes.configuration import scheduler_file
from drlalloc.placement.kubernetes.tuned_profile import FILE
from drlalloc.placement.planning.catalogue import as_fleet
from drlalloc.placement.planning.comparison import Comparison, compare_policies, runs_missed
from drlalloc.placement.planning.decision import Facts, Record, Scheduler
from drlalloc.placement.planning.deployment import (
    HOW,
    deployment_of,
    profile_in,
    runs_on_kubernetes,
    with_random_ties,
)
from drlalloc.placement.planning.explanation import cost_parts, saving_drivers
from drlalloc.placement.planning.floors import floors_of
from drlalloc.placement.planning.margin import result_misfits, without_misfits
from drlalloc.placement.planning.problem import PARTS, Request
from drlalloc.placement.planning.refusals import (
    no_fleet_error,
    refuse_floor_over_limit,
    refuse_jobs_that_fit_nowhere,
)
from drlalloc.placement.planning.request import fleet_request
from drlalloc.placement.planning.tables import plan_tables
from drlalloc.placement.planning.trial_runner import (
    FIRST_FAILURES,
    MEASURE,
    TrialCache,
    TrialRequest,
    TrialRunner,
)
from drlalloc.placement.policies.catalogue import PolicySpec
from drlalloc.placement.settings import PlacementSettings
from drlalloc.report.results import Results
from drlalloc.report.statistics import summarise

_MOST_TASKS = 4  # that one policy's search has running at a time
_METHOD = 2  # in the manifest. Folders with 1 or none are from release 39577ea or earlier.


def run_plan(
    experiment: Experiment, context: Context, out: Path | None, compute: Compute, command: str
) -> Results:
    """With `out`, the work is stored and can resume."""
    if len(experiment.parts) > 1:
        raise InputError(f"Choose what to plan with --part: {', '.join(experiment.parts)}.")
    with open_output(experiment, context, out, command) as output:
        if out and output.stored:
            output.protect_inputs(filter(Path.is_file, out.rglob("*")), "The plan's file")
        (settings,) = output.experiment.parts.values()
        if not isinstance(settings, PlacementSettings):
            raise InputError(
                f"The study {experiment.study.name} has no machines to plan. Use a placement experiment."
            )
        request = _request(settings, context, output.stored)
        if not request.as_released and runs_on_kubernetes(request):
            label = (out / FILE).as_posix() if out else f"a tuned {FILE}"
            request = replace(request, scheduler=label, has_folder=bool(out))
        refuse_jobs_that_fit_nowhere(request)
        refuse_floor_over_limit(request)
        digests = Digests()
        _begin(output, request, digests)
        cache = TrialCache(out)
        # Loading a user's file changes the imported modules, which threads share.
        specs = [spec for each in request.policies for spec in (each.spec, each.spec.order) if spec]
        threaded = all(spec.code is None for spec in specs)
        with (
            open_workers(compute, _MOST_TASKS * len(request.policies), threaded) as workers,
            ExitStack() as stack,
        ):
            progress = stack.enter_context(tqdm(desc="planning", unit=" fleets", disable=None, leave=False))
            stack.callback(cache.save)
            runner = TrialRunner(
                request.problem, _fitted(request, workers, digests), workers, cache, progress
            )
            request = _without_misfits(request, runner)
            runner = runner.on(request.problem)
            comparison = compare_policies(request, runner)
            if comparison is None:
                error = no_fleet_error(request, runner)
                if output.stored is None:
                    cache.discard()  # so that the folder takes the corrected command
                raise error
            tables, facts = plan_tables(request, comparison, runner), _facts(request, comparison, runner)
            if not request.as_released:
                facts.cost_parts = cost_parts(request, comparison, runner)
                facts.drivers, sizes = saving_drivers(request, comparison, runner)
                tables |= {"drivers": sizes} if facts.drivers else {}
        if out and request.scheduler:
            profile = profile_in(runner.policies[request.scheduler][0])
            text = scheduler_file(profile, request.problem.catalogue.kinds.resources, "drlalloc plan")
            write_atomic(out / FILE, text)
        runs = tables.pop("runs")
        return output.finish(runs, summarise(runs), tables, plan=facts.model_dump())


def _request(settings: PlacementSettings, context: Context, stored: Manifest | None) -> Request:
    """A finished plan keeps the margin that was worked out for it, and its rule for passing."""
    as_released = stored is not None and stored.get("method", 1) == 1
    if not stored or "plan" not in stored:
        return fleet_request(settings, context, as_released)
    facts = Facts.model_validate(stored["plan"])
    if settings.margin is None:
        settings = settings.model_copy(update={"margin": facts.margin})
    request = fleet_request(settings, context, as_released)
    if facts.may_miss is None:
        return replace(request, problem=replace(request.problem, may_miss=0, plain_growth=None))
    return request


def _begin(output: Output, request: Request, digests: Digests) -> None:
    """More policies may join a stored plan. Any other change would replace its results, and is refused."""
    identity = {
        each.label: digests.of(
            (request.problem, each.spec, each.trained and digests.of_fit(each.trained).inputs)
        )
        for each in request.policies
    }
    if output.stored:
        then = output.stored.get("identity")
        if not isinstance(then, dict):
            output.refuse("its manifest does not say which policies it holds")
        changed = {label for label in then if then[label] != identity.get(label)}
        only_traced_anew = changed <= digests.sources.keys() and output.has_same_inputs(
            request.data, digests.sources
        )
        if changed and not only_traced_anew:
            output.refuse("the data, the catalogue or a policy differs")
    method = 1 if request.as_released else _METHOD
    output.begin(identity=identity, data=request.data, sources=digests.sources, method=method)


def _fitted(
    request: Request, workers: Workers, digests: Digests
) -> dict[str, tuple[PolicySpec, Trained | None]]:
    """A policy that is tuned to its scenario is tuned once, and not for each fleet."""
    fits = {each.label: each.trained for each in request.policies if isinstance(each.trained, Fit)}
    fitted = run_fits(fits, workers, Store(), digests)
    return {
        each.label: (each.spec, fitted[each.label] if isinstance(each.trained, Fit) else each.trained)
        for each in request.policies
    }


def _without_misfits(request: Request, runner: TrialRunner) -> Request:
    if request.as_released:
        if misfit := request.problem.scenario.resampler.misfit():
            note(
                f"This folder's resamples do not stand for {request.workload}: {misfit}. "
                "Do not trust its fleet: plan again with another --out."
            )
        return request
    misfits = {**request.misfits, **result_misfits(request, runner)}
    return replace(request, problem=without_misfits(request.problem, misfits), misfits=misfits)


def _facts(request: Request, comparison: Comparison, runner: TrialRunner) -> Facts:
    problem, catalogue, record = request.problem, request.problem.catalogue, request.record
    suffices = None
    if 0 < catalogue.today.sum() <= catalogue.most_in_all:
        today = TrialRequest(
            FIRST_FAILURES, request.baseline, [as_fleet(catalogue.today)], comparison.search_runs
        )
        suffices = runner.results([today]) == [[None]]
    source, fleet = problem.scenario.source, comparison.cheapest[comparison.winner].fleet
    held = catalogue.cluster(fleet).holds(source.sizes, source.accepts, source.span)
    deployed = {policy: HOW[deployment_of(runner.policies[policy][0])] for policy in comparison.tried}
    return Facts(
        workload=request.workload,
        growth=request.growth,
        margin=request.margin,
        remark=request.remark,
        targets=dict(problem.targets),
        baseline=request.baseline,
        floor=floors_of(problem, with_resamples=False).least_cost(catalogue),
        search_floor=comparison.search_floor,
        priced=catalogue.priced,
        resamples=len(comparison.search_runs) - 1,
        may_miss=None if problem.plain_growth is None else problem.may_miss,
        checks=problem.checks,
        today_suffices=suffices,
        record=Record(possible=record.possible, sentences=record.sentences()) if record else None,
        misfits={PARTS[parts]: text for parts, text in sorted(request.misfits.items())},
        explained=not request.as_released,
        resampled=bool(problem.parts),
        never_run=int(np.count_nonzero(~held[source.kind])),
        deployment=deployed if runs_on_kubernetes(request) else {},
        scheduler=_scheduler(request, comparison, runner),
    )


def _scheduler(request: Request, comparison: Comparison, runner: TrialRunner) -> Scheduler | None:
    """The search gives a tie to the first machine, so the file is also checked as the real scheduler would run it."""
    if request.scheduler is None:
        return None
    spec, share = runner.policies[request.scheduler][0], None
    if found := comparison.cheapest.get(request.scheduler):
        label = f"{request.scheduler} with random ties"
        runner.policies[label] = with_random_ties(spec), None
        (measured,) = runner.results([TrialRequest(MEASURE, label, found.fleet, comparison.checks)])
        share = 1 - len(runs_missed(request.problem, comparison.checks, measured)) / len(comparison.checks)
    return Scheduler(
        label=request.scheduler,
        description=profile_in(spec).description,
        is_written=request.has_folder,
        share_met_with_random_ties=share,
    )
