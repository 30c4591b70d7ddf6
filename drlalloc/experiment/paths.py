"""Settings that name files: where an experiment file's are, and which a command therefore reads."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from drlalloc.experiment.policy_folder import files_of_policy
from drlalloc.experiment.resolver import anchor_policy, is_built_in
from drlalloc.experiment.settings import Settings, flatten, split_names
from drlalloc.experiment.study import Study
from drlalloc.experiment.user_code import is_code, split_code
from drlalloc.messages import note

_POLICY_KEYS = ("policies", "baseline")


def anchor_paths(table: dict[str, Any], study: Study[Any], folder: Path) -> None:
    """Make the paths of an experiment file relative to its folder, whether or not they are there."""
    for key, value in table.items():
        if isinstance(value, dict):
            anchor_paths(value, study, folder)
        elif key in study.settings.path_keys:
            value = split_names(value) if key == "policies" else value
            listed = isinstance(value, list)
            anchored = [_anchor(key, item, study, folder) for item in (value if listed else [value])]
            table[key] = anchored if listed else anchored[0]


def _anchor(key: str, text: object, study: Study[Any], folder: Path) -> object:
    if not isinstance(text, str) or not text or _is_built_in(key, text, study):
        return text
    if key in _POLICY_KEYS:
        return anchor_policy(text, folder, study.policies)
    path = folder / text
    if text == path.stem and not os.path.exists(path) and not os.path.exists(text):
        return text  # a misspelt name, which gets its suggestion as typed
    # Path drops a leading ./, which is all that tells a file from a built-in name.
    return os.path.join(os.curdir, path) if _is_built_in(key, str(path), study) else str(path)


def _is_built_in(key: str, text: str, study: Study[Any]) -> bool:
    if key in _POLICY_KEYS:
        return is_built_in(text, study.policies)
    field = study.settings.model_fields.get(key)
    return (key == "workload" and text in study.workloads) or (field is not None and text == field.default)


def _named(settings: Settings) -> Iterator[tuple[str, str]]:
    for name, value in flatten(type(settings), settings.model_dump()).items():
        key = name.rpartition(".")[2]
        if key in settings.path_keys:
            texts = value if isinstance(value, tuple | list) else [value]
            yield from ((key, text) for text in texts if isinstance(text, str))


def note_shadowed(settings: Settings, study: Study[Any], folder: Path) -> None:
    """Say so where a built-in name is also that of a file, beside the experiment or in the working folder."""
    for key, text in _named(settings):
        if not _is_built_in(key, text, study) or not settings.is_given(key):
            continue
        is_policy = key in _POLICY_KEYS
        places = [(place / text / "policy.json" if is_policy else place / text) for place in (folder, Path())]
        beside, here = map(os.path.exists, places)
        # The resolver tells of a policy folder in the working folder.
        if (beside and not here) if is_policy else (beside or here):
            kind, thing = ("policy", "folder") if is_policy else (key, "file")
            note(f"'{text}' is the built-in {kind}. For the {thing} of that name, write ./{text}.")


def files_named(settings: Settings, study: Study[Any]) -> Iterator[Path]:
    for key, text in _named(settings):
        if _is_built_in(key, text, study):
            continue
        if key in _POLICY_KEYS and is_code(text):
            code = split_code(text)
            yield Path(code.file_name)
            text = code.keywords.get("weights", "")
        if text:
            yield from files_of_policy(Path(text)) if os.path.isdir(text) else [Path(text)]
