"""The three steps that every predictor consists of."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from drlalloc.studies.edge.matrix import Floats, Observations


class Predictor(ABC):
    """A model of log cost. One with a closed form needs `predict` alone.

    Random numbers come from NumPy: JAX's generators take longer to compile than a fit takes to run.
    """

    rounds = 0  # calls of `improve` that make a fit from scratch
    refit_rounds = 0  # calls that bring a fitted model up to date with a few more observations

    def init(self, data: Observations, rng: np.random.Generator) -> Any:
        return ()

    def improve(self, state: Any, data: Observations, rng: np.random.Generator) -> Any:
        return state

    @abstractmethod
    def predict(self, state: Any, data: Observations) -> Floats:
        """[tasks, nodes] log cost, finite even for a task or node never seen."""

    def fit(self, data: Observations, rng: np.random.Generator) -> Any:
        state = self.init(data, rng)
        for _ in range(self.rounds):
            state = self.improve(state, data, rng)
        return state

    def refit(self, state: Any, data: Observations, rng: np.random.Generator) -> Any:
        for _ in range(self.refit_rounds):
            state = self.improve(state, data, rng)
        return state
