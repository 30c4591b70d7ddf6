"""Turns the user's policy names into what a worker needs: each policy's code, and its weights or training."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from drlalloc.experiment.policy_folder import load_policy
from drlalloc.experiment.resolver import BuiltIn, NamedPolicy, PolicyFolder, StudyFile
from drlalloc.experiment.study import Context, Fit, Task, Trained
from drlalloc.experiment.user_code import UserCode
from drlalloc.messages import InputError, note
from drlalloc.placement.algorithms import ALGORITHMS, trainings
from drlalloc.placement.cases import Case
from drlalloc.placement.kubernetes.tuned_profile import is_tuned_scheduler, profile_of
from drlalloc.placement.learner_settings import TRAINING_SETTINGS
from drlalloc.placement.order_choices import OrderChoice, resolve_orders
from drlalloc.placement.order_training import PLACEMENT, is_order
from drlalloc.placement.policies.catalogue import (
    CATALOGUE,
    NAMES,
    PAPER_POLICIES,
    PolicySpec,
    has_weights,
    spec_of_code,
)
from drlalloc.placement.policies.kubernetes_profile import default_config
from drlalloc.placement.settings import PlacementSettings
from drlalloc.placement.sim.scenario import Scenario
from drlalloc.placement.sim.streams import run_length
from drlalloc.placement.splits import Workload, counts_training_jobs
from drlalloc.placement.training.trials import Trials
from drlalloc.report.results import pair_name

TRUNK = Task("placement.trunk", "drlalloc.placement.training.baselines:TrunkTuner")
ALIGNMENT = Task("placement.alignment", "drlalloc.placement.training.baselines:AlignmentTuner")
_TUNING_JOBS = 100_000


def _fit_lifetime_alignment(workload: Workload, scenario: Scenario) -> Fit:
    training = replace(
        scenario, source=workload.replayed("train"), warmup=0, jobs=None, erlangs=None, resampled=False
    )
    trials = Trials(training, training, "machines_on", (scenario.erlangs,) if scenario.erlangs else ())
    name = f"lifetime-alignment-{training.source.family}-{scenario.cluster.dcs}"
    return Fit(name, ALIGNMENT, trials, 1, {"policy": "lifetime-alignment", "workload": workload.name})


def _fit_trunk_reservation(workload: Workload, scenario: Scenario) -> Fit:
    """The same scenario on validation jobs, at a length that keeps the search quick."""
    source = workload.source("validation")
    if scenario.erlangs is None:
        source = source if scenario.fill else workload.replayed("validation")
        validation = replace(scenario, source=source, warmup=0, jobs=_TUNING_JOBS, resampled=False)
    else:
        warmup, jobs = run_length(source, scenario.erlangs, None, None)
        validation = replace(scenario, source=source, warmup=warmup, jobs=jobs)
    name = f"trunk-reservation-{source.family}-{scenario.cluster.dcs}-{scenario.erlangs or scenario.scale:g}"
    return Fit(name, TRUNK, validation, 1, {"policy": "trunk-reservation", "workload": workload.name})


TUNED = {"trunk-reservation": _fit_trunk_reservation, "lifetime-alignment": _fit_lifetime_alignment}


_FOLDER_SETTINGS = {"algo", "network", "resources", "dcs", "workload", "data"}


@dataclass(frozen=True)
class Candidate:
    """One policy of a comparison under one order, and one training seed of it."""

    label: str
    policy: PolicySpec | UserCode
    train_seed: int | None = None
    trained: Fit | Trained | None = None
    order: OrderChoice | None = None

    @property
    def name(self) -> str:
        """For a table that has no column for the order."""
        return pair_name(self.label, self.order.spec.name) if self.order else self.label

    def spec(self, scenario: Scenario) -> PolicySpec:
        """Without the weights of its order."""
        spec = spec_of_code(self.policy, scenario) if isinstance(self.policy, UserCode) else self.policy
        return replace(spec, order=self.order.spec if self.order else None)

    def finished_spec(self, scenario: Scenario) -> PolicySpec:
        """With the weights of its order, for a command that trains none."""
        return replace(self.spec(scenario), order=self.order.finished if self.order else None)

    def fits(self, workload: Workload, scenario: Scenario) -> dict[str, Fit | Trained]:
        if self.trained is None and isinstance(self.policy, PolicySpec) and self.policy.name in TUNED:
            return {"trained": TUNED[self.policy.name](workload, scenario)}
        return {} if self.trained is None else {"trained": self.trained}


def with_labels_of_policies(settings: PlacementSettings) -> PlacementSettings:
    """Unless the user names columns, the job file is read with those that a policy folder was trained on."""
    folders = [
        text
        for text in settings.chosen_policies(())
        if text not in CATALOGUE and Path(text, "policy.json").is_file()
    ]
    wanted = (load_policy(Path(folder), "placement").info.get("labels") for folder in folders)
    return settings.model_copy(update={"labels": settings.labels or tuple(next(filter(None, wanted), ()))})


def resolve_policies(
    settings: PlacementSettings,
    context: Context,
    workload: Workload,
    cases: list[Case],
    default: tuple[str, ...] = (),
) -> list[Candidate]:
    """Each policy under each order."""
    default = default or ((PLACEMENT,) if settings.is_batch else PAPER_POLICIES)
    policies = [NAMES.resolve(text, context.functions) for text in settings.chosen_policies(default)]
    if not settings.train_seeds and not any(
        isinstance(each, BuiltIn) and each.untrained for each in policies
    ):
        # The objective also says which metric a report leads with.
        settings.note_unused(
            *(name for name in TRAINING_SETTINGS if name != "objective"),
            when="unless policies are trained here, with --set train_seeds=1",
        )
    candidates = []
    for policy in policies:
        for candidate in _candidates(policy, settings, workload, cases[0].scenario, context):
            reason = next(filter(None, (_why_unusable(candidate, case.scenario) for case in cases)), None)
            if reason is None:
                candidates.append(candidate)
                _note_training_data(candidate, workload, cases[0].scenario)
            elif policy.label in settings.policies or policy.label == settings.baseline:
                raise InputError(
                    f"The policy {policy.label} {reason}. Train one for this cluster with `drlalloc train`."
                )
            else:
                note(f"Skipping {policy.label}: it {reason}.")
    orders = list(resolve_orders(settings, context, workload, cases[0].scenario))
    return list(_paired(candidates, orders)) if orders else candidates


def _paired(candidates: list[Candidate], orders: list[OrderChoice]) -> Iterator[Candidate]:
    """Where both are trained here, a policy goes with the order of the same training seed."""
    for candidate, order in itertools.product(candidates, orders):
        if isinstance(candidate.trained, Fit) and candidate.trained.iterations:
            note(
                f"{candidate.label} is trained here with the queue in order of arrival, whatever --order says."
            )
        seeds = {candidate.train_seed, order.train_seed} - {None}
        if len(seeds) < 2:
            yield replace(candidate, order=order, train_seed=next(iter(seeds), None))


def _candidates(
    policy: NamedPolicy, settings: PlacementSettings, workload: Workload, scenario: Scenario, context: Context
) -> Iterator[Candidate]:
    version = settings.kubernetes.version
    if isinstance(policy, BuiltIn):
        yield from _built_in(policy, settings, workload, context)
    elif isinstance(policy, UserCode):
        if policy.trained is not None:
            _check_folder(policy.label, policy.trained)
        if policy.trained is None and settings.train_seeds and has_weights(policy, scenario):
            for suffix, training in trainings(settings, workload, policy, context.functions):
                for seed in range(settings.seed, settings.seed + settings.train_seeds):
                    yield Candidate(policy.label + suffix, policy, seed, training.fit(seed, suffix))
        else:
            yield Candidate(policy.label, policy, trained=policy.trained)
    elif isinstance(policy, StudyFile):
        from drlalloc.placement.kubernetes.configuration import read_profiles  # slow to import

        for at, (name, profile) in enumerate(read_profiles(policy.path, version).items()):
            label = f"{policy.label}[{name}]" if at else policy.label
            yield Candidate(label, PolicySpec("kubernetes", config=profile.as_config(version)))
    elif isinstance(policy, PolicyFolder):
        _check_folder(policy.label, policy.trained)
        if code := policy.trained.info.get("code"):
            raise InputError(
                f"{policy.label} holds weights for your own policy, and a folder never runs code by itself. "
                f"Name the code too, as in --policy {code}:weights={policy.label}"
            )
        stored = Candidate(policy.label, PolicySpec(policy.label), trained=policy.trained)
        if is_tuned_scheduler(policy.trained):
            # It runs as its scheduler.yaml does, on any cluster.
            _note_training_data(stored, workload, scenario)
            config = profile_of(policy.trained, policy.label).as_config(version)
            stored = Candidate(policy.label, PolicySpec("kubernetes", config=config))
        yield stored


def _built_in(
    policy: BuiltIn, settings: PlacementSettings, workload: Workload, context: Context
) -> Iterator[Candidate]:
    config = default_config(settings.kubernetes.version) if policy.name == "kubernetes" else None
    spec, entry = PolicySpec(policy.name, config=config), CATALOGUE[policy.name]
    if not policy.learned:
        yield Candidate(policy.label, spec)
        return
    if policy.untrained and ALGORITHMS[str(entry.algo)].search:
        raise InputError(
            f"Untrained, {policy.name} is a plain heuristic. Name the heuristics that you want beside it."
        )
    if not (settings.train_seeds or policy.untrained or entry.shipped):
        raise InputError(
            f"No trained {policy.name} comes with drlalloc. Train it with `drlalloc train --policy {policy.name}`, "
            "or here with --set train_seeds=1."
        )
    # The Google policies have seen hundreds of sizes, so they suit a user's file best.
    shipped = f"{policy.name}-{'ec2' if workload.name == 'ec2' and not workload.is_file else 'google'}"
    variants = trainings(settings, workload, policy.name, context.functions)
    if policy.untrained or not settings.train_seeds:
        variants = [("", variants[0][1])]
    for suffix, training in variants:
        weights = policy.weights(
            settings.train_seeds,
            lambda index, training=training, suffix=suffix: training.fit(settings.seed + index, suffix),  # type: ignore[misc]
            shipped,
        )
        for index, trained in weights.items():
            yield Candidate(
                policy.label + suffix, spec, None if index is None else settings.seed + index, trained
            )


def _check_folder(label: str, trained: Trained) -> None:
    if is_order(trained):
        raise InputError(f"{label} holds a queue order, and no placement policy. Give it to --order.")
    if not set(trained.info) >= _FOLDER_SETTINGS:
        raise InputError(f"The policy in {label} is damaged (policy.json lacks settings). Train it again.")


def _why_unusable(candidate: Candidate, scenario: Scenario) -> str | None:
    """Why a trained policy cannot run in this scenario, to follow its name in a message."""
    if candidate.trained is None:
        return None
    info, cluster = candidate.trained.info, scenario.cluster
    is_search = "devices" in info  # only an algorithm that runs the user's own scenario records that
    # The built-in networks put the resources back in their order; other policies do not.
    arrange = list if isinstance(candidate.policy, UserCode) or is_search else sorted
    if arrange(info["resources"]) != arrange(cluster.resources):
        return f"was trained for the resources {', '.join(info['resources'])}, not {', '.join(cluster.resources)}"
    if is_search and info["devices"] != cluster.devices:
        return (
            f"was trained with --devices {info['devices']}"
            if info["devices"]
            else "was trained without --devices"
        )
    if info.get("objective") == "machines_on" and sorted(
        info.get("labels", scenario.source.labels)
    ) != sorted(scenario.source.labels):
        return (
            f"was trained with --labels {','.join(info['labels'])}"
            if info["labels"]
            else "was trained without --labels"
        )
    if info["network"] == "dense" and info["dcs"] != cluster.dcs:
        return f"has a dense network for {info['dcs']} DCs and cannot run on {cluster.dcs}"
    return None


def _note_training_data(candidate: Candidate, workload: Workload, scenario: Scenario) -> None:
    trained = candidate.trained
    if trained is None:
        return
    info = trained.info
    if isinstance(trained, Trained):
        note(
            f"On {workload.name}, {candidate.label} is a policy trained on {info['workload']} with {info['dcs']} DCs."
        )
    same_jobs = set(info["data"].values()) & set(workload.data.values())
    if scenario.fill and same_jobs:
        note(f"{candidate.label} was trained on other shuffles of these same jobs.")
    elif counts_training_jobs(scenario) and (
        same_jobs or info["workload"] == workload.name == "google-synthetic"
    ):
        note(
            f"{candidate.label} is being evaluated on its own training jobs, which flatters it. Use --split test."
        )
