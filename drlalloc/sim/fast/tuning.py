"""What the compiled loop should do about a policy, judged from its traced program."""

import math

from jax.extend.core import ClosedJaxpr, Jaxpr, jaxprs_in_params

# Above this many values for each DC, scoring costs more than a mispredicted branch around it.
_COSTLY = 150


def is_costly(program: ClosedJaxpr, dcs: int) -> bool:
    return _values(program.jaxpr) > _COSTLY * dcs


def _values(jaxpr: Jaxpr) -> int:
    total = 0
    for equation in jaxpr.eqns:
        inner = sum(map(_values, jaxprs_in_params(equation.params)))
        total += inner or sum(math.prod(getattr(result.aval, "shape", ())) for result in equation.outvars)
    return total
