"""A paper's claims, and verdicts computed from where the results support them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
RULED_OUT = "ruled out by the bound"


@dataclass(frozen=True)
class Claim:
    number: str
    scope: str  # the workload or case
    text: str
    paper: str  # the paper's figure
    ours: str  # our figure, with its interval
    # For each point, such as "load 50": does the interval support the claim there?
    holds: Mapping[str, bool]
    ruled_out: Sequence[str] = ()  # the points at which a bound shows that no policy could
    reading: str = ""  # the choices of ours that the verdict depends on

    @property
    def verdict(self) -> str:
        if self.ruled_out:
            return RULED_OUT
        return REPRODUCED if self.holds and all(self.holds.values()) else NOT_REPRODUCED

    @property
    def detail(self) -> str:
        good = [point for point, holds in self.holds.items() if holds]
        pieces = [f"impossible at {', '.join(self.ruled_out)}"] if self.ruled_out else []
        if self.verdict != REPRODUCED and len(self.holds) > 1:
            pieces.append(f"holds at {', '.join(good)}" if good else "holds at no point")
        return "; ".join(pieces)


def claims_table(claims: Sequence[Claim]) -> pd.DataFrame:
    fields = ("number", "scope", "text", "paper", "ours", "verdict", "detail", "reading")
    table = pd.DataFrame([[getattr(claim, name) for name in fields] for claim in claims], columns=fields)
    return table.rename(columns={"text": "claim"})


def interval_text(mean: float, low: float, high: float, form: str = ".3g") -> str:
    """For example "16.2% [15.9%, 16.5%]" with the form ".1%". A single run has no interval."""
    if pd.isna(mean):
        return ""
    return f"{mean:{form}}" if pd.isna(low) else f"{mean:{form}} [{low:{form}}, {high:{form}}]"
