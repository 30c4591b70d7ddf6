"""Laying settings over each other, and `--set key=value` as one such layer."""

import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, get_args

from pydantic import ValidationError

from drlalloc.experiment.settings import Section, Settings
from drlalloc.messages import InputError

Values = dict[str, Any]

_STEP = re.compile(r'"([^"]*)"|([^.]+)')


class Entries(dict[str, object]):
    """Single entries of a table, as in `--set capacity.cpu=128`. The table keeps its other ones."""


def merge(base: Mapping[str, Any], top: Mapping[str, Any]) -> Values:
    merged = dict(base)
    for key, value in top.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            value = type(merged[key])(merge(merged[key], value))
        merged[key] = value
    return merged


def overlay(model: type[Settings], layers: Iterable[Mapping[str, Any]]) -> Values:
    """Later layers win, also over a rival of one of their settings."""
    values: Values = {}
    for layer in map(dict, layers):
        for group in model.rivals:
            if layer.keys() & set(group):
                values = {key: value for key, value in values.items() if key in layer or key not in group}
        for key, entries in layer.items():
            if isinstance(entries, Entries) and key in model.default_tables:
                values[key] = _as_table(model, key, values.get(key, model.default_tables[key]))
                layer[key] = _as_table(model, key, dict(entries))
        values = merge(values, layer)
    return values


def _as_table(model: type[Settings], key: str, value: object) -> object:
    """With its names as the setting spells them. A fault is left for the whole settings' check to name."""
    with suppress(ValidationError):
        return model.validate_one(key, value)
    return value


def parse_assignments(model: type[Settings], assignments: Iterable[str], parts: Collection[str]) -> Values:
    """`--set nes.sigma=0.1` as nested settings."""
    overrides: Values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        steps = [quoted or bare for quoted, bare in _STEP.findall(key.strip())]
        if not equals or not steps:
            raise InputError(f"--set {assignment}: write it as key=value.")
        if steps[0] == "parts" and len(steps) > 2:
            spelt_so = steps[1].replace("-", "_")
            part = spelt_so if steps[1] not in parts and spelt_so in parts else steps[1]
            value = {"parts": {part: _assigned(model, steps[2:], text)}}
        else:
            value = _assigned(model, steps, text)
        overrides = merge(overrides, value)
    return overrides


def _assigned(model: type[Section], steps: list[str], text: str) -> Values:
    name, rest = steps[0].replace("-", "_"), steps[1:]
    if rest and name in model.sections():
        return {name: _assigned(model.sections()[name], rest, text)}
    value = _value(text)
    if rest:
        return {name: Entries({".".join(rest).replace("-", "_"): value})}
    field = model.model_fields.get(name)
    # A task called 1.10 or true keeps its spelling.
    if field and _is_text(field.annotation) and not isinstance(value, str | list | dict):
        value = text.strip()
    return {name: value}


def _is_text(kind: object) -> bool:
    inner = [each for each in get_args(kind) if each not in (type(None), ...)]
    if hasattr(kind, "__metadata__"):
        inner = inner[:1]
    return kind is str or (bool(inner) and all(map(_is_text, inner)))


def _value(text: str) -> object:
    """What is not TOML is text, and so is a range such as 10:20:05, which is also a TOML time of day."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    return value if isinstance(value, bool | int | float | str | list | dict) else text
