from pathlib import Path

import pytest

from drlalloc.messages import InputError, collect_notes
from drlalloc.studies.deadline.files import read_clusters, read_jobs
from drlalloc.studies.deadline.model import CRITICAL, DEFAULT_CLUSTERS, GENERAL, STREAMING, Clusters

SAMPLES = Path(__file__).parent / "samples"
HEADER = "arrival,duration,executors,deadline,batches,sensitivity\n"


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return write


def test_the_stored_samples_still_read():
    clusters = read_clusters(SAMPLES / "clusters.csv")
    assert clusters == Clusters(("campus", "lab", "cloud"), (48, 32, 20), (48, 32, 120), (0.8, 1, 1.25))
    jobs, rows = read_jobs(SAMPLES / "jobs.csv", clusters)
    assert rows.tolist() == [0, 1, 3, 2]
    assert jobs.arrival.tolist() == [0, 0, 4, 30]
    assert jobs.category.tolist() == [STREAMING, CRITICAL, CRITICAL, GENERAL]
    assert jobs.time.tolist() == [20, 90.5, 45, 300]
    assert jobs.sensitivity.tolist() == [0.9, 1, 1, 0.5]
    assert jobs.executors.tolist() == [16] * 6 + [40, 64, 8]
    assert jobs.batch_release.tolist() == [0, 24, 48, 72, 96, 120, 0, 4, 30]


def test_a_cluster_file_needs_only_executors(write):
    assert read_clusters(write("Executors\n10\n20\n")) == Clusters(("1", "2"), (10, 20), (10, 20), (1, 1))


def test_dates_count_seconds_and_whatever_is_changed_or_hopeless_is_noted(write):
    path = write(
        "Arrival;Duration;Executors;Deadline;Owner\n"
        "2024-01-31T23:59:58;10,5;4;5;a\n2024-02-01T00:00:01.2;10;4;7;b\n"
    )
    with collect_notes() as notes:
        jobs, _ = read_jobs(path, DEFAULT_CLUSTERS)
    assert (jobs.arrival.tolist(), jobs.time.tolist()) == ([0, 4], [10.5, 10])
    assert notes == [
        "table.csv: ignoring the column owner.",
        "table.csv: 1 arrivals are rounded up to a whole step.",
        "table.csv: 1 of 2 jobs have a deadline that no cluster can meet.",
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("5,0.5,4,,,", "line 3, column 'duration'.*finer unit"),
        ("5,1e9,4,,,", "line 3, column 'duration'.*coarser unit"),
        ("1e12,10,4,,,", "line 3, column 'arrival'.*coarser unit"),
        ("5,10,2.5,,,", "line 3, column 'executors'.*whole number"),
        ("5,10,181,,,", r"line 3, column 'executors'.*more than any cluster has \(180\)"),
        ("5,10,4,0,,", "line 3, column 'deadline'.*Leave it empty"),
        ("5,10,4,12.5,,", "line 3, column 'deadline'.*whole number"),
        ("5,10,4,,3,", "line 3, column 'batches'.*needs a deadline"),
        ("5,10,4,12,0,", "line 3, column 'batches'.*whole number"),
        ("5,10,4,12,1,1.5", "line 3, column 'sensitivity'.*0 to 1"),
        ("5,10,4,12,1000000,", "1,000,001 batches"),
        ("5,10000,4,10000,100000,", "could take over"),
    ],
)
def test_bad_jobs_are_refused(write, row, message):
    with pytest.raises(InputError, match=message):
        read_jobs(write(f"{HEADER}0,10,4,,,\n{row}\n"), DEFAULT_CLUSTERS)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("b,0,,", "line 3, column 'executors'"),
        ("b,10,9,", "line 3, column 'max_executors'.*less than"),
        ("b,10,,0", "line 3, column 'time_factor'"),
        ("a,10,,", "line 3, column 'name'.*already names"),
        (",10,,\n" * 32, "33 clusters; the limit is 32"),
    ],
)
def test_bad_clusters_are_refused(write, rows, message):
    with pytest.raises(InputError, match=message):
        read_clusters(write(f"name,executors,max_executors,time_factor\na,10,,\n{rows}\n"))
