"""A user's function as a policy: one score per cluster from an `Observation`."""

from dataclasses import dataclass

import jax

from drlalloc.experiment.tracing import Program, Scoring
from drlalloc.experiment.user_code import PlannedCode, UserCode

from .model import Clusters
from .simulator import Observation, Policy, example_observation


@dataclass(frozen=True)
class _Traced:
    """Equal programs share compiled code."""

    program: Program[jax.Array]

    def __call__(self, _: None, seen: Observation) -> jax.Array:
        return self.program(seen)


def plan_function(code: UserCode, clusters: Clusters) -> PlannedCode:
    return _scoring(clusters).plan(code)


def user_policy(planned: PlannedCode, clusters: Clusters) -> Policy:
    return Policy(_Traced(_scoring(clusters).program(planned)), users_label=planned.code.label)


def _scoring(clusters: Clusters) -> Scoring:
    return Scoring(example_observation(clusters), (len(clusters),), "cluster")
