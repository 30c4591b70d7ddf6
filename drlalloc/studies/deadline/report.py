"""The study's report, for whichever policies and scenarios a result folder holds."""

from collections.abc import Iterable

import pandas as pd

from drlalloc.report.figures import Palette
from drlalloc.report.page import Report, Section
from drlalloc.report.results import Results

from . import figures
from .claims import judge_claims
from .comparisons import by_scenario, difference, dominance_text, mean, ratio
from .settings import ITERATIONS

INTRODUCTION = (
    "A manager sends each job to one of several clusters that differ in size and speed, some of them "
    "elastic (Liu, Wang and Quan 2020). TMDL counts an episode's missed deadlines. AJER is the mean time "
    "from release to finish as a percentage of the standard time. S_log is sign(S)·log10(max(|S|, 1)) with "
    "S = 50·(100 − AJER) − TMDL, taken per episode.\n\n"
    "The workloads uniform, bernoulli and beta are synthetic, with a mean of (b + 1)/2 steps between "
    "arrivals. The paper's slides give no constants for clusters or jobs, so ours stand in, and absolute "
    "figures cannot be compared with the paper's. Brackets hold 95% intervals over episodes and training "
    "seeds."
)
PATTERN_POLICIES = ("rl-lsfc", "maf", "fast-uncommitted")
MOST_PATTERNS = 4


def build_report(results: Results, policies: Iterable[str]) -> Report:
    known = list(policies)
    palette = Palette(known)
    scenarios = dict(by_scenario(results.runs))
    label, runs = next(iter(scenarios.items()))
    title = _title(label, runs)
    drawn = {"policies": figures.policy_bars(next(by_scenario(results.summary))[1], title, palette)}
    if runs["run"].nunique() > 1:
        drawn["episodes"] = figures.episode_scatter(
            runs, f"{title}: a point per episode and training seed", palette
        )
    if len(scenarios) > 1:
        drawn["scenarios"] = figures.across_scenarios(results.summary, palette)
    text = (
        "F/S/N counts the episodes in which a policy beats MAF on both TMDL and AJER, on one, or on neither."
    )
    sections = [Section("Missed deadlines and execution time", text, drawn, {"metrics": _metrics(scenarios)})]

    comparisons = _comparisons(scenarios, known)
    if len(comparisons):
        text = (
            "Learned policies against two rules on the same episodes. fast-uncommitted is not in the paper. "
            "It knows the mean request of every unfinished job, which the paper's state leaves out."
        )
        sections.append(Section("Learned policies against rules", text, tables={"comparisons": comparisons}))
    if "curves" in results.tables:
        text = (
            "Each training seed's policy, without exploration, on validation episodes, which are shorter and "
            "fewer than the test episodes. The last iteration's weights are kept."
        )
        sections.append(
            Section(
                "Training", text, {"training": figures.training_curves(results.tables["curves"], palette)}
            )
        )
    if "placements" in results.tables:
        label, placements = next(by_scenario(results.tables["placements"]))
        ran = list(placements["policy"].unique())
        shown = [name for name in ran if name in PATTERN_POLICIES or name not in known] or ran
        placements = placements[placements["policy"].isin(shown[:MOST_PATTERNS])]
        figure = figures.job_to_cluster(placements, _title(label, placements))
        text = "The first episode. A policy with several training seeds is shown with its first."
        sections.append(Section("Where jobs go", text, {"job-to-cluster": figure}))
    return Report(
        "Deadline-aware elastic clusters (RL-LSFC)", INTRODUCTION, sections, judge_claims(results.runs)
    )


def _title(label: str, rows: pd.DataFrame) -> str:
    return f"{label} (synthetic)" if rows["source"].iloc[0] == "synthetic" else label


def _metrics(scenarios: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "scenario": label,
            "policy": policy,
            "TMDL": mean(runs, policy, "tmdl").text(".1f"),
            "of which after waiting": f"{mean(runs, policy, 'tmdl_waited').mean:.1f}",
            "AJER": mean(runs, policy, "ajer").text(".2f"),
            "S_log": mean(runs, policy, "s_log").text(".2f"),
            "F/S/N": dominance_text(runs, policy, "maf") if "maf" in set(runs["policy"]) - {policy} else "",
        }
        for label, runs in scenarios.items()
        for policy in runs["policy"].unique()
    )


def _comparisons(scenarios: dict[str, pd.DataFrame], known: list[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "scenario": label,
            "policy": policy,
            "rule": rule,
            "TMDL over the rule's": ratio(runs, policy, rule, "tmdl").text(".2f"),
            "AJER minus the rule's": difference(runs, policy, rule, "ajer").text("+.2f"),
        }
        for label, runs in scenarios.items()
        for policy in runs["policy"].unique()
        for rule in ("maf", "fast-uncommitted")
        if (policy in ITERATIONS or policy not in known) and rule in set(runs["policy"])
    )
