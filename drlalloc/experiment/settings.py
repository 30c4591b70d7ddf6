"""The base class of every study's settings, lists such as `50,75` and `50:350:50`, and merging layers of settings."""

import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from drlalloc.messages import InputError, note

MAX_LIST_LENGTH = 10_000


class SettingsGroup(BaseModel):
    """A frozen, validated group of settings."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    # For each setting that a release added, the value that gives the behaviour from before it.
    # Older folders go on with that value. Changing a default needs no entry.
    before: ClassVar[Mapping[str, object]] = {}

    @classmethod
    def validate_one(cls, name: str, value: object) -> object:
        field = cls.model_fields[name]
        kind: Any = Annotated[field.annotation, *field.metadata, None]
        return TypeAdapter(kind, config=cls.model_config).validate_python(value)

    @classmethod
    def sections(cls) -> dict[str, type["SettingsGroup"]]:
        kinds = {name: field.annotation for name, field in cls.model_fields.items()}
        return {
            name: kind
            for name, kind in kinds.items()
            if isinstance(kind, type) and issubclass(kind, SettingsGroup)
        }


def flatten(model: type[SettingsGroup], values: Mapping[str, object]) -> dict[str, object]:
    """Those values that are settings of `model`, by dotted name."""
    flat: dict[str, object] = {}
    sections = model.sections()
    for name, value in values.items():
        if name in sections:
            inner = flatten(sections[name], value) if isinstance(value, Mapping) else {}
            flat |= {f"{name}.{key}": item for key, item in inner.items()}
        elif name in model.model_fields:
            flat[name] = value
    return flat


def _expand_range(text: str) -> list[str]:
    try:
        start, stop, step = map(Decimal, [*text.split(":"), "1"][: max(3, text.count(":") + 1)])
        count = int((stop - start) // step) + 1 if step > 0 and stop >= start else 0
    except (InvalidOperation, ValueError, OverflowError):
        count = 0
    if not 0 < count <= MAX_LIST_LENGTH:
        raise ValueError(f"write a rising range of at most {MAX_LIST_LENGTH:,} values, such as 50:350:50")
    return [str(start + step * index) for index in range(count)]


def expand_numbers(value: Any) -> Any:
    """A number, a list, or text with commas and inclusive ranges, as a list."""
    if not isinstance(value, str):
        return list(value) if hasattr(value, "__iter__") else [value]
    numbers: list[str] = []
    for item in value.split(","):
        numbers += _expand_range(item.strip()) if ":" in item else [item.strip()]
        if len(numbers) > MAX_LIST_LENGTH:
            raise ValueError(f"give at most {MAX_LIST_LENGTH:,} values")
    return numbers


def split_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Positives = Annotated[tuple[Positive, ...], BeforeValidator(expand_numbers), Field(min_length=1)]
Counts = Annotated[tuple[Count, ...], BeforeValidator(expand_numbers), Field(min_length=1)]
Indices = Annotated[tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(expand_numbers)]
Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]


class Settings(SettingsGroup):
    """What every study understands. A study adds its own fields and may change these defaults."""

    # Settings that may name a file, which an experiment file then gives relative to itself.
    path_keys: ClassVar[tuple[str, ...]] = ("policies", "baseline")
    # Groups of settings that exclude each other. A later layer's replaces an earlier layer's.
    rivals: ClassVar[tuple[tuple[str, ...], ...]] = ()
    # What `--set capacity.cpu=128` changes one entry of, where no earlier layer gives that table.
    default_tables: ClassVar[Mapping[str, Mapping[str, float]]] = {}

    _given: frozenset[str] | None = PrivateAttr(default=None)

    seed: int = Field(default=0, ge=0, lt=2**31)
    runs: int = Field(default=20, ge=1, le=100_000)
    policies: Names = ()
    baseline: str | None = None
    # How many times to train each learned policy from scratch; 0 takes the shipped one.
    train_seeds: int = Field(default=0, ge=0, le=100)
    # Also return the table "placements" for the first run.
    placements: bool = False

    @model_validator(mode="after")
    def _no_rivals(self) -> Self:
        for group in self.rivals:
            chosen = [f"--{name.replace('_', '-')}" for name in group if getattr(self, name) is not None]
            if len(chosen) > 1:
                raise ValueError(f"Give only one of {' and '.join(chosen)}.")
        return self

    @property
    def given(self) -> frozenset[str]:
        """The dotted names of what the user set, which leaves out what a built-in experiment sets."""
        if self._given is None:
            return frozenset(flatten(type(self), self.model_dump(exclude_unset=True)))
        return self._given

    def given_by_user(self, names: Iterable[str]) -> Self:
        marked = self.model_copy()
        marked._given = frozenset(names)
        return marked

    def is_given(self, name: str) -> bool:
        """Whether the user set this setting, or one in this section."""
        return any(each == name or each.startswith(f"{name}.") for each in self.given)

    def note_unused(self, *names: str, when: str) -> None:
        """Tell the user which of these they set without effect. `when` ends the sentence, as in "in training"."""
        for name in filter(self.is_given, names):
            note(f"The setting {name} has no effect {when}.")

    def axes(self) -> dict[str, int]:
        """The length of each list of numbers. A sweep runs every combination of them."""
        lists = {name: value for name, value in self if isinstance(value, tuple) and len(value) > 1}
        lists.pop("train_load", None)  # a range to draw from
        return {name: len(set(value)) for name, value in lists.items() if isinstance(value[0], int | float)}

    def chosen_policies(self, default: tuple[str, ...]) -> tuple[str, ...]:
        """The policies to run, the baseline among them, each once."""
        baseline = (self.baseline,) if self.baseline else ()
        return tuple(dict.fromkeys((self.policies or default) + baseline))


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
    """Later layers win, also over a setting that excludes one of theirs."""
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
            raise InputError(f"--set {assignment}: write it as key=value, such as --set runs=5.")
        if steps[0] == "parts" and len(steps) > 2:
            spelt_so = steps[1].replace("-", "_")
            part = spelt_so if steps[1] not in parts and spelt_so in parts else steps[1]
            value = {"parts": {part: _assigned(model, steps[2:], text)}}
        else:
            value = _assigned(model, steps, text)
        overrides = merge(overrides, value)
    return overrides


def _assigned(model: type[SettingsGroup], steps: list[str], text: str) -> Values:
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
    except (tomllib.TOMLDecodeError, RecursionError):
        return text
    return value if isinstance(value, bool | int | float | str | list | dict) else text
