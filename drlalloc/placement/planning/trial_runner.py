"""Simulate candidate fleets on the workers, and cache the results in the plan's folder."""

import json
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from drlalloc.experiment.identity import Digests
from drlalloc.experiment.runner import Queue, drain
from drlalloc.experiment.study import Task, Trained
from drlalloc.experiment.workers import Workers
from drlalloc.files import write_atomic
from drlalloc.messages import InputError
from drlalloc.placement.planning.catalogue import Fleet
from drlalloc.placement.planning.problem import Problem
from drlalloc.placement.planning.search import Steps
from drlalloc.placement.policies.catalogue import PolicySpec

_FORMAT = 1
_FILE = "trials.json"
_SAVE_SECONDS = 2.0
FIRST_FAILURES = Task("plan.first_failures", f"{__package__}.trials:first_failures")
# The run that it names decides the keys of later trials, so a folder of release 39577ea needs the same one.
FIRST_FAILURES_IN_ORDER = replace(FIRST_FAILURES, code=f"{FIRST_FAILURES.code}_in_order")
WORST_VALUES = Task("plan.worst_values", f"{__package__}.trials:worst_values")
MEASURE = Task("plan.measure", f"{__package__}.trials:measure")
RUN_VALUES = Task("plan.run_values", f"{__package__}.trials:run_values")
WORST_SERVED = Task("plan.worst_served", f"{__package__}.trials:worst_served")
_FLEETS_A_TASK = 8


class TrialCache:
    """Finished trials. The search is deterministic, so repeating it with these results resumes it.

    Without a folder nothing is stored. If the file is damaged, its trials are run again.
    """

    def __init__(self, folder: Path | None) -> None:
        self._path = folder and folder / _FILE
        self.results: dict[str, object] = _read_cache(self._path) if self._path else {}
        self._saved_at, self._saved = time.monotonic(), len(self.results)

    def record(self, key: str, result: object) -> None:
        self.results[key] = result
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        if self._path and len(self.results) > self._saved:
            content = {"format": _FORMAT, "results": self.results}
            write_atomic(self._path, json.dumps(content, separators=(",", ":")))
        self._saved_at, self._saved = time.monotonic(), len(self.results)

    def discard(self) -> None:
        self.results.clear()
        if self._path:
            self._path.unlink(missing_ok=True)


def _read_cache(path: Path) -> dict[str, object]:
    version, results = _FORMAT, {}
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        content = json.loads(path.read_bytes())
        version = int(content["format"])
        results = dict(content["results"])
    if version > _FORMAT:
        raise InputError(
            f"{path} has format {version}, newer than this release's {_FORMAT}. Upgrade drlalloc."
        )
    return results


@dataclass(frozen=True)
class KnownProblem:
    """Every task brings a worker a new copy of the problem. The digest tells it that they are the same."""

    digest: str
    problem: Problem = field(compare=False)


@dataclass(frozen=True)
class PolicyProblem:
    """One policy in one problem."""

    digest: str  # of the problem, spec and weights
    given: KnownProblem = field(compare=False)
    spec: PolicySpec = field(compare=False)
    trained: Trained | None = field(compare=False)

    @property
    def problem(self) -> Problem:
        return self.given.problem


class ClassService(TypedDict):
    """What happened to one class of jobs, as totals over runs."""

    jobs: int
    lost: int
    waited: int
    wait: float
    causes: dict[str, float]  # how many of the jobs that were lost or waited lacked each thing


class Measured(TypedDict):
    values: list[dict[str, float]]  # for each run
    classes: dict[str, ClassService]


@dataclass(frozen=True)
class TrialRequest:
    """A task for a worker: one policy on these fleets and runs."""

    task: Task
    policy: str
    fleets: Fleet | Sequence[Fleet]
    runs: Sequence[int]


class TrialRunner:
    """Runs the trials of one problem. `policies` has each one's spec and weights, by its label."""

    def __init__(
        self,
        problem: Problem,
        policies: dict[str, tuple[PolicySpec, Trained | None]],
        workers: Workers,
        cache: TrialCache,
        progress: Any,
    ) -> None:
        self.problem, self.policies = problem, policies
        self._workers, self._cache, self._progress = workers, cache, progress
        self._subjects: dict[str, PolicyProblem] = {}
        self._queue: Queue = deque()
        self._waiting: dict[str, list[Callable[[Any], None]]] = {}
        self._known: deque[tuple[Callable[[Any], None], Any]] = deque()
        self._failures: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def on(self, problem: Problem) -> "TrialRunner":
        """For another problem, with the same policies, workers and cache."""
        return TrialRunner(problem, self.policies, self._workers, self._cache, self._progress)

    @cached_property
    def _known_problem(self) -> KnownProblem:
        return KnownProblem(Digests().of(self.problem), self.problem)

    def _subject(self, policy: str) -> PolicyProblem:
        if policy not in self._subjects:
            digests, (spec, trained) = Digests(), self.policies[policy]
            digest = digests.of((self.problem, spec, trained and digests.of_fit(trained)))
            self._subjects[policy] = PolicyProblem(digest, self._known_problem, spec, trained)
        return self._subjects[policy]

    def results(self, trials: Sequence[TrialRequest]) -> list[Any]:
        found: dict[int, Any] = {}
        for at, trial in enumerate(trials):
            self._ask(trial, partial(found.__setitem__, at))
        self._work()
        return [found[at] for at in range(len(trials))]

    def distances(self, pairs: Sequence[tuple[str, Fleet]], runs: int) -> np.ndarray:
        """How far each policy on its fleet is from perfect service, as a mean over the search's first few runs."""
        targets, some = self.problem.targets, self.problem.search_runs[:runs]
        results = self.results([TrialRequest(RUN_VALUES, *pair, some) for pair in pairs])
        values = np.nan_to_num([[[run[name] for name in targets] for run in each] for each in results])
        # The logarithm keeps one bad run, or one target, from deciding alone.
        return np.asarray(np.log1p(values / np.maximum(list(targets.values()), 1e-9)).mean(axis=(1, 2)))

    def run(
        self,
        searches: Mapping[str, Steps[None]],
        runs: Sequence[int],
        failed_fleets: Mapping[str, set[Fleet]],
        task: Task = FIRST_FAILURES,
    ) -> None:
        """Run each policy's search to its end. `failed_fleets` are not simulated again, and gain new failures."""
        for policy, steps in searches.items():
            self._advance(task, policy, steps, runs, failed_fleets[policy], None)
        self._work()

    def _advance(
        self,
        task: Task,
        policy: str,
        steps: Steps[None],
        runs: Sequence[int],
        failed_fleets: set[Fleet],
        verdicts: Mapping[Fleet, bool] | None,
    ) -> None:
        fresh: list[Fleet] = []
        while not fresh:
            try:
                batch = next(steps) if verdicts is None else steps.send(verdicts)
            except StopIteration:
                return
            verdicts = {fleet: False for fleet in batch if fleet in failed_fleets}
            fresh = [fleet for fleet in batch if fleet not in failed_fleets]
        chunks = [fresh[at : at + _FLEETS_A_TASK] for at in range(0, len(fresh), _FLEETS_A_TASK)]
        found: dict[int, list[int | None]] = {}

        def collect(at: int, failures: list[int | None]) -> None:
            found[at] = failures
            self._progress.update(len(failures))
            if len(found) == len(chunks):
                failed_on = {
                    fleet: run
                    for at, chunk in enumerate(chunks)
                    for fleet, run in zip(chunk, found[at], strict=False)
                }
                self._failures[policy].update(run for run in failed_on.values() if run is not None)
                failed_fleets.update(fleet for fleet, run in failed_on.items() if run is not None)
                self._advance(
                    task,
                    policy,
                    steps,
                    runs,
                    failed_fleets,
                    {f: f not in failed_fleets for f in batch if f in failed_fleets or f in failed_on},
                )

        # The runs that have failed most fleets go first, for a worker that has no record of its own yet.
        hardest_first = sorted(runs, key=lambda run: -self._failures[policy][run])
        for at, chunk in enumerate(chunks):
            self._ask(TrialRequest(task, policy, chunk, hardest_first), partial(collect, at))

    def _ask(self, trial: TrialRequest, then: Callable[[Any], None]) -> None:
        subject, task = self._subject(trial.policy), trial.task
        key = Digests().of((task.id, task.version, subject.digest, trial.fleets, list(trial.runs)))
        if key in self._cache.results:
            self._known.append((then, self._cache.results[key]))
            return
        if key not in self._waiting:
            self._queue.append((key, partial(task, subject, trial.fleets, trial.runs)))
        self._waiting.setdefault(key, []).append(then)

    def _work(self) -> None:
        self._hand_out_known()
        for key, result in drain(self._queue, self._workers):
            self._cache.record(key, result)
            self._known.extend((then, result) for then in self._waiting.pop(key))
            self._hand_out_known()

    def _hand_out_known(self) -> None:
        while self._known:
            then, result = self._known.popleft()
            then(result)
