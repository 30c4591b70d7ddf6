"""Reading and writing a KubeSchedulerConfiguration."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import yaml
from pydantic import ValidationError

from drlalloc.messages import InputError, note
from drlalloc.placement.kubernetes.field_types import GROUP, Mapped
from drlalloc.placement.kubernetes.plugins import (
    ADD_ON_PLUGINS,
    ARGUMENTS,
    BALANCE,
    FIT,
    BalanceArguments,
    DeviceArguments,
    FitArguments,
    Typed,
)
from drlalloc.placement.kubernetes.schema import DEFAULT_PROFILE, Configuration, SchedulerProfile
from drlalloc.placement.kubernetes.yaml_documents import read_documents
from drlalloc.placement.policies.kubernetes_profile import PLACEHOLDER_DOMAIN, Profile, kubernetes_names
from drlalloc.tables.text import read_text

KIND = "KubeSchedulerConfiguration"

Parsed = TypeVar("Parsed", bound=Mapped)


def read_profiles(path: Path, version: str | None = None) -> dict[str, Profile]:
    """By scheduler name, the default scheduler's first. Notes name what is not modelled.

    Without a `version`, a file is accepted if either kube-scheduler 1.34 or 1.36 would start with it.
    """
    document = _configuration_in(path)
    api_version = document.get("apiVersion")
    if api_version in (f"{GROUP}/v1beta2", f"{GROUP}/v1beta3"):
        note(f"{path} is read as {GROUP}/v1. kube-scheduler 1.34 no longer loads {api_version}.")
    elif api_version != f"{GROUP}/v1":
        raise InputError(f"{path} needs the line `apiVersion: {GROUP}/v1`.")
    configuration = _parse(Configuration, document, path, "")
    ignored = list(_settings_not_modelled(configuration))
    profiles = {}
    given = configuration.profiles or [SchedulerProfile()]
    for each in sorted(given, key=lambda each: each.scheduler_name != DEFAULT_PROFILE):
        arguments = _arguments(each, path, api_version)
        fit, balance = arguments[FIT], arguments[BALANCE]
        assert isinstance(fit, FitArguments) and isinstance(balance, BalanceArguments)
        _check_version(each, arguments, path, version)
        profiles[each.scheduler_name] = _profile(each, fit, balance)
        ignored += _plugins_not_modelled(each, fit)
    if ignored:
        note(f"{path}: not modelled: {'; '.join(dict.fromkeys(ignored))}.")
    return profiles


def scheduler_file(
    profile: Profile, resources: Sequence[str], command: str, versions: Sequence[str] = ()
) -> str:
    """The text of scheduler.yaml, with comments. `versions` are those that `command` tuned it for."""
    comments = [f"Written by `{command}`, for `kube-scheduler --config`."]
    if versions:
        comments.append(f"Tuned for Kubernetes {' and '.join(versions)}.")
    comments.append("Outside a pod with a service account, add clientConnection.kubeconfig.")
    for name, column in zip(kubernetes_names(resources), resources, strict=True):
        if name in profile.scored and name != column:
            advice = " Put its real name here." if name.startswith(PLACEHOLDER_DOMAIN) else ""
            comments.append(f"{name} stands for the resource {column!a}.{advice}")
    return "".join(f"# {line}\n" for line in comments) + configuration_text(profile)


def configuration_text(profile: Profile) -> str:
    strategy: dict[str, object] = {
        "type": profile.strategy,
        "resources": [{"name": name, "weight": weight} for name, weight in profile.resources],
    }
    if profile.strategy == "RequestedToCapacityRatio":
        shape = [{"utilization": utilisation, "score": score} for utilisation, score in profile.shape]
        strategy["requestedToCapacityRatio"] = {"shape": shape}
    arguments = {
        FIT: {"scoringStrategy": strategy},
        BALANCE: {"resources": [{"name": name, "weight": 1} for name in profile.balanced]},
    }
    weights = {FIT: profile.fit_weight, BALANCE: profile.balance_weight}
    score = {
        "enabled": [{"name": name, "weight": weight} for name, weight in weights.items() if weight],
        "disabled": [{"name": name} for name, weight in weights.items() if not weight],
    }
    only = {
        "schedulerName": DEFAULT_PROFILE,
        "plugins": {"score": {key: plugins for key, plugins in score.items() if plugins}},
        "pluginConfig": [{"name": name, "args": args} for name, args in arguments.items() if weights[name]],
    }
    return document_text(profiles=[only])


def document_text(**fields: object) -> str:
    """A configuration with these fields, in which every node is considered, as in the simulation."""
    document = {"apiVersion": f"{GROUP}/v1", "kind": KIND, "percentageOfNodesToScore": 100, **fields}
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)


def _configuration_in(path: Path) -> dict[str, object]:
    """It may be one of several documents, or inside a ConfigMap."""
    documents = read_documents(read_text(path), str(path))
    maps = [each.get("data") for each in documents if each.get("kind") == "ConfigMap"]
    texts = [text for data in maps if isinstance(data, dict) for text in data.values()]
    inner = "\n---\n".join(text for text in texts if isinstance(text, str) and KIND in text)
    documents += read_documents(inner, f"The ConfigMap in {path}")
    found = [each for each in documents if each.get("kind") == KIND]
    if len(found) != 1:
        raise InputError(
            f"{path} must hold one document with `kind: {KIND}`, and has {len(found) or 'none'}."
        )
    return found[0]


def _parse(kind: type[Parsed], given: object, path: Path, within: str) -> Parsed:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"])
        place, reason = (within + steps).lstrip("."), fault["msg"].removeprefix("Value error, ").strip()
        if isinstance(fault["input"], str | int | float):
            reason += f", not {fault['input']!r:.60}"
        ending = "" if reason.endswith((".", "?")) else "."
        raise InputError(": ".join(filter(None, (str(path), place, reason))) + ending) from None


def _arguments(profile: SchedulerProfile, path: Path, api_version: object) -> dict[str, Typed]:
    """Those of each built-in plugin that takes any, with their defaults."""
    given = {each.name: each.args for each in profile.plugin_config}
    parsed = {name: _parse(kind, given.get(name), path, f"{name}.args") for name, kind in ARGUMENTS.items()}
    for name, arguments in parsed.items():
        if arguments.kind not in ("", f"{name}Args") or arguments.api_version not in ("", api_version):
            raise InputError(
                f"{path}: {name}.args must have `kind: {name}Args` and `apiVersion: {api_version}`, or neither line."
            )
    return parsed


def _check_version(
    profile: SchedulerProfile, arguments: dict[str, Typed], path: Path, version: str | None
) -> None:
    fit, devices = arguments[FIT], arguments["DynamicResources"]
    assert isinstance(fit, FitArguments) and isinstance(devices, DeviceArguments)
    newer = list(profile.plugins.unknown_to_1_34())
    if devices.binding_timeout is not None:
        newer.append("bindingTimeout")
    if newer and version == "1.34":
        raise InputError(
            f"{path}: kube-scheduler 1.34 refuses {newer[0]}. Take it out, or use --set kubernetes.version=1.36."
        )
    if newer and version is None:
        note(
            f"{path} has {newer[0]}, which kube-scheduler 1.34 refuses, but is scored here as 1.34 scores. "
            "For the scores of 1.36, add --set kubernetes.version=1.36."
        )
    strategy = fit.scoring_strategy
    if strategy.requested_to_capacity_ratio and strategy.type != "RequestedToCapacityRatio":
        unused = f"{path}: kube-scheduler 1.36 refuses requestedToCapacityRatio beside {strategy.type}. Take it out."
        if version == "1.36":
            raise InputError(unused)
        note(unused)


def _profile(given: SchedulerProfile, fit: FitArguments, balance: BalanceArguments) -> Profile:
    strategy, default, plugins = fit.scoring_strategy, Profile(), given.plugins
    ratio = strategy.requested_to_capacity_ratio if strategy.type == "RequestedToCapacityRatio" else None
    return Profile(
        fit_weight=plugins.weight(FIT, plugins.score),
        strategy=strategy.type,
        resources=tuple((each.name, each.weight or 1) for each in strategy.resources) or default.resources,
        shape=tuple((point.utilization, point.score) for point in ratio.shape) if ratio else (),
        balance_weight=plugins.weight(BALANCE, plugins.score),
        balanced=tuple(each.name for each in balance.resources) or default.balanced,
    )


def _settings_not_modelled(configuration: Configuration) -> Iterator[str]:
    if configuration.extenders:
        yield "extenders"
    if {"pod_initial_backoff_seconds", "pod_max_backoff_seconds"} & configuration.model_fields_set:
        yield "the back-off before a retry"
    sampled = {profile.percentage_of_nodes_to_score for profile in configuration.profiles}
    if {configuration.percentage_of_nodes_to_score, *sampled} - {None, 100}:
        yield "percentageOfNodesToScore (every node is scored)"


def _plugins_not_modelled(profile: SchedulerProfile, fit: FitArguments) -> Iterator[str]:
    plugins = profile.plugins
    enabled = [name for _, point in plugins for name in point.names]
    for name in (*enabled, *(plugin.name for plugin in profile.plugin_config)):
        if name in ADD_ON_PLUGINS:
            yield f"the plugin {name} (it needs the scheduler-plugins build)"
        elif name not in (FIT, BALANCE):
            yield f"the plugin {name}"
    for name in (plugin.name for _, point in plugins for plugin in point.disabled):
        if name not in (FIT, BALANCE, "*"):
            yield f"disabling {name}"
    if plugins.placement_generate.enabled or plugins.placement_score.enabled:
        yield "the placement of pod groups"
    if fit.ignored_resources or fit.ignored_resource_groups or not plugins.weight(FIT, plugins.filter):
        yield "ignoring resources when filtering (a job goes only where all of it fits)"
