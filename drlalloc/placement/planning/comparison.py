"""Race the policies to their cheapest fleets, and check those on resamples that the search did not see."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from drlalloc.experiment.study import Task
from drlalloc.placement.planning.catalogue import Fleet
from drlalloc.placement.planning.deployment import deployment_of, tuned_scheduler
from drlalloc.placement.planning.floors import Sizing, floors_of
from drlalloc.placement.planning.problem import FIRST_CHECK, LARGEST_MULTIPLE, Problem, Request
from drlalloc.placement.planning.search import Search, Steps, larger_fleets
from drlalloc.placement.planning.trial_runner import (
    FIRST_FAILURES,
    FIRST_FAILURES_IN_ORDER,
    MEASURE,
    Measured,
    TrialRequest,
    TrialRunner,
)
from drlalloc.placement.targets import PASS_MARK, missed

_ATTEMPTS = 3
_STEP, _STEPS, _RUNS_COMPARED = (
    0.2,
    14,
    4,
)  # in catching up: the share that a step adds to the cost, and limits


class Schedule(NamedTuple):
    """How a search's effort is spent, in shares of the whole."""

    first: float  # by each policy alone
    # The share spent by the end of each round, and how much dearer than the leader a policy may be to take part.
    rounds: Sequence[tuple[float, float]]
    multiples: Sequence[float] = ()  # in which the policies try each other's fleets
    largest: float = LARGEST_MULTIPLE  # of the peak, that a policy tries before it knows the others' fleets
    task: Task = FIRST_FAILURES  # that tries fleets


_MULTIPLES = (0.7, 0.85, 1.1, 1.25, 1.5, 2)
_RACE = Schedule(1 / 8, ((1 / 4, 0.5), (1 / 2, 0.2), (1, 0.1)), _MULTIPLES, 4)
_AS_RELEASED = Schedule(1 / 2, ((3 / 4, math.inf), (1, math.inf)), task=FIRST_FAILURES_IN_ORDER)
SHORT = Schedule(0, ((1 / 6, math.inf),), _MULTIPLES, 2)


class Race:
    """A search for each policy on one problem. They share their best fleets, so that luck in one decides nothing."""

    def __init__(self, runner: TrialRunner, runs: Sequence[int], schedule: Schedule) -> None:
        self._runner, self.runs, self._schedule = runner, list(runs), schedule
        self.floors, self._sizing = floors_of(runner.problem), Sizing(runner.problem)
        self.searches: dict[str, Search] = {}
        self.failed_fleets: defaultdict[str, set[Fleet]] = defaultdict(set)

    @property
    def best_fleets(self) -> list[Fleet]:
        return [search.best for search in self.searches.values() if search.best]

    def start(self, policies: Iterable[str]) -> None:
        problem = self._runner.problem
        new = {
            policy: Search(problem.catalogue, self.floors, self._sizing, problem.effort)
            for policy in policies
        }
        self.searches |= new
        steps = {
            policy: search.begin(self._schedule.first, self._schedule.largest)
            for policy, search in new.items()
        }
        self._run(steps)

    def finish(self, in_full: Collection[str] = (), hints: Sequence[Fleet] = ()) -> None:
        """A policy that falls behind only tries the others' fleets, in the last round, unless it is in `in_full`."""
        schedule, catalogue = self._schedule, self._runner.problem.catalogue
        if schedule.largest < LARGEST_MULTIPLE:
            leader = min(
                [*hints, *self.best_fleets], key=lambda fleet: float(catalogue.cost(fleet)), default=None
            )
            if leader:
                for policy in self.searches:
                    self._catch_up(policy, leader)
            self._run(
                {policy: search.begin(0) for policy, search in self.searches.items() if not search.best}
            )
        for share, gap in schedule.rounds:
            costs = [math.nan]
            while costs != (costs := [search.cost for search in self.searches.values()]):
                fleets, dearest, steps = [*hints, *self.best_fleets], (1 + gap) * min(costs) or math.inf, {}
                for policy, search in self.searches.items():
                    takes_part = search.cost <= dearest or policy in in_full
                    if takes_part or share == 1:
                        steps[policy] = search.go_on(fleets, share * takes_part, schedule.multiples)
                self._run(steps)
        if schedule.multiples:
            self._trim()

    def _trim(self) -> None:
        """Until no search gains by it, or by another's result."""
        costs = [search.cost for search in self.searches.values()]
        while True:
            self._run({policy: search.trim() for policy, search in self.searches.items()})
            self._run({policy: search.go_on(self.best_fleets, 0) for policy, search in self.searches.items()})
            if costs == (costs := [search.cost for search in self.searches.values()]):
                return

    def _catch_up(self, policy: str, fleet: Fleet) -> None:
        """Add to the leader's fleet whatever brings this policy nearest to the targets for its price, until it passes.

        That finds mixes far from any first guess, such as small machines that keep a spreading policy off the large.
        """
        search, catalogue = self.searches[policy], self._runner.problem.catalogue
        for _ in range(_STEPS):
            larger = larger_fleets(catalogue, fleet, _STEP)
            if search.proved or not larger or search.cost <= (1 + _STEP) * catalogue.cost(fleet):
                return
            before, *after = self._runner.distances(
                [(policy, each) for each in (fleet, *larger)], _RUNS_COMPARED
            )
            spent = catalogue.cost(np.array(larger)) - catalogue.cost(fleet)
            fleet = larger[int(np.argmax((before - np.array(after)) / spent))]
            self._run({policy: search.offer(fleet)})

    def _run(self, steps: Mapping[str, Steps[None]]) -> None:
        self._runner.run(steps, self.runs, self.failed_fleets, self._schedule.task)


@dataclass(frozen=True)
class CheapestFleet:
    """A policy's cheapest fleet, and how it did on the resamples that the search did not see."""

    fleet: Fleet
    cost: float
    proved: bool  # every cheaper fleet failed, or is under a floor
    unseen: Measured
    share_met: float  # of the unseen resamples


@dataclass(frozen=True)
class Comparison:
    cheapest: Mapping[str, CheapestFleet]  # the winner first; a policy that found no fleet is left out
    tried: Mapping[str, int]
    search_runs: Sequence[int]
    checks: Sequence[int]
    search_floor: float  # no cheaper fleet passes the search's resamples, with their margin

    @property
    def winner(self) -> str:
        return next(iter(self.cheapest))


def compare_policies(request: Request, runner: TrialRunner) -> Comparison | None:
    """Where the winner fails its check, the resamples that it failed join the search's.

    If no fleet passes those too, the earlier result stands, with its check. None if no fleet ever passed.
    """
    problem, comparison = request.problem, None
    race = Race(runner, problem.search_runs, _AS_RELEASED if request.as_released else _RACE)
    if (floor := race.floors.least_cost(problem.catalogue)) == math.inf:
        return None
    labels = [each.label for each in request.policies]
    for attempt in range(1, _ATTEMPTS + 1):
        race.start(labels)
        if request.scheduler and request.scheduler not in labels:
            runner.policies[request.scheduler] = tuned_scheduler(request, runner, race.best_fleets), None
            labels.append(request.scheduler)
            race.start([request.scheduler])
        # A short search for the baseline would flatter the saving.
        race.finish(in_full=[request.baseline])
        checks = range(attempt * FIRST_CHECK, attempt * FIRST_CHECK + problem.checks)
        cheapest, harder, is_settled = _check(request, runner, race, checks)
        if cheapest:
            tried = {
                policy: len(race.failed_fleets[policy] | search.verdicts.keys())
                for policy, search in race.searches.items()
            }
            comparison = Comparison(cheapest, tried, tuple(race.runs), checks, floor)
        if is_settled and not harder:
            break
        race.runs += sorted(harder)
    return comparison


def _check(
    request: Request, runner: TrialRunner, race: Race, checks: Sequence[int]
) -> tuple[dict[str, CheapestFleet], set[int], bool]:
    """The fleets in order of merit, the checks that should join the search, and whether every fleet held."""
    problem, searches = request.problem, race.searches

    def merit(policy: str) -> tuple[bool, float, bool, int]:
        """On a tie the baseline wins, since nothing need change, and then the policy that is easiest to deploy."""
        is_unwritten = policy == request.scheduler and not request.has_folder
        ease = 0 if request.as_released else deployment_of(runner.policies[policy][0])
        return is_unwritten, searches[policy].cost, policy != request.baseline, ease

    ranked = sorted(searches, key=merit)
    found = {policy: best for policy in ranked if (best := searches[policy].best)}
    trials = [
        TrialRequest(MEASURE, policy, found[policy], some) for some in (race.runs, checks) for policy in found
    ]
    results: list[Measured] = runner.results(trials)
    cheapest, harder, is_settled = {}, set[int](), True
    for policy, seen, unseen in zip(found, results, results[len(found) :], strict=False):
        if problem.fails(runs_missed(problem, race.runs, seen)):
            # Padding moved a tie, and the fleet as written does not pass.
            race.failed_fleets[policy].add(found[policy])
            is_settled = False
            continue
        failed = runs_missed(problem, checks, unseen)
        search, share = searches[policy], (len(checks) - len(failed)) / len(checks)
        cheapest[policy] = CheapestFleet(found[policy], search.cost, search.proved, unseen, share)
        # A baseline that fails its check only makes the saving look smaller, and the decision says so.
        if share < PASS_MARK and (
            policy == ranked[0] or (policy == request.baseline and request.as_released)
        ):
            harder.update(failed)
    return cheapest, harder, is_settled


def runs_missed(problem: Problem, runs: Sequence[int], measured: Measured) -> list[int]:
    return [
        run for run, values in zip(runs, measured["values"], strict=True) if missed(problem.targets, values)
    ]
