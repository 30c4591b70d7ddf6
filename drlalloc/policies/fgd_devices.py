"""Fragmentation gradient descent on devices, as published (Weng et al. 2023)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.policies.base import Configured
from drlalloc.policies.devices import ROUNDING, device_column, request_of
from drlalloc.sim.fast.lanes import settle
from drlalloc.sim.observation import Observation
from drlalloc.sim.scenario import Scenario

_COVERED = 0.95


class Typical(NamedTuple):
    """The commonest jobs that want a device. One that wants none always counts all free capacity as lost."""

    cpu: Array  # [jobs]
    amount: Array  # [jobs] of the device resource
    allowed: Array  # [jobs, dcs]
    frequency: Array  # [jobs]


def cpu_column(resources: tuple[str, ...], devices: str | None) -> int | None:
    """The resource called cpu, else the first beside the devices."""
    others = [at for at, name in enumerate(resources) if name != devices]
    return next(
        (at for at in others if "cpu" in resources[at] or "core" in resources[at]), next(iter(others), None)
    )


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
class DeviceFgd(Configured):
    never_refuses = True

    def constants(self, scenario: Scenario, info: Mapping[str, object]) -> Typical:
        cluster, mix, (rows, frequency) = scenario.cluster, scenario.mix, typical_jobs(scenario)
        cpu, amount = cpu_column(cluster.resources, cluster.devices), mix.sizes[rows, scenario.filled]
        allowed = np.ones((len(rows), cluster.dcs), bool)
        if mix.accepts is not None:
            allowed = np.take(*cluster.allowed(mix.accepts[rows]), axis=0)
        cpus = np.zeros(len(rows)) if cpu is None else mix.sizes[rows, cpu]
        arrays = (
            cpus.astype(np.float32),
            amount.astype(np.float32),
            allowed,
            (frequency * (amount > 0)).astype(np.float32),
        )
        return Typical(*map(jnp.asarray, arrays))

    def start(self, obs: Observation) -> Array:
        """A random order of the DCs for ties, too small to outweigh one point of score."""
        return 0.9 * jax.random.uniform(obs.key, obs.fits.shape, jnp.float32)

    def score(self, params: Typical, memory: Array, obs: Observation) -> Array:
        # The floor is the published rule's, and matters: it lets near-ties go to the fixed order.
        points = jnp.floor(100 * jax.nn.sigmoid(fall_in_fragmentation(params, obs)) + 1e-4)
        return (points - 50 + memory).T


def fall_in_fragmentation(typical: Typical, obs: Observation) -> Array:
    """[devices, dcs] F before less F after, were the job's share to go on that device.

    F is the free device capacity, less what the typical jobs could use of it on average.
    """
    assert obs.devices is not None
    free, cpu = settle(obs.devices.T), cpu_column(obs.resources, obs.device_resource)
    amount = obs.demand[device_column(obs)]
    job = request_of(amount)
    cpu_before = settle(
        jnp.zeros(len(obs.fits), jnp.float32) if cpu is None else obs.free[:, cpu] * (1 + ROUNDING)
    )
    cpu_after = cpu_before if cpu is None else cpu_before - obs.demand[cpu]
    # Whole devices are taken empty and left with nothing, so each choice of device is then the same.
    taken = settle(jnp.where(job.share == 1, 1, free))
    left = settle(taken - job.share)

    def add_job(totals: tuple[Array, Array], other: Typical) -> tuple[tuple[Array, Array], None]:
        wanted = request_of(other.amount)
        least = wanted.share - ROUNDING
        devices = settle(reduce(jnp.add, [(row >= least).astype(jnp.float32) for row in free]))
        usable = settle(reduce(jnp.add, [jnp.where(row >= least, row, 0) for row in free]))
        was, still = taken >= least, left >= least
        devices_after = devices - job.count * (was & ~still)
        usable_after = usable - job.count * (jnp.where(was, taken, 0) - jnp.where(still, left, 0))
        runs_before = other.allowed & (cpu_before >= other.cpu) & (devices >= wanted.count)
        runs_after = other.allowed & (cpu_after >= other.cpu) & (devices_after >= wanted.count)
        before = totals[0] + other.frequency * jnp.where(runs_before, usable, 0)
        return (before, totals[1] + other.frequency * jnp.where(runs_after, usable_after, 0)), None

    (before, after), _ = lax.scan(add_job, (jnp.zeros_like(free[0]), jnp.zeros_like(free)), typical)
    fall: Array = amount - (before - after)
    return fall
