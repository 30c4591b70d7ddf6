"""kube-scheduler's two resource scores: NodeResourcesFit and NodeResourcesBalancedAllocation.

Its scores are whole numbers, cut from exact amounts and from float64. So the observation's float32 amounts
are first rounded back to whole units, and the rest is done in float64, in the scheduler's order.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.messages import note
from drlalloc.placement.policies.base import Configured
from drlalloc.placement.policies.kubernetes_profile import (
    CPU,
    DEFAULT_VERSION,
    MEMORY,
    NATIVE,
    Profile,
    columns_of,
    kubernetes_names,
    usual_column,
)
from drlalloc.placement.sim.cluster_spec import count_in_units
from drlalloc.placement.sim.observation import Departure, Observation
from drlalloc.placement.sim.policy import Policy
from drlalloc.placement.sim.rescoring import PerDcPolicy, ShownDcs
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.runtime.arrays import add_to_column, look_up, materialize, on_device

_TOP = 100
# What NodeResourcesFit counts for a pod that requests none: 100m and 200Mi, in cores and GiB.
_ASSUMED = {CPU: 0.1, MEMORY: 200 / 1024}
_FINEST = 2**30
_FLOAT32_NOISE = 2.0**-22


class WholeUnits(NamedTuple):
    """[resources] each. Amounts times `scale` are whole numbers."""

    scale: Array
    step: Array  # every scaled demand is a multiple of it
    assumed: Array  # the scaled amount that stands in for a demand of 0


class ProfileArrays(NamedTuple):
    """A profile as arrays, so that all profiles share compiled code."""

    fit_weight: Array
    resource_weights: Array  # [resources]
    points: Array  # [101] a resource's score by its whole percentage in use
    rounds_up: Array  # LeastAllocated floors what is free, so it rounds up what is in use
    is_shaped: Array  # RequestedToCapacityRatio leaves out scores of 0, and rounds its mean
    balance_weight: Array
    balanced: Array  # [resources] bool
    native: Array  # [resources] bool


class SchedulerParams(NamedTuple):
    units: WholeUnits
    profile: ProfileArrays


class _Amounts(NamedTuple):
    """A row of DCs for each resource. A branch that read the observation's arrays would interleave them."""

    free: list[Array]
    capacity: Array
    demand: Array  # [resources]


class _Usage(NamedTuple):
    """Of one resource on each DC with a demand added, as whole numbers in float64."""

    requested: Array
    capacity: Array


@dataclass(frozen=True)
class Kubernetes(Configured, PerDcPolicy):
    version: str = DEFAULT_VERSION
    never_refuses: ClassVar[bool] = True

    @classmethod
    def suited_to(cls, scenario: Scenario, info: Mapping[str, object]) -> Policy:
        version = str(info.get("version", DEFAULT_VERSION))
        return _WithUnsetRequests(version) if _assumed(scenario).any() else Kubernetes(version)

    def constants(self, scenario: Scenario, info: Mapping[str, object]) -> SchedulerParams:
        profile = Profile.from_config(info)
        _note_assumptions(profile, scenario)
        return SchedulerParams(whole_units(scenario), profile_arrays(profile, scenario.cluster.resources))

    def score_shown(
        self, params: SchedulerParams, memory: Array | None, obs: Observation, shown: ShownDcs
    ) -> Array:
        profile = params.profile
        amounts = _Amounts(materialize(list(obs.free.T)), obs.capacity.T, obs.demand)
        scored = profile.native | (obs.demand > 0)
        fit = _fit(
            params, profile.resource_weights * scored, None if memory is None else shown.of(memory), amounts
        )
        balanced = profile.balanced & scored
        balance = _balance(params.units, balanced, obs.demand, amounts)
        if self.version != DEFAULT_VERSION:
            before = _balance(params.units, balanced, jnp.zeros_like(obs.demand), amounts)
            balance = _TOP // 2 + jnp.floor((_TOP // 2 + balance - before) / 2)
        return profile.fit_weight * fit + profile.balance_weight * balance


@dataclass(frozen=True)
class _WithUnsetRequests(Kubernetes):
    """Remembers, as [resources, dcs], how many running jobs ask for none of a resource."""

    def start(self, obs: Observation) -> Array:
        return jnp.zeros(obs.capacity.shape[::-1], jnp.int32)

    def placed(self, memory: Array, obs: Observation, dc: Array) -> Array:
        return add_to_column(memory, dc, (obs.demand == 0).astype(jnp.int32))

    def departed(self, memory: Array, job: Departure) -> Array:
        return add_to_column(memory, job.dc, -(job.demand == 0).astype(jnp.int32))


def _float64(array: Array) -> Array:
    return jnp.asarray(array).astype(jnp.float64)


def _in_float64(is_needed: Array, compute: Callable[[], Array], amounts: _Amounts) -> Array:
    """[dcs] float32, or zeros at no cost. The branch also keeps XLA from working the result out twice."""

    def wide() -> Array:
        with jax.enable_x64(True):
            return compute().astype(jnp.float32)

    result: Array = lax.cond(is_needed, wide, lambda: jnp.zeros(len(amounts.free[0]), jnp.float32))
    return result


def _usage(units: WholeUnits, amounts: _Amounts, at: int, added: Array, unset: Array | None = None) -> _Usage:
    scale, step, assumed = (_float64(array[at]) for array in units)
    capacity = jnp.rint(_float64(amounts.capacity[at]) * scale)
    before = capacity - _float64(amounts.free[at]) * scale
    before = jnp.where(before > capacity * _FLOAT32_NOISE, before, 0)
    requested = jnp.rint((before + _float64(added[at]) * scale) * (1 / step)) * step
    if unset is not None:
        requested += assumed * _float64(unset[at] + (amounts.demand[at] == 0))
    return _Usage(jnp.where(requested < capacity, requested, capacity), jnp.where(capacity > 0, capacity, 1))


def _fit(params: SchedulerParams, resource_weights: Array, unset: Array | None, amounts: _Amounts) -> Array:
    profile = params.profile

    def percent(at: int) -> Array:
        usage = _usage(params.units, amounts, at, amounts.demand, unset)
        exact = usage.requested * _TOP / usage.capacity
        return jnp.where(profile.rounds_up, jnp.ceil(exact), jnp.floor(exact))

    total = weights = jnp.zeros(len(amounts.free[0]), jnp.float32)
    for at in range(len(amounts.demand)):
        whole = _in_float64(resource_weights[at] > 0, partial(percent, at), amounts)
        points = look_up(profile.points, whole)
        weight = resource_weights[at] * ((amounts.capacity[at] > 0) & ((points > 0) | ~profile.is_shaped))
        total, weights = total + weight * points, weights + weight
    # Small whole numbers: a quarter more crosses no floor, and forgives an accelerator's inexact division.
    return jnp.floor((total + weights * profile.is_shaped / 2 + 0.25) / jnp.where(weights > 0, weights, 1))


def _balance(units: WholeUnits, balanced: Array, added: Array, amounts: _Amounts) -> Array:
    """100 times one minus the standard deviation of the shares in use with the demand `added`, floored."""
    resources = range(len(amounts.demand))

    def score(of_many: bool) -> Array:
        counted = [balanced[at] & (amounts.capacity[at] > 0) for at in resources]
        shares = [
            jnp.where(counted[at], jnp.divide(*_usage(units, amounts, at, added)), 0) for at in resources
        ]
        count, gap = sum(map(_float64, counted)), jnp.zeros_like(shares[0])
        for at in resources:
            gap = jnp.where(counted[at], shares[at] - gap, gap)
        spread = jnp.where(count == 2, abs(gap) / 2, 0)
        if of_many:
            mean = sum(shares) / count
            squares = sum(jnp.where(counted[at], (shares[at] - mean) ** 2, 0) for at in resources)
            spread = jnp.where(count > 2, jnp.sqrt(squares / count), spread)
        return jnp.floor((1 - spread) * _TOP)

    # The scheduler skips this score for a job that asks for none of these resources.
    asks, many = (balanced & (amounts.demand > 0)).any(), balanced.sum() > 2
    of_two = _in_float64(asks & ~many, partial(score, False), amounts)
    return of_two + _in_float64(asks & many, partial(score, True), amounts) if len(resources) > 2 else of_two


def profile_arrays(profile: Profile, resources: tuple[str, ...]) -> ProfileArrays:
    columns = columns_of(profile.scored, resources)
    weights, balanced, native = np.zeros(len(resources), np.float32), *np.zeros((2, len(resources)), bool)
    for name, at in columns.items():
        weights[at] = sum(weight for each, weight in profile.resources if each == name and profile.fit_weight)
        balanced[at], native[at] = name in profile.balanced and profile.balance_weight, name in NATIVE
    fit, balance = profile.fit_weight, profile.balance_weight
    # Beyond 101 to 1 the lighter plugin only breaks ties, and float32 would lose it.
    divisor = math.gcd(fit, balance) or 1
    fit, balance = fit // divisor, balance // divisor
    if max(fit, balance) > _TOP * min(fit, balance) > 0:
        fit, balance = (_TOP + 1, 1) if fit > balance else (1, _TOP + 1)
    arrays = (
        np.float32(fit),
        weights,
        _points(profile).astype(np.float32),
        np.bool_(profile.strategy == "LeastAllocated"),
        np.bool_(profile.strategy == "RequestedToCapacityRatio"),
        np.float32(balance),
        balanced,
        native,
    )
    return ProfileArrays(*on_device(arrays))


def _points(profile: Profile) -> np.ndarray:
    percent = np.arange(_TOP + 1)
    if profile.strategy != "RequestedToCapacityRatio":
        return percent if profile.strategy == "MostAllocated" else _TOP - percent
    shape = [(utilisation, 10 * score) for utilisation, score in profile.shape]
    points = np.where(percent <= shape[0][0], shape[0][1], shape[-1][1])
    for (left, start), (right, end) in pairwise(shape):
        between = (percent > left) & (percent <= right)
        points[between] = start + np.trunc((end - start) * (percent[between] - left) / (right - left))
    return points


def whole_units(scenario: Scenario) -> WholeUnits:
    cluster, assumed = scenario.cluster, _assumed(scenario)
    steps = count_in_units(cluster, scenario.source.sizes).unit
    scales = []
    for amounts in np.vstack([steps, assumed, np.unique(cluster.capacity, axis=0)]).T:
        scale = math.lcm(*(Fraction(each).limit_denominator(_FINEST).denominator for each in set(amounts)))
        is_usable = scale <= _FINEST and amounts[0] * scale >= 0.5
        scales.append(scale if is_usable else 2.0 ** math.ceil(math.log2(2**40 / amounts.max())))
    rows = np.array([scales, np.rint(steps * scales), np.rint(assumed * scales)], np.float32)
    return WholeUnits(*on_device(list(rows)))


def _assumed(scenario: Scenario) -> np.ndarray:
    """[resources] what stands in for a demand of 0, where a job has one."""
    resources = scenario.cluster.resources
    assumed = np.zeros(len(resources))
    for name, amount in _ASSUMED.items():
        if column := usual_column(name, resources):
            assumed[resources.index(column)] = amount
    return np.where((scenario.source.sizes == 0).any(axis=0), assumed, 0)


def _note_assumptions(profile: Profile, scenario: Scenario) -> None:
    resources = scenario.cluster.resources
    columns = columns_of(profile.scored, resources)
    if missing := [name for name in profile.scored if name not in columns]:
        note(
            f"Kubernetes' scores leave out {', '.join(missing)}: the cluster has only {', '.join(resources)}."
        )
    for name, column in zip(kubernetes_names(resources), resources, strict=True):
        if name in _ASSUMED and name in columns and not usual_column(name, resources):
            note(f"The cluster has neither cpu nor memory, so Kubernetes scores '{column}' as its {name}.")
    for column, amount in zip(resources, _assumed(scenario), strict=True):
        if amount and profile.fit_weight:
            text = "0.1 (100m, in cores)" if amount == _ASSUMED[CPU] else "0.195 (200Mi, in GiB)"
            note(f"Kubernetes scores a job that asks for no {column} as if it asked for {text}.")
