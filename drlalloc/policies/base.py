"""Plain functions as policies, and what a built-in may take from the scenario before a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from jax import Array

from drlalloc.sim.observation import Observation
from drlalloc.sim.policy import Memory, Params, Policy
from drlalloc.sim.scenario import Scenario


@dataclass(frozen=True)
class Scorer(Policy):
    function: Callable[[Observation], Array]

    def score(self, params: Params, memory: Memory, obs: Observation) -> Array:
        return self.function(obs)


class Configured(Policy):
    """A built-in that depends on the scenario or on how it was trained. Equal ones share compiled code."""

    @classmethod
    def suited_to(cls, scenario: Scenario, info: Mapping[str, object]) -> Policy:
        """`info` is the settings of its policy folder, or those that it is about to be trained with."""
        return cls()

    def constants(self, scenario: Scenario, info: Mapping[str, object]) -> Params:
        """The params of a policy that is not trained."""
        return None
