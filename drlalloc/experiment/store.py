"""An output folder: who may use it, and the finished work that lets a command resume."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from drlalloc.experiment.policy_folder import read_versioned, save_policy
from drlalloc.experiment.study import Trained
from drlalloc.experiment.tasks import Tables
from drlalloc.files import PARTIAL_SUFFIX, write_atomic
from drlalloc.learn.checkpoint import Checkpoint
from drlalloc.messages import InputError

FORMAT = 1
MANIFEST = "manifest.json"
_LOCK = ".lock"
_PACKAGES = ("drlalloc", "numpy", "pandas", "scipy", "jax", "jaxlib", "flax", "evosax", "optax")


class Store:
    """Keeps nothing: the store of a command that has no output folder."""

    def checkpoint(self, fit: str) -> Checkpoint:
        return Checkpoint()

    def save_checkpoint(self, fit: str, checkpoint: Checkpoint) -> None:
        return

    def save_policy(self, fit: str, trained: Trained) -> None:
        return

    def cell(self, digest: str) -> Tables | None:
        return None

    def save_cell(self, digest: str, tables: Tables) -> None:
        return


class Folder(Store):
    def __init__(self, path: Path, manifest: Mapping[str, Any]) -> None:
        self.path = path
        self.manifest = manifest

    def _fit_folder(self, fit: str) -> Path:
        return self.path if self.manifest["kind"] == "policy" else self.path / "fits" / fit

    def checkpoint(self, fit: str) -> Checkpoint:
        path = self._fit_folder(fit) / "checkpoint.safetensors"
        try:
            return Checkpoint.from_bytes(path.read_bytes()) if path.exists() else Checkpoint()
        except ValueError as error:
            raise InputError(f"{path} cannot be used: {error}. Delete it to train from the start.") from None

    def save_checkpoint(self, fit: str, checkpoint: Checkpoint) -> None:
        write_atomic(self._fit_folder(fit) / "checkpoint.safetensors", checkpoint.to_bytes())

    def save_policy(self, fit: str, trained: Trained) -> None:
        save_policy(self._fit_folder(fit), trained, self.manifest["study"], self.manifest["command"])

    def cell(self, digest: str) -> Tables | None:
        try:
            stored = json.loads((self.path / "cells" / f"{digest}.json").read_bytes())
            return {name: pd.DataFrame(columns) for name, columns in stored.items()}
        except (FileNotFoundError, ValueError, AttributeError):
            return None  # a damaged cell is simply run again

    def save_cell(self, digest: str, tables: Tables) -> None:
        columns = {name: table.to_dict("list") for name, table in tables.items()}
        write_atomic(self.path / "cells" / f"{digest}.json", json.dumps(columns))

    def write_manifest(self, **additions: Any) -> None:
        write_atomic(self.path / MANIFEST, json.dumps({**self.manifest, **additions}, indent=2) + "\n")


def new_manifest(**fields: Any) -> dict[str, Any]:
    return {"format": FORMAT, **fields, "versions": {name: metadata.version(name) for name in _PACKAGES}}


@contextmanager
def open_folder(path: Path, manifest: Mapping[str, Any]) -> Iterator[Folder]:
    """Take a new folder, or one that the same work was begun in. Any other is left as it is."""
    _refuse_other_work(path, manifest)
    created = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{path} is in use by another process. Wait for it, or choose another --out."
        ) from None
    with lock:
        _refuse_other_work(path, manifest)
        folder = Folder(path, manifest)
        if not (path / MANIFEST).exists():
            folder.write_manifest()
        try:
            yield folder
        except InputError:
            # Input that failed before any work was kept must not bar the corrected command.
            if {entry.name for entry in path.iterdir()} <= {MANIFEST, _LOCK}:
                (path / MANIFEST).unlink()
                if created:
                    (path / _LOCK).unlink(missing_ok=True)
                    path.rmdir()
            raise


def _refuse_other_work(path: Path, manifest: Mapping[str, Any]) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"--out {path} is a file. Name a folder.")
    if not (path / MANIFEST).exists():
        if any(entry.name != _LOCK and entry.suffix != PARTIAL_SUFFIX for entry in path.iterdir()):
            raise InputError(f"{path} already holds other files. Choose a new or empty folder for --out.")
        return
    stored = read_versioned(path / MANIFEST, FORMAT)
    if stored.get("identity") != manifest["identity"]:
        raise InputError(
            f"{path} was made with other settings ({_difference(stored, manifest)}). "
            "It is left as it is: choose another --out, or delete it."
        )


def _difference(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    for field in ("kind", "study"):
        if stored.get(field) != wanted[field]:
            return f"its {field} is {stored.get(field)}, not {wanted[field]}"
    for part, settings in wanted["settings"].items():
        before = stored.get("settings", {}).get(part, {})
        for key, value in settings.items():
            if before.get(key, value) != value and key != "iterations":
                return f"{key} was {json.dumps(before[key])} and is now {json.dumps(value)}"
    return "the data, a policy's source or weights, or the amount of training differs"
