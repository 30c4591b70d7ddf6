"""The shared commands, on a study that they know nothing about."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

from drlalloc.cli.main import main
from drlalloc.experiment import workers
from drlalloc.experiment.bundled import built_in_experiments
from drlalloc.experiment.definition import load_experiment

SWEEP = ["sweep", "toy.toml", "--workers", 1, "--out"]


def snapshot(folder):
    return {
        path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"
    }


def test_every_command_runs_the_toy_study_in_spawned_workers(toy):
    toy("train", "toy.toml", "--out", "p")
    shown = json.loads(
        toy("evaluate", "toy.toml", "--policy", "p", "--baseline", "zero", "--format", "json").stdout
    )
    assert shown[0]["diff_high"] < 0
    assert "reproduced" in toy("reproduce", "toy.toml", "--workers", 2).stdout
    toy(*SWEEP, "s")
    toy("plot", "s")
    assert Path("s/runs.csv").read_bytes() == Path("out/toy/runs.csv").read_bytes()
    assert Path("s/figures/error.png").read_bytes().startswith(b"\x89PNG")
    assert "Guess a mean" in toy("list").stdout


def test_help_lists_every_command_under_a_purpose_and_common_options_first(cli):
    listed = cli("--help").stdout.partition("Compare policies:")[2]
    assert all(f"\n  {name} " in listed for name in main.commands)
    first_group = cli("evaluate", "--help").stdout.split("\n\n")[2]
    assert first_group.startswith("Common options:\n  --policy") and first_group.count("\n  --") < 8


def test_help_imports_nothing_heavy():
    code = "import sys, drlalloc.cli.main; print({'numpy', 'pandas', 'jax', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_what_evaluate_prints_needs_no_matplotlib():
    modules = "drlalloc.cli.output, drlalloc.placement.report.headline"
    code = f"import sys, {modules}; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("name", built_in_experiments())
def test_built_in_experiments_are_valid(name):
    for layers in (["reproduce"], ["reproduce", "quick"], ["train"], ["evaluate"], ["sweep"]):
        assert load_experiment(name, layers, {}).parts


def test_flags_beat_parts_which_beat_the_commands_table(toy):
    Path("e.toml").write_text(
        'study = "toy"\nruns = 1\nseed = 1\n[sweep]\nruns = 2\n[parts.a]\n[parts.b]\nruns = 3\n'
    )
    parts = load_experiment("e.toml", ["sweep"], {"seed": 4}).parts
    assert [(part.runs, part.seed) for part in parts.values()] == [(2, 4), (3, 4)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rnus = 3", "Did you mean 'runs'"),
        ("[train]\nrnus = 3", "Did you mean 'runs'"),
        ("format = 2", "Upgrade"),
        ('study = "placemnt"', "Did you mean 'placement'"),
        ("", "no settings"),
        ('format = "1"\nruns\u00a0=\u00a00', "runs = 0"),
        ("runs = ", "not valid TOML"),
    ],
)
def test_a_faulty_experiment_file(cli, text, cause):
    Path("e.toml").write_text(text)
    assert cause in cli("evaluate", "e.toml", status=2).stderr


def test_a_folder_of_other_work_or_in_use_is_refused_and_left_whole(toy):
    toy(*SWEEP, "s")
    before = snapshot("s")
    assert "seed was 0 and is now 1" in toy(*SWEEP, "s", "--seed", 1, status=2).stderr
    assert "its kind is results" in toy("train", "toy.toml", "--out", "s", status=2).stderr
    with FileLock("s/.lock"):
        assert "in use" in toy(*SWEEP, "s", status=2).stderr
    assert "other files" in toy(*SWEEP, ".", status=2).stderr
    assert snapshot("s") == before


def test_changed_weights_count_as_other_settings(toy):
    toy("train", "toy.toml", "--out", "p")
    toy(*SWEEP, "s", "--policy", "p")
    toy("train", "toy.toml", "--out", "p", "--iterations", 40)
    assert "weights" in toy(*SWEEP, "s", "--policy", "p", status=2).stderr
    assert "already trained for 40" in toy("train", "toy.toml", "--out", "p", status=2).stderr


@pytest.mark.parametrize("failing", [2, 5, 12, 15, 17])
def test_a_full_disk_loses_nothing_that_was_finished(toy, monkeypatch, failing):
    toy(*SWEEP, "whole")
    writes, cells, sync, run_cell = [], [], os.fsync, workers.run_cell

    def fsync(handle):
        writes.append(handle)
        if len(writes) == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(handle)

    monkeypatch.setattr(os, "fsync", fsync)
    assert "No space left" in toy(*SWEEP, "s", status=1).stderr
    kept = len(list(Path("s").glob("cells/*.json")))
    monkeypatch.setattr(workers, "run_cell", lambda *args: cells.append(args) or run_cell(*args))
    toy(*SWEEP, "s")
    assert len(cells) == 6 - kept
    assert Path("s/summary.csv").read_bytes() == Path("whole/summary.csv").read_bytes()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("p/weights.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
        ("p/weights.safetensors", lambda content: content[:20], "damaged"),
        ("p/policy.json", lambda content: content.replace(b'"format": 1', b'"format": 9'), "newer"),
        ("s/manifest.json", lambda content: content.replace(b'"format": 2', b'"format": 9'), "newer"),
        ("s/manifest.json", lambda content: content[:30], "damaged"),
        ("s/runs.csv", lambda content: content[:300], "damaged"),
    ],
)
def test_damaged_and_newer_folders(toy, name, damage, cause):
    toy("train", "toy.toml", "--out", "p")
    toy(*SWEEP, "s")
    Path(name).write_bytes(damage(Path(name).read_bytes()))
    words = ["plot", "s"] if name.startswith("s") else ["evaluate", "toy.toml", "--policy", "p"]
    assert cause in toy(*words, status=2).stderr


@pytest.mark.parametrize("field", ["settings", "versions", "given", "data", "fits"])
def test_a_damaged_manifest_is_not_resumed(toy, field):
    toy(*SWEEP, "s", "--policy", "zero")
    manifest = json.loads(Path("s/manifest.json").read_text())
    Path("s/manifest.json").write_text(json.dumps(manifest | {field: {"": 3}}))
    assert "damaged" in toy(*SWEEP, "s", "--policy", "zero", status=2).stderr


def test_a_workers_note_is_shown_once_and_kept_in_the_report(toy):
    assert toy(*SWEEP, "s", "--set", "noise=9").stderr.count("a lot of noise") == 1
    toy("plot", "s")
    assert "a lot of noise" in Path("s/report.html").read_text()
    assert set(pd.read_csv("s/summary.csv")["noise"]) == {9}
