"""What `train --algo kubernetes` stores: a scheduler profile as weights, and how it did on validation runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from drlalloc.experiment.study import Trained
from drlalloc.messages import InputError
from drlalloc.placement.policies.kubernetes_profile import (
    CPU,
    DEFAULT_VERSION,
    MEMORY,
    NEW_VERSION,
    Profile,
    Strategy,
    kubernetes_names,
)
from drlalloc.placement.sim.objectives import WAITS
from drlalloc.placement.training.trials import Trials
from drlalloc.stored_fields import added

FILE = "scheduler.yaml"

ALGO = "kubernetes"
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
UTILISATIONS = tuple(range(0, 101, 10))  # where a searched shape has its points
_NOT_SHARES = (*WAITS[1:], "machines_on", "reward")
# Jobs times DCs, summed over the iterations: about three minutes of one core for each version.
_WORK, _OVERHEAD_IN_DCS = 1.8e8, 50
_FEWEST, _MOST, VALIDATE_EVERY = 5, 30, 5


class EncodedProfile(NamedTuple):
    """The searched settings, as arrays of whole numbers."""

    strategy: np.ndarray  # [1] index into STRATEGIES
    plugin_weights: np.ndarray  # [2] of the fit and of the balance
    resource_weights: np.ndarray  # [resources] 0 leaves one out
    balanced: np.ndarray  # [resources] 0 or 1
    shape: np.ndarray  # a score of 0 to 10 at each of UTILISATIONS

    def profile(self, columns: Sequence[str]) -> Profile:
        names, strategy = kubernetes_names(columns), STRATEGIES[self.strategy[0]]
        weights = zip(names, self.resource_weights.tolist(), strict=True)
        resources = tuple((name, weight) for name, weight in weights if weight)
        balanced = tuple(name for name, is_in in zip(names, self.balanced, strict=True) if is_in)
        shape = tuple(zip(UTILISATIONS, self.shape.tolist(), strict=True))
        # To the scheduler an empty list means cpu and memory, so such a plugin is switched off instead.
        fit, balance = self.plugin_weights * [bool(resources), len(balanced) > 1]
        # What cannot matter is left at its default, so that settings which score alike give equal profiles.
        divisor = math.gcd(fit, balance) or 1
        profile = Profile(fit_weight=int(fit // divisor), balance_weight=int(balance // divisor))
        if fit:
            shape = shape if strategy == "RequestedToCapacityRatio" else ()
            profile = profile.model_copy(
                update={"strategy": strategy, "resources": resources, "shape": shape}
            )
        return profile.model_copy(update={"balanced": balanced}) if balance else profile


class TuningResult(NamedTuple):
    """The objective's validation means under one version of Kubernetes, with ties broken at random."""

    default: float
    best: float  # of the best configuration tried, kept or not
    margin: float  # what chance could explain of their difference
    is_clear: float  # 1 if the best beat the default by more than that


@dataclass(frozen=True)
class TuningTrials(Trials):
    versions: tuple[str, ...] = added((DEFAULT_VERSION,))


def search_task(trials: Trials, version: str | None) -> tuple[TuningTrials, int]:
    """The tuner's arguments and its default number of iterations. Without a version it tunes for both."""
    given = {field.name: getattr(trials, field.name) for field in fields(trials)}
    versions = (version,) if version else (DEFAULT_VERSION, NEW_VERSION)
    return TuningTrials(**given, versions=versions), search_length(trials)


def search_length(trials: Trials) -> int:
    """It follows from the scenario, never from a clock."""
    affordable = _WORK / (trials.jobs * (trials.training.cluster.dcs + _OVERHEAD_IN_DCS))
    return int(np.clip(affordable // VALIDATE_EVERY * VALIDATE_EVERY, _FEWEST, _MOST))


def is_tuned_scheduler(trained: Trained) -> bool:
    return trained.info.get("algo") == ALGO


def profile_of(trained: Trained, label: str = "this folder") -> Profile:
    try:
        if not _is_kept(trained):
            return Profile()
        return EncodedProfile(*(trained.weights[name] for name in EncodedProfile._fields)).profile(
            trained.info["resources"]
        )
    except (LookupError, TypeError, ValueError):
        raise InputError(f"The policy in {label} is damaged (it holds no profile). Train it again.") from None


def scheduler_files(trained: Trained) -> dict[str, str]:
    from drlalloc.placement.kubernetes.configuration import scheduler_file  # slow to import

    command, versions = "drlalloc train --algo kubernetes", list(_results(trained))
    return {FILE: scheduler_file(profile_of(trained), trained.info["resources"], command, versions)}


def scheduler_remark(trained: Trained, folder: Path) -> str:
    objective, results = trained.info["objective"], _results(trained)
    factor, unit, points = (1, "", "") if objective in _NOT_SHARES else (100, "%", " points")
    is_kept, figures = _is_kept(trained), []
    for version, result in results.items():
        best, default, margin = (factor * value for value in (result.best, result.default, result.margin))
        gap = f"better by {abs(best - default):.2f}" if is_kept else f"a difference of {best - default:+.2f}"
        figures.append(
            f"{objective} {best:.2f}{unit} against the default's {default:.2f}{unit} under Kubernetes {version}: "
            f"{gap} ± {margin:.2f}{points}"
        )
    where = "On validation runs, with ties broken at random as the real scheduler does,"
    if is_kept:
        return f"{where} the tuned configuration has {'; and '.join(figures)}. It is in {folder / FILE}."
    scope, advice = "", ""
    if len(results) > 1:
        scope, advice = (
            " under both versions",
            " To tune for one version, add --set kubernetes.version=1.34 or 1.36.",
        )
    return (
        f"{where} nothing clearly beat the default{scope}. The best configuration has {'; and '.join(figures)}. "
        f"So {folder / FILE} holds the default's scores.{advice}"
    )


def stored_results(results: Mapping[str, TuningResult]) -> dict[str, np.ndarray]:
    """As weights, from the result under each version."""
    return {_weight_name(version): np.array(result) for version, result in results.items()}


def _results(trained: Trained) -> dict[str, TuningResult]:
    names = {version: _weight_name(version) for version in (DEFAULT_VERSION, NEW_VERSION)}
    return {
        version: TuningResult(*trained.weights[name])
        for version, name in names.items()
        if name in trained.weights
    }


def _weight_name(version: str) -> str:
    return "validation" if version == DEFAULT_VERSION else f"validation-{version}"


def _is_kept(trained: Trained) -> bool:
    """Raises ValueError for weights without a result."""
    return bool(min(result.is_clear for result in _results(trained).values()))


def profiles_to_try(resources: Sequence[str], scarcest: int) -> list[Profile]:
    """Profiles that pack, for a plan to compare. With the balance score off, 1.34 and 1.36 score them alike."""
    names = kubernetes_names(resources)
    weightings = [
        tuple((name, 1) for name in names),
        tuple((name, 8 if at == scarcest else 1) for at, name in enumerate(names)),
        ((names[scarcest], 1),),
        tuple((name, 1) for name in names if name in (CPU, MEMORY)),
    ]
    profiles = [Profile(strategy="MostAllocated", resources=each, balance_weight=0) for each in weightings]
    # This shape favours filling a node's last quarter. It avoids a score of 0, which the mean would leave out.
    shape = ((0, 1), (75, 4), (100, 10))
    profiles += [
        Profile(strategy="RequestedToCapacityRatio", resources=each, shape=shape, balance_weight=0)
        for each in weightings[:2]
    ]
    return list(dict.fromkeys(profile for profile in profiles if profile.resources))
