"""What a result or policy folder reuses, and what it refuses."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock, Timeout

from drlalloc.experiment import bundled, runner, workers
from drlalloc.experiment import workers as tasks
from drlalloc.experiment.identity import Digests
from drlalloc.experiment.settings import SettingsGroup
from drlalloc.experiment.study import Cell, Task
from drlalloc.learn.checkpoint import Checkpoint
from drlalloc.learn.loop import advance
from drlalloc.messages import InputError
from drlalloc.stored_fields import added, renamed
from tests.frame import toy_study
from tests.frame.test_commands import SWEEP, snapshot


@pytest.fixture
def ran(monkeypatch):
    """The runs of each cell that is computed."""
    calls, run_cell = [], workers.run_cell
    monkeypatch.setattr(workers, "run_cell", lambda *args: calls.append(args[-1]) or run_cell(*args))
    return calls


def read(path):
    return json.loads(Path(path).read_text())


def new_release(monkeypatch, **namespace):
    monkeypatch.setattr(toy_study.Toy, "settings", type("Later", (toy_study.ToySettings,), namespace))


@pytest.mark.parametrize(
    ("more", "new"),
    [
        (["--set", "noise=0.5,1,2"], [range(20)] * 3),
        (["--policy", "untrained", "--policy", "zero", "--policy", "learned"], [range(20)] * 2),
        (["--set", "train_seeds=3"], [range(20)] * 2),
        (["--runs", 25], [range(20, 25)] * 6),
        (["--baseline", "zero"], []),
    ],
)
def test_a_wider_sweep_computes_only_what_is_new_and_equals_a_fresh_one(toy, ran, more, new):
    toy(*SWEEP, "fresh", *more)
    toy(*SWEEP, "s")
    ran.clear()
    toy(*SWEEP, "s", *more)
    assert ran == new
    for table in ("runs.csv", "summary.csv"):
        assert Path("s", table).read_bytes() == Path("fresh", table).read_bytes()
    before = snapshot("s")
    assert "other settings" in toy(*SWEEP, "s", status=2).stderr
    assert snapshot("s") == before


def test_more_runs_are_accepted_by_a_study_whose_cells_cannot_be_extended(cli):
    words = ["sweep", "batch", "--part", "gaaco", "--policy", "round-robin", "--workers", 1, "--out", "s"]
    for runs in (2, 3, 3):
        cli(*words, "--runs", runs)
    assert set(pd.read_csv("s/summary.csv")["runs"]) == {3}
    assert "seed was 0" in cli(*words, "--runs", 4, "--seed", 1, status=2).stderr


def test_parts_share_a_cell_and_each_gets_its_own_number_of_runs(toy, ran):
    Path("toy.toml").write_text('study = "toy"\npolicies = "zero"\n[parts.a]\nruns = 2\n[parts.b]\nruns = 5')
    toy(*SWEEP, "s")
    assert ran == [range(5)]
    assert list(pd.read_csv("s/summary.csv")["runs"]) == [2, 5]


def test_a_folder_of_tables_alone_is_not_written_over(toy):
    toy(*SWEEP, "s")
    for name in ("cells", "fits"):
        shutil.rmtree(f"s/{name}")
    assert "seed was 0" in toy(*SWEEP, "s", "--seed", 1, status=2).stderr
    toy(*SWEEP, "s")


def test_a_mistyped_addition_leaves_the_folder_usable(toy):
    toy(*SWEEP, "s")
    toy(*SWEEP, "s", "--policy", "zero", "--policy", "learned", "--policy", "nowhere", status=2)
    toy("plot", "s")
    toy(*SWEEP, "s")


def test_a_folder_goes_on_under_the_defaults_it_was_started_with(toy, ran, monkeypatch):
    toy(*SWEEP, "s")
    toy("train", "toy.toml", "--out", "p")
    toy("train", "toy.toml", "--out", "whole", "--iterations", 40)
    for name in ("s", "p"):
        manifest = read(f"{name}/manifest.json")
        del manifest["settings"][""]["level_within"]
        Path(name, "manifest.json").write_text(json.dumps(manifest))
    shutil.copytree("s", "other")
    kinds = {"rate": float, "level_within": float}
    new_release(monkeypatch, __annotations__=kinds, rate=0.5, level_within=0.1, before={"level_within": 0})
    ran.clear()
    assert "level_within = 0, rate = 1" in toy(*SWEEP, "s").stderr
    assert ran == []
    assert "with: level_within = 0." in toy("reproduce", "toy.toml", "--set=rate=1", "--out", "other").stderr
    assert ran == []
    assert "rate was 1" in toy(*SWEEP, "s", "--set", "rate=0.5", status=2).stderr
    toy("train", "toy.toml", "--out", "p", "--iterations", 40)
    assert Path("p/weights.safetensors").read_bytes() == Path("whole/weights.safetensors").read_bytes()


def test_a_built_in_experiment_goes_on_as_it_was_when_the_folder_was_started(toy, ran, monkeypatch):
    monkeypatch.setattr(bundled, "EXPERIMENTS", Path.cwd())
    words = ["sweep", "toy", "--workers", 1, "--out"]
    Path("toy.toml").write_text('study = "toy"\ntrain_seeds = 1\n[parts.a]\nrate = 0.5')
    toy(*words, "s")
    Path("toy.toml").write_text('study = "toy"\ntrain_seeds = 5\n[parts.a]\nrate = 0.9\n[parts.b]')
    ran.clear()
    assert 'parts = ["a"], rate = 0.5, train_seeds = 1' in toy(*words, "s").stderr
    assert ran == []


def test_a_setting_given_then_and_left_out_now_is_refused(toy):
    toy(*SWEEP, "s", "--seed", 1)
    assert "seed was 1 and is now 0" in toy(*SWEEP, "s", status=2).stderr


@pytest.mark.parametrize(("task", "cells"), [("MEASURE", 6), ("AVERAGE", 4)])
def test_a_new_behaviour_version_is_computed_again(toy, ran, monkeypatch, task, cells):
    toy(*SWEEP, "s")
    monkeypatch.setattr(toy_study, task, replace(getattr(toy_study, task), version=2))
    ran.clear()
    assert f"{cells} finished cells" in toy(*SWEEP, "s").stderr
    toy(*SWEEP, "s")
    assert len(ran) == cells


def test_identities_survive_moved_code_and_renamed_or_added_fields():
    class Rates(SettingsGroup):
        rate: float = 1

    class LaterRates(SettingsGroup):
        before = {"decay": 0}  # noqa: RUF012
        rate: float = 2
        decay: float = 0.5

    @dataclass
    class Args:
        size: int
        rates: Rates

    @dataclass
    class LaterArgs:
        learning: LaterRates = renamed("rates")  # noqa: RUF009
        count: int = renamed("size")
        queue: int = added(0)

    def identity(code, args):
        return Digests().of_cell(Cell({}, Task("toy.measure", code), args))

    first, old_rates = identity("a:f", Args(3, Rates())), LaterRates(rate=1, decay=0)
    assert identity("b:g", LaterArgs(old_rates, 3)) == first
    assert identity("b:g", LaterArgs(old_rates, 3, queue=1)) != first
    assert identity("b:g", LaterArgs(LaterRates(decay=0), 3)) != first


def test_each_cell_and_fit_keeps_the_versions_that_made_it(toy, monkeypatch):
    now = tasks.package_versions()
    with monkeypatch.context() as earlier:
        earlier.setattr(tasks, "package_versions", lambda: {"jax": "0.1"})
        toy(*SWEEP, "s")
        toy("train", "toy.toml", "--out", "p")
    toy(*SWEEP, "s", "--set", "train_seeds=3")
    assert sorted(read("s/manifest.json")["made_with"], key=lambda entry: entry["cells"]) == [
        {"versions": now, "cells": 2, "fits": 1},
        {"versions": {"jax": "0.1"}, "cells": 6, "fits": 2},
    ]
    toy("train", "toy.toml", "--out", "p", "--iterations", 40)
    stretches = [{"until": 30, "versions": {"jax": "0.1"}}, {"until": 40, "versions": now}]
    assert read("p/policy.json")["made_with"] == stretches


def test_parts_that_train_differently_have_curves_of_their_own(toy):
    Path("toy.toml").write_text(
        'study = "toy"\ntrain_seeds = 1\n[parts.a]\n[parts.b]\n[parts.slow]\nrate = 0.5'
    )
    toy(*SWEEP, "s")
    curves = pd.read_csv("s/curves.csv").groupby(["fit", "parts"]).size().to_dict()
    assert curves == {("learned-0", "a, b"): 30, ("learned-0-2", "slow"): 30}


def test_training_stops_at_the_first_converged_iteration_wherever_it_was_cut(toy, monkeypatch):
    words = ["train", "toy.toml", "--set", "level_within=0.01", "--iterations"]
    toy(*words, 500, "--out", "whole")
    level = list(pd.read_csv("whole/curve.csv")["level"])
    assert 3 < len(level) < 500
    assert level == [0] * (len(level) - 1) + [1]
    monkeypatch.setattr(runner, "SLICE_SECONDS", 0)
    for cap in (3, 500, 600):
        toy(*words, cap, "--out", "cut")
    assert Path("cut/weights.safetensors").read_bytes() == Path("whole/weights.safetensors").read_bytes()


def test_no_iterations_give_the_untrained_weights(toy):
    for _ in "ab":
        toy(*SWEEP, "s", "--policy", "untrained", "--policy", "zero")
    means = pd.read_csv("s/summary.csv").groupby("policy")["mean"].agg(list)
    assert means["untrained"] == means["zero"]
    toy("evaluate", "toy.toml", "--policy", "s/fits/untrained")


def test_a_study_adds_files_and_a_last_word_to_training(toy):
    assert toy("train", "toy.toml", "--out", "p").stdout.endswith("Read the guess in p/guess.txt.\n")
    assert float(Path("p/guess.txt").read_text()) == pytest.approx(toy_study.TRUTH, abs=0.6)


class Counter:
    def __init__(self, *names):
        self.names = names

    def init(self):
        return {name: np.array(index) for index, name in enumerate(self.names)}

    def update(self, state, iteration):
        return {name: value + 1 for name, value in state.items()}, {}

    def export(self, state):
        return state


def test_leaves_are_restored_by_name_and_others_need_an_upgrade():
    class Later(Counter):
        def upgrade(self, stored, fresh):
            return {**fresh, **stored}

    stored = Checkpoint.from_bytes(advance(Counter("b", "c"), Checkpoint(), 5, np.inf).to_bytes())
    assert advance(Later("a", "b", "c"), stored, 6, np.inf).weights == {"a": 1, "b": 6, "c": 7}
    with pytest.raises(InputError, match="not of this learner"):
        advance(Counter("a", "b"), stored, 6, np.inf)


def test_an_abandoned_folder_is_removed_without_deleting_a_held_lock(toy, monkeypatch):
    unlink = Path.unlink

    def as_on_windows(path, missing_ok=False):
        if path.name == ".lock" and path.exists():
            try:
                FileLock(path).acquire(blocking=False).lock.release()
            except Timeout:
                raise PermissionError from None
        unlink(path, missing_ok)

    def refuse(*_):
        raise InputError("No.")

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    monkeypatch.setattr(workers, "run_cell", refuse)
    toy(*SWEEP, "s", "--policy", "zero", status=2)
    assert not Path("s").exists()
