"""The claims of Liu, Wang and Quan (2020), judged on the synthetic scenarios with the default clusters."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from drlalloc.report.claims import Claim

from .comparisons import by_scenario, difference, dominance_text, full_dominance, ratio

OUR_MODEL = "The slides give no constants: the clusters, jobs, penalties and layer sizes are ours."
OUR_NETWORKS = f"{OUR_MODEL} So is the length of each network's training."


@dataclass(frozen=True)
class Statement:
    text: str
    paper: str
    policies: tuple[str, ...]
    judge: Callable[[pd.DataFrame], tuple[str, bool]]  # our figure, and whether its interval supports it
    reading: str = OUR_NETWORKS


def _fewer_misses(runs: pd.DataFrame) -> tuple[str, bool]:
    share = ratio(runs, "rl-lsfc", "maf", "tmdl")
    return f"{share.text('.2f')} of MAF's", share.high <= 1 / 5


def _lower_ajer(runs: pd.DataFrame) -> tuple[str, bool]:
    share = ratio(runs, "rl-lsfc", "maf", "ajer")
    return f"{share.text('.3f')} of MAF's", share.high <= 0.98


def _dominates(runs: pd.DataFrame) -> tuple[str, bool]:
    return dominance_text(runs, "rl-lsfc", "maf"), full_dominance(runs, "rl-lsfc", "maf").low >= 46 / 50


def _maf_is_best(runs: pd.DataFrame) -> tuple[str, bool]:
    over_rr, over_ran = (difference(runs, "maf", other, "s_log") for other in ("round-robin", "random"))
    text = f"S_log {over_rr.text('+.2f')} over RR, {over_ran.text('+.2f')} over RAN"
    return text, over_rr.low > 0 and over_ran.low > 0


def _beats_fc(runs: pd.DataFrame) -> tuple[str, bool]:
    gain = difference(runs, "rl-lsfc", "rl-fc", "s_log")
    return gain.text("+.3f"), gain.low > 0


def _fc_misses_fewer(runs: pd.DataFrame) -> tuple[str, bool]:
    extra = difference(runs, "rl-fc", "rl-lsfc", "tmdl")
    return f"RL-FC minus RL-LSFC {extra.text('+.1f')}", extra.high < 0


_AGAINST_MAF, _NETWORKS = ("rl-lsfc", "maf"), ("rl-lsfc", "rl-fc")
STATEMENTS = (
    Statement(
        "RL-LSFC misses at least 5 times fewer deadlines than MAF",
        "5 to 18 times",
        _AGAINST_MAF,
        _fewer_misses,
    ),
    Statement("RL-LSFC's AJER is at least 2% below MAF's", "2% to 5%", _AGAINST_MAF, _lower_ajer),
    Statement(
        "RL-LSFC beats MAF on both in at least 92% of episodes", "46/4/0 to 50/0/0", _AGAINST_MAF, _dominates
    ),
    Statement(
        "MAF is the best of RAN, RR and MAF",
        "shown in a plot",
        ("maf", "round-robin", "random"),
        _maf_is_best,
        OUR_MODEL,
    ),
    Statement("RL-LSFC has a higher S_log than RL-FC", "2.71 and 2.24", _NETWORKS, _beats_fc),
    Statement(
        "RL-FC misses fewer deadlines than RL-LSFC",
        "15.28 and 36.84",
        _NETWORKS,
        _fc_misses_fewer,
    ),
)


def judge_claims(runs: pd.DataFrame) -> list[Claim]:
    comparable = runs[(runs["source"] == "synthetic") & (runs["cluster"] == "default")]
    claims = []
    for number, statement in enumerate(STATEMENTS, 1):
        # A single episode has no interval, so it can support nothing.
        judged = {
            label: statement.judge(rows)
            for label, rows in by_scenario(comparable)
            if set(statement.policies) <= set(rows["policy"]) and rows["run"].nunique() > 1
        }
        if judged:
            ours = "; ".join(f"{label}: {text}" for label, (text, _) in judged.items())
            holds = {label: bool(supported) for label, (_, supported) in judged.items()}
            claims.append(
                Claim(
                    str(number),
                    "synthetic",
                    statement.text,
                    statement.paper,
                    ours,
                    holds,
                    reading=statement.reading,
                )
            )
    return claims
