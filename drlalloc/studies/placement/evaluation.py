"""A cell of the placement study: one policy in one scenario, over all its runs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from drlalloc.experiment.study import Trained
from drlalloc.learn.cores import map_on_cores
from drlalloc.learn.seeds import generator_for, key_for
from drlalloc.messages import InputError, note
from drlalloc.report.results import runs_table
from drlalloc.studies.placement import metrics
from drlalloc.studies.placement.accounting import count_in_units
from drlalloc.studies.placement.events import order_events
from drlalloc.studies.placement.policies.build import build_policy
from drlalloc.studies.placement.policies.catalogue import Choice
from drlalloc.studies.placement.rules import Policy, build_world
from drlalloc.studies.placement.scenario import Scenario
from drlalloc.studies.placement.simulator import simulate
from drlalloc.studies.placement.streams import Arrivals, Stream, replay

_LOAD_TOLERANCE = 0.05


@dataclass(frozen=True)
class Outcome:
    placed: np.ndarray  # [jobs] the DC, or -1
    metrics: dict[str, float]
    offered_erlangs: float


class Bench:
    """A scenario made ready to run policies on."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.units = count_in_units(scenario.cluster, scenario.source.sizes)
        self.world = build_world(scenario.cluster, self.units, scenario.mix)
        self._arrivals = None if scenario.erlangs is None else Arrivals(scenario.source)
        self._class_names, self._class_of = scenario.size_classes()
        self._largest_share = scenario.cluster.largest_share(scenario.source.sizes)

    def stream(self, run: int) -> Stream:
        """It depends on the seed, the workload, its split, the load and the run, and on nothing else."""
        scenario, source = self.scenario, self.scenario.source
        if self._arrivals is None:
            return replay(source, scenario.scale, scenario.warmup, scenario.jobs)
        assert scenario.erlangs is not None and scenario.jobs is not None
        random = generator_for(scenario.seed, source.family, source.split, scenario.erlangs, run)
        return self._arrivals.draw(random, scenario.erlangs, scenario.warmup, scenario.jobs)

    def key(self, run: int) -> np.ndarray:
        return key_for(self.scenario.seed, "policy", run)

    def run(
        self, policy: Policy, params: Any, stream: Stream, run: int = 0, mrbi_min: bool = False
    ) -> Outcome:
        dcs = self.scenario.cluster.dcs
        events, window = order_events(stream), metrics.Window.of(stream)
        time_after, decisions_after = window.share_after(events.time), metrics.decisions_after(events, stream)
        levels, reward, lowest = np.zeros(len(metrics.LEVELS)), 0.0, 0.0
        balance = np.full(dcs, metrics.STEPS, np.int32)
        demand = self.units.sizes.take(stream.kind, axis=0)
        for span, state, trail in simulate(policy, self.world, params, demand, events, self.key(run)):
            count = span.stop - span.start
            changes = np.array(
                [np.asarray(level)[:count] for level in metrics.level_changes(trail.shares)], float
            )
            levels += changes @ time_after[span]
            reward += (changes[1:] @ decisions_after[span]).sum()
            if mrbi_min:
                balance, steps = metrics.lowest_balance_changes(balance, trail)
                lowest += np.asarray(steps)[:count] @ time_after[span]
            if policy.may_give_nan and state.seat.gave_nan:
                raise FloatingPointError

        placed = np.asarray(state.placed)[: len(demand)]
        blocked, held = placed < 0, window.share_held(stream)
        means = metrics.EMPTY_LEVELS + levels / metrics.STEPS / dcs
        values = {
            "blocking": float(metrics.blocking(blocked, stream)),
            "blocking_weighted": float(metrics.blocking(blocked, stream, self.job_weights(stream))),
            **dict(zip(metrics.LEVELS, means, strict=True)),
            **({"mrbi_min": 1 + lowest / metrics.STEPS} if mrbi_min else {}),
            "reward": 2 * dcs + reward / metrics.STEPS,
            **self._utilization(stream, held * ~blocked),
            **self._blocking_by_class(stream, blocked),
        }
        return Outcome(placed, values, float(held.sum()))

    def job_weights(self, stream: Stream) -> np.ndarray:
        weights: np.ndarray = stream.duration * self._largest_share[stream.kind]
        return weights

    def _utilization(self, stream: Stream, held: np.ndarray) -> dict[str, float]:
        cluster, sizes = self.scenario.cluster, self.scenario.source.sizes
        used = np.bincount(stream.kind, held, len(sizes)) @ sizes / cluster.capacity.sum(axis=0)
        return {f"utilization_{name}": share for name, share in zip(cluster.resources, used, strict=True)}

    def _blocking_by_class(self, stream: Stream, blocked: np.ndarray) -> dict[str, float]:
        counted = slice(stream.warmup, None)
        cases = 2 * self._class_of[stream.kind[counted]] + blocked[counted]
        counts = np.bincount(cases, minlength=2 * len(self._class_names)).reshape(-1, 2)
        pairs = zip(self._class_names, counts.tolist(), strict=True)
        return {f"blocking:{name}": lost / (kept + lost) for name, (kept, lost) in pairs if kept + lost}


def evaluate_cell(
    args: tuple[Choice, Scenario, bool, bool], trained: Trained | None = None
) -> dict[str, pd.DataFrame]:
    choice, scenario, mrbi_min, with_placements = args
    bench = Bench(scenario)
    policy, params = build_policy(choice, scenario, trained)
    tables = {}

    def one_run(run: int) -> tuple[dict[str, float], float]:
        stream = bench.stream(run)
        outcome = bench.run(policy, params, stream, run, mrbi_min)
        if run == 0 and with_placements:
            tables["placements"] = _placements(scenario, stream, outcome.placed)
        return outcome.metrics, outcome.offered_erlangs

    try:
        # The first run compiles, so it goes alone.
        outcomes = [one_run(0), *map_on_cores(one_run, range(1, scenario.runs))]
    except FloatingPointError:
        raise InputError(
            f"The policy {choice.name} gave NaN for a DC that fits. Guard divisions and logarithms, "
            "as in jnp.where(x > 0, y / x, 0), and use -inf to rule a DC out."
        ) from None
    offered = float(np.mean([erlangs for _, erlangs in outcomes]))
    if scenario.erlangs and abs(offered / scenario.erlangs - 1) > _LOAD_TOLERANCE:
        note(
            f"The runs offered {offered:.4g} Erlangs where {scenario.erlangs:g} were asked for. "
            "Raise --runs, --jobs or --warmup."
        )
    return tables | {"runs": runs_table([values for values, _ in outcomes])}


def _placements(scenario: Scenario, stream: Stream, placed: np.ndarray) -> pd.DataFrame:
    rows = scenario.source.row
    job = np.arange(len(placed)) if rows is None else rows[stream.job]
    table = pd.DataFrame({"job": job, "dc": np.where(placed < 0, np.nan, placed)})
    return table.sort_values("job", ignore_index=True) if scenario.erlangs is None else table
