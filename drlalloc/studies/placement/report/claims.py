"""The claims of Wei et al. (2023), judged on the results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from drlalloc.report.claims import Claim, interval_text
from drlalloc.report.results import select
from drlalloc.report.statistics import Estimate, paired, summarise
from drlalloc.studies.placement.policies.catalogue import PAPER_HEURISTICS, PAPER_POLICIES
from drlalloc.studies.placement.report.series import MARKED_DCS, Series
from drlalloc.studies.placement.training.task import reading

_OURS = "nesrl"
_RIVALS = ("a2c", *PAPER_HEURISTICS)
_ABOUT_TWICE = (2 / 1.5, 2 * 1.5)
_MEDIUM_LOAD = 200


@dataclass(frozen=True)
class Finding:
    ours: str
    holds: Mapping[str, bool]
    ruled_out: Sequence[str] = ()


def judge(series: Series, times: pd.DataFrame | None, timings: pd.DataFrame | None) -> Iterator[Claim]:
    """The claims that this series can speak to. `times` are training times and `timings` decision times."""
    if not set(PAPER_POLICIES) <= set(series.policies):
        return
    own = reading(series.settings)
    scope = series.workload + f", {own}" * (own != "default")
    rows = _dc_claims(series) if series.x == "dcs" else _load_claims(series, times, timings)
    for number, text, paper, found, depends_on in rows:
        yield Claim(number, scope, text, paper, found.ours, found.holds, found.ruled_out, depends_on)


Row = tuple[str, str, str, Finding, str]


def _load_claims(series: Series, times: pd.DataFrame | None, timings: pd.DataFrame | None) -> Iterator[Row]:
    settings = series.settings
    learner = (
        f"{settings.network} network; " + ("literal" if settings.nes.literal else "ranked") + " NES update"
    )
    unit = f"a unit of load is {settings.erlangs_per_load:g} Erlang"
    balance = "mrbi_min" if settings.mrbi_min else "mrbi"
    over_dcs = "MRBI is the " + ("minimum" if settings.mrbi_min else "mean") + " over DCs"

    found = _beats(series, "reward", ["a2c"])
    yield "1", "NES ends with a higher reward than A2C", "higher", found, f"{learner}; tuned A2C"
    if times is not None:
        yield from _training_time(series, times)
    if timings is not None and len(timings):
        ratio = _ratio(select(timings, metric="single"), "run", "value")
        found = Finding(f"{interval_text(*ratio, '.0%')} of A2C's", {"one at a time": ratio[2] <= 0.15})
        yield "2b", "NES decides in at most 15% of A2C's time", "≤ 15%", found, "both run the same network"

    found = _beats(series, "mu", PAPER_HEURISTICS)
    yield "3a", "MU is above every heuristic's", "highest", found, f"MU is the mean over DCs; {unit}"
    yield "3b", "MU is 20% above A2C's", "1.2×", _beats(series, "mu", ["a2c"], 1.2), f"{learner}; tuned A2C"
    for number, whose, rivals in (("4a", "every heuristic's", PAPER_HEURISTICS), ("4b", "A2C's", ("a2c",))):
        yield (
            number,
            f"MRBI is above {whose}",
            "highest",
            _beats(series, balance, rivals),
            f"{over_dcs}; {learner}",
        )
    if series.workload == "ec2":
        tetris = select(series.metric(balance), policy="tetris")
        over_one = tetris[series.x][4 * tetris["ci_low"] > 1]  # the index is at most 1
        found = replace(_beats(series, balance, ["tetris"], 4), ruled_out=list(map(series.name, over_one)))
        yield "4c", "MRBI is over 4× Tetris's", "> 4×", found, over_dcs

    found = _beats(series, "blocking", _RIVALS)
    yield "5a", "Blocking is the lowest", "lowest", found, f"{unit}; {learner}"
    yield "5b", "Blocking is at most 20%", "≤ 20%", _under(series, 0.2), unit
    share, where = 0.4, ""
    if series.workload != "ec2":
        share, where = 0.2, f" from load {_MEDIUM_LOAD} up"
        runs, summary = (table[table[series.x] >= _MEDIUM_LOAD] for table in (series.runs, series.summary))
        series = replace(series, runs=runs, summary=summary)
    if len(series.summary):
        rivals = series.metric("blocking").query("policy in @PAPER_HEURISTICS")
        allowed = share * rivals.groupby(series.x)["ci_high"].min()
        found = replace(
            _beats(series, "blocking", PAPER_HEURISTICS, share), ruled_out=_barred(series, allowed)
        )
        yield "5c", f"Blocking is at most {share:.0%} of each heuristic's{where}", f"≤ {share}×", found, unit


def _dc_claims(series: Series) -> Iterator[Row]:
    first = series.summary.iloc[0]
    setup = f"load {first['load']:g} (our choice) at {series.settings.erlangs_per_load:g} Erlang a unit"
    yield (
        "6a",
        "Blocking is the lowest for 11 to 26 DCs",
        "lowest",
        _beats(series, "blocking", _RIVALS),
        setup,
    )
    yield "6b", "Blocking is under 15% for 11 to 26 DCs", "< 15%", _under(series, 0.15), setup

    counts = [count for count in MARKED_DCS if count in series.points]
    if len(counts) > 1:
        # The streams are the same for every count, so counts pair up as policies do.
        own = select(series.runs, policy=_OURS, metric="blocking")
        by_count = own.assign(policy=own["dcs"].astype(str))[
            ["policy", "train_seed", "run", "metric", "value"]
        ]

        def change(fewer: int, more: int) -> pd.Series:
            return select(paired(by_count, str(fewer)), policy=str(more)).iloc[0][
                ["diff", "diff_low", "diff_high"]
            ]

        holds = {f"{a} to {b} DCs": bool(change(a, b)["diff_high"] < 0) for a, b in pairwise(counts)}
        ours = f"{Estimate(*change(counts[0], counts[-1])).text('+.1%')} from {counts[0]} to {counts[-1]} DCs"
        depends_on = "total capacity is fixed; the paper's text also argues the reverse"
        yield "7", "Blocking falls as DCs are added", "falls", Finding(ours, holds), depends_on


def _beats(series: Series, metric: str, rivals: Sequence[str], factor: float = 1) -> Finding:
    """Is ours better than `factor` times each rival, on paired runs? The weakest point is quoted."""
    runs = select(series.runs, metric=metric)
    sign, form = (-1, ".1%") if metric == "blocking" else (1, ".3f")
    margins = []
    for rival in rivals:
        pair = runs[runs["policy"].isin([_OURS, rival])]
        pair = pair.assign(value=sign * pair["value"] * np.where(pair["policy"] == rival, factor, 1))
        margins.append(select(paired(pair, rival), policy=_OURS).assign(rival=rival))
    table = pd.concat(margins, ignore_index=True)
    holds = {series.name(x): bool((rows["diff_low"] > 0).all()) for x, rows in table.groupby(series.x)}
    weakest = table.loc[table["diff"].idxmin()]
    there = select(series.metric(metric), **{series.x: weakest[series.x]}).set_index("policy")
    ours, theirs = (
        Estimate(*there.loc[name, ["mean", "ci_low", "ci_high"]]).text(form)
        for name in (_OURS, weakest["rival"])
    )
    return Finding(
        f"{ours} against {theirs} for {weakest['rival']} at {series.name(weakest[series.x])}", holds
    )


def _under(series: Series, limit: float) -> Finding:
    own = select(series.metric("blocking"), policy=_OURS).set_index(series.x).sort_index()
    worst = own["mean"].idxmax()
    ours = f"{Estimate(*own.loc[worst, ['mean', 'ci_low', 'ci_high']]).text('.1%')} at {series.name(worst)}"
    holds = {series.name(x): bool(top <= limit) for x, top in own["ci_high"].items()}
    return Finding(ours, holds, _barred(series, pd.Series(limit, own.index)))


def _barred(series: Series, allowed: pd.Series) -> list[str]:
    return [series.name(x) for x, most in allowed.items() if series.bound.get(x, 0) > most]


def _training_time(series: Series, times: pd.DataFrame) -> Iterator[Row]:
    own = pd.concat(
        select(times, workload=series.workload, policy=policy, reading=reading(series.settings, algo))
        for policy, algo in ((_OURS, "nes"), ("a2c", "a2c"))
    )
    if own["policy"].nunique() == 2:
        ratio = _ratio(own, "train_seed", "seconds to converge")
        holds = _ABOUT_TWICE[0] <= ratio[1] and ratio[2] <= _ABOUT_TWICE[1]
        found = Finding(f"{interval_text(*ratio, '.2f')} times as long", {"to converge": holds})
        depends_on = "our code and machine; 'about' is 1.33× to 3×"
        yield "2a", "NES trains about twice as long as A2C", "2×", found, depends_on


def _ratio(table: pd.DataFrame, unit: str, column: str) -> tuple[float, float, float]:
    """NES over A2C: the geometric mean across `unit`, with its t interval."""
    wide = table.pivot_table(column, unit, "policy")
    logs = np.log(wide[_OURS] / wide["a2c"]).to_numpy()
    runs = pd.DataFrame({"policy": _OURS, "run": range(len(logs)), "metric": column, "value": logs})
    mean, low, high = np.exp(summarise(runs)[["mean", "ci_low", "ci_high"]].to_numpy(float)[0])
    return float(mean), float(low), float(high)
