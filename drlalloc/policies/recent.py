"""What `headroom` remembers of recent jobs: the commonest sizes, how long each tends to stay, and the load.

It is never told a duration. It counts the jobs of a size that are running and those that leave, as anyone
watching the free capacity could, and Little's law gives the size's mean stay.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from drlalloc.sim.fast.lanes import LANES, fill_lanes, total
from drlalloc.sim.observation import Observation

_HORIZON = 500  # arrivals that the running means reach back
_STAY_HORIZON = 4000
_PRIOR_ARRIVALS = 30  # the weight of the training mix at the start
_PRIOR_DEPARTURES = 3
_SIGNIFICANT = 3  # standard errors before a size is believed to stay longer or shorter than the rest


class Recent(NamedTuple):
    sizes: Array  # [resources, slots] in the user's units
    frequencies: Array  # [slots]
    running: Array  # [slots]
    exposure: Array  # [slots] running jobs, summed over recent arrivals
    departures: Array  # [slots] over the same arrivals
    stays: Array  # [slots] mean stay, over that of a typical arrival
    offered: Array  # [resources] running mean of demand times stay
    accepted: Array  # [resources] the same with lost jobs as zero
    used: Array  # [resources] running mean share of the cluster in use
    arrivals: Array


def first_memory(obs: Observation) -> Recent:
    sizes, frequencies = fill_lanes(obs.sizes[:LANES].T), fill_lanes(obs.frequencies[:LANES])
    mean, none = obs.frequencies @ obs.sizes, jnp.zeros_like(frequencies)
    shares = frequencies / frequencies.sum()
    return Recent(sizes, shares, none, none, none, none + 1, mean, mean, 0 * mean, jnp.float32(0))


def _matches(memory: Recent, demand: Array) -> Array:
    close = jnp.abs(memory.sizes - demand[:, None]) <= 1e-5 * demand[:, None]
    matches: Array = reduce(jnp.logical_and, list(close))
    return matches


def stay_of(memory: Recent, demand: Array) -> Array:
    """1 for a size that is not remembered."""
    return 1 + total(jnp.where(_matches(memory, demand), memory.stays - 1, 0))


def release(memory: Recent, demand: Array) -> Recent:
    left = _matches(memory, demand) & (memory.running > 0)
    return memory._replace(running=memory.running - left, departures=memory.departures + left)


def remember(memory: Recent, obs: Observation, accepted: Array) -> Recent:
    rate = jnp.maximum(1 / (memory.arrivals + _PRIOR_ARRIVALS), 1 / _HORIZON)

    def blend(old: Array, new: Array) -> Array:
        return old + rate * (new - old)

    # A new size takes over the rarest slot and its frequency (the space-saving rule of Metwally et al. 2005).
    # Frequencies order as their bits do, which leaves the lowest bits for the slot's index.
    known = _matches(memory, obs.demand)
    rarity = jnp.where(known, -LANES, lax.bitcast_convert_type(memory.frequencies, jnp.int32))
    rank = (rarity & -LANES) | jnp.arange(LANES)
    slot = rank == rank.min()
    kept = known | ~slot
    frequencies = blend(memory.frequencies, slot)
    running = kept * memory.running + (slot & accepted)
    fading = kept * (1 - 1 / _STAY_HORIZON)
    exposure, departures = fading * memory.exposure + running, fading * memory.departures

    work = obs.demand * stay_of(memory, obs.demand)
    used = 1 - total(obs.free.T) / total(obs.capacity.T)
    return Recent(
        jnp.where(slot, obs.demand[:, None], memory.sizes),
        frequencies,
        running,
        exposure,
        departures,
        _stays(frequencies, exposure, departures),
        blend(memory.offered, work),
        blend(memory.accepted, work * accepted),
        # Faster, so that the estimate of the load soon forgets an empty start.
        memory.used + jnp.minimum(3 * rate, 1) * (used - memory.used),
        jnp.minimum(memory.arrivals + 1, _HORIZON),
    )


def _stays(frequencies: Array, exposure: Array, departures: Array) -> Array:
    """Each size's departures against those expected if all sizes stayed equally long."""
    expected = exposure * (total(departures) / (total(exposure) + 1))
    gap = expected - departures
    belief = 1 - _SIGNIFICANT**2 * (expected + departures + 1) / (2 * gap**2 + 1e-6)
    stays = 1 + jnp.where(belief > 0, belief, 0) * gap / (departures + _PRIOR_DEPARTURES)
    return stays / total(frequencies * stays)
