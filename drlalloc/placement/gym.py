"""The JAX environment behind Gymnasium's interfaces, single and vector."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector.utils import batch_space
from jax import Array

from drlalloc.messages import InputError, python_words
from drlalloc.placement.environments import plan_environment
from drlalloc.placement.policies.heuristics import share_of
from drlalloc.placement.sim.environment import State
from drlalloc.placement.sim.episode import Episode
from drlalloc.placement.sim.job_decisions import JobDecisions
from drlalloc.placement.sim.observation import Observation
from drlalloc.placement.sim.orders import UserHistory, WaitingJobs
from drlalloc.placement.sim.stepping import Progress
from drlalloc.runtime.arrays import stack_trees
from drlalloc.runtime.forks import safe_from_forks
from drlalloc.traces.fetch import traces_folder

Info = dict[str, Any]
Reward = str | Callable[..., Any] | None
_LARGEST_LOG = 100
_OUTCOMES = 3  # reward, done and the DC used follow the shares and the mask


class _Copies:
    """Copies of the environment under `vmap`. Each call returns one array, since every transfer has a fixed cost."""

    def __init__(self, count: int, reward: Reward, traces: str | None, settings: dict[str, Any]) -> None:
        given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in settings.items()}
        with python_words():
            self._episodes, self._decisions = plan_environment(
                given | {"reward": reward}, traces_folder(traces)
            )
        dcs, resources = self._episodes.scenario.cluster.capacity.shape
        actions, self._width, largest = dcs + 1, (dcs + 1) * resources, 1
        if isinstance(self._decisions, JobDecisions):
            actions, largest = self._decisions.slots, _LARGEST_LOG
            self._width = actions * (4 + len(UserHistory._fields) + resources) + resources
        self.action_space = gymnasium.spaces.Discrete(actions)
        self.observation_space = gymnasium.spaces.Box(0, largest, (self._width,), np.float32)
        # Copies that are never seeded must not all play one stream.
        entropy = np.random.default_rng().integers(2**31, size=count).tolist()
        self._seeds = (
            [self._episodes.scenario.seed + at for at in range(count)] if "seed" in given else entropy
        )
        self._runs = [-1] * count
        self._made: dict[int, Episode] = {}
        self._progress: Progress | None = None

    def spaces(self) -> tuple[Any, Any]:
        return self.action_space, self.observation_space

    def terminates(self) -> bool:
        """Picking jobs ends when none is left. Otherwise jobs would go on arriving, so the end is a truncation."""
        return isinstance(self._decisions, JobDecisions)

    def seed(self, copy: int, seed: int) -> None:
        self._seeds[copy], self._runs[copy] = int(seed), -1

    def restart(self, which: np.ndarray) -> None:
        if self._progress is None and not which.all():
            raise gymnasium.error.ResetNeeded("Call reset() without a reset_mask first.")
        for copy in np.flatnonzero(which).tolist():
            self._runs[copy] += 1
            self._made[copy] = self._episodes.of_run(self._seeds[copy], self._runs[copy])
        made = [self._made[copy] for copy in range(len(which))]
        self._stacked = jax.device_put(stack_trees(made))
        self._progress, view = self._begin(self._stacked, self._progress, which)
        self._view = np.asarray(view)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rewards, which copies are done, and the DCs used."""
        if self._progress is None:
            raise gymnasium.error.ResetNeeded("Call reset() first.")
        if actions.shape != (len(self._runs),) or actions.min() < 0 or actions.max() >= self.action_space.n:
            raise InputError(f"The action {actions.squeeze()} is not in {self.action_space}.")
        self._progress, view = self._step(self._stacked, self._progress, actions.astype(np.int32))
        self._view = np.asarray(view)
        reward, done, dc = self._view[:, -_OUTCOMES:].T
        return reward.astype(float), done > 0, dc.astype(int)

    def observations(self) -> np.ndarray:
        return self._view[:, : self._width].copy()

    def masks(self) -> np.ndarray:
        return self._view[:, self._width : -_OUTCOMES] > 0

    @cached_property
    def _begin(self) -> Any:
        def begin(episode: Episode, progress: Progress | None, restarts: Array) -> tuple[Progress, Array]:
            fresh = self._decisions.begin(episode).progress
            if progress is not None:
                fresh = jax.tree.map(lambda new, old: jnp.where(restarts, new, old), fresh, progress)
            return fresh, _view(self._decisions.observe(State(episode, fresh)), 0, 0, -1)

        return jax.jit(self._over_copies(begin))

    @cached_property
    def _step(self) -> Any:
        def step(episode: Episode, progress: Progress, action: Array) -> tuple[Progress, Array]:
            state, obs, reward, done, info = self._decisions.step(State(episode, progress), action)
            return state.progress, _view(obs, reward, done, info["dc"])

        # Updated in place, or each step would copy the tables of placements.
        return jax.jit(self._over_copies(step), donate_argnums=1)

    def _over_copies(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A single copy goes without `vmap`, under which a queue compiles and runs several times slower."""
        if len(self._runs) > 1:
            return jax.vmap(function)
        return lambda *args: jax.tree.map(itemgetter(None), function(*jax.tree.map(itemgetter(0), args)))


def _view(obs: Observation | WaitingJobs, *outcomes: Array | int) -> Array:
    """The flat observation, the mask and the outcomes."""
    if isinstance(obs, Observation):
        shares = jnp.concatenate([obs.free_share.ravel(), share_of(obs.demand, obs.capacity.max(axis=0))])
        seen, mask = jnp.clip(shares, 0, 1), jnp.append(obs.fits, True)
    else:
        logs = jnp.log1p(jnp.stack([obs.span, obs.limit, obs.wait, *obs.user], axis=1))
        slots = jnp.column_stack([obs.waiting, share_of(obs.demand, obs.capacity), logs])
        seen, mask = (
            jnp.clip(jnp.append(slots, share_of(obs.free, obs.capacity)), 0, _LARGEST_LOG),
            obs.waiting,
        )
    return jnp.concatenate([seen, mask, jnp.array(outcomes, jnp.float32)], dtype=jnp.float32)


class PlacementEnv(gymnasium.Env[np.ndarray, int | np.integer]):
    """Keywords are as for `make_env`. An action is a DC, or the last to refuse; with `action="job"`, a slot."""

    def __init__(
        self,
        reward: Reward = None,
        traces: str | None = None,
        render_mode: None = None,
        **settings: Any,
    ) -> None:
        self._copy, self._going = safe_from_forks(partial(_Copies, 1, reward, traces, settings)), False
        self.action_space, self.observation_space = self._copy.spaces()
        self._terminates = self._copy.terminates()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Episodes are the runs of `drlalloc evaluate --seed`, in order. A seed starts again from run 0."""
        super().reset(seed=seed)
        if seed is not None:
            self._copy.seed(0, seed)
        self._copy.restart(np.ones(1, bool))
        self._going = True
        return self._copy.observations()[0], {}

    def step(self, action: int | np.integer) -> tuple[np.ndarray, float, bool, bool, Info]:
        if not self._going:
            raise gymnasium.error.ResetNeeded("The episode is over. Call reset().")
        reward, done, dc = self._copy.step(np.array([int(action)]))
        self._going = not done[0]
        ends = (not self._going and self._terminates, not self._going and not self._terminates)
        return self._copy.observations()[0], float(reward[0]), *ends, {"dc": int(dc[0])}

    def action_masks(self) -> np.ndarray:
        """Which DCs fit the offered job, then True for refusing it; or which slots hold a job."""
        return np.array(self._copy.masks()[0])


class PlacementVectorEnv(gymnasium.vector.VectorEnv[np.ndarray, np.ndarray, np.ndarray]):
    """The same for many copies. A copy that is done starts again at its next step."""

    metadata: ClassVar[Info] = {"autoreset_mode": "NextStep"}  # type: ignore[misc]

    def __init__(
        self,
        num_envs: int = 1,
        reward: Reward = None,
        traces: str | None = None,
        render_mode: None = None,
        **settings: Any,
    ) -> None:
        self.num_envs, self._copies = num_envs, _Copies(num_envs, reward, traces, settings)
        self.single_action_space = self._copies.action_space
        self.single_observation_space = self._copies.observation_space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        if hasattr(gymnasium.vector, "AutoresetMode"):
            self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}  # type: ignore[misc]
        self._done = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | np.integer | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        """With `options={"reset_mask": mask}`, only the marked copies start again."""
        count = self.num_envs
        seeds = [None] * count if seed is None else seed
        if isinstance(seeds, int | np.integer):
            seeds = range(int(seeds), int(seeds) + count)
        which = np.asarray((options or {}).get("reset_mask", np.ones(count, bool)))
        if len(seeds) != count or which.shape != (count,) or which.dtype != bool:
            raise InputError(f"Give one seed or {count}, and as reset_mask an array of {count} booleans.")
        for copy, own in enumerate(seeds):
            if which[copy] and own is not None:
                self._copies.seed(copy, own)
        self._copies.restart(which)
        self._done = self._done & ~which
        return self._copies.observations(), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        restarts = self._done
        reward, done, dc = self._copies.step(np.asarray(actions))
        if restarts.any():
            self._copies.restart(restarts)
        self._done = done & ~restarts
        info = {"dc": dc, "_dc": ~restarts}
        terminated = self._done & self._copies.terminates()
        return self._copies.observations(), reward, terminated, self._done & ~terminated, info

    def action_masks(self) -> np.ndarray:
        return self._copies.masks()
