"""First fit through the JAX environment beside SimPy, and Gymnasium's vector environment beside a single one."""

from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
from jax import Array

import drlalloc
from benchmarks import peers
from benchmarks.measure import REPEATS, medians, scenario_of, show
from benchmarks.sweeps import simpy_cases
from drlalloc.placement.sim.environment import State

_COPIES, _STEPS = 256, 1000
_EPISODES, _LONG = 32, 12_000


def first_fit_in(env: Any, steps: int) -> Callable[[Array], Array]:
    """From a key for each episode to their rewards."""

    def step(
        carry: tuple[State, drlalloc.Observation], unused: None
    ) -> tuple[tuple[State, drlalloc.Observation], Array]:
        state, obs = carry
        state, obs, reward, _, _ = env.step(state, jnp.where(obs.fits.any(), obs.fits.argmax(), -1))
        return (state, obs), reward

    return jax.jit(jax.vmap(lambda key: jax.lax.scan(step, env.reset(key), length=steps)[1]))


def run() -> None:
    env = drlalloc.make_env(load=100, reward="accepted", jobs=_LONG)
    play = first_fit_in(env, _LONG)
    keys, (case,) = jax.random.split(jax.random.key(0), _EPISODES), simpy_cases([scenario_of(load=100)])
    blocking = 1 - float(play(keys)[:, 2000:].mean())
    times = medians(
        {"SimPy": lambda: peers.simpy_first_fit(*case), "ours": lambda: play(keys).block_until_ready()}
    )
    ours, theirs = _EPISODES * _LONG / times["ours"], len(case[1]) / times["SimPy"]
    show(
        f"jit(vmap(scan(step))) of {_EPISODES}, resets included, 1 core",
        f"{ours:,.0f} steps/s, {ours / theirs:.1f}× SimPy, {blocking:.1%} blocked",
    )

    name = "drlalloc:Placement-v0"
    single, vector = gymnasium.make(name).unwrapped, gymnasium.make_vec(name, _COPIES).unwrapped
    rivals = {"single": lambda: _episode(single), "vector": lambda: _episode(vector)}
    medians(rivals, 1)
    times = medians(rivals, REPEATS)
    show("Gymnasium, single", f"{_STEPS / times['single']:,.0f} steps/s")
    ratio = _COPIES * times["single"] / times["vector"]
    show(
        f"Gymnasium, vector of {_COPIES}",
        f"{_COPIES * _STEPS / times['vector']:,.0f} steps/s, {ratio:.0f}× single",
    )


def _episode(env: gymnasium.Env[object, object] | gymnasium.vector.VectorEnv[object, object, object]) -> None:
    env.reset(seed=0)
    for _ in range(_STEPS):
        env.step(env.action_masks().argmax(axis=-1))  # type: ignore[union-attr]
