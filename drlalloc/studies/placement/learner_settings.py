"""The settings of each placement learner."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from drlalloc.experiment.settings import Count, Positive, Section

PAPER_NES = {
    "sigma": 0.05,
    "optimizer": "sgd",
    "learning_rate": 0.05,
    "decay_iterations": 0,
    "episodes": 1,
    "keep": "last",
}

Optimizer = Literal["sgd", "adam", "rmsprop"]
Keep = Literal["last", "average", "best"]  # a running average, or the best on validation episodes
Population = Annotated[int, Field(ge=2, le=10_000, multiple_of=2)]
Episode = Annotated[int, Field(ge=2, le=100_000)]
Window = Annotated[int, Field(ge=0)]  # consecutive jobs of a trace that an episode is drawn from; 0 is all
Episodes = Annotated[int, Field(ge=1, le=1024)]
Decay = Annotated[int, Field(ge=0)]  # iterations over which the step falls to a twentieth; 0 keeps it


class NesSettings(Section):
    before: ClassVar[Mapping[str, object]] = {
        "optimizer": "sgd",
        "decay_iterations": 0,
        "episodes": 1,
        "window": 0,
        "keep": "last",
        "validate_every": 10,
        "validation_episodes": 14,
    }

    population: Population = 50
    sigma: Positive = 0.05
    optimizer: Optimizer = "sgd"
    learning_rate: Positive = 0.05
    decay_iterations: Decay = 800
    literal: bool = False  # the paper's update: raw fitness and no mirrored noise
    episode: Episode = 1000
    episodes: Episodes = 1  # a generation
    window: Window = 5000
    keep: Keep = "average"
    validate_every: Count = 10
    validation_episodes: Episodes = 28

    @model_validator(mode="before")
    @classmethod
    def _paper_defaults(cls, values: Any) -> Any:
        """The literal update comes with the paper's constants, since ours were tuned for ranks."""
        if isinstance(values, dict) and cls.validate_one("literal", values.get("literal", False)):
            return PAPER_NES | values
        return values


class A2cSettings(Section):
    before: ClassVar[Mapping[str, object]] = {
        "optimizer": "adam",
        "window": 0,
        "keep": "last",
        "validate_every": 10,
        "validation_episodes": 14,
    }

    environments: Episodes = 8
    rollout: Count = 50  # decisions between updates
    optimizer: Optimizer = "adam"
    learning_rate: Positive = 0.01
    decay_iterations: Decay = 240  # the entropy bonus falls too
    discount: float = Field(default=0.99, ge=0, lt=1)
    trace: float = Field(default=0.5, ge=0, le=1)  # λ
    entropy: float = Field(default=0.01, ge=0)
    episode: Episode = 1000
    window: Window = 5000
    keep: Keep = "best"
    validate_every: Count = 3
    validation_episodes: Episodes = 28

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


class AutoSettings(Section):
    population: Population = 16
    sigma: Positive = 0.15
    learning_rate: Positive = 0.05
    generations: Count | None = None  # by default, what about ten minutes on two cores allow, up to 200


class Budget(Section):
    """Iterations for each algorithm, unless `iterations` is given. None trains until the curve is level."""

    nes: Count | None = None
    a2c: Count | None = None
    headroom: Count = 2400
