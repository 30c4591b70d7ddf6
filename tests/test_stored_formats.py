"""What a release stored must open in every later one. The samples are never regenerated."""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import drlalloc
from drlalloc.experiment import runner

FORMAT_2 = Path(__file__).parent / "samples" / "format-2"


@pytest.fixture
def stored(cli):
    shutil.copytree(Path(__file__).parent / "samples", ".", dirs_exist_ok=True)
    return cli


def test_format_1_files_and_policy_give_the_stored_results(stored):
    stored(
        "sweep",
        "experiment.toml",
        "--policy",
        "policy-1",
        "--policy",
        "first-fit",
        "--workers",
        1,
        "--out",
        "s",
    )
    then = pd.read_csv("results-1/summary.csv")
    now = pd.read_csv("s/summary.csv").query("not metric.str.startswith('machines_on')")
    pd.testing.assert_frame_equal(now[then.columns].reset_index(drop=True), then)


def test_a_format_1_result_folder_is_plotted_and_resumed(stored):
    cells = sorted(Path("results-1/cells").iterdir())
    stored("plot", "results-1")
    assert "policy-1" in Path("results-1/report.html").read_text()
    words = ["experiment.toml", "--policy", "policy-1", "--policy", "first-fit", "--workers", 1]
    stored("sweep", *words, "--out", "results-1")
    assert sorted(Path("results-1/cells").iterdir()) == cells


def test_a_format_1_checkpoint_is_continued(stored):
    before = drlalloc.load_policy("policy-1").curve
    stored("train", "experiment.toml", "--iterations", 3, "--out", "policy-1")
    after = drlalloc.load_policy("policy-1").curve
    assert len(after) == 3
    pd.testing.assert_frame_equal(after[:2][before.columns], before)


@pytest.mark.parametrize("name", sorted(path.parent.name for path in FORMAT_2.glob("*/manifest.json")))
def test_a_format_2_folder_needs_no_work_again(toy, monkeypatch, name):
    shutil.copytree(FORMAT_2, ".", dirs_exist_ok=True)
    tables = list(Path(name).glob("*.csv"))
    for path in tables:
        path.unlink()
    for task in ("run_together", "train_slice"):
        monkeypatch.setattr(runner, task, lambda *_: pytest.fail("stored work was not recognised"))
    toy(*shlex.split(json.loads(Path(name, "manifest.json").read_text())["command"])[1:])
    for path in tables:
        then = pd.read_csv(FORMAT_2 / path)
        pd.testing.assert_frame_equal(pd.read_csv(path)[then.columns], then)
