"""What counts as a placement policy's name. JAX is loaded only once a user's code is named."""

from drlalloc.experiment.resolver import Catalogue
from drlalloc.experiment.study import resolve
from drlalloc.experiment.user_code import UserCode
from drlalloc.policies.catalogue import LEARNED, POLICIES, PolicySpec
from drlalloc.sim.scenario import Scenario

NAMES = Catalogue("placement", POLICIES, LEARNED, file_suffixes=(".yaml", ".yml"))


def spec_of_code(code: UserCode, scenario: Scenario) -> PolicySpec:
    """Its identity is what it computes in this scenario."""
    return PolicySpec(code.label, resolve("drlalloc.policies.user:plan_code")(code, scenario))


def has_weights(code: UserCode, scenario: Scenario) -> bool:
    return bool(resolve("drlalloc.policies.user:count_weights")(code, scenario))
