import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from drlalloc.studies.placement.policies.build import heuristic
from tests.placement.cases import bench, files, random_case

NAME = "drlalloc:Placement-v0"


def test_it_passes_gymnasiums_checks():
    env = gymnasium.make(NAME).unwrapped
    check_env(env)
    assert env.observation_space.shape == (48,)


@pytest.mark.parametrize("imports", ["drlalloc, gymnasium", "gymnasium, drlalloc"])
def test_it_is_registered_in_either_order_of_import(imports):
    code = f"import {imports}, sys; print(gymnasium.spec('Placement-v0').id, 'jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Placement-v0 False\n"


def test_it_places_and_pays_as_the_batched_simulator_does():
    settings = {"load": 150, "jobs": 400, "warmup": 0, "split": "test"}
    env, ready = gymnasium.make(NAME, **settings).unwrapped, bench(seed=3, **settings)
    for run, seed in enumerate([3, None]):
        env.reset(seed=seed)
        steps = [env.step(env.action_masks().argmax()) for _ in range(400)]
        outcome = ready.run(heuristic("first-fit"), {}, ready.stream(run))
        assert [step[4]["dc"] for step in steps] == outcome.placed.tolist()
        assert np.mean([step[1] for step in steps]) == pytest.approx(outcome.metrics["reward"], abs=1e-4)
        assert [step[2:4] for step in steps] == [(False, False)] * 399 + [(False, True)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_mask_equals_brute_force_and_a_bad_action_loses_the_job(tmp_path):
    capacities, jobs = random_case(0)
    env = gymnasium.make(NAME, reward="accepted", split="all", **files(tmp_path, capacities, jobs)).unwrapped
    env.reset()
    random, running = np.random.default_rng(0), []
    for arrival, duration, *demand in sorted(
        np.rint(np.array(jobs, float) * 10).tolist(), key=lambda j: j[0]
    ):
        free = np.rint(np.array(capacities, float) * 10)
        for end, dc, held in running:
            free[dc] -= np.array(held) * (end > arrival)
        fits = (free >= demand).all(axis=1).tolist()
        assert env.action_masks().tolist() == [*fits, True]
        action = random.integers(5)
        placed = [*fits, False][action]
        assert env.step(action)[1] == placed
        running += [(arrival + duration, action, demand)] * placed
