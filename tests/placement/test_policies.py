"""A hand-worked case for every policy."""

import jax
import numpy as np
import pytest

from drlalloc.experiment.policy_folder import shipped_policy
from drlalloc.studies.placement.accounting import count_in_units
from drlalloc.studies.placement.cluster import Cluster
from drlalloc.studies.placement.events import order_events
from drlalloc.studies.placement.policies import networks, recent
from drlalloc.studies.placement.policies.build import build_policy, heuristic
from drlalloc.studies.placement.policies.catalogue import Choice
from drlalloc.studies.placement.policies.lanes import elu
from drlalloc.studies.placement.rules import Policy, build_world, choose, decide, first_seat, observe
from drlalloc.studies.placement.simulator import simulate
from drlalloc.studies.placement.workloads import SizeMix
from tests.placement.cases import bench, files, random_case, replay

KEY = np.zeros(2, np.uint32)


def pick(name, free, demand, last=-1, sizes=None, key=KEY, **params):
    """The choice among DCs of 100 units in each resource."""
    cluster = Cluster("c", tuple("abc"[: len(demand)]), np.full(np.shape(free), 100.0))
    sizes = np.array(sizes or [demand], float)
    mix = SizeMix(sizes, np.full(len(sizes), 1 / len(sizes)))
    world = build_world(cluster, count_in_units(cluster, np.ones((1, len(demand)))), mix)
    obs = observe(world, np.array(free, np.int32).T, np.array(demand, np.int32), np.int32(last), key)
    return int(choose(heuristic(name).score(params, (), obs).astype(float), obs.fits))


# After placing (20, 10): no fit, (10, 80), (40, 40), (5, 15), (70, 60), (75, 5).
FREE = [(10, 100), (30, 90), (60, 50), (25, 25), (90, 70), (95, 15)]


@pytest.mark.parametrize(
    ("name", "last", "expected"),
    [
        ("first-fit", -1, 1),
        ("rra", 2, 3),
        ("rra", 5, 1),
        ("tpa", 2, 2),
        ("tpa", 0, 1),
        ("tetris", -1, 4),
        ("greedy-mrbi", -1, 2),
        ("best-fit", -1, 3),
        ("least-allocated", -1, 4),
        ("most-allocated", -1, 3),
    ],
)
def test_simple_rules(name, last, expected):
    assert pick(name, FREE, (20, 10), last) == expected


def test_balanced_allocation_goes_by_the_change_and_not_the_level():
    # The first ends with a spread of 5, up from 0. The second ends with 30, down from 35.
    assert pick("balanced-allocation", [(50, 50), (90, 20)], (20, 10)) == 1


def test_best_fit_squares_where_most_allocated_averages():
    free = [(60, 10), (40, 40)]  # leaving (50, 0) or (30, 30)
    assert (pick("best-fit", free, (10, 10)), pick("most-allocated", free, (10, 10))) == (1, 0)


@pytest.mark.parametrize(
    ("free", "expected"),
    [
        ([(100, 100), (90, 60), (90, 62), (70, 90)], 1),  # margins (.3, .3) are the most even
        ([(55, 90), (100, 100), (100, 100)], 1),  # the only DC in use would pass its threshold
        ([(30, 30), (40, 90), (50, 50)], 1),  # all would pass, so the most free wins
    ],
)
def test_min_diff(free, expected):
    # The thresholds are (.5, .8).
    assert pick("min-diff", free, (10, 10), largest_demand=np.array([50.0, 10])) == expected


def test_min_diffs_thresholds_come_from_the_largest_requests():
    assert list(build_policy(Choice("min-diff"), bench().scenario)[1]["largest_demand"]) == [36, 128, 7]


def test_fgd_keeps_room_for_the_large_size_and_breaks_ties_by_best_fit():
    sizes = [(10, 10), (50, 10)]
    assert pick("fgd", [(55, 50), (90, 90), (70, 70)], (10, 10), sizes=sizes) == 2
    # Capacity that is already stranded is the best to use up.
    assert pick("fgd", [(55, 50), (90, 90), (45, 90)], (10, 10), sizes=sizes) == 2


def test_trunk_reservation_refuses_only_large_jobs_and_only_when_tight():
    rule = {"large": 0.2, "reserve": 0.4}
    assert pick("trunk-reservation", [(60, 90), (10, 90)], (50, 10), **rule) == -1
    assert pick("trunk-reservation", [(60, 90), (5, 90)], (10, 10), **rule) == 0
    assert pick("trunk-reservation", [(60, 90), (30, 90)], (50, 10), **rule) == 0


def test_random_is_uniform_over_the_dcs_that_fit():
    picks = [pick("random", FREE[:3], (20, 10), key=np.array([0, at], np.uint32)) for at in range(100)]
    assert picks.count(0) == 0
    assert 35 < picks.count(1) < 65


def test_the_papers_tetris_example_leaves_room_for_the_third_request(tmp_path):
    jobs = [(0, 9, 0.3, 0.05, 0.1), (1, 9, 0.05, 0.155, 0.074), (2, 9, 0.15, 0.595, 0.526)]
    assert pick("tetris", [(50, 80, 70), (60, 35, 50)], (30, 5, 10)) == 0
    assert replay(tmp_path, "tetris", [(0.5, 0.8, 0.7)], jobs)[0] == [0, 0, 0]


def test_near_ties_go_to_the_lowest_index():
    fits = np.array([False, True, True])
    assert choose(np.array([9, 1, 1 + 5e-7], np.float32), fits) == 1
    assert choose(np.array([9, 1, 1 + 5e-6], np.float32), fits) == 2


@pytest.mark.parametrize("name", ["min-diff", "fgd", "random"])
def test_plain_heuristics_never_block_a_job_that_fits(tmp_path, name):
    # The other heuristics are compared with SimPy job for job.
    capacities, jobs = random_case(3)
    placed = replay(tmp_path, name, capacities, jobs)[0]
    tenths = np.rint(np.array(jobs, float) * 10)
    order, running = np.argsort(tenths[:, 0], kind="stable"), []
    assert None in placed
    for job in order:
        running = [other for other in running if tenths[other, :2].sum() > tenths[job, 0]]
        free = np.rint(np.array(capacities, float) * 10)
        for other in running:
            free[placed[other]] -= tenths[other, 2:]
        assert (placed[job] is not None) == (free >= tenths[job, 2:]).all(axis=1).any()
        running += [job] * (placed[job] is not None)


def test_headroom_treats_dcs_alike():
    ready = bench()
    policy, params = build_policy(
        Choice("headroom"), ready.scenario, shipped_policy("headroom-ec2", "placement")
    )
    random, world = np.random.default_rng(0), ready.world
    free = (np.asarray(world.capacity) * random.uniform(0.3, 1, world.capacity.shape)).astype(np.int32)
    order, seat = random.permutation(15), first_seat(world, policy)

    @jax.jit
    def choice(free):
        return decide(policy, params, seat, observe(world, free, ready.units.sizes[1], np.int32(-1), KEY))[0]

    assert order[choice(free[:, order])] == choice(free) >= 0


@pytest.mark.parametrize(("long_stay", "expected"), [(5, [1 / 3, 5 / 3]), (1, [1, 1])])
def test_headroom_infers_how_long_each_size_stays(tmp_path, long_stay, expected):
    jobs = [(0, 1, 1), (1, long_stay, 2)]
    ready = bench(**files(tmp_path, [[1000]], jobs), load=30, split="all", warmup=0, jobs=4000)
    watcher = Policy(
        lambda params, memory, obs: obs.fits, recent.first_memory, recent.remember, recent.release
    )
    stream = ready.stream(0)
    ((_, state, _),) = simulate(
        watcher, ready.world, {}, ready.units.sizes[stream.kind], order_events(stream), KEY
    )
    assert list(state.seat.memory.stays[:2]) == pytest.approx(expected, rel=0.12)


def test_the_fast_networks_equal_the_flax_ones():
    ready, random = bench(), np.random.default_rng(0)
    free = (np.asarray(ready.world.capacity) * random.random((3, 15))).astype(np.int32)
    obs = observe(ready.world, free, ready.units.sizes[1], np.int32(-1), KEY)
    for name in ("shared", "dense"):
        params, policy = networks.first_params(name, KEY, 15, 3), networks.network_policy(name, (0, 1, 2))
        expected = networks.scores(name, params, obs.free_share, obs.demand_share)
        np.testing.assert_allclose(policy.score(policy.prepare(params), (), obs), expected, atol=1e-5)


def test_our_elu_and_its_slope_equal_jaxs():
    values = np.linspace(-30, 5, 1001, dtype=np.float32)
    for transform in (lambda function: function, lambda function: jax.vmap(jax.grad(function))):
        np.testing.assert_allclose(transform(elu)(values), transform(jax.nn.elu)(values), atol=1e-6)
