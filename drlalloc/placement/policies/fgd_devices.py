"""`fgd` with `--devices`: fragmentation gradient descent as published (Weng et al. 2023).

A DC's fragmentation is the free device capacity that typical jobs could not use. A job goes to the DC and
device where fragmentation falls most.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.placement.policies.base import ROUNDING, Configured, device_column, request_of
from drlalloc.placement.sim.cluster_spec import cpu_column
from drlalloc.placement.sim.observation import Observation
from drlalloc.placement.sim.rescoring import PerDcPolicy, ShownDcs
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.runtime.arrays import materialize
from drlalloc.runtime.batching import in_a_batch

_COVERED = 0.95  # the share of jobs that the typical ones make up
_VECTOR = 8  # float32 values


class TypicalJobs(NamedTuple):
    """The commonest jobs that want a device. One that wants none always counts all free capacity as lost."""

    cpu: Array  # [jobs]
    amount: Array  # [jobs] of the device resource
    allowed: Array | None  # [jobs, dcs] 1 or 0, with constraints
    frequency: Array  # [jobs]


def typical_jobs(scenario: Scenario) -> tuple[np.ndarray, np.ndarray]:
    """Jobs counted by CPU, devices and accepted DCs, commonest first until they cover 95%.

    Gives a row of `scenario.mix` for each, and their renormalised frequencies.
    """
    cluster, mix = scenario.cluster, scenario.mix
    cpu = cpu_column(cluster.resources, cluster.devices)
    columns = [mix.sizes[:, at] for at in (cpu, scenario.filled) if at is not None]
    if mix.accepts is not None:
        columns.append(cluster.allowed(mix.accepts)[1])
    _, rows, group = np.unique(np.stack(columns, axis=1), axis=0, return_index=True, return_inverse=True)
    frequency = np.bincount(group, mix.frequencies)
    order = np.argsort(-frequency.round(12), kind="stable")
    order = order[: np.searchsorted(np.cumsum(frequency[order]), _COVERED - 1e-12) + 1]
    return rows[order], frequency[order] / frequency[order].sum()


@dataclass(frozen=True)
class DeviceFgd(Configured, PerDcPolicy):
    never_refuses = True
    dcs_at_once = fewest_dcs = 1

    def constants(self, scenario: Scenario, info: Mapping[str, object]) -> TypicalJobs:
        cluster, mix, (rows, frequency) = scenario.cluster, scenario.mix, typical_jobs(scenario)
        wanted = np.flatnonzero(mix.sizes[rows, scenario.filled] > 0)
        # Jobs that never come fill the last vector.
        spare = 0, -len(wanted) % _VECTOR if len(wanted) else _VECTOR
        rows, frequency = np.pad(rows[wanted], spare), np.pad(frequency[wanted], spare)
        cpu, allowed = cpu_column(cluster.resources, cluster.devices), None
        if mix.accepts is not None:
            allowed = np.take(*cluster.allowed(mix.accepts[rows]), axis=0)
        cpus = np.zeros(len(rows)) if cpu is None else mix.sizes[rows, cpu]
        arrays = cpus, mix.sizes[rows, scenario.filled], allowed, frequency
        return TypicalJobs(*jax.tree.map(lambda array: jnp.asarray(array.astype(np.float32)), arrays))

    def start(self, obs: Observation) -> Array:
        """A random order of the DCs for ties, too small to outweigh one point of score."""
        return 0.9 * jax.random.uniform(obs.key, obs.fits.shape, jnp.float32)

    def score_shown(self, params: TypicalJobs, memory: Array, obs: Observation, shown: ShownDcs) -> Array:
        typical = params._replace(allowed=None if params.allowed is None else shown.of(params.allowed))
        # The floor is the published rule's, and matters: it lets near-ties go to the fixed order.
        points = jnp.floor(100 * jax.nn.sigmoid(fall_in_fragmentation(typical, obs)) + 1e-4)
        return (points - 50 + shown.of(memory)).T


def fall_in_fragmentation(typical: TypicalJobs, obs: Observation) -> Array:
    """[devices, dcs] F before less F after, were the job's share to go on that device.

    F is the free device capacity, less what the typical jobs could use of it on average.
    """
    assert obs.devices is not None
    free, cpu = materialize(obs.devices.T), cpu_column(obs.resources, obs.device_resource)
    amount = obs.demand[device_column(obs)]
    job = request_of(amount)
    cpu_before = jnp.zeros(len(obs.fits), jnp.float32) if cpu is None else obs.free[:, cpu] * (1 + ROUNDING)
    cpu_after = cpu_before if cpu is None else cpu_before - obs.demand[cpu]

    # Many DCs are vectorised along the DCs, a typical job at a time. One is vectorised along the typical jobs.
    at_once = math.gcd(len(typical.cpu), 4 * _VECTOR) if len(obs.fits) == 1 or in_a_batch() else 1
    groups = jax.tree.map(lambda array: array.reshape(len(array) // at_once, at_once, -1), typical)

    def usable_lost(taken: Array) -> Array:
        """`taken` [devices, 1, dcs] is the free share of each device that the job might take."""
        left = materialize(taken - job.share)

        def add_jobs(total: Array, other: TypicalJobs) -> tuple[Array, None]:
            share, count = request_of(other.amount)
            least, count = materialize((share - ROUNDING, count))
            weight = other.frequency if other.allowed is None else other.frequency * other.allowed
            # The devices that have room for the typical job's share, and the free capacity on them.
            devices = materialize(reduce(jnp.add, [(row >= least).astype(jnp.float32) for row in free]))
            usable = materialize(reduce(jnp.add, [jnp.where(row >= least, row, 0) for row in free]))
            before = jnp.where(cpu_before >= other.cpu, jnp.where(devices >= count, weight * usable, 0), 0)
            gone = jnp.where(left >= least, 0, jnp.where(taken >= least, job.devices, 0))
            used = jnp.where(left >= least, amount, gone * taken)
            weight = jnp.where(cpu_after >= other.cpu, weight, 0)
            after = jnp.where(devices - gone >= count, weight * (usable - used), 0)
            before, after = materialize(before), materialize(after) if at_once > 1 else after
            # A sum in another order would be rounded differently, which can change a score by a point.
            for at in range(at_once):
                total = total + before[at] - after[:, at]
            return total, None

        lost: Array = lax.scan(add_jobs, jnp.zeros_like(taken[:, 0]), groups)[0]
        return lost

    # Whole devices are taken empty, so then every choice of device is the same.
    lost: Array = lax.cond(
        (job.share > 0) & (job.share < 1),
        lambda: usable_lost(free[:, None]),
        lambda: jnp.broadcast_to(usable_lost(jnp.ones_like(free[:1, None])), free.shape),
    )
    fall: Array = amount - lost
    return fall
