"""The finished tables of a sweep on disk: all that `plot` needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from drlalloc.experiment.policy_folder import read_versioned
from drlalloc.experiment.store import FORMAT, MANIFEST, Folder
from drlalloc.files import csv_text, refuse_overwriting, unescape_cell, write_atomic
from drlalloc.messages import InputError
from drlalloc.report.results import Results


def save_results(folder: Folder, results: Results, inputs: Sequence[Path]) -> None:
    tables = {"runs": results.runs, "summary": results.summary, **results.tables}
    for name in tables:
        refuse_overwriting(folder.path / f"{name}.csv", inputs, "The table")
    for name, table in tables.items():
        write_atomic(folder.path / f"{name}.csv", csv_text(table))
    # Recording which columns are text keeps a policy named "NA" or "007" as it was.
    layout = {
        name: {"rows": len(table), "text": list(table.select_dtypes(exclude=["number", "bool"]))}
        for name, table in tables.items()
    }
    folder.write_manifest(**results.manifest, tables=layout)


def load_results(path: Path) -> Results:
    if not (path / MANIFEST).is_file():
        raise InputError(
            f"{path} is not a result folder (no {MANIFEST}). Make one with `drlalloc sweep --out`."
        )
    manifest = read_versioned(path / MANIFEST, FORMAT)
    if manifest.get("kind") == "policy":
        raise InputError(f"{path} holds a policy, not results. Use it with `drlalloc sweep --policy {path}`.")
    if "tables" not in manifest:
        raise InputError(
            f"{path} is not finished. Run its command again to resume: {manifest.get('command')}"
        )
    try:
        tables = {name: _read(path / f"{name}.csv", layout) for name, layout in manifest["tables"].items()}
        return Results(manifest, tables.pop("runs"), tables.pop("summary"), tables)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). Run its command again to rebuild it.") from None


def _read(path: Path, layout: dict[str, Any]) -> pd.DataFrame:
    text = dict.fromkeys(layout["text"], str)
    table = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""])
    table = table.rename(columns=unescape_cell)
    if len(table) != layout["rows"]:
        raise ValueError(f"{path.name} has {len(table)} rows, not {layout['rows']}")
    for column in table.select_dtypes(exclude=["number", "bool"]):
        if column not in text and len(table):
            raise ValueError(f"{path.name} has text in the column {column}")
        table[column] = table[column].map(unescape_cell)
    return table
