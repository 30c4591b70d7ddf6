"""The search against exhaustive search, and its shortcuts against the plain simulation."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import drlalloc
from benchmarks.planning import Generator, judge_plans
from drlalloc.placement.planning import comparison, trials
from drlalloc.placement.planning.catalogue import Catalogue
from drlalloc.placement.planning.floors import Floors, floors_of
from drlalloc.placement.planning.problem import REPLAY
from drlalloc.placement.planning.search import Search
from drlalloc.placement.planning.trial_runner import KnownProblem, PolicyProblem
from drlalloc.placement.policies.catalogue import PolicySpec
from drlalloc.placement.sim.cluster import Cluster
from drlalloc.placement.targets import missed
from tests.planning.conftest import request_of, small_jobs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def subject_of(name, problem, spec):
    return PolicyProblem(name, KnownProblem(name, problem), spec, None)


@pytest.mark.parametrize(
    ("seed", "rules"),
    [
        (0, {}),
        (1, {"growth": 1.3, "targets": {"blocking_weighted": 0.15, "blocking:class": 0.5}}),
        (2, {"queue": "retry", "targets": {"wait_mean": 900}}),
    ],
)
def test_it_finds_what_exhaustive_search_finds_and_no_floor_is_too_high(files, monkeypatch, seed, rules):
    monkeypatch.setattr(comparison, "PASS_MARK", 0)
    small_jobs(seed).to_csv("jobs.csv", index=False)
    found = drlalloc.plan(
        "jobs.csv",
        "catalogue.csv",
        policies="best-fit",
        baseline="best-fit",
        resamples=4,
        checks=2,
        margin=0,
        **rules,
    )
    problem = request_of(**rules).problem
    subject = subject_of(f"exhaustive {seed}", problem, PolicySpec("best-fit"))
    fleets = [fleet for fleet in itertools.product(range(7), range(5), range(5)) if any(fleet)]
    passing = [
        fleet for fleet in fleets if trials.first_failures(subject, [fleet], problem.search_runs) == [None]
    ]
    costs = problem.catalogue.cost(np.array(passing))
    assert found.cost == costs.min() and "no cheaper fleet serves" in str(found)
    assert tuple(found.machines.get(name, 0) for name in ("small", "wide", "large")) in passing
    allowed = floors_of(problem).allow
    assert allowed(np.array(passing)).all() and not allowed(np.array(fleets)).all()
    assert 10 < found.floor <= found.cost


def test_a_fleet_that_fails_its_check_is_replaced(files, monkeypatch):
    def cost():
        settings = {"policies": "best-fit", "baseline": "best-fit", "resamples": 4, "checks": 2, "margin": 0}
        return drlalloc.plan("jobs.csv", "catalogue.csv", **settings).cost

    checked = cost()
    monkeypatch.setattr(comparison, "PASS_MARK", 0)
    assert checked > cost()


class _Even:
    def fleet(self, multiple):
        return (int(np.ceil(4 * multiple)),) * 3


def searched(passes, most, effort, trims=False):
    kinds = Cluster("kinds", ("cpu",), np.array([[1.0], [3], [7]]))
    none = np.zeros(3, np.int64)
    catalogue = Catalogue(kinds, np.array([1.3, 3.1, 7.7]), none, none, none + most, 10_000)
    search = Search(catalogue, Floors(np.ones((1, 3)), np.ones(1)), _Even(), effort)
    for steps in (search.begin(1 / 2), search.go_on([], 1), *[search.trim()] * trims):
        verdicts = None
        with pytest.raises(StopIteration):
            while True:
                verdicts = {fleet: passes(fleet) for fleet in steps.send(verdicts)}
    return search


def test_a_fleet_that_passes_where_larger_ones_fail_is_still_found():
    search = searched(lambda fleet: fleet == (2, 1, 0) or np.dot(fleet, [1, 3, 7]) >= 40, 8, 2000)
    assert search.best == (2, 1, 0) and search.proved


def test_a_large_fleet_is_found_within_the_effort_and_is_not_called_proved():
    search = searched(lambda fleet: np.dot(fleet, [1, 3, 7]) >= 1300 and fleet[2] >= 20, 10_000, 500)
    assert search.cost <= 1.01 * (20 * 7.7 + 387 * 3.1)
    assert len(search.verdicts) <= 510 and not search.proved


def test_a_search_that_has_spent_its_effort_still_gives_up_machines_that_it_does_not_need():
    untrimmed, trimmed = (searched(lambda fleet: fleet[2] >= 20, 10_000, 1, trims) for trims in (False, True))
    assert untrimmed.best[0] >= 20 and trimmed.best == (0, 0, 20)


@pytest.fixture
def gpus(cli):
    """With jobs that ask for nothing, which a DC with no capacity could take."""
    jobs = small_jobs()
    jobs["gpu"] = np.select([jobs.cpu == 16, jobs.cpu == 2], [8, 0.5], 0)
    jobs["model"] = np.where((jobs.cpu == 2) & (jobs.index % 2 == 0), "A", "")
    jobs.loc[::10, ["cpu", "memory", "gpu", "model"]] = [0, 0, 0, ""]
    jobs.to_csv("jobs.csv", index=False)
    Path("catalogue.csv").write_text(
        "name,cpu,memory,gpu,model,price\nhuge,64,512,16,C,99\na,4,32,1,A,2\nb,16,64,8,B,9\n"
    )


@pytest.mark.parametrize(("policy", "queue"), [("fgd", None), ("kubernetes", "retry")])
def test_a_padded_fleet_places_as_evaluate_does_on_its_file(gpus, cli, policy, queue):
    rules = {"devices": "gpu", "match": "model"} | ({"queue": queue} if queue else {})
    problem, fleet = request_of(**rules, targets={"waited": 0.1} if queue else {}).problem, (0, 2, 1)
    problem.catalogue.cluster_file(fleet).to_csv("fleet.csv", index=False)
    flags = [word for name, value in rules.items() for word in (f"--{name}", value)]
    cli(
        "evaluate",
        "--workload",
        "jobs.csv",
        "--cluster",
        "fleet.csv",
        "--policy",
        policy,
        *flags,
        "--placements",
        "p.csv",
        "--workers",
        1,
    )
    with drlalloc.messages.collect_notes():
        trial = trials._simulator(subject_of(f"padded {policy}", problem, PolicySpec(policy))).padded(fleet)
        schedule = trial.play(-1)
    written = pd.read_csv("p.csv")
    assert trial.simulation.scenario.cluster.dcs == 16
    assert list(schedule.placed) == list(written["dc"].fillna(-1))
    assert (schedule.starts > schedule.stream.arrival).any() if queue else (schedule.placed < 0).any()


def test_whole_machine_jobs_and_choosy_jobs_have_classes_of_their_own(gpus):
    assert {"8 gpu", "accepts A"} < set(request_of(devices="gpu", match="model").problem.classes.names)
    Path("catalogue.csv").write_text("cpu,memory,gpu\n24,64,8\n")
    problem = request_of().problem
    whole = problem.classes.members[problem.classes.names.index("size 100%")]
    assert problem.scenario.source.sizes[whole].tolist() == [[16, 16, 8]]


def test_a_policy_that_counts_the_machines_is_not_padded(files):
    Path("own.py").write_text(
        "import jax.numpy as jnp\n\n\ndef middle(obs):\n"
        "    return -abs(jnp.arange(len(obs.fits)) - len(obs.fits) // 2)\n"
    )
    request = request_of(policies=["own.py:middle"], baseline="own.py:middle")
    simulator = trials._simulator(subject_of("middle", request.problem, request.policies[0].spec))
    assert not simulator._ignores_padding


def test_a_verdict_does_not_depend_on_the_order_of_runs_or_on_stopping_early(files):
    problem = request_of(resamples=8, targets={"blocking_weighted": 0.1, "blocking:class": 1}).problem
    subject, runs, counts = (
        subject_of("order", problem, PolicySpec("best-fit")),
        problem.search_runs,
        set(),
    )
    for fleet in itertools.product(range(4), range(5), (1, 2)):
        values = dict(trials._simulator(subject).padded(fleet).each(runs))
        misses = [run for run in runs if missed(problem.targets, values[run])]
        passes = REPLAY not in misses and len(misses) <= 2
        counts.add(len(misses))
        for order in (runs, runs[::-1]):
            for verdicts in (trials.first_failures, trials.first_failures_in_order):
                assert (verdicts(subject, [fleet], order) == [None]) == passes
    assert {2, 3} <= counts


def test_plans_from_bursty_samples_hold_on_fresh_ones(optimised):
    """On average. docs/planning.md gives the rate for single plans."""
    met, extra_cost = np.mean(optimised(judge_plans, Generator(14, 70, 4), range(1, 4), 20), axis=0)
    assert met >= 0.9 and 0 <= extra_cost <= 0.2


def test_a_run_that_has_lost_too_much_stops_there_with_the_same_placements(files):
    problem = request_of(targets={"blocking_weighted": 0.1, "blocking:class": 1}).problem
    trial = trials._simulator(subject_of("stop", problem, PolicySpec("best-fit"))).padded((1, 1, 0))
    whole, stopped = (trial.play(REPLAY, may_stop).placed for may_stop in (False, True))
    played = np.flatnonzero(stopped >= 0)[-1] + 1
    assert played < len(whole) / 2 and (whole[played:] >= 0).any()
    assert list(stopped[:played]) == list(whole[:played])
