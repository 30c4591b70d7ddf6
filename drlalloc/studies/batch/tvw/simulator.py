"""TVW-RL's rules. Action slot × machines + m starts that slot's workload on machine m; the last one waits."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drlalloc.studies.batch.queue import EMPTY, Queue, empty_queue, refill, vacate
from drlalloc.studies.batch.tvw.workloads import CAPACITY, LONGEST, MACHINES, NEVER, Arrivals


class Penalties(NamedTuple):
    """The reward's weights. They travel with each case, so that other weights need no new compilation."""

    contention: np.ndarray
    underuse_exponent: np.ndarray
    overshoot: np.ndarray
    wait: np.ndarray


class Totals(NamedTuple):
    """Sums over the steps so far."""

    contention_penalty: jax.Array
    underuse_penalty: jax.Array
    overshoot_penalty: jax.Array
    wait_penalty: jax.Array
    machine_steps: jax.Array
    served: jax.Array  # unit-steps within capacity
    excess: jax.Array  # unit-steps beyond it


class State(NamedTuple):
    now: jax.Array
    queue: Queue
    start: jax.Array  # [workloads], NEVER until placed
    machine: jax.Array  # [workloads]
    flagged: jax.Array  # [workloads], has been part of an overshoot
    totals: Totals


class Observation(NamedTuple):
    legal: jax.Array  # [slots × machines + 1]
    peak: jax.Array  # [resources, slots]
    length: jax.Array  # [slots]
    outlook: jax.Array  # [slots]
    used: jax.Array  # [resources, machines], now
    reserved: jax.Array  # [resources, machines], the sum of peaks
    expected: jax.Array  # [resources, machines], the sum of peaks × outlooks
    remaining: jax.Array  # [machines], steps until it is idle
    waiting: jax.Array
    now: jax.Array


def _at_age(series: np.ndarray, age: jax.Array) -> jax.Array:
    return jnp.asarray(series)[..., jnp.arange(len(age)), jnp.clip(age, 0, LONGEST - 1)]


@dataclass(frozen=True)
class Cluster:
    machines: int = MACHINES
    slots: int = 3

    def reset(self, case: tuple[Arrivals, Penalties]) -> State:
        arrival = case[0].arrival
        return State(
            now=jnp.zeros((), jnp.int32),
            queue=refill(empty_queue(self.slots), (arrival <= 0).sum()),
            start=jnp.full(len(arrival), NEVER),
            machine=jnp.zeros(len(arrival), jnp.int32),
            flagged=jnp.zeros(len(arrival), bool),
            totals=Totals(*jnp.zeros(len(Totals._fields))),
        )

    def _hosts(self, work: Arrivals, state: State) -> jax.Array:
        """[machines, workloads]: which workload runs where."""
        running: jax.Array = (state.start <= state.now) & (state.now - state.start < work.length)
        return running & (state.machine == jnp.arange(self.machines)[:, None])

    def observe(self, case: tuple[Arrivals, Penalties], state: State) -> Observation:
        work, visible = case[0], state.queue.slots
        hosts, age = self._hosts(work, state), state.now - state.start
        amounts = jnp.stack([_at_age(work.usage, age), work.peak, work.peak * _at_age(work.outlook, age)])
        used, reserved, expected = amounts @ hosts.T.astype(float)
        peak = jnp.asarray(work.peak)[:, visible]
        # A machine admits a workload whose peak fits beside what is in use now, so it can be overcommitted.
        admits = (peak[:, :, None] + used[:, None] <= CAPACITY).all(axis=0) & (visible != EMPTY)[:, None]
        # Waiting on an idle cluster after the last arrival would let an episode run forever.
        more_to_come = ((work.arrival > state.now) & (work.arrival < NEVER)).any()
        return Observation(
            legal=jnp.append(admits.ravel(), more_to_come | hosts.any() | ~admits.any()),
            peak=peak,
            length=work.length[visible],
            outlook=work.outlook[visible, 0],
            used=used,
            reserved=reserved,
            expected=expected,
            remaining=jnp.where(hosts, work.length - age, 0).max(axis=1),
            waiting=((work.arrival <= state.now) & (state.start == NEVER)).sum(),
            now=state.now,
        )

    def step(
        self, case: tuple[Arrivals, Penalties], state: State, action: jax.Array
    ) -> tuple[State, jax.Array]:
        work, penalties = case
        seen, hosts = self.observe(case, state), self._hosts(work, state)
        places = seen.legal[action] & (action < self.slots * self.machines)
        slot, machine = jnp.divmod(action, self.machines)
        chosen = places & (jnp.arange(self.slots) == slot)
        is_placed = jnp.arange(len(work.arrival)) == jnp.where(chosen, state.queue.slots, EMPTY).max()

        active, over = seen.remaining > 0, seen.used > CAPACITY
        squares = (_at_age(work.usage, state.now - state.start) ** 2 * hosts.any(axis=0)).sum()
        unused = jnp.maximum(CAPACITY - seen.used, 0)
        excess = jnp.maximum(seen.used - CAPACITY, 0).sum()
        this_step = Totals(
            # The sum over pairs of products is half of (the square of the sum − the sum of squares).
            contention_penalty=penalties.contention * ((seen.used**2).sum() - squares) / 2,
            underuse_penalty=jnp.where(active & (unused > 0), unused**penalties.underuse_exponent, 0).sum(),
            overshoot_penalty=penalties.overshoot * (over & (hosts & ~state.flagged).any(axis=1)).sum(),
            wait_penalty=penalties.wait * seen.waiting,
            machine_steps=active.sum(),
            served=seen.used.sum() - excess,
            excess=excess,
        )
        now = state.now + ~places
        following = State(
            now=now,
            queue=refill(vacate(state.queue, chosen), (work.arrival <= now).sum()),
            start=jnp.where(is_placed, state.now, state.start),
            machine=jnp.where(is_placed, machine, state.machine),
            flagged=state.flagged | (~places & (hosts & over.any(axis=0)[:, None]).any(axis=0)),
            totals=jax.tree.map(lambda total, more: total + ~places * more, state.totals, this_step),
        )
        return following, jnp.where(places, 0.0, -sum(this_step[:4]))

    def done(self, case: tuple[Arrivals, Penalties], state: State) -> jax.Array:
        work = case[0]
        finished: jax.Array = (state.start + work.length <= state.now) | (work.arrival == NEVER)
        return finished.all()
