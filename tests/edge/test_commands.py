import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.edge.conftest import NODES, SAMPLES

# The shapes of test_scheduling.py, whose compilations are reused.
CLUSTER = f"--set online.nodes={NODES} --set online.slots=2 --set online.refit_every=50".split()
SHORT = ["--runs", 2, "--jobs", 100, "--warmup", 50]
STORED = SAMPLES / "predictor-format-1"


def printed(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_train_on_a_file_then_list_a_tasks_best_nodes(edge, matrix):
    edge("train", "--workload", "some.csv", "--out", "model")
    nodes = printed(edge("evaluate", "--policy", "model", "--show", "best_nodes", "--format", "csv"))
    best = nodes[nodes["rank"] == 1]
    assert (best["node"] == np.array(matrix.nodes)[matrix.log_cost.argmin(axis=1)]).mean() > 0.8
    assert set(best["source"]) == {"measured", "predicted"}

    result = edge("evaluate", "--policy", "model", "--workload", "all.csv", "--format", "csv")
    assert "scoring 120 of 480 pairs" in result.stderr
    scores = printed(result).set_index("metric")["mean"]
    assert scores["training_log_rmse"] < scores["log_rmse"] < 0.6


def test_more_iterations_continue_a_predictor(edge):
    for out, iterations in (("resumed", 2), ("resumed", 4), ("whole", 4)):
        edge("train", "--workload", "some.csv", "--out", out, "--iterations", iterations)
    assert Path("resumed/weights.safetensors").read_bytes() == Path("whole/weights.safetensors").read_bytes()


def test_a_negative_weight_ranks_high_values_first(edge):
    edge("train", "--workload", "all.csv", "--out", "model", "--algo", "biases", "--set", "metrics.value=-1")
    nodes = printed(
        edge("evaluate", "--policy", "model", "--show", "best_nodes", "--set", "task=t07", "--format", "csv")
    )
    expected = pd.read_csv("all.csv").query("task == 't07'").nlargest(5, "value")
    assert list(nodes["node"]) == list(expected["node"])
    np.testing.assert_allclose(nodes["value"], expected["value"], rtol=1e-4)


def test_a_task_named_like_a_number_keeps_its_text(edge):
    Path("versions.csv").write_text("task,node,value\n1.1,a,1\n1.1,b,9\n1.10,a,9\n1.10,b,1\n")
    edge("train", "--workload", "versions.csv", "--out", "model", "--algo", "biases")
    for task, best in (("1.1", "a"), ("1.10", "b")):
        words = ("--policy", "model", "--show", "best_nodes", "--set", f"task={task}", "--format", "csv")
        assert printed(edge("evaluate", *words))["node"][0] == best


def test_a_stored_predictor_still_opens(edge):
    nodes = printed(
        edge(
            "evaluate", "--policy", STORED, "--show", "best_nodes", "--set", "task=detect", "--format", "csv"
        )
    )
    assert list(nodes["node"]) == ["server", "gateway", "phone", "camera"]
    assert list(nodes["source"]) == ["measured", "measured", "predicted", "measured"]
    assert list(nodes["value"]) == [12.25, 41.5, pytest.approx(75, rel=0.1), 160]


def test_a_stored_and_a_shipped_agent_beat_random(edge):
    policies = ["--policy", SAMPLES / "agent-format-1", "--policy", "guided-rl", "--policy", "random"]
    result = edge(
        "evaluate",
        "--workload",
        "all.csv",
        *policies,
        *CLUSTER,
        *SHORT,
        "--format",
        "csv",
        "--placements",
        "p.csv",
    )
    stored, shipped, random = printed(result).query("metric == 'utility'")["mean"]
    assert min(stored, shipped) > 1.3 * random
    assert "guided-rl was trained on pitot" in result.stderr
    assert pd.read_csv("p.csv").groupby("policy")["task"].agg(tuple).nunique() == 1


def test_train_sweep_and_plot(edge, cli):
    data = ["--workload", "all.csv", *CLUSTER]
    edge("train", *data, "--algo", "guided-rl", "--iterations", 2, "--out", "agent")
    policies = [word for name in ("agent", "unguided-rl", "mf", STORED) for word in ("--policy", name)]
    training = ["--set", "train_seeds=1", "--set", "iterations=12"]
    edge("sweep", *data, *policies, *SHORT, *training, "--baseline", "biases", "--out", "sweep")
    cli("plot", "sweep")
    figures = {path.stem for path in Path("sweep/figures").glob("*.png")}
    assert figures == {"prediction", "scheduling", "scheduling-progress", "training"}
    assert pd.read_csv("sweep/tables/claims.csv")["claim"].tolist() == ["Matrix factorisation predicts it"]

    swept = pd.read_csv("sweep/summary.csv").query("policy == 'agent'")["mean"].tolist()
    alone = ["evaluate", *data, "--policy", "agent", *SHORT, "--format", "csv"]
    assert printed(edge(*alone))["mean"].tolist() == swept
    assert printed(edge(*alone, "--split", "validation"))["mean"].tolist() != swept
    assert printed(edge(*alone, "--seed", 1))["mean"].tolist() != swept


def test_without_pitot_the_data_is_labelled_synthetic(edge):
    result = edge("evaluate", "--policy", "mean", "--runs", 1, "--jobs", 5, "--format", "csv")
    assert set(printed(result)["workload"]) == {"synthetic"}
    assert "the matrix is synthetic" in result.stderr
    assert "jobs has no effect" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--workload", "pitot"], "drlalloc trace fetch pitot"),
        (["--workload", "pitto"], "Did you mean 'pitot'?"),
        (["--policy", "gredy"], "Did you mean 'greedy'?"),
        (["--policy", STORED, "--set", "task=detec"], "Did you mean 'detect'?"),
        (["--policy", STORED, "--placements", "p.csv"], "--show best_nodes"),
        (
            ["--policy", STORED, "--workload", "all.csv", "--set", "metrics.value=-1"],
            "was trained with metrics",
        ),
        (["--set", "task=detect"], "Give its folder with --policy"),
        (["--set", "task_features=all.csv"], "Give --workload FILE"),
        (["--set", "metrics.value=0"], "weight of zero"),
        (["--set", "observed=1"], "less than 1"),
        (["--workload", "all.csv"], "has 12 nodes"),
        (["--workload", "some.csv", "--policy", "random", *CLUSTER], "needs 10 tasks measured"),
    ],
)
def test_bad_requests(edge, words, message):
    assert message in edge("evaluate", *words, status=2).stderr


def test_an_edited_predictor_is_refused(edge):
    description = Path(shutil.copytree(STORED, "edited")) / "policy.json"
    content = json.loads(description.read_text())
    content["settings"]["nodes"].pop()
    description.write_text(json.dumps(content))
    assert "does not match" in edge("evaluate", "--policy", "edited", status=2).stderr
