"""Experiment files: TOML in, validated settings for each part out.

Later layers win: the top level, the table named after the command, [quick], the part's own table
under [parts], and last the user's flags.
"""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from drlalloc.experiment.bundled import built_in_experiments
from drlalloc.experiment.settings import Settings, flatten
from drlalloc.experiment.study import Study, find_study
from drlalloc.messages import InputError, suggestion
from drlalloc.traces.text import read_text

FORMAT = 1
DEFAULT = "placement"
# Text pasted from a web page has no-break spaces. Those inside values are left alone.
_NO_BREAK_AROUND_KEY = re.compile(r"^[\w.\u00a0 -]+=[\u00a0 ]*", re.MULTILINE)
_LAYERS = ("train", "evaluate", "sweep", "reproduce", "quick")


@dataclass(frozen=True)
class Experiment:
    name: str
    study: Study[Any]
    parts: Mapping[str, Settings]  # an experiment without parts has one, named ""
    # The dotted names of what the user set in each part, in a flag or a file of their own.
    given: Mapping[str, frozenset[str]] = field(default_factory=dict)
    whole_built_in: bool = False  # a built-in experiment, with all its parts


def load_experiment(
    name: str | None, layers: Sequence[str], overrides: Mapping[str, Any], only: Sequence[str] = ()
) -> Experiment:
    path = _locate(name or DEFAULT)
    document = _parse(path)
    if not document:
        raise InputError(f"{path} has no settings. Add some, or leave the file out to get the defaults.")
    version = document.pop("format", FORMAT)
    if str(version) != str(FORMAT):
        raise InputError(
            f"{path}: format {version!r} is unknown; this release reads {FORMAT}. Upgrade drlalloc."
        )
    study = find_study(str(document.pop("study", DEFAULT)))
    document.pop("description", None)
    built_in = path in built_in_experiments().values()
    source = path.stem if built_in else str(path)
    _anchor_paths(document, study.settings.path_keys, path.parent)

    tables = {layer: _table(document.pop(layer, {}), layer, source) for layer in _LAYERS}
    for layer, table in tables.items():
        # A misspelt key is an error even in a table that this command does not use.
        _check_keys(study.settings, [key for key in table if key != "parts"], f"{source}, [{layer}]")
    for layer in layers:
        document = merge(document, tables[layer])
    flags = dict(overrides)
    parts = _table(document.pop("parts", {}), "parts", source)
    part_flags = _table(flags.pop("parts", {}), "parts", "--set")
    for part in (*only, *part_flags):
        if part not in parts:
            advice = suggestion(part, parts) if parts else "It has no parts for this command."
            raise InputError(f"The experiment {source} has no part '{part}'. {advice}")

    settings, given = {}, {}
    for part in only or parts or [""]:
        values = merge(document, _table(parts.get(part, {}), part, source))
        own_flags = merge(flags, _table(part_flags.get(part, {}), part, "--set"))
        settings[part] = _validate(study.settings, merge(values, own_flags), own_flags, source)
        given[part] = frozenset(flatten(study.settings, own_flags if built_in else merge(values, own_flags)))
    return Experiment(path.stem, study, settings, given, built_in and not only and not part_flags)


def describe(path: Path) -> str:
    return str(_parse(path).get("description", ""))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`--set nes.sigma=0.1` as nested settings. A value that is not TOML is text."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write it as key=value.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        if not isinstance(value, bool | int | float | str | list | dict):
            value = text  # a range such as 10:20:05 is also a TOML time of day
        for step in reversed(key.strip().replace("-", "_").split(".")):
            value = {step: value}
        overrides = merge(overrides, value)
    return overrides


def merge(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def _locate(name: str) -> Path:
    built_in = built_in_experiments()
    if name in built_in:
        return built_in[name]
    if Path(name).is_file():
        return Path(name)
    raise InputError(f"'{name}' is neither a file nor a built-in experiment. {suggestion(name, built_in)}")


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(
            _NO_BREAK_AROUND_KEY.sub(lambda key: key[0].replace("\u00a0", " "), read_text(path))
        )
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and write paths with forward slashes."
        ) from None


def _table(value: Any, name: str, source: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{source}: '{name}' must be a table of settings.")
    return value


def _anchor_paths(table: dict[str, Any], keys: Sequence[str], folder: Path) -> None:
    def anchor(value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(item) for item in value]
        if not isinstance(value, str) or not value:
            return value
        target = value.partition(".py:")[0] + ".py" if ".py:" in value else value
        return str(folder / value) if (folder / target).exists() else value

    for key, value in table.items():
        if isinstance(value, dict):
            _anchor_paths(value, keys, folder)
        elif key in keys:
            table[key] = anchor(value)


def _check_keys(model: type[BaseModel], keys: Iterable[str], where: str) -> None:
    for key in keys:
        if key not in model.model_fields:
            raise InputError(f"{where}: unknown setting '{key}'. {suggestion(key, model.model_fields)}")


def _validate(model: type[Settings], values: dict[str, Any], flags: dict[str, Any], source: str) -> Settings:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    path = [str(step) for step in fault["loc"] if not isinstance(step, int)]
    reason = fault["msg"].removeprefix("Value error, ")
    if not path:
        raise InputError(reason)
    where = f"Options for {source}" if path[0] in flags else source
    if fault["type"] == "extra_forbidden":
        section: Any = model
        for step in path[:-1]:
            section = getattr(section, "model_fields", {}).get(step, section).annotation
        known = getattr(section, "model_fields", ())
        raise InputError(f"{where}: unknown setting '{'.'.join(path)}'. {suggestion(path[-1], known)}")
    raise InputError(f"{where}: {'.'.join(path)} = {fault['input']!r}: {reason[0].lower()}{reason[1:]}.")
