"""The simulator as a Gymnasium environment, one decision a step."""

import os
from dataclasses import replace
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drlalloc.experiment.definition import load_experiment
from drlalloc.experiment.study import Context
from drlalloc.messages import InputError
from drlalloc.studies.placement import stepping
from drlalloc.studies.placement.evaluation import Bench
from drlalloc.studies.placement.rules import World
from drlalloc.studies.placement.scenarios import plan_points
from drlalloc.studies.placement.settings import PlacementSettings
from drlalloc.studies.placement.simulator import room_for
from drlalloc.studies.placement.stepping import Episode, Position
from drlalloc.traces.fetch import traces_folder

_EPISODE_JOBS = 1000


@jax.jit
def _view(world: World, episode: Episode, position: Position) -> tuple[Array, Array]:
    obs = stepping.look(world, episode, position, jnp.zeros(2, jnp.uint32))
    shares = jnp.concatenate([obs.free_share.ravel(), obs.demand / obs.capacity.max(axis=0)])
    return jnp.clip(shares, 0, 1), jnp.append(obs.fits, True)


def _advance(
    world: World, episode: Episode, position: Position, action: Array
) -> tuple[Position, Array, Array]:
    position, dc, free = stepping.step(episode, position, action)
    return position, dc, stepping.reward(world, free)


# Updated in place, or each step would copy the table of placements.
_step = jax.jit(_advance, donate_argnames="position")


class PlacementEnv(gymnasium.Env[np.ndarray, int | np.integer]):
    """Keywords are settings. Actions are DCs; the last action, or a DC that does not fit, loses the job."""

    def __init__(
        self, reward: str = "balance", traces: str | None = None, render_mode: None = None, **settings: Any
    ) -> None:
        if reward not in ("balance", "accepted"):
            raise InputError(
                f"reward={reward!r}: choose 'balance' (the paper's) or 'accepted' (1 a job placed)."
            )
        given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in settings.items()}
        defaults = {"split": "train", "warmup": 0, "jobs": _EPISODE_JOBS}
        (chosen,) = load_experiment(None, [], defaults | given).parts.values()
        assert isinstance(chosen, PlacementSettings)
        _, (point,) = plan_points(chosen, Context("evaluate", traces_folder(traces)))
        self._bench, self._pays_balance, self._run, self._left = (
            Bench(point.scenario),
            reward == "balance",
            -1,
            0,
        )
        dcs, resources = point.scenario.cluster.capacity.shape
        self.action_space = gymnasium.spaces.Discrete(dcs + 1)
        self.observation_space = gymnasium.spaces.Box(0, 1, ((dcs + 1) * resources,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Episodes are the runs of `drlalloc evaluate --seed`, in order. A seed starts again from run 0."""
        super().reset(seed=seed)
        self._run = self._run + 1 if seed is None else 0
        if seed is not None:
            self._bench.scenario = replace(self._bench.scenario, seed=seed)
        stream = self._bench.stream(self._run)
        self._left = len(stream.arrival)
        room = room_for(self._left)
        self._episode = Episode(
            *map(jnp.asarray, stepping.episode_arrays(stream, self._bench.units.sizes, room))
        )
        self._position = jax.tree.map(jnp.copy, stepping.first_position(self._bench.world, room))
        return self._observe(), {}

    def step(self, action: int | np.integer) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._left:
            raise gymnasium.error.ResetNeeded("The episode is over. Call reset().")
        if not self.action_space.contains(int(action)):
            raise InputError(f"The action {action} is not in {self.action_space}.")
        self._position, dc, balance = _step(
            self._bench.world, self._episode, self._position, np.int32(action)
        )
        self._left -= 1
        placed = int(dc)
        reward = float(balance) if self._pays_balance else float(placed >= 0)
        # Jobs would go on arriving, so the end of an episode is a truncation.
        return self._observe(), reward, False, not self._left, {"dc": placed}

    def action_masks(self) -> np.ndarray:
        """Which DCs fit the waiting job, then True for refusing it."""
        return np.array(self._mask)

    def _observe(self) -> np.ndarray:
        shares, self._mask = _view(self._bench.world, self._episode, self._position)
        return np.array(shares, np.float32)
