"""A run's metrics, from its placements and its trail.

A level such as MRBI changes at one DC per event. Its average is its starting value plus each change
times the share of the window that comes after it. Changes are whole numbers, so nothing drifts.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drlalloc.learn.fusion import fused_jit
from drlalloc.studies.placement.balance import balance_index, minimum_availability, minimum_utilization
from drlalloc.studies.placement.events import Events
from drlalloc.studies.placement.simulator import Trail
from drlalloc.studies.placement.streams import Stream

LEVELS = ("mu", "mrbi", "ma")
EMPTY_LEVELS = np.array([0.0, 1.0, 1.0])
STEPS = 2**24  # levels are counted in 1 / STEPS


@dataclass(frozen=True)
class Window:
    """From the first counted arrival to the last arrival. If that is an instant, its end state counts."""

    start: int
    end: int

    @classmethod
    def of(cls, stream: Stream) -> "Window":
        return cls(int(stream.arrival[stream.warmup]), int(stream.arrival[-1]))

    def share_after(self, time: np.ndarray) -> np.ndarray:
        if self.start == self.end:
            return (time <= self.end).astype(float)
        share: np.ndarray = (self.end - time) * (1 / (self.end - self.start))
        return share.clip(0, 1, out=share)

    def share_held(self, stream: Stream) -> np.ndarray:
        """For how much of the window each job would run."""
        held: np.ndarray = self.share_after(stream.arrival) - self.share_after(
            stream.arrival + stream.duration
        )
        return held


def decisions_after(events: Events, stream: Stream) -> np.ndarray:
    """The share of the counted decisions that see each event's effect."""
    departing = events.code & 1
    earlier_arrivals = (
        np.arange(len(departing), dtype=np.int32) - np.cumsum(departing, dtype=np.int32) + departing
    )
    jobs = len(stream.arrival)
    share: np.ndarray = (jobs - earlier_arrivals) * (1 / (jobs - stream.warmup))
    np.minimum(share, 1, out=share)
    return share


def _levels(shares: Array) -> list[Array]:
    measures = (minimum_utilization, balance_index, minimum_availability)
    return [(measure(shares, shares >= 0) * STEPS + 0.5).astype(jnp.int32) for measure in measures]


@jax.jit
def level_changes(shares: Array) -> list[Array]:
    """For each of LEVELS, the change at each event, in 1 / STEPS."""
    return [level[..., 1] - level[..., 0] for level in _levels(shares)]


@jax.jit
def reward_changes(shares: Array) -> Array:
    _, mrbi, ma = level_changes(shares)
    changes: Array = mrbi + ma
    return changes


def _lowest_balance_changes(balance: Array, trail: Trail) -> tuple[Array, Array]:
    """Carry every DC's MRBI through the trail, and give the change in the lowest at each event."""

    def step(before: Array, event: tuple[Array, Array]) -> tuple[Array, Array]:
        after = jnp.where(jnp.arange(len(before)) == event[0], event[1], before)
        return after, after.min() - before.min()

    return lax.scan(step, balance, (trail.dc, _levels(trail.shares[:, 1])[1]))


lowest_balance_changes = fused_jit(_lowest_balance_changes)


def blocking(blocked: np.ndarray, stream: Stream, weights: np.ndarray | None = None) -> np.ndarray:
    """The (weighted) share of counted jobs that are blocked, along the last axis."""
    counted = blocked[..., stream.warmup : len(stream.arrival)]
    if weights is None:
        return np.asarray(counted.mean(axis=-1))
    total = weights[stream.warmup :].sum()
    return np.asarray(counted @ weights[stream.warmup :] / (total or np.nan))
