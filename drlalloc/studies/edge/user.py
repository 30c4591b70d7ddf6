"""A user's function as a scheduling strategy."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drlalloc.experiment.tracing import Program, Scoring
from drlalloc.studies.edge.simulator import REJECTED, View

NOT_A_NUMBER = REJECTED - 1


class Observation(NamedTuple):
    """What a user's function sees: a `View` without the true times. All but the key are [nodes]."""

    predicted: Array
    typical: Array
    free: Array
    rank: Array
    candidate: Array
    key: Array


def scoring(nodes: int) -> Scoring:
    number, whole, flag = (jnp.asarray(np.zeros(nodes, kind)) for kind in (np.float32, np.int32, bool))
    key = jnp.asarray(np.zeros(2, np.uint32))
    return Scoring(Observation(number, number, number, whole, flag, key), (nodes,), "node")


@dataclass(frozen=True)
class BestScore:
    """The open node that scores highest. Equal programs share one compiled simulator."""

    score: Program[Array]

    def __call__(self, params: None, view: View, draws: Array) -> Array:
        predicted, typical, free = (
            each.astype(jnp.float32) for each in (view.predicted, view.typical, view.free)
        )
        key = jax.lax.bitcast_convert_type(draws, jnp.uint32)
        obs = Observation(predicted, typical, free, view.rank.astype(jnp.int32), view.candidate, key)
        scores = jnp.where(view.open, self.score(obs), -jnp.inf)
        best = jnp.where(scores.max() > -jnp.inf, scores.argmax(), REJECTED)
        return jnp.where(jnp.isnan(scores).any(), NOT_A_NUMBER, best)
