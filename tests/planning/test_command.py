"""`drlalloc plan` and `drlalloc.plan`, as a user meets them."""

import html
import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import drlalloc
from drlalloc.cli import plan as plan_command
from drlalloc.experiment import runner
from drlalloc.placement.planning.problem import FIRST_CHECK, REPLAY
from drlalloc.report.page import Report
from tests.planning.conftest import CATALOGUE, FILES, QUICK, request_of, small_jobs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SAMPLE = Path(__file__).parents[1] / "samples" / "plan-1"


@pytest.fixture
def plan(files, monkeypatch):
    """The command without its figures, which take most of its time."""
    monkeypatch.setattr(plan_command, "draw_report", lambda folder: Report("", "", []))
    return lambda *words, status=0: files("plan", *FILES, *QUICK, *words, status=status)


def test_the_decision_holds_in_evaluate_and_opens_the_report(files):
    Path("catalogue.csv").write_text(CATALOGUE.replace("large", "=<b>large"))
    said = files("plan", *FILES, *QUICK, "--out", "out").stdout.splitlines()
    policies, page = pd.read_csv("out/policies.csv"), Path("out/report.html").read_text()
    assert (
        said[0].startswith(f"Run {policies.policy[0]} on ") and f"cost of {policies.cost.min():g}" in said[0]
    )
    assert (
        all(html.escape(line).replace("&#x27;", "&#39;") in page for line in said[:3]) and "<b>" not in page
    )
    assert "'=<b>large" in Path("out/fleet.csv").read_text()
    summary = drlalloc.evaluate(policies.policy[0], workload="jobs.csv", cluster="out/fleet.csv")
    replay = summary.set_index("metric")["mean"]
    assert replay["blocking_weighted"] <= 0.01 and replay.filter(like="blocking:").max() <= 0.1


def test_counting_jobs_alone_would_starve_the_large_ones(files):
    def machines(**targets):
        return drlalloc.plan(
            "jobs.csv",
            "catalogue.csv",
            policies="best-fit",
            baseline="best-fit",
            resamples=4,
            checks=10,
            margin=0,
            targets=targets,
        ).machines

    Path("catalogue.csv").write_text("name,cpu,memory,price\nwide,4,32,1\nlarge,16,32,50\n")
    assert "large" not in machines(blocking=0.1, blocking_weighted=1, **{"blocking:class": 1})
    assert "large" in machines(blocking=0.1, blocking_weighted=1)


def test_an_interrupted_plan_and_one_on_two_cores_give_the_same_result(plan, monkeypatch):
    answer, calls = runner.run_task, []

    def counted(*args):
        calls.append(args)
        if len(calls) == stop_at:
            raise OSError("The disk is full")
        return answer(*args)

    monkeypatch.setattr(runner, "run_task", counted)
    stop_at = 0
    plan("--out", "whole")
    needed, stop_at = len(calls), len(calls) + 9
    plan("--out", "broken", status=1)
    plan("--out", "broken")
    assert len(calls) == 2 * needed + 1
    plan("--out", "threads", "--workers", 2)
    for table in Path("whole").glob("*.csv"):
        assert {Path(out, table.name).read_text() for out in ("broken", "threads")} == {table.read_text()}

    before = Path("whole/manifest.json").read_text()
    assert "growth was null and is now [2.0]" in plan("--out", "whole", "--growth", 2, status=2).stderr
    Path("catalogue.csv").write_text(CATALOGUE.replace("37", "38"))
    assert "the catalogue" in plan("--out", "whole", status=2).stderr
    assert Path("whole/manifest.json").read_text() == before


def test_a_plan_never_writes_over_its_catalogue_or_a_sweep(plan, files):
    plan("--out", "out")
    assert "would write over" in plan("--out", "out", "--cluster", "out/fleet.csv", status=2).stderr
    assert "other files" in plan("--out", ".", status=2).stderr
    assert (
        "its kind is plan" in files("sweep", *FILES, "--policy", "best-fit", "--out", "out", status=2).stderr
    )


def test_a_stored_plan_needs_no_trial_again(plan, files, monkeypatch):
    shutil.copytree(SAMPLE, ".", dirs_exist_ok=True)
    Path("plan/fleet.csv").unlink()
    monkeypatch.setattr(runner, "run_task", lambda *_: pytest.fail("a stored trial was not recognised"))
    files(*shlex.split(json.loads(Path("plan/manifest.json").read_text())["command"])[1:])
    assert Path("plan/fleet.csv").read_text() == (SAMPLE / "plan" / "fleet.csv").read_text()


@pytest.mark.parametrize(
    ("catalogue", "words", "cause"),
    [
        (CATALOGUE.replace(",17,", ",,"), [], "line 3, column 'price': the price is missing"),
        ("name,cpu,memory,price\nlarge,16,32,ask\n", [], "'ask' is no number"),
        ("name,cpu,memory,price\nlarge,16,32,0\n", [], "costs nothing needs a `max`"),
        (
            CATALOGUE.replace("16,32,37", "12,32,37"),
            [],
            "Job 8 of the file asks for 16 cpu, and the most is 12",
        ),
        (CATALOGUE.replace("37,1,4", "37,1,0"), [], "can hold 5 jobs"),
        (
            "name,cpu,memory,price,max\nlarge,16,32,37,1\n",
            [],
            "which lack memory. Raise `max` for large",
        ),
        (CATALOGUE.replace("10,2,6", "10,7,6"), ["--keep"], "--keep holds 7 of small"),
        (CATALOGUE, ["--target", "bloking=1%"], "Did you mean 'blocking'"),
        (CATALOGUE, ["--target", "blocking=5"], "write blocking=5%"),
        (CATALOGUE, ["--target", "wait_p95=60"], "Give --queue"),
        (CATALOGUE, ["--queue", "fifo"], "--target wait_p95="),
        (CATALOGUE, ["--set", "scale=2"], "give --growth"),
    ],
)
def test_what_cannot_be_planned_is_named_and_leaves_no_folder(plan, catalogue, words, cause):
    Path("catalogue.csv").write_text(catalogue)
    assert cause in plan("--out", "out", *words, status=2).stderr
    assert not Path("out").exists()


def test_a_list_of_nodes_is_todays_fleet_and_a_price_list_is_not(files):
    Path("catalogue.csv").write_text("name,cpu,memory\nn1,16,32\nn2,4,8\nn3,16,32\n")
    catalogue = request_of(keep=True).problem.catalogue
    assert list(catalogue.kinds.names) == ["16cpu-32memory", "n2"] and not catalogue.priced
    assert list(catalogue.today) == list(catalogue.least) == [2, 1] and list(catalogue.price) == [1, 1]
    small_jobs().assign(gpu=0).to_csv("jobs.csv", index=False)
    Path("catalogue.csv").write_text("name,cpu,memory,gpu,price,max\nowned,16,32,0,0,2\nnew,16,32,4,5,\n")
    catalogue = request_of().problem.catalogue
    assert list(catalogue.today) == [0, 0] and list(catalogue.least) == [2, 0]
    assert catalogue.kinds.resources == ("cpu", "memory")


def test_a_fleet_file_keeps_the_byte_units_that_the_jobs_have(files):
    jobs = small_jobs()
    jobs.assign(memory=jobs["memory"].astype(str) + "Gi").to_csv("jobs.csv", index=False)
    Path("catalogue.csv").write_text("cpu,memory\n16,32768Mi\n")
    assert list(request_of().problem.catalogue.cluster_file((2,))["memory"]) == ["32Gi"]


def test_keep_only_adds_to_todays_fleet(files):
    Path("catalogue.csv").write_text(CATALOGUE.replace("10,2,6", "99,6,6"))
    common = {"policies": "best-fit", "baseline": "best-fit", "resamples": 4, "checks": 10, "margin": 0}
    assert drlalloc.plan("jobs.csv", "catalogue.csv", **common).buy["small"] == -6
    kept = drlalloc.plan("jobs.csv", "catalogue.csv", keep=True, **common)
    assert kept.machines["small"] == 6 and min(kept.buy.values()) > 0


def test_the_margin_follows_how_much_the_days_differ(files):
    bursty = request_of(margin=None, growth=2)
    assert 0.2 < bursty.margin <= 0.5 and bursty.problem.scenario.growth == pytest.approx(
        2 * (1 + bursty.margin)
    )
    small_jobs().assign(arrival=range(0, 150 * 3600, 3600), duration=9000, cpu=1, memory=2).to_csv(
        "jobs.csv", index=False
    )
    assert request_of(margin=None).margin <= 0.12  # the first job never moves, so one day differs


def test_a_few_huge_jobs_raise_the_margin(files):
    jobs = small_jobs().assign(arrival=range(0, 150 * 3600, 3600), duration=900, cpu=1, memory=2)
    jobs.loc[[20, 50, 80], ["duration", "cpu"]] = [200_000, 16]
    jobs.to_csv("jobs.csv", index=False)
    assert request_of(margin=None).margin == 0.5


def test_only_the_resamples_of_the_search_have_the_margin(files):
    plain, doubled = (request_of(margin=margin, growth=2).problem for margin in (0, 1))
    ratios = [len(doubled.stream(run)) / len(plain.stream(run)) for run in (REPLAY, 0, 3, FIRST_CHECK)]
    # An added user's chain of jobs ends with the file.
    assert ratios == pytest.approx([1, 2, 2, 1], rel=0.02) and len(plain.stream(REPLAY)) == 300
    copied = [request_of(margin=margin, growth=2, growth_as="copies").problem.stream(3) for margin in (0, 1)]
    assert len(copied[1]) == 2 * len(copied[0])


def test_a_quarter_of_the_resamples_may_miss_but_never_the_file(files):
    problem = request_of(resamples=8).problem
    assert [problem.fails(runs) for runs in ([], [0, 5], [0, 5, 6], [REPLAY])] == [False, False, True, True]
    values = dict(enumerate([9, float("nan"), 8, 7, 1, 2, 3, 4]))
    assert [problem.deciding_value(values | {REPLAY: own}) for own in (0, 7.5)] == [7, 7.5]
