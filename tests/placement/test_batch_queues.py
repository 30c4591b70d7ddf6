"""Spans, spread limits, queue orders and backfilling, against an independent model and a published schedule."""

import io
import itertools
import math
from dataclasses import replace
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import drlalloc
from drlalloc.messages import InputError
from drlalloc.placement.policies.base import Scorer
from drlalloc.placement.sim.compiled import CompiledPolicy
from drlalloc.placement.sim.metrics import wait_metrics
from drlalloc.placement.sim.orders import RULES, Order, PairParams
from drlalloc.placement.sim.population import Population, Simulation
from tests.conftest import TRACES
from tests.placement import batch_reference as reference
from tests.placement import cluster_reference
from tests.placement.cases import schedule, simulation, write_csv
from tests.placement.test_clusters import NODES, PICKY, picky

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COLUMNS = ["arrival", "duration", "cpu", "gpu", "model", "nodes", "limit", "app", "max_per_node"]
SIZES = list(itertools.product([1, 4], [0, 0.3, 1], ["", "a"], [1, 2, 3]))


class AnyRule(Order):
    """The rule that its weight names, so that all of them share one compilation."""

    double_precision = True

    def score(self, params, jobs):
        return sum(
            jnp.where(params == at, rule.score(None, jobs), 0) for at, rule in enumerate(RULES.values())
        )


ORDERED = CompiledPolicy(Scorer(picky), order=AnyRule())


def batch_files(folder, seed, span=True):
    """Ties, durations of 0, and jobs that outlast their limit. All sizes occur early, so shapes stay the same."""
    random, rows = np.random.default_rng(seed), []
    sizes = [SIZES[at] for at in [*random.permutation(len(SIZES)), *random.integers(len(SIZES), size=64)]]
    arrivals = np.sort(random.integers(0, [60, 300, 900][seed % 3], len(sizes))) / 10
    for arrival, (cpu, gpu, model, nodes) in zip(arrivals, sizes, strict=True):
        nodes = nodes if span else 1
        duration, limit = random.integers(0, 12) / 2, random.integers(1, 12) / 2
        spread = (
            random.choice(["web", "db", "", "-1"]),
            random.choice(["1", "2", "", "-1"], p=[0.4, 0.4, 0.1, 0.1]),
        )
        rows.append((arrival, duration, cpu * nodes, round(gpu * nodes, 1), model, nodes, limit, *spread))
    return rows, {
        "cluster": write_csv(folder / "nodes.csv", ["cpu", "gpu", "model"], NODES),
        "workload": write_csv(folder / "jobs.csv", COLUMNS, rows),
        "devices": "gpu",
        "match": "model",
        "spread": "app",
        "span": "nodes" if span else None,
    }


def plain_picky(node, job):
    return None if job.cpu == 4 > node.cpu - 3 else node.cpu


def plain_jobs(rows, score=plain_picky, **rules):
    jobs = []
    for *numbers, model, nodes, limit, group, most in rows:
        arrival, duration, cpu, gpu = (Fraction(str(number)) for number in numbers)
        part = cluster_reference.Job(0, 0, cpu / nodes, gpu / nodes, model)
        group, most = None if group in ("", "-1") else group, math.inf if most in ("", "-1") else int(most)
        jobs.append(reference.Job(arrival, duration, part, nodes, Fraction(str(limit)), group, most))
    nodes = [cluster_reference.Node(*node, True, True) for node in NODES]
    reference.simulate(nodes, jobs, score, **rules)
    return jobs


def assert_same(done, jobs):
    ours = [
        (job, machine, start * done.stream.tick + jobs[0].arrival)
        for job, machine, start in zip(*(column.tolist() for column in done.rows[:3]), strict=True)
    ]
    assert ours == [(at, machine, job.start) for at, job in enumerate(jobs) for machine in job.held]


@pytest.mark.parametrize(
    ("queue", "span"), [(None, True), ("fifo", True), ("retry", False), ("retry", True), ("backfill", True)]
)
def test_starts_and_machines_equal_the_plain_models(tmp_path, queue, span):
    for seed in range(6):
        patience = [3, 500][seed % 2] if queue else None
        rows, settings = batch_files(tmp_path, seed, span)
        done = schedule(simulation(**settings, queue=queue, patience=patience), PICKY)
        assert_same(done, plain_jobs(rows, queue=queue, patience=patience))


@pytest.mark.parametrize(("queue", "patience"), [("fifo", 6), ("backfill", None)])
def test_every_order_and_guard_equals_the_plain_model(tmp_path, queue, patience):
    for seed, (order, max_wait) in enumerate(itertools.product(RULES, [None, 4.25])):
        rows, settings = batch_files(tmp_path, seed)
        with_limits = simulation(**settings, queue="backfill", max_wait=max_wait, patience=patience).scenario
        ready = Simulation(replace(with_limits, queue=queue))
        params = PairParams(None, np.int32(list(RULES).index(order)))
        done = ready.run(ORDERED, params, ready.scenario.stream(0))
        assert_same(done, plain_jobs(rows, queue=queue, order=order, max_wait=max_wait, patience=patience))


def test_a_job_on_several_machines_counts_on_each(tmp_path):
    named = {
        "cluster": write_csv(tmp_path / "nodes.csv", ["cpu"], [[4]] * 4),
        "workload": write_csv(
            tmp_path / "jobs.csv", [*COLUMNS[:3], "nodes"], [(0, 5, 12, 3), (1, 10, 8, 2), (10, 1, 1, 1)]
        ),
    }
    ready = simulation(**named, span="nodes")
    measured = ready.meter.all(schedule(ready, "first-fit"), ["machines_on"])
    assert measured["blocking_weighted"] == pytest.approx(80 / 141)
    assert measured["machines_on"] == measured["machines_on_floor"] == pytest.approx(1.5)
    assert measured["utilization_cpu"] == measured["mu"] == pytest.approx(3 / 8)


def test_spread_groups_that_look_alike_get_a_note(tmp_path):
    jobs = write_csv(tmp_path / "jobs.csv", [*COLUMNS[:3], "app"], [(0, 1, 1, "web"), (0, 1, 1, "Web")])
    with pytest.warns(UserWarning, match="'web' and 'Web' as two groups"):
        drlalloc.make_env(workload=jobs, capacity={"cpu": 2}, spread="app")


def test_the_slowdown_takes_no_job_as_shorter_than_ten_seconds():
    found = wait_metrics(np.array([0, 0, 29, 300.0]), np.array([1, 50, 1, 100.0]))
    assert found["slowdown"] == (1 + 1 + 3 + 4) / 4 and found["wait_max"] == 300
    assert wait_metrics(np.arange(101.0), np.ones(101))["wait_p99"] == pytest.approx(99)


def test_backfilling_from_the_command_line_with_the_recorded_waits_beside_it(cli, tmp_path):
    """The third job ends before the second's reservation. The fourth would not, though its true duration is short."""
    rows = [(0, 100, 6, 3, 100, 0), (1, 50, 8, 4, 50, 200), (2, 20, 2, 1, 90, 40), (30, 20, 2, 1, 90, "")]
    write_csv(tmp_path / "jobs.csv", ["arrival", "duration", "cpu", "nodes", "limit", "wait"], rows)
    words = "evaluate --workload jobs.csv --capacity cpu=2 --dcs 4 --span nodes --queue backfill --policy first-fit"
    summary = cli(*words.split(), "--placements", "placed.csv", "--format", "csv").stdout
    placed = pd.read_csv("placed.csv").groupby("job").agg({"dc": list, "start": "max"})
    assert placed["dc"].tolist() == [[0, 1, 2], [0, 1, 2, 3], [3], [0]]
    assert placed["start"].tolist() == [0, 100, 2, 150]
    means = pd.read_csv(io.StringIO(summary)).set_index("metric")["mean"]
    assert means["slowdown"] == pytest.approx((1 + 149 / 50 + 1 + 7) / 4)
    assert (means["wait_max"], means["wait_mean:size 10-25%"]) == (120, 60)
    assert (means["recorded_wait_mean"], means["recorded_wait_mean:size 10-25%"]) == (80, 40)


class Weighted(Order):
    def score(self, params, jobs):
        features = (
            jobs.limit,
            jobs.user.finished,
            jobs.user.mean_ratio,
            jobs.user.running_cpus,
            jobs.user.queued,
        )
        return jnp.log(params[-1]) + sum(
            weight * each for weight, each in zip(params, features, strict=False)
        )


@pytest.fixture(scope="module")
def starts_under(tmp_path_factory):
    """The starts of jobs on a pool of 2 CPUs, for each set of weights. Shapes are the same in every call."""
    compiled = CompiledPolicy(Scorer(picky), order=Weighted())
    population, path = (
        Population(compiled, lambda flat: PairParams(None, flat)),
        tmp_path_factory.mktemp("pool"),
    )

    def starts(rows, *weights):
        # Jobs long after the others make up the number.
        filled = [*rows, *((10**6 + at, 1, 1, 1, "z") for at in range(300 - len(rows)))]
        jobs = write_csv(path / "jobs.csv", ["arrival", "duration", "cpu", "limit", "user"], filled)
        ready = simulation(workload=jobs, capacity={"cpu": 2}, dcs=1, queue="backfill")
        done = population.schedules(np.float32(weights), ready, ready.scenario.stream(0), ready.key(0))
        assert all((each.placed == 0).all() for each in done)
        return [each.starts[: len(rows)].tolist() for each in done]

    return starts


def test_no_job_is_lost_when_the_queue_outgrows_its_slots(starts_under):
    limits = np.random.default_rng(0).permutation(300) + 1
    rows = [(0, 1, 1, limit, "a") for limit in limits]
    shortest_first, longest_first = starts_under(rows, [1, 0, 0, 0, 0, 1], [-1, 0, 0, 0, 0, 1])
    assert shortest_first == ((limits - 1) // 2).tolist() and longest_first == ((300 - limits) // 2).tolist()


@pytest.mark.parametrize("feature", range(1, 5))
def test_an_order_sees_what_each_user_has_finished_is_running_and_has_queued(starts_under, feature):
    """At time 4 one CPU is free. Ann has finished a job, runs one, and has two queued. Bob has only one queued."""
    rows = [
        (0, 9, 1, 9, "ann"),
        (0, 4, 1, 8, "ann"),
        *((at, 1, 1, 1, user) for at, user in enumerate(["ann", "bob", "ann"], 1)),
    ]
    weights = np.eye(6)[feature]
    bob_first, ann_first = starts_under(rows, np.eye(6)[-1] + weights, np.eye(6)[-1] - weights)
    assert bob_first[3] == 4 and ann_first[2] == 4


def test_an_order_that_gives_nan_is_refused(starts_under):
    with pytest.raises(InputError, match="order gave NaN"):
        starts_under([(0, 1, 1, 1, "a")] * 3, [1, 0, 0, 0, 0, 1], [1, 0, 0, 0, 0, -1])


def test_backfilling_gives_the_published_schedule_of_kth(tmp_path):
    """Gaussier et al. (2015). Their simulator makes a pass for each event, and so starts a few jobs otherwise."""
    if not (log := TRACES / "swf" / "KTH-SP2.easy.swf.gz").is_file():
        pytest.skip("the KTH schedule is not under $DRLALLOC_TRACES")
    rows = np.loadtxt(log, np.int64, comments=";", usecols=(0, 1, 3, 7, 8, 2))
    rows = rows[rows[:, 0].argsort(), 1:]
    jobs = write_csv(tmp_path / "jobs.csv", ["arrival", "duration", "cpu", "limit", "wait"], rows)
    ready = simulation(workload=jobs, capacity={"cpu": 100}, dcs=1, queue="backfill")
    done = schedule(ready, "first-fit")
    waits = ready.meter.waits(done)
    assert waits["recorded_slowdown"] == pytest.approx(92.58, abs=0.005)
    assert waits["slowdown"] == pytest.approx(92.58, abs=0.4)
    assert np.mean(done.starts - done.stream.arrival == ready.scenario.source.recorded_wait) >= 0.95
