"""Small cases written as users' files, and run through the real pipeline."""

from pathlib import Path

import numpy as np

from drlalloc.experiment.study import Context
from drlalloc.messages import collect_notes
from drlalloc.studies.placement.evaluation import Bench
from drlalloc.studies.placement.policies.build import build_policy
from drlalloc.studies.placement.policies.catalogue import Choice
from drlalloc.studies.placement.scenarios import plan_points
from drlalloc.studies.placement.settings import PlacementSettings


def write_csv(path, header, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in [header, *rows]) + "\n")
    return str(path)


def files(folder, capacities, jobs):
    names = [f"r{at}" for at in range(len(capacities[0]))]
    return {
        "cluster": write_csv(folder / "cluster.csv", names, capacities),
        "workload": write_csv(folder / "jobs.csv", ["arrival", "duration", *names], jobs),
    }


def bench(**settings):
    with collect_notes():
        _, (point,) = plan_points(PlacementSettings(**settings), Context("evaluate", Path("none")))
        return Bench(point.scenario)


def replay(folder, policy, capacities, jobs, **settings):
    """Each job's DC in file order (None if blocked), and the metrics."""
    ready = bench(**files(folder, capacities, jobs), **settings)
    choice = Choice(policy) if isinstance(policy, str) else Choice("own", function=policy)
    outcome = ready.run(*build_policy(choice, ready.scenario), ready.stream(0), mrbi_min=True)
    placed = outcome.placed[np.argsort(ready.scenario.source.row)]
    return [None if dc < 0 else dc for dc in placed.tolist()], outcome.metrics


def random_case(seed, jobs=120):
    """Unequal DCs, one without the last resource; unsorted decimal times with ties and zero durations."""
    random = np.random.default_rng(seed)
    capacities = [[f"{value / 10:.1f}" for value in dc] for dc in random.integers(20, 60, (4, 3))]
    capacities[2][2] = "0"
    columns = [
        random.integers(0, 150, jobs),
        random.integers(0, 40, jobs),
        random.integers(1, 25, jobs),
        random.integers(0, 25, jobs),
        random.integers(0, 25, jobs) * (random.random(jobs) < 0.5),
    ]
    return capacities, [[f"{value / 10:.1f}" for value in job] for job in zip(*columns, strict=True)]
