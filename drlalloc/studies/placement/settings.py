"""The settings of the placement study."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from drlalloc.experiment.settings import Count, Counts, Indices, Names, Positive, Positives, Section, Settings
from drlalloc.traces.google import TEST_PARTS, TRAIN_PARTS
from drlalloc.traces.jobs import TIME_COLUMNS
from drlalloc.traces.table import MAX_ROWS, column_name

MAX_DCS = 10_000
MAX_RESOURCES = 16
MAX_JOBS = MAX_ROWS

Algorithm = Literal["nes", "a2c", "headroom"]
Split = Literal["train", "validation", "test", "all"]


def _parse_capacity(value: Any) -> Any:
    if isinstance(value, str):
        pairs = [entry.split("=") for entry in value.split(",")]
        if any(len(pair) != 2 for pair in pairs):
            raise ValueError("write it as cpu=64,memory=512")
    elif isinstance(value, dict):
        pairs = [[str(name), amount] for name, amount in value.items()]
    else:
        return value
    capacity = {column_name(name): amount for name, amount in pairs}
    if len(capacity) < len(pairs) or capacity.keys() & {"", *TIME_COLUMNS}:
        raise ValueError("give each resource a name of its own, other than arrival and duration")
    return capacity


Capacity = Annotated[dict[str, Positive], BeforeValidator(_parse_capacity), Field(min_length=1)]
Population = Annotated[int, Field(ge=2, le=10_000, multiple_of=2)]
Episode = Annotated[int, Field(ge=2, le=100_000)]


class NesSettings(Section):
    population: Population = 50
    sigma: Positive = 0.05
    learning_rate: Positive = 0.05
    literal: bool = False  # the paper's update: raw fitness and no mirrored noise
    episode: Episode = 1000


class A2cSettings(Section):
    environments: int = Field(default=8, ge=1, le=1024)
    rollout: Count = 50  # decisions between updates
    learning_rate: Positive = 0.003
    decay_iterations: Count = 300  # the learning rate and the entropy bonus fall over this many
    discount: float = Field(default=0.95, ge=0, lt=1)
    trace: float = Field(default=0.5, ge=0, le=1)  # λ
    entropy: float = Field(default=0.01, ge=0)
    episode: Episode = 1000

    @model_validator(mode="after")
    def _whole_rollouts(self) -> Self:
        if self.episode % self.rollout:
            raise ValueError("episode must be a multiple of rollout")
        return self


class HeadroomSettings(Section):
    objective: Literal["blocking", "blocking_weighted"] = "blocking"
    population: Population = 32
    sigma: Positive = 0.2
    learning_rate: Positive = 0.03
    decay_iterations: Count = 2400
    episode: Episode = 4000  # the first quarter is not counted


class Budget(Section):
    """Iterations for each algorithm, unless `iterations` is given."""

    nes: Count = 1500
    a2c: Count = 300
    headroom: Count = 2400


class GoogleSettings(Section):
    train_parts: Indices = Field(default=TRAIN_PARTS, min_length=1)  # the last fifth validates
    test_parts: Indices = Field(default=TEST_PARTS, min_length=1)
    multipliers: tuple[Positive, Positive, Positive] = (4, 4, 100)  # raw requests to shares of a paper DC

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if set(self.train_parts) & set(self.test_parts):
            raise ValueError("training and test parts must not overlap")
        return self


class PlacementSettings(Settings):
    path_keys: ClassVar[tuple[str, ...]] = (*Settings.path_keys, "workload", "cluster")

    workload: str = "ec2"
    load: Positives | None = None
    scale: Positives | None = None
    erlangs_per_load: Positive = 1
    split: Split | None = None
    jobs: int | None = Field(default=None, ge=1, le=MAX_JOBS)
    warmup: int | None = Field(default=None, ge=0, le=MAX_JOBS)
    google: GoogleSettings = GoogleSettings()

    dcs: Counts | None = None
    capacity: Capacity | None = None
    total_capacity: Capacity | None = None
    cluster: str | None = None
    resources: Names | None = Field(default=None, min_length=1)

    algo: Algorithm = "nes"
    network: Literal["shared", "dense"] = "shared"
    iterations: Count | None = None
    budget: Budget = Budget()
    # Where an experiment trains its own policies, `load` and `dcs` are the test's and these the training's.
    train_load: Positives | None = None
    train_dcs: int | None = Field(default=None, ge=1, le=MAX_DCS)
    nes: NesSettings = NesSettings()
    a2c: A2cSettings = A2cSettings()
    headroom: HeadroomSettings = HeadroomSettings()

    target_blocking: float = Field(default=0.01, ge=0, lt=1)
    mrbi_min: bool = False  # also measure the least balanced DC, and judge claim 4 on it
    timing: bool = False  # measure decision times at the first point
    claims: bool = False  # judge the paper's claims in the report

    @field_validator("dcs")
    @classmethod
    def _within_limit(cls, counts: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if counts and max(counts) > MAX_DCS:
            raise ValueError(f"the limit is {MAX_DCS:,} DCs")
        return counts

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for rivals in (("load", "scale"), ("capacity", "total_capacity", "cluster")):
            given = [f"--{name.replace('_', '-')}" for name in rivals if getattr(self, name) is not None]
            if len(given) > 1:
                raise ValueError(f"Give only one of {' and '.join(given)}.")
        return self
