"""What policies that look at single devices share."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from drlalloc.sim.observation import Observation

# Device shares are float32 multiples of one unit. This is far below any real unit, and above the rounding.
ROUNDING = 1e-6


class DeviceRequest(NamedTuple):
    share: Array  # of each device that the job takes: its demand if under 1, else 1; 0 for none
    devices: Array


def device_column(obs: Observation) -> int:
    assert obs.device_resource is not None
    return obs.resources.index(obs.device_resource)


def request_of(amount: Array) -> DeviceRequest:
    is_whole = amount >= 1 - ROUNDING
    return DeviceRequest(jnp.where(is_whole, 1, amount), jnp.where(is_whole, jnp.round(amount), amount > 0))
