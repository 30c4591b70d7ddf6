"""From an experiment file, --set and flags to settings; and what the user is told."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from drlalloc.experiment.definition import load_experiment
from drlalloc.messages import InputError, collect_notes, in_python_words, note, python_words

JOBS = "arrival,duration,cpu,memory,disk\n0,5,2,8,1\n1,5,4,8,1\n"
PAPER = {"cpu": 64, "memory": 512, "disk": 50}


def load(text, *assignments, file="e.toml", **flags):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(text)
    parts = load_experiment(file, ["sweep"], flags, (), assignments).parts
    return parts.get("", parts)


def test_set_reaches_a_part_whatever_its_name(cli):
    text = '[parts.my-part]\n[parts.other_part]\n[parts."v1.5"]\n'
    parts = load(text, "parts.my-part.dcs=6", "parts.other-part.dcs=7", 'parts."v1.5".target-blocking=0.5')
    assert [part.dcs for part in parts.values()] == [(6,), (7,), None]
    assert parts["v1.5"].target_blocking == 0.5


@pytest.mark.parametrize("text", ["1.10", "true", "1_000", "0x10", "inf"])
def test_set_keeps_the_spelling_of_text(cli, text):
    settings = load("runs = 1", f"baseline={text}", f"policies={text}", "jobs=1_000")
    assert (settings.baseline, settings.policies, settings.jobs) == (text, (text,), 1000)


def test_the_later_layer_wins_between_rivals(cli):
    assert load("load = 5", scale="2").load is None
    assert load("scale = 2\n[sweep]\nload = 5").scale is None
    assert load("runs = 1", "load=5", scale="2").scale == (2,)
    assert load('[parts.a]\ncluster = "c.csv"', capacity="cpu=8")["a"].cluster is None
    with pytest.raises(InputError, match="only one of --load and --scale"):
        load("load = 5\nscale = 2")


@pytest.mark.parametrize(
    ("text", "others"),
    [
        ("runs = 1", PAPER),
        ('cluster = "c.csv"', PAPER),
        ("capacity = { cpu = 8, gpu = 2 }", {"gpu": 2}),
        ('capacity = "CPU=8,gpu=2"', {"gpu": 2}),
    ],
)
def test_set_changes_one_resource_and_keeps_the_others(cli, text, others):
    assert load(text, "capacity.cpu=128").capacity == others | {"cpu": 128}


def test_a_whole_capacity_replaces_the_default(cli):
    assert load("capacity = { cpu = 8 }").capacity == {"cpu": 8}
    assert load("runs = 1", "capacity.cpu=9", "capacity.gpu=2").capacity == PAPER | {"cpu": 9, "gpu": 2}
    with pytest.raises(InputError, match=r"capacity\.cpu = -1"):
        load("runs = 1", "capacity.cpu=-1")


@pytest.mark.parametrize(
    ("line", "name"),
    [('workload = "jobs.csv"', "jobs.csv"), ('cluster = "dcs"', "dcs"), ('policies = "rra,p.py:f"', "p.py")],
)
def test_a_file_missing_beside_the_experiment_is_not_taken_from_the_working_folder(cli, line, name):
    Path("jobs.csv").write_text(JOBS)
    Path("dcs").write_text("cpu\n64\n")
    Path("p.py").write_text("def f(obs):\n    return obs.free[:, 0]\n")
    load(line, file="study/e.toml")
    assert os.path.join("study", name) in cli("evaluate", "study/e.toml", status=2).stderr


def test_paths_inside_policies_are_relative_to_the_experiment(cli):
    Path("study/w").mkdir(parents=True)
    Path("study/w/policy.json").touch()
    settings = load('policies = ["p.py:Net:weights=w", "w/scheduler.yaml"]', file="study/e.toml")
    assert settings.policies == ("study/p.py:Net:weights=study/w", "study/w/scheduler.yaml")


@pytest.mark.parametrize("folder", [".", "study"])
def test_a_bare_built_in_name_means_the_built_in(cli, folder):
    Path("study/tetris").mkdir(parents=True)
    Path("study/tetris/policy.json").touch()
    Path(folder, "google").mkdir()
    with collect_notes() as notes:
        settings = load('workload = "google"\npolicies = ["tetris", "./tetris"]', file="study/e.toml")
    assert (settings.workload, settings.policies) == ("google", ("tetris", "study/tetris"))
    assert sorted(text.split(".")[0] for text in notes) == [
        "'google' is the built-in workload",
        "'tetris' is the built-in policy",
    ]
    assert load('workload = "./google"').workload == "./google"


def test_only_what_the_user_set_is_noted_as_unused(cli):
    with collect_notes() as notes:
        load("runs = 3", "nes.sigma=0.1").note_unused("runs", "nes", "a2c", "jobs", when="here")
        built_in = load_experiment("placement", ["reproduce"], {"seed": 1}).parts
        next(iter(built_in.values())).note_unused("train_seeds", "seed", when="here")
    assert notes == [f"The setting {name} has no effect here." for name in ("runs", "nes", "seed")]


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("Give only one of --load and --scale.", "Give only one of `load` and `scale`."),
        ("Raise --runs, --jobs or --target-blocking.", "Raise `runs`, `jobs` or `target_blocking`."),
        ("Use --split test.", "Use split='test'."),
        (
            "--warmup 50 leaves none. --scale speeds up a file.",
            "warmup=50 leaves none. `scale` speeds up a file.",
        ),
        ("Use --policy sa --set online.nodes=N.", "Use policies='sa' online={'nodes': N}."),
        (
            "Run `drlalloc train --algo a2c` on my--file.csv.",
            "Run `drlalloc train --algo a2c` on my--file.csv.",
        ),
    ],
)
def test_flags_become_keywords(flags, keywords):
    assert in_python_words(flags) == keywords


def test_errors_and_notes_of_python_calls_name_keywords():
    with pytest.warns(match="Raise `runs`"), pytest.raises(InputError, match="Use `load`"), python_words():
        note("Raise --runs.")
        raise InputError("Use --load.")


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    "name",
    ["jobs.csv", "dcs.csv", "e.toml", "p.py", "p/curve.csv", "w/weights.safetensors", "traces/pitot/x"],
)
def test_placements_never_replace_an_input(cli, name, link):
    Path("e.toml").write_text('cluster = "dcs.csv"\npolicies = ["p", "p.py:Net:weights=w"]')
    if not Path(name).exists():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(JOBS)
    before = Path(name).read_text()
    if link:
        link(name, "linked")
    words = ["e.toml", "--workload", "jobs.csv", "--placements", "linked" if link else name]
    assert "would write over" in cli("evaluate", *words, status=2).stderr
    assert Path(name).read_text() == before


def test_an_output_folder_never_replaces_an_input(toy):
    toy("train", "toy.toml", "--out", "p")
    assert "would write over" in toy("train", "toy.toml", "--set=policies=p", "--out", "p", status=2).stderr
    words = ["sweep", "--policy", "first-fit", "--workers", 1, "--out", "s", "--workload"]
    Path("jobs.csv").write_text(JOBS)
    toy(*words, "jobs.csv")
    Path("s/runs.csv").write_text(JOBS)
    assert "would write over" in toy(*words, "s/runs.csv", status=2).stderr
    assert Path("s/runs.csv").read_text() == JOBS


def test_a_huge_sweep_is_refused_under_a_memory_cap(tmp_path):
    words = ["sweep", "--load", "1:10000", "--dcs", "1:10000", "--out", tmp_path / "s"]
    cap = "import resource; resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))"
    program = f"{cap}; from drlalloc.cli.main import main; main()"
    refused = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    assert refused.returncode == 2
    assert "100,000,000 points" in refused.stderr
    assert not (tmp_path / "s").exists()


def test_long_lists_and_many_cells_are_refused(toy):
    words = ["sweep", "toy.toml", "--out", "s", "--set"]
    assert "at most 10,000" in toy(*words, "noise=1:9000,1:9000", status=2).stderr
    assert "900,000" in toy(*words, "noise=1:9000", "--set", "train_seeds=100", status=2).stderr
