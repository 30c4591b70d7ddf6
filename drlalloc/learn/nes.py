"""Natural evolution strategies (Salimans et al. 2017) on evosax, as a maximiser."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from evosax.algorithms import Open_ES
from evosax.algorithms.distribution_based.open_es import State
from evosax.core.fitness_shaping import centered_rank_fitness_shaping_fn, identity_fitness_shaping_fn
from jax.flatten_util import ravel_pytree

Search: TypeAlias = State


class Evolution:
    """Candidates are flat vectors; `unflatten` gives one the shape of `start`.

    `literal` is the update of Wei et al. (2023): raw fitness and independent noise.
    """

    def __init__(
        self,
        start: Any,
        key: np.ndarray,
        population: int,
        sigma: float,
        optimizer: optax.GradientTransformation,
        literal: bool = False,
    ) -> None:
        self._start, unravel = ravel_pytree(start)
        # With 64-bit JAX the noise is float64, which a float32 policy must not be handed.
        self.unflatten: Callable[[Any], Any] = lambda flat: unravel(flat.astype(self._start.dtype))
        self._key = key
        self._strategy = strategy = Open_ES(
            population_size=population,
            solution=self._start,
            use_antithetic_sampling=not literal,
            optimizer=optimizer,
            std_schedule=optax.constant_schedule(sigma),
            fitness_shaping_fn=identity_fitness_shaping_fn if literal else centered_rank_fitness_shaping_fn,
        )
        params = strategy.default_params
        # The state holds no key. One made from the generation's number lets a resumed run match exactly.
        self._ask = jax.jit(lambda state, at: strategy.ask(jax.random.fold_in(key, at), state, params))
        self._mean = jax.jit(lambda state: self.unflatten(strategy.get_mean(state)))
        # evosax minimises.
        self._tell = jax.jit(
            lambda state, tried, fitness: strategy.tell(key, tried, -fitness, state, params)[0]
        )

    def init(self) -> Search:
        state = self._strategy.init(self._key, self._start, self._strategy.default_params)
        # Strong types from the start, so that a restored state compiles to the same code.
        return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(jnp.asarray(leaf))), state)

    def step(
        self, state: Search, generation: int, fitness_of: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[Search, np.ndarray]:
        """One generation. `fitness_of` maps [population, parameters] to [population]; higher is better."""
        candidates, state = self._ask(state, generation)
        fitness = fitness_of(np.asarray(candidates))
        return self._tell(state, candidates, fitness.astype(np.float32)), fitness

    def mean(self, state: Search) -> Any:
        """The current solution, in the shape of `start`."""
        return self._mean(state)
