"""`trace import csv`."""

from pathlib import Path

import pytest

CLIP = ("--open-ended", "clip")
START_END = "arrival=start_time,end=end_time,cpu=plan_cpu*0.01"


@pytest.mark.parametrize(
    ("case", "mapping", "column", "values"),
    [
        ("epoch-ns.csv", "arrival=ts_ns*1e-9,duration=seconds,cpu=cpu", "duration", [0.4, 0.25, 2.5]),
        ("epoch-us-hours.csv", "arrival=ts_us*1e-6,duration=hours*3600,cpu=cpu", "duration", [1.44, 45]),
        ("end-and-duration.csv", "end=end_timestamp,duration=duration,cpu=1", "arrival", [10, 10, 13]),
        ("gpu-list.tsv", "arrival=arrival,duration=duration,cpu=cpu", "arrival", [1, 5, 9]),
        ("gpu-list-2.psv", "arrival=arrival,duration=duration,cpu=cpu", "duration", [2.5, 1.25]),
        ("k8s-quantities.csv", "arrival=arrival,duration=duration,memory=memory", "memory", [4, 0.5]),
        ("jobs.jsonl", "arrival=arrival,duration=duration,cpu=cpu", "cpu", [2, 2]),
        ("sacct-units.psv", "arrival=submit,duration=elapsed,cpu=ncpus", "duration", [600, 93_600, 3630]),
    ],
)
def test_the_cases(imported, case, mapping, column, values):
    assert imported("csv", case, "--map", mapping).rows[column].tolist() == values


def test_kubectl_tables(imported):
    result = imported(
        "csv", "kubectl-pods.txt", "--map", "arrival=start,end=end,cpu=cpu,memory=memory", *CLIP
    )
    assert (result.work, result.rows.memory.tolist()) == (1260, [0.5, 4, 0])
    assert result.rows.censored.tolist() == [0, 1, 0]
    nodes = imported(
        "csv", "kubectl-nodes.txt", "--machines", "--map", "name=name,cpu=cpu,memory=memory"
    ).rows
    assert nodes.to_numpy().tolist() == [["node-a", 3.92, 15e6 / 2**20], ["node-b", 8, 32]]


def test_a_start_before_zero_is_open_ended(imported):
    words = ("--map", "arrival=starttime,end=endtime,cpu=core")
    assert "--open-ended" in imported("csv", "negative-start.csv", *words, status=2).said
    result = imported("csv", "negative-start.csv", *words, *CLIP)
    assert (len(result.rows), result.work) == (3, 2.875)


def test_a_zero_that_means_unknown(imported):
    words = ("--map", "arrival=time_start,end=time_end,cpu=cpus_req")
    assert "line 3: 1 of 3 jobs last far longer" in imported("csv", "zero-start.csv", *words).said
    assert imported("csv", "zero-start.csv", *words, "--unknown", 0, "--open-ended", "drop").work == 18_000
    assert "--unknown" in imported("csv", "zero-end.csv", "--map", START_END, status=2).said
    for marker in ("0", "end=0.0", "end_time=0"):
        result = imported("csv", "zero-end.csv", "--map", START_END, "--unknown", marker, *CLIP)
        assert result.rows.duration.tolist() == [60, 40, 20]


def test_empty_amounts_and_text_columns(imported):
    words = ("empty-gpu.csv", "--map", START_END + ",gpu=plan_gpu*0.01,model=gpu_type,role=task_name")
    assert "--empty" in imported("csv", *words, status=2).said
    rows = imported("csv", *words, "--empty", 0).rows
    assert rows.iloc[:, 3:].to_numpy().tolist() == [
        [0.5, "T4", "worker"],
        [0, "", "ps"],
        [1, "V100", "worker"],
    ]
    assert "dropped, no plan_gpu: 1" in imported("csv", *words, "--empty", "gpu=drop").said


def test_unreadable_amounts_are_not_kept_as_text(imported):
    text = "a,d,size\n0,1,4 gigs\n1,1,8 gigs\n"
    assert "'4 gigs'" in imported("csv", text, "--map", "arrival=a,duration=d,cpu=1,size=size", status=2).said


def test_a_file_without_a_header(imported):
    said = imported("csv", "no-header.csv", "--map", "arrival=start,end=stop,cpu=cores", status=2).said
    assert "has no header" in said
    assert "vma" not in said.lower()
    assert (
        "'>24' is a bucket"
        in imported("csv", "no-header.csv", "--map", "arrival=4,end=5,cpu=10", status=2).said
    )
    for mapping in (
        "arrival=4,end=5,cpu=10",
        "arrival=column4,end=col5,cpu=column10",
        "arrival=#4,end=$5,cpu=#10",
    ):
        assert imported("csv", "no-header.csv", "--map", mapping, "--replace", ">24=32").work == 39_600


def test_events_are_not_jobs(imported):
    said = imported("csv", "events.csv", "--map", "arrival=time,end=time,cpu=cpu", status=2).said
    assert "look like events" in said


@pytest.mark.parametrize(
    ("start", "said", "status"),
    [("2024-10-27T02:30:00", "hour that repeats", 0), ("2024-03-31T02:30:00", "skipped by the clocks", 2)],
)
def test_a_local_time_that_is_ambiguous_or_impossible(imported, start, said, status):
    words = ("--map", "arrival=a,duration=d,cpu=1", "--timezone")
    assert said in imported("csv", f"a,d\n{start},5\n", *words, "Europe/Berlin", status=status).said
    assert "Europe/Berlin" in imported("csv", f"a,d\n{start},5\n", *words, "Atlantis", status=2).said


def test_a_google_part_with_a_header_or_a_bad_value(imported):
    assert imported("google2011", "task-events-with-header.csv").rows.duration.tolist() == [60]
    damaged = Path("part-00000-of-00500.csv")
    damaged.write_text("0,,7,0,,0,u,1,2,0.25,0.125,0.01,0\nsoon,,7,0,3,1,u,1,2,0.25,0.125,0.01,0\n")
    assert "line 2, column 'column1': 'soon'" in imported("google2011", damaged, status=2).said
