"""The claims of Zhang et al. (2024) and of the two papers it describes, judged on one part's runs."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from drlalloc.report.claims import Claim
from drlalloc.studies.batch.comparisons import change, mean
from drlalloc.studies.batch.scheduling_plan import NO_UNDERUSE
from drlalloc.studies.batch.settings import BatchSettings, PenaltyWeights

RIVALS = ("aco", "sa")
MAO_HEURISTICS = ("sjf", "packer", "tetris")
MATCHES = 0.05  # how much worse a slowdown may be and still count as matching

OUR_SEARCHES = "The paper defines neither its searches nor multiQoS: ours stand in, at equal budgets."
HALF_THE_GAP = f"The whole interval must show half the paper's gap. {OUR_SEARCHES}"
OUR_DEEPRM = "Our network scores each job from a few features, knows the time, and trains on mixed loads."
OUR_TVW = "Only the direction is judged: the paper used Alibaba traces, and its figures are second-hand."


def judge_claims(runs: pd.DataFrame, settings: Mapping[str, Any]) -> list[Claim]:
    """No claim is judged on a user's batch, under other constants, or without an interval."""
    if runs["run"].nunique() < 2 or settings["cluster"]:
        return []
    if settings["problem"] == "gaaco":
        defaults = BatchSettings.model_fields
        as_in_paper = all(settings[name] == defaults[name].default for name in ("objective", "generations"))
        return _gaaco(runs) if as_in_paper and _has(runs, "gaaco", *RIVALS) else []
    by_load = {f"load {load:g}%": rows for load, rows in runs.groupby("load")}
    if settings["problem"] == "deeprm":
        return _deeprm(by_load) if _has(runs, "deeprm", *MAO_HEURISTICS) else []
    as_in_paper = settings["penalties"] == PenaltyWeights().model_dump()
    return _tvw(by_load) if as_in_paper and _has(runs, "tvw-rl", NO_UNDERUSE) else []


def _has(runs: pd.DataFrame, *policies: str) -> bool:
    return set(policies) <= set(runs["policy"])


def _gaaco(runs: pd.DataFrame) -> list[Claim]:
    fewest, most = runs["tasks"].min(), runs["tasks"].max()
    scope = f"synthetic, {fewest:g}{f' to {most:g}' if most > fewest else ''} tasks"
    gaps = {
        (metric, rival): change(runs, "gaaco", rival, metric)
        for metric in ("time", "cost", "multiqos", "imbalance")
        for rival in RIVALS
    }

    def claim(
        number: int,
        text: str,
        paper: str,
        limits: Mapping[tuple[str, str], tuple[float, float]],
        reading: str,
    ) -> Claim:
        labels = {key: f"{key[0]} against {key[1].upper()}" for key in limits}
        ours = "; ".join(f"{label} {gaps[key].text('+.1%')}" for key, label in labels.items())
        holds = {
            labels[key]: bool(low < gaps[key].low and gaps[key].high < high)
            for key, (low, high) in limits.items()
        }
        return Claim(str(number), scope, text, paper, ours, holds, reading=reading)

    def half_of(gap: float) -> tuple[float, float]:
        return float("-inf"), -gap / 2

    return [
        claim(
            1,
            "GAACO's time is over 25% below ACO's",
            "−50.9%",
            {("time", "aco"): half_of(0.509)},
            HALF_THE_GAP,
        ),
        claim(2, "GAACO's time is within 3% of SA's", "+3%", {("time", "sa"): (-0.03, 0.03)}, OUR_SEARCHES),
        claim(
            3,
            "GAACO's cost is within about 1% of ACO's and SA's",
            "about 1%",
            {("cost", rival): (-0.015, 0.015) for rival in RIVALS},
            f"Anything under 1.5% counts. {OUR_SEARCHES}",
        ),
        claim(
            4,
            "GAACO's multiQoS is over 7% below ACO's and SA's",
            "−14.4% and −76.8%",
            {("multiqos", rival): half_of(0.144) for rival in RIVALS},
            f"The two figures look swapped, so the smaller serves for both. {HALF_THE_GAP}",
        ),
        claim(
            5,
            "GAACO's load imbalance is over 25% below ACO's",
            "−50.2%",
            {("imbalance", "aco"): half_of(0.502)},
            f"Imbalance is no part of multiQoS, so a worse search can balance better. {HALF_THE_GAP}",
        ),
        claim(
            6,
            "GAACO beats ACO and SA on all four measures",
            "its conclusion",
            dict.fromkeys(gaps, half_of(0)),
            OUR_SEARCHES,
        ),
    ]


def _deeprm(by_load: Mapping[str, pd.DataFrame]) -> list[Claim]:
    gaps = {
        label: {rival: change(rows, "deeprm", rival, "slowdown") for rival in MAO_HEURISTICS}
        for label, rows in by_load.items()
    }
    closest = {label: max(each.values()) for label, each in gaps.items()}
    claims = [
        Claim(
            "7",
            "synthetic",
            "DeepRM's slowdown matches or beats SJF, Packer and Tetris at every load",
            "loads of 10% to 190% (Mao et al. 2016)",
            "against the best of them, "
            + "; ".join(f"{label}: {gap.text('+.0%')}" for label, gap in closest.items()),
            {label: all(gap.high <= MATCHES for gap in each.values()) for label, each in gaps.items()},
            reading=f"To match is to be at most {MATCHES:.0%} worse. {OUR_DEEPRM}",
        )
    ]
    if (label := "load 70%") in by_load:
        gap = gaps[label]["tetris"]
        text, paper = "Trained DeepRM beats Tetris at 70% load", "after 200 iterations (Mao et al. 2016)"
        holds = {label: bool(gap.high < 0)}
        claims.append(Claim("8", "synthetic", text, paper, gap.text("+.1%"), holds, reading=OUR_DEEPRM))
    if (label := "load 110%") in by_load:
        share = mean(by_load[label], "deeprm", "withheld")
        text, paper = (
            "DeepRM often withholds a job that fits, at 110% load",
            "23.4% of steps (Mao et al. 2016)",
        )
        holds = {label: bool(share.low > 0.234 / 2)}
        reading = "The whole interval must show half the paper's share. Our network starts out waiting."
        claims.append(Claim("9", "synthetic", text, paper, share.text(".1%"), holds, reading=reading))
    return claims


def _tvw(by_load: Mapping[str, pd.DataFrame]) -> list[Claim]:
    claims = []
    for number, metric, sign, effect, paper in (
        ("10", "utilisation", 1, "raises utilisation", "+74% for CPU (Mondal et al. 2021)"),
        ("11", "machines", -1, "uses fewer machines", "−42% (Mondal et al. 2021)"),
    ):
        gaps = {label: change(rows, "tvw-rl", NO_UNDERUSE, metric) for label, rows in by_load.items()}
        ours = "; ".join(f"{label}: {gap.text('+.1%')}" for label, gap in gaps.items())
        holds = {label: bool(sign * gap.low > 0 and sign * gap.high > 0) for label, gap in gaps.items()}
        text = f"TVW-RL with an under-use exponent of 3, not 0, {effect}"
        claims.append(Claim(number, "synthetic", text, paper, ours, holds, reading=OUR_TVW))
    return claims
