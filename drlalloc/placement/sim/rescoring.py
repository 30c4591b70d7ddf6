"""Remember each DC's score for each size of job, and score again only the DCs that have changed since.

Real workloads ask for a few sizes again and again, so that is a handful of DCs, however large the cluster.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from drlalloc.placement.sim import position, rules
from drlalloc.placement.sim.cluster_spec import ClusterSpec
from drlalloc.placement.sim.episode import Episode
from drlalloc.placement.sim.observation import Departure, Observation
from drlalloc.placement.sim.policy import Memory, Params, Policy
from drlalloc.placement.sim.position import Position
from drlalloc.placement.sim.rules import BLOCKED, Choice, Offer
from drlalloc.runtime import linked_list
from drlalloc.runtime.arrays import materialize, pick, put
from drlalloc.runtime.linked_list import Links

_MOST_SCORES = 2**22
_FEWEST_JOBS_A_SIZE = 16


class ShownDcs(NamedTuple):
    """The DCs that an observation shows, out of the cluster's `total`."""

    total: int
    numbers: Array | None = None  # None is all of them

    def of(self, array: Array) -> Array:
        """Their part of an array whose last axis is the cluster's DCs."""
        if self.numbers is None:
            return array
        return materialize(jnp.take(array, self.numbers.astype(jnp.uint32), axis=-1, mode="clip"))


class PerDcPolicy(Policy):
    """A built-in whose score for a DC depends on nothing but the job's size and what runs on that DC."""

    dcs_at_once: ClassVar[int] = 8  # that are scored side by side: a vector of float32 on most processors
    fewest_dcs: ClassVar[int] = 65  # on a smaller cluster, scoring every DC is as fast

    def score_shown(self, params: Params, memory: Memory, obs: Observation, shown: ShownDcs) -> Array:
        """As `score`, but `obs` may show only some of the DCs. `params` and `memory` are for them all."""
        raise NotImplementedError

    def refuses(self, params: Params, memory: Memory, obs: Observation) -> Array | bool:
        """Whether to refuse the job whatever the scores are. This may depend on the whole cluster."""
        return False

    def score(self, params: Params, memory: Memory, obs: Observation) -> Array:
        scores = self.score_shown(params, memory, obs, ShownDcs(len(obs.fits)))
        return jnp.where(self.refuses(params, memory, obs), -jnp.inf, scores)


class Changes(NamedTuple):
    so_far: Array
    latest: Array  # [dcs + 1] the number of each DC's last change; -1 closes the list
    order: Links  # the DCs, the last to change first


class Scores(NamedTuple):
    as_of: Array  # [kinds] how many changes there had been when this size was last scored, or -1
    by_dc: Array  # [kinds × dcs] it means nothing where the size does not fit
    devices: Array | None  # [kinds × dcs, devices] as in `Choice`


class _Remembered(NamedTuple):
    own: Memory  # the policy's
    changes: Changes


def if_faster(policy: Policy, cluster: ClusterSpec, episode: Episode) -> Policy:
    """The policy with `Rescoring`, where it can have that and gains by it."""
    if not isinstance(policy, PerDcPolicy) or cluster.dcs < policy.fewest_dcs:
        return policy
    most_kinds = min(len(episode.kind) // _FEWEST_JOBS_A_SIZE, _MOST_SCORES // cluster.dcs)
    return Rescoring(policy) if len(cluster.needs) <= most_kinds else policy


@dataclass(frozen=True)
class Rescoring(Policy):
    """Makes the choices of `policy`. Its memory also records which DCs change."""

    policy: PerDcPolicy

    def start(self, obs: Observation) -> _Remembered:
        dcs = len(obs.fits)
        latest = jnp.zeros(dcs + 1, jnp.int32).at[dcs].set(-1)
        changes = Changes(jnp.int32(0), latest, linked_list.of_all(dcs + 1))
        return _Remembered(position.first_memory(self.policy, obs), changes)

    def after_offer(self, memory: _Remembered, obs: Observation, dc: Array) -> _Remembered:
        own = position.after_offer(self.policy, memory.own, obs, dc)
        # Marking the first DC for a blocked job costs less than a branch.
        return _Remembered(own, _with_change(memory.changes, jnp.maximum(dc, 0)))

    def departed(self, memory: _Remembered, job: Departure) -> _Remembered:
        return _Remembered(self.policy.departed(memory.own, job), _with_change(memory.changes, job.dc))

    def no_scores(self, cluster: ClusterSpec, episode: Episode, params: Params, at: Position) -> Scores:
        kinds, obs = len(cluster.needs), position.observe(cluster, episode, at)
        _, *devices = jax.eval_shape(self.policy.score, params, at.memory.own, obs).shape
        return Scores(
            jnp.full(kinds, -1, jnp.int32),
            jnp.zeros(kinds * cluster.dcs, jnp.float32),
            jnp.zeros((kinds * cluster.dcs, *devices), bool) if devices else None,
        )

    def choose(
        self, cluster: ClusterSpec, episode: Episode, params: Params, at: Position, scores: Scores
    ) -> tuple[Choice, Scores]:
        kind, obs = pick(episode.kind, at.job), position.observe(cluster, episode, at)
        # Spans and spread limits are left out, since they can let a job fit a DC that has not changed.
        has_room = materialize(rules.fitting(replace(cluster, span=None), at.available, kind))
        fits = has_room if cluster.span is None and episode.spread is None else obs.fits
        scores = self._renewed(cluster, params, at, kind, has_room, scores)
        row = kind * cluster.dcs
        by_dc = lax.dynamic_slice_in_dim(scores.by_dc, row, cluster.dcs, allow_negative_indices=False)
        refuses = self.policy.refuses(params, at.memory.own, obs)

        def choose_one(fits: Array) -> tuple[Choice, Array]:
            dc = jnp.where(refuses, BLOCKED, rules.best_of(by_dc, fits))
            devices = None if scores.devices is None else pick(scores.devices, row + jnp.maximum(dc, 0))
            return Choice(dc, devices), jnp.bool_(False)

        return materialize(rules.choose_machines(cluster, kind, fits, choose_one)[0]), scores

    def _renewed(
        self, cluster: ClusterSpec, params: Params, at: Position, kind: Array, has_room: Array, scores: Scores
    ) -> Scores:
        """With this size's scores up to date on the DCs that have room for it."""
        own, changes = at.memory
        as_of = materialize(pick(scores.as_of, kind))

        def is_stale(dc: Array) -> Array:
            return pick(changes.latest, dc) > as_of

        def collect(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            dc, found, count = carry
            return pick(changes.order.later, dc), put(found, count, dc), count + pick(has_room, dc)

        def next_few(dc: Array) -> tuple[Array, Array, Array]:
            start = dc, jnp.zeros(self.policy.dcs_at_once, jnp.int32), jnp.int32(0)
            return lax.while_loop(
                lambda now: is_stale(now[0]) & (now[2] < self.policy.dcs_at_once), collect, start
            )

        def renew(carry: tuple[Array, Array, Array, Scores]) -> tuple[Array, Array, Array, Scores]:
            dc, found, count, scores = carry
            shown = ShownDcs(cluster.dcs, found)
            some, available = cluster.with_dcs(shown.of), jax.tree.map(shown.of, at.available)
            obs = rules.observe(some, available, Offer(kind, at.time, {}), at.last_dc, jnp.zeros(2))
            given = self.policy.score_shown(params, own, obs, shown).astype(jnp.float32)
            by_dc = materialize(rules.score_of_dcs(some, available, kind, given))
            devices = None if given.ndim == 1 else materialize(rules.best_devices(given, by_dc[:, None]))

            def store(nth: Array, tables: tuple[Array, Array | None]) -> tuple[Array, Array | None]:
                cell = kind * cluster.dcs + pick(found, nth)
                stored: tuple[Array, Array | None] = jax.tree.map(
                    lambda table, new: put(table, cell, pick(new, nth)), tables, (by_dc, devices)
                )
                return stored

            tables = lax.fori_loop(jnp.int32(0), count, store, scores[1:])
            return *next_few(dc), Scores(scores.as_of, *tables)

        start = *next_few(changes.order.later[-1]), scores
        scores = lax.while_loop(lambda carry: carry[2] > 0, renew, start)[3]
        return scores._replace(as_of=put(scores.as_of, kind, changes.so_far))


def _with_change(changes: Changes, dc: Array) -> Changes:
    order = linked_list.remove(changes.order, dc)
    order = linked_list.insert_before(order, dc, materialize(order.later[-1]))
    return Changes(changes.so_far + 1, put(changes.latest, dc, changes.so_far + 1), order)
