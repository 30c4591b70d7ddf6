"""How a study wants its metrics shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Metric:
    name: str
    title: str = ""  # on an axis, without the unit
    meaning: str = ""
    higher_is_better: bool = False
    share: bool = False  # stored from 0 to 1, and shown in percent

    @property
    def factor(self) -> float:
        return 100 if self.share else 1

    @property
    def axis_title(self) -> str:
        return (self.title or self.name) + " (%)" * self.share

    @property
    def form(self) -> str:
        return ".2%" if self.share else ".4g"

    @property
    def difference_form(self) -> str:
        return "+.2%" if self.share else "+.3g"


@dataclass(frozen=True)
class Headline:
    """What `evaluate` prints unless asked for everything. Without metrics, it takes the study's first few."""

    metrics: Sequence[Metric] = ()
    key_names: Mapping[str, str] = field(default_factory=dict)  # other words for scenario keys
    remarks: Sequence[str] = ()
