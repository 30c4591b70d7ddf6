"""Decision times for Table III: one decision a call, and inside the compiled simulation."""

import time
import timeit
from functools import partial

import jax
import numpy as np
import pandas as pd

from drlalloc.experiment.study import Trained
from drlalloc.studies.placement import stepping
from drlalloc.studies.placement.evaluation import Bench
from drlalloc.studies.placement.events import order_events
from drlalloc.studies.placement.policies.build import build_policy
from drlalloc.studies.placement.policies.catalogue import Choice
from drlalloc.studies.placement.rules import decide, first_seat
from drlalloc.studies.placement.scenario import Scenario
from drlalloc.studies.placement.simulator import simulate

_REPEATS = 7
_CALLS = 1000


def timing_cell(args: tuple[Choice, Scenario], trained: Trained | None = None) -> dict[str, pd.DataFrame]:
    """Microseconds of processor time a decision. A first, untimed pass compiles."""
    choice, scenario = args
    bench = Bench(scenario)
    policy, params = build_policy(choice, scenario, trained)
    stream, key = bench.stream(0), bench.key(0)
    demand, events = bench.units.sizes[stream.kind], order_events(stream)

    decide_one, look, step = jax.jit(partial(decide, policy)), jax.jit(stepping.look), jax.jit(stepping.step)
    episode = stepping.Episode(
        *jax.device_put(stepping.episode_arrays(stream, bench.units.sizes, len(demand)))
    )
    position, seat = stepping.first_position(bench.world, len(demand)), first_seat(bench.world, policy)
    asked, prepared = [], policy.prepare(params)
    for _ in range(min(_CALLS, len(demand))):
        asked.append((seat, look(bench.world, episode, position, key)))
        dc, seat = decide_one(prepared, *asked[-1])
        position = step(episode, position, dc)[0]

    def singly() -> int:
        return len([np.asarray(decide_one(prepared, *question)[0]) for question in asked])

    def batched() -> int:
        jax.block_until_ready(
            [state for _, state, _ in simulate(policy, bench.world, params, demand, events, key)]
        )
        return len(demand)

    rows = []
    for metric, work in (("single", singly), ("batched", batched)):
        decisions = work()
        times = timeit.repeat(work, timer=time.process_time, repeat=_REPEATS, number=1)
        rows += [(repeat, metric, 1e6 * seconds / decisions) for repeat, seconds in enumerate(times)]
    return {"timings": pd.DataFrame(rows, columns=["run", "metric", "value"])}
