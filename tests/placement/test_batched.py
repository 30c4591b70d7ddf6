"""The path for a GPU, run on the CPU: the placements and metrics of the default path, with no wait for the host."""

import os
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import drlalloc
from drlalloc.placement.policies.build import build_policy
from drlalloc.placement.policies.catalogue import PolicySpec
from drlalloc.placement.sim import batched, batched_loop, batched_metrics
from drlalloc.placement.sim.compiled import CompiledPolicy
from drlalloc.placement.sim.policy import Policy
from tests.placement.cases import files, random_case, simulation
from tests.placement.test_rescoring import busy_cluster

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Remembering(Policy):
    """Its choices change if it is told of one event too many or too few, or gets another key or time."""

    def start(self, obs):
        return np.int32(0)

    def score(self, params, memory, obs):
        first = memory + jax.random.randint(obs.key, (), 0, 4) + (10 * obs.time).round().astype(int)
        return (first + np.arange(4)) % 4

    def placed(self, memory, obs, dc):
        return memory + dc

    def blocked(self, memory, obs):
        return memory + 1

    def departed(self, memory, job):
        return memory + job.dc + (10 * job.time).round().astype(int)


def assert_same_as_one_by_one(ready, compiled, params):
    streams, extras = [ready.scenario.stream(run) for run in range(3)], ("mrbi_min", "machines_on")
    (together,) = batched.run_side_by_side(compiled, [batched.Runs(ready, params, streams, range(3))], extras)
    for run, one in enumerate(together):
        alone = ready.run(compiled, params, streams[run], run)
        assert one.placed.tolist() == alone.placed.tolist() and (alone.placed < 0).any()
        found, expected = ready.meter.all(one, extras), ready.meter.all(alone, extras)
        assert list(found) == list(expected) and found == pytest.approx(expected, abs=1e-5)
        assert one.measured["allocated"] == pytest.approx(ready.meter.allocated(alone)["allocated"])


def test_a_policy_with_memory_on_jobs_with_ties_and_no_duration(tmp_path):
    ready = simulation(**files(tmp_path, *random_case(0)), growth=1.3, warmup=20)
    assert_same_as_one_by_one(ready, CompiledPolicy(Remembering(), checked=True), None)


@pytest.mark.parametrize(("name", "settings"), [("fgd", {"growth": 1.1}), ("kubernetes", {"spread": "app"})])
def test_devices_constraints_and_spread_limits(tmp_path, name, settings):
    ready = busy_cluster(tmp_path, **settings)
    assert_same_as_one_by_one(ready, *build_policy(PolicySpec(name), ready))


def test_no_program_of_a_batch_has_a_while_or_a_callback(monkeypatch):
    programs = []

    def recording(function, **static):
        return lambda *args: (
            programs.append(str(jax.make_jaxpr(function, **static)(*args))) or function(*args)
        )

    ready = simulation(load=150, jobs=100, warmup=0)
    compiled, params = build_policy(PolicySpec("tetris"), ready)
    play = batched_loop.play_batch
    monkeypatch.setattr(batched, "play_batch", recording(play, static_argnums=0))
    monkeypatch.setattr(batched_metrics, "_sums", recording(batched_metrics._sums, static_argnums=0))
    runs = batched.Runs(ready, params, [ready.scenario.stream(0)], [0])
    batched.run_side_by_side(compiled, [runs], ["mrbi_min"])
    assert len(programs) == 2 and all("scan" in text for text in programs)
    assert not any("while" in text or "callback" in text for text in programs)


def test_a_sweep_is_one_batch_over_runs_loads_and_training_seeds(cli, gpu, monkeypatch):
    shapes, play = [], batched_loop.play_batch

    def counting(*args):
        outcome = play(*args)
        shapes.append(outcome.placed.shape[:2])
        return outcome

    monkeypatch.setattr(batched, "play_batch", counting)
    monkeypatch.delattr("drlalloc.experiment.workers.ProcessPoolExecutor")
    Path("e.toml").write_text(
        'policies = ["nesrl"]\nload = [150, 200]\ntrain_seeds = 2\nruns = 3\njobs = 300\nwarmup = 100\n'
        "iterations = 2\n[nes]\npopulation = 4\nepisode = 100\n"
    )
    cli("sweep", "e.toml", "--platform=gpu", "--out=gpu")
    assert shapes == [(4, 1)] * 4 + [(4, 3)]
    assert (os.environ["JAX_PLATFORMS"], os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"]) == ("", "false")

    monkeypatch.setenv("DRLALLOC_BATCHED", "0")
    cli("sweep", "e.toml", "--platform=gpu", "--out=cpu")
    assert len(shapes) == 5
    for table in ("runs.csv", "curves.csv"):
        pd.testing.assert_frame_equal(
            *(pd.read_csv(Path(out, table)).filter(regex="^(?!.*seconds)") for out in ("gpu", "cpu")),
            atol=1e-4,
        )


def counting_up(obs):
    return obs.free[:, 0] * jax.lax.while_loop(
        lambda count: count < obs.demand[0], lambda count: count + 1, 1
    )


@pytest.mark.parametrize(
    ("policy", "settings", "reason"),
    [("first-fit", {"queue": "retry"}, "wait in a queue"), (counting_up, {}, "length depends on data")],
)
def test_what_cannot_be_batched_runs_one_by_one_with_a_note(monkeypatch, policy, settings, reason):
    monkeypatch.setenv("DRLALLOC_BATCHED", "1")
    with pytest.warns(UserWarning, match=f"go one by one.*{reason}"):
        table = drlalloc.evaluate(policy, load=[50, 60], jobs=100, warmup=0, runs=2, **settings)
    assert table.query("metric == 'utilization_cpu'")["mean"].between(0.05, 0.9).tolist() == [True, True]
