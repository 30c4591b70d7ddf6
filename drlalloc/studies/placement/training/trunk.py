"""Tuning `trunk-reservation` for one scenario, by a grid search on validation streams."""

from typing import Any

import numpy as np

from drlalloc.policies.build import build_policy
from drlalloc.policies.catalogue import PolicySpec
from drlalloc.sim.scenario import Scenario
from drlalloc.sim.simulation import Simulation
from drlalloc.sim.streams import Stream

_RESERVES = (0.025, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4, 0.6, 1.01)
# Candidates for "large": the sizes at these quantiles of the jobs.
_QUANTILES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_FINALISTS = 6
_RUNS = 5
_SCREENED_JOBS = 30_000  # of a replay, in the first round


class TrunkTuner:
    def __init__(self, validation: Scenario) -> None:
        self._simulation = Simulation(validation)
        self._player = build_policy(PolicySpec("trunk-reservation"), self._simulation).player

    def init(self) -> Any:
        return np.zeros(2, np.float32)

    def update(self, state: Any, iteration: int) -> tuple[Any, dict[str, float]]:
        """Try every pair on one stream, then the best few on all."""
        simulation, scenario = self._simulation, self._simulation.scenario
        shares = scenario.cluster.largest_share(scenario.source.sizes)[scenario.source.kind]
        cuts = np.unique(np.quantile(shares, _QUANTILES, method="inverted_cdf"))
        # Never refusing comes first, so that it wins a tie.
        pairs = np.array([(0, 0), *((large, reserve) for reserve in _RESERVES for large in cuts)], np.float32)
        streams = [scenario.stream(run) for run in range(_RUNS if scenario.erlangs else 1)]

        def blocking(pair: np.ndarray, tried_on: list[Stream]) -> float:
            schedules = [simulation.run(self._player, self.export(pair), stream) for stream in tried_on]
            return float(np.mean([simulation.meter.blocking(each)["blocking"] for each in schedules]))

        first = streams[0] if scenario.erlangs else streams[0].take(slice(_SCREENED_JOBS))
        finalists = pairs[np.argsort([blocking(pair, [first]) for pair in pairs], kind="stable")[:_FINALISTS]]
        results = [blocking(pair, streams) for pair in finalists]
        return finalists[np.argmin(results)], {"tuned_blocking": min(results)}

    def export(self, state: Any) -> dict[str, Any]:
        return {"large": np.asarray(state[0]), "reserve": np.asarray(state[1])}
