"""Verdicts on the claims of Cheng, Li and Nazarian (2018), from the scenarios at the sizes they name."""

from collections.abc import Iterator

import pandas as pd

from drlalloc.report.claims import Claim
from drlalloc.report.results import select
from drlalloc.studies.energy.comparison import against, estimate_text

SMALL_SCALE = "100 <= servers <= 300 and 3000 <= tasks <= 5000"
LARGE_SCALE = "500 <= servers <= 5000 and 50000 <= tasks <= 200000"
SETTLED = 0.05

OURS = "The slides give no power, price or job constants; these are ours."
STAND_IN = "FERPTS-style is our stand-in, not FERPTS."
PER_TASK = "Cost is per accepted task."
TIMES = "Run time is CPU time of our compiled code, without training."


def paper_claims(runs: pd.DataFrame, curves: pd.DataFrame | None) -> list[Claim]:
    claims: list[Claim] = []
    for workload, rows in runs.groupby("workload", sort=False):
        claims += _small_scale(str(workload), rows.query(SMALL_SCALE))
        claims += _large_scale(str(workload), rows.query(LARGE_SCALE))
    if curves is not None:
        for workload, rows in curves.groupby("workload", sort=False):
            claims += _convergence(str(workload), rows)
    return claims


def _small_scale(workload: str, runs: pd.DataFrame) -> Iterator[Claim]:
    for number, text, metric, factor, reading in (
        ("1", "Lower energy cost than FERPTS", "cost_per_task", 3, PER_TASK),
        ("2", "Lower run time than FERPTS", "cpu_seconds", 92, TIMES),
    ):
        ratios = _dqn_against(runs, "ferpts-style", metric, "other / own")
        if len(ratios):
            best = ratios.sort_values(["ci_low", "mean"], na_position="first").iloc[-1]
            yield Claim(
                number,
                f"{workload}, small scale",
                text,
                f"up to {factor}×",
                f"at best {_factor(best)} at {_point(best)}",
                {_point(best): bool(best["ci_low"] >= factor)},
                reading=f"{STAND_IN} {reading} {OURS}",
            )


def _large_scale(workload: str, runs: pd.DataFrame) -> Iterator[Claim]:
    scope = f"{workload}, large scale"
    idle = "Round robin spreads tasks over servers that could stay off, so it loses most at light load."
    for number, text, metric, reading in (
        ("3", "Better energy cost efficiency than round robin", "cost_per_task", f"{PER_TASK} {idle}"),
        ("4", "Lower run time than round robin", "cpu_seconds", TIMES),
    ):
        ratios = [row for _, row in _dqn_against(runs, "round-robin", metric, "other / own").iterrows()]
        if ratios:
            ours = "; ".join(f"{_factor(row)} at {_point(row)}" for row in ratios)
            holds = {_point(row): bool(row["ci_low"] >= 2) for row in ratios}
            yield Claim(number, scope, text, "2×", ours, holds, reading=f"{reading} {OURS}")

    # A difference, because round robin often rejects nothing and a ratio is then undefined.
    margins = _dqn_against(runs, "round-robin", "rejected", "other - 3 * own")
    if len(margins):
        dqn, other = (_dqn_against(runs, "round-robin", "rejected", side) for side in ("own", "other"))
        ours = "; ".join(
            f"{estimate_text(row, '.2%')} against {share:.2%} at {_point(row)}"
            for (_, row), share in zip(dqn.iterrows(), other["mean"], strict=True)
        )
        holds = {_point(row): bool(row["ci_low"] > 0) for _, row in margins.iterrows()}
        reading = f"Where round robin rejects nothing, no policy can reject less. {OURS}"
        yield Claim("5", scope, "Fewer rejections than round robin", "3×", ours, holds, reading=reading)


def _convergence(workload: str, curves: pd.DataFrame) -> Iterator[Claim]:
    episodes = int(curves["iteration"].max())
    settled = {}
    for (servers, tasks, seed), curve in curves.groupby(["servers", "tasks", "train_seed"]):
        cost = curve.set_index("iteration")["validation_cost_per_task"].dropna()
        if len(cost) >= 10:
            near = (cost / cost.iloc[-1] - 1).abs() <= SETTLED
            near_from_here = near[::-1].cummin()[::-1]
            settled[f"{servers:.0f} servers, {tasks:.0f} tasks, seed {seed:.0f}"] = near_from_here.idxmax()
    if settled:
        yield Claim(
            "6",
            workload,
            "Training converges fast",
            "no figure",
            f"settled from episode {', '.join(map(str, settled.values()))} of {episodes}, by seed",
            {point: bool(episode <= episodes / 2) for point, episode in settled.items()},
            reading=f"Our test: from halfway at the latest, validation cost per accepted task stays within "
            f"{SETTLED:.0%} of its last value. The network and its features are ours too. {OURS}",
        )


def _dqn_against(runs: pd.DataFrame, baseline: str, metric: str, formula: str) -> pd.DataFrame:
    return select(against(runs, baseline, metric, formula), policy="dqn")


def _factor(row: pd.Series) -> str:
    mean, space, interval = estimate_text(row, ".3g").partition(" ")
    return f"{mean}×{space}{interval}"


def _point(row: pd.Series) -> str:
    period = f" in {row['days']:.0f} days" if row["days"] > 1 else ""
    return f"{row['servers']:,.0f} servers, {row['tasks']:,.0f} tasks{period}"
