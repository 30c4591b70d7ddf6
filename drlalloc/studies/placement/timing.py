"""Decision times for Table III: one decision a call, and inside the compiled simulation."""

import time
import timeit

import jax
import numpy as np
import pandas as pd
from jax import Array

from drlalloc.experiment.study import Trained
from drlalloc.policies.build import build_policy
from drlalloc.sim import rewards, stepping
from drlalloc.sim.environment import State, transition
from drlalloc.sim.observation import Observation
from drlalloc.sim.policy import Memory, Params
from drlalloc.sim.position import look
from drlalloc.sim.rules import Choice, best_of
from drlalloc.sim.simulation import Simulation
from drlalloc.studies.placement.cells import Evaluation

_REPEATS = 7
_CALLS = 1000


def timing_cell(args: Evaluation, trained: Trained | None = None) -> dict[str, pd.DataFrame]:
    """Microseconds of processor time a decision. A first, untimed pass compiles."""
    simulation, stream = Simulation(args.scenario), args.scenario.stream(0)
    player, params = build_policy(args.policy, simulation, trained)
    policy, world = player.policy, simulation.world
    episode, laid_out = (
        jax.device_put(player.shown(simulation.prepare(stream, simulation.key(0))[0])),
        policy._laid_out(params),
    )

    @jax.jit
    def decide(params: Params, memory: Memory, obs: Observation) -> Array:
        scores = policy.score(params, memory, obs).astype(np.float32)
        return best_of(scores if scores.ndim == 1 else scores.max(axis=1), obs.fits)

    step = jax.jit(lambda state, dc: transition(world, rewards.accepted, policy, state, Choice(dc))[:2])
    state = State(episode, stepping.begin(world, episode, policy))
    obs, asked = look(world, episode, state.progress.position), []
    for _ in range(min(_CALLS, len(stream))):
        asked.append((state.progress.position.memory, obs))
        state, obs = step(state, decide(laid_out, *asked[-1]))

    def singly() -> int:
        return len([np.asarray(decide(laid_out, *question)) for question in asked])

    def batched() -> int:
        jax.block_until_ready(player.play(world, params, episode))
        return len(stream)

    rows = []
    for metric, work in (("single", singly), ("batched", batched)):
        decisions = work()
        times = timeit.repeat(work, timer=time.process_time, repeat=_REPEATS, number=1)
        rows += [(repeat, metric, 1e6 * seconds / decisions) for repeat, seconds in enumerate(times)]
    return {"timings": pd.DataFrame(rows, columns=["run", "metric", "value"])}
