"""Devices, constraints, queues, growth and fills, against an independent model and against theory."""

import copy
import dataclasses
import itertools
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest

import drlalloc
from drlalloc.placement.paper.bound import device_bound
from drlalloc.placement.policies.base import Scorer
from drlalloc.placement.sim.compiled import CompiledPolicy
from tests.placement import cluster_reference as reference
from tests.placement.cases import files, replay, schedule, simulation, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NODES = [(8, 2, "a"), (6, 4, "b"), (12, 0, ""), (5, 1, "a")]
GPUS = ["0", "0.3", "0.6", "1", "2", "5"]
MODELS = ["", "a", "b|c"]


def picky(obs):
    """The most free CPU; but a job of 4 CPUs only where it leaves 3 more, so some are refused though they fit."""
    return jnp.where((obs.demand[0] == 4) & (obs.free[:, 0] < 7), -jnp.inf, obs.free[:, 0])


PICKY = CompiledPolicy(Scorer(picky))


def gpu_files(folder, seed, jobs=100):
    """Every size occurs in the training split, so all cases share their compiled code."""
    random = np.random.default_rng(seed)
    sizes = list(itertools.product([1, 4], GPUS, MODELS))
    sizes += [sizes[at] for at in random.integers(len(sizes), size=jobs - len(sizes))]
    times = zip(np.sort(random.integers(0, 120, jobs)) / 10, random.integers(0, 40, jobs) / 10, strict=True)
    rows = [(*time, *size) for time, size in zip(times, sizes, strict=True)]
    return rows, {
        "cluster": write_csv(folder / "nodes.csv", ["cpu", "gpu", "model"], NODES),
        "workload": write_csv(folder / "jobs.csv", ["arrival", "duration", "cpu", "gpu", "model"], rows),
    }


def as_job(row):
    return reference.Job(*(Fraction(str(cell)) for cell in row[:4]), row[4])


@pytest.mark.parametrize("queue", [None, "retry", "fifo"])
@pytest.mark.parametrize("match", [(), ("model",)])
@pytest.mark.parametrize("devices", [None, "gpu"])
def test_placements_and_starts_equal_the_plain_models(tmp_path, devices, match, queue):
    variations = itertools.product([None, 0, 1.25] if queue else [None], [{}, {"growth": 1.15}, {"fill": 19}])
    for seed, (patience, more) in enumerate(variations):
        patience = patience and 2 if "fill" in more else patience  # a fill's clock counts its jobs
        rows, named = gpu_files(tmp_path, seed)
        ready = simulation(**named, devices=devices, match=match, queue=queue, patience=patience, **more)
        done = schedule(ready, PICKY)
        jobs = [as_job(rows[row]) for row in ready.scenario.source.row[done.stream.job]]
        for job, ticks in zip(jobs, done.stream.arrival.tolist() if "growth" in more else (), strict=False):
            job.arrival = (
                ticks - int(done.stream.arrival[0])
            ) * done.stream.tick  # added jobs come at other times
        for at, job in enumerate(jobs if "fill" in more else ()):
            job.arrival, job.duration = at, math.inf
        nodes = [reference.Node(*node, devices, match) for node in NODES]
        limit = None if patience is None else Fraction(str(patience))
        reference.simulate(
            nodes, jobs, lambda n, job: None if job.cpu == 4 > n.cpu - 3 else n.cpu, queue, limit
        )

        assert done.placed.tolist() == [-1 if job.dc is None else job.dc for job in jobs]
        starts = [int(ticks) * done.stream.tick + jobs[0].arrival for ticks in done.starts[done.placed >= 0]]
        assert starts == [job.start for job in jobs if job.dc is not None]
        if "fill" not in more:
            measured = ready.meter.all(done, ["machines_on"])
            assert measured["machines_on"] == pytest.approx(float(reference.machines_on(jobs)))
            assert measured["machines_on_floor"] <= measured["machines_on"]
            if queue and patience is None:
                # A job that is refused for good has waited until the last one ended.
                end = max(job.arrival if job.dc is None else job.start + job.duration for job in jobs)
                empty = [reference.Node(*node, devices, match) for node in NODES]
                waits = [
                    float((end if job.dc is None else job.start) - job.arrival)
                    * any(node.gpus_for(job) is not None for node in empty)
                    for job in jobs
                ]
                assert measured["wait_mean"] == pytest.approx(np.mean(waits)) and measured["wait_mean"] > 0


def test_three_shares_of_six_tenths_do_not_fit_two_devices(tmp_path):
    jobs = [(0, 1, 0.6)] * 3
    assert replay(tmp_path, "first-fit", [[2]], jobs, ["gpu"])[0] == [0, 0, 0]
    assert replay(tmp_path, "first-fit", [[2]], jobs, ["gpu"], devices="gpu")[0] == [0, 0, None]


def test_a_policy_may_pick_the_device_and_a_dc_may_have_64(tmp_path):
    jobs = [(0, 9, 62), (0, 9, 0.5), (0, 9, 0.5), (0, 9, 1), (9, 1, 64)]
    case = [[64]], jobs, ["gpu"]
    assert replay(tmp_path, "first-fit", *case, devices="gpu")[0] == [0] * 5
    assert replay(tmp_path, lambda obs: obs.devices, *case, devices="gpu")[0] == [0, 0, 0, None, 0]


def test_fgd_takes_a_top_score_of_the_published_rule(tmp_path):
    random = np.random.default_rng(0)
    sizes = [
        (1, "0.3", ""),
        (2, "0.6", "a"),
        (1, "1", ""),
        (3, "0", ""),
        (2, "2", "b"),
        (1, "0.5", ""),
        (4, "0.1", ""),
    ]
    rows = [
        (0, 1, *size)
        for size, count in zip(sizes, [30, 25, 16, 12, 9, 6, 2], strict=True)
        for _ in range(count)
    ]
    shapes = [(int(random.integers(6, 20)), int(random.choice([1, 2, 4])), "ab"[at % 2]) for at in range(16)]
    named = {
        "cluster": write_csv(tmp_path / "nodes.csv", ["cpu", "gpu", "model"], shapes),
        "workload": write_csv(tmp_path / "jobs.csv", ["arrival", "duration", "cpu", "gpu", "model"], rows),
    }
    ready = simulation(**named, devices="gpu", match="model", fill=1.2)
    done, typical = schedule(ready, "fgd"), reference.typical_jobs(list(map(as_job, rows)))
    assert len(typical) == 6
    nodes = [reference.Node(*shape, True, True) for shape in shapes]
    for row, dc in zip(ready.scenario.source.row[done.stream.job], done.placed, strict=True):
        job, options = as_job(rows[row]), []
        for at, node in enumerate(nodes):
            if (usual := node.gpus_for(job)) is not None:
                shared = [(free, {gpu: job.gpu}) for gpu, free in enumerate(node.gpus) if free >= job.gpu]
                for free, held in shared if 0 < job.gpu < 1 else [(0, usual)]:
                    after = copy.deepcopy(node)
                    after.change(dataclasses.replace(job, held=held), -1)
                    fall = reference.fragmentation(node, typical) - reference.fragmentation(after, typical)
                    options.append((math.floor(100 / (1 + math.exp(-fall))), at == dc, -free, after))
        assert (dc >= 0) == bool(options)
        if options:
            _, is_ours, _, nodes[dc] = max(options, key=lambda option: option[:3])
            assert is_ours


@pytest.mark.parametrize("queue", ["retry", "fifo"])
def test_waits_agree_with_erlang_c(queue):
    servers, load = 5, 3.5
    top = load**servers / math.factorial(servers) * servers / (servers - load)
    waited = top / (top + sum(load**k / math.factorial(k) for k in range(servers)))
    found = drlalloc.evaluate(
        "first-fit", **_unit_jobs(), dcs=servers, load=load, queue=queue, jobs=30_000, runs=6
    )
    means = found.set_index("metric")["mean"]
    assert means["waited"] == pytest.approx(waited, rel=0.03)
    assert means["wait_mean"] == pytest.approx(waited / (servers - load), rel=0.07)
    assert means["wait_p95"] == pytest.approx(math.log(waited / 0.05) / (servers - load), rel=0.07)
    assert means["blocking"] == 0


def _unit_jobs():
    return {"workload": "exponential.csv", "capacity": {"cpu": 1}, "split": "all"}


@pytest.fixture(autouse=True)
def exponential_jobs(tmp_path, monkeypatch):
    """Durations at the quantiles of an exponential with mean 1."""
    monkeypatch.chdir(tmp_path)
    durations = -np.log((np.arange(4000) + 0.5) / 4000)
    write_csv(
        tmp_path / "exponential.csv", ["arrival", "duration", "cpu"], [(0, f"{d:.5f}", 1) for d in durations]
    )


def test_a_queue_that_keeps_growing_gives_no_wait():
    with pytest.warns(UserWarning, match="keeps growing"):
        found = drlalloc.evaluate(
            "first-fit", **_unit_jobs(), dcs=5, load=5.2, queue="fifo", jobs=30_000, runs=2
        )
    assert "blocking" in set(found["metric"]) and "wait_mean" not in set(found["metric"])


def test_no_job_is_dropped_from_a_long_queue_of_distinct_sizes(tmp_path):
    sizes = np.random.default_rng(0).integers(1, 1000, (5000, 2))
    placed, metrics = replay(
        tmp_path, "first-fit", [[1000, 1000]], [(0, 1, *s) for s in sizes], queue="retry"
    )
    assert placed == [0] * len(sizes) and metrics["waited"] > 0.99


def test_growth_multiplies_the_work_at_every_moment(tmp_path):
    named = files(tmp_path, [[10**4]], [(at // 100, 1, 1) for at in range(2000)])
    assert np.bincount(simulation(**named, growth=3).scenario.stream(0).job).tolist() == [3] * 2000
    copies = np.bincount(simulation(**named, growth=1.5).scenario.stream(0).job)
    assert set(copies) == {1, 2} and copies.mean() == pytest.approx(1.5, abs=0.04)


def test_a_fill_shuffles_the_whole_file_then_draws_until_the_goal(tmp_path):
    ready = simulation(**files(tmp_path, [[4]] * 5, [(0, 1, 0.6)] * 10, ["gpu"]), devices="gpu", fill=1)
    stream = ready.scenario.stream(0)
    assert sorted(stream.job[:10]) == list(range(10)) and len(stream) == math.ceil(20 / 0.6)
    assert ready.meter.all(schedule(ready, "best-fit"))["allocated"] == pytest.approx(0.6)
    assert device_bound(ready.scenario) == pytest.approx(0.6)


def test_placements_give_names_and_starts_on_the_files_clock(cli, tmp_path):
    write_csv(tmp_path / "nodes.csv", ["name", "cpu", "price", "model"], [("big", 2, 9, "a")])
    write_csv(
        tmp_path / "jobs.csv",
        ["arrival", "duration", "cpu", "model"],
        [(100.1, 0.2, 2, "a"), (100.2, 1, 1, ""), (101, 1, 3, "")],
    )
    words = (
        "evaluate --workload jobs.csv --cluster nodes.csv --policy first-fit --queue fifo --placements p.csv"
    )
    result = cli(*words.split())
    assert (tmp_path / "p.csv").read_text().splitlines() == [
        "policy,job,dc,dc_name,start",
        "first-fit,0,0,big,100.1",
        "first-fit,1,0,big,100.3",
        "first-fit,2,,,",
    ]
    assert "--match model" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--devices gpus", "Did you mean 'gpu'"),
        ("--devices cpu", "whole devices, at most 64"),
        ("--devices gpu", "asks for 1.5"),
        ("--match zone", "zone"),
        ("--patience 5", "needs --queue"),
        ("--queue lifo", "retry"),
        ("--growth 1e9", "the limit"),
        ("--fill 1e12", "the limit"),
        ("--load 1e308", "outside the limit"),
    ],
)
def test_bad_cluster_flags_name_the_cause(cli, tmp_path, flags, message):
    files(tmp_path, [[96, 2]], [(0, 1, 1, 1.5)], ["cpu", "gpu"])
    words = f"evaluate --workload jobs.csv --cluster cluster.csv --split all --policy first-fit {flags}"
    assert message in cli(*words.split(), status=2).stderr
