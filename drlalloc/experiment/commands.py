"""Training and evaluation of a whole experiment, for the command line and the Python API alike."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from drlalloc.experiment.definition import Experiment
from drlalloc.experiment.executors import Compute, open_workers
from drlalloc.experiment.identity import Digests
from drlalloc.experiment.result_folder import save_results
from drlalloc.experiment.runner import run_cells, run_fits
from drlalloc.experiment.store import Folder, Store, new_manifest, open_folder
from drlalloc.experiment.study import Cell, Context, Fit, Keys, Trained
from drlalloc.messages import InputError, collect_notes, note
from drlalloc.report.results import Results
from drlalloc.report.statistics import summarise


def train(experiment: Experiment, context: Context, out: Path, compute: Compute, command: str) -> Trained:
    if len(experiment.parts) > 1:
        raise InputError(f"Choose what to train with --part: {', '.join(experiment.parts)}.")
    (settings,) = experiment.parts.values()
    fit = experiment.study.training(settings, context)
    digests = Digests()
    manifest = _manifest(experiment, context, command, kind="policy", identity=digests.of_training(fit))
    with open_folder(out, manifest) as folder, open_workers(compute, tasks=1) as workers:
        trained = run_fits({fit.name: fit}, workers, folder, digests)[fit.name]
        folder.write_manifest()
    return trained


def run(
    experiment: Experiment, context: Context, out: Path | None, compute: Compute, command: str
) -> Results:
    """Plan, train and evaluate. With `out`, the work is stored and can resume."""
    digests = Digests()
    with collect_notes(note) as notes:
        cells, data = _plan(experiment, context)
        fits = _distinct_fits(cells, digests)
        names = {_fit_digest(fit, digests): name for name, fit in fits.items()}
        baselines = {part: settings.baseline for part, settings in experiment.parts.items()}
        identity = digests.of((cells, baselines))
        manifest = _manifest(experiment, context, command, kind="results", identity=identity, data=data)
        with (
            open_folder(out, manifest) if out else nullcontext(Store()) as store,
            open_workers(compute, len(cells)) as workers,
        ):
            trained = run_fits(fits, workers, store, digests)
            outputs = run_cells(
                cells, lambda fit: trained[names[_fit_digest(fit, digests)]], workers, store, digests
            )
            tables = _join(
                [(cell.keys, output) for cell, output in zip(cells, outputs, strict=True)]
                + [(fit.keys, {"curves": trained[name].curve}) for name, fit in fits.items()]
            )
            for text in tables.pop("notes", {"text": ()})["text"]:
                note(text)
            runs = _key_columns_first(tables.pop("runs"))
            results = Results(manifest | {"notes": notes}, runs, _summary(runs, baselines), tables)
            if isinstance(store, Folder):
                save_results(store, results)
    return results


def _plan(experiment: Experiment, context: Context) -> tuple[list[Cell], dict[str, str]]:
    cells: list[Cell] = []
    data: dict[str, str] = {}
    for part, settings in experiment.parts.items():
        plan = experiment.study.plan(settings, context)
        cells += [replace(cell, keys={**cell.keys, "part": part}) if part else cell for cell in plan.cells]
        data |= plan.data
    if not cells:
        raise InputError("None of the chosen policies can run here. Choose others with --policy.")
    return cells, data


def _fit_digest(fit: Fit, digests: Digests) -> tuple[str, int]:
    return digests.of_training(fit), fit.iterations


def _distinct_fits(cells: Sequence[Cell], digests: Digests) -> dict[str, Fit]:
    """Each fit once, however many cells need it, under a folder name of its own."""
    wanted = [fit for cell in cells for fit in cell.fits.values() if isinstance(fit, Fit)]
    named: dict[str, Fit] = {}
    for fit in {_fit_digest(fit, digests): fit for fit in wanted}.values():
        named[f"{fit.name}-{len(named)}" if fit.name in named else fit.name] = fit
    return named


def _manifest(experiment: Experiment, context: Context, command: str, **fields: Any) -> dict[str, Any]:
    settings = {part: values.model_dump(mode="json") for part, values in experiment.parts.items()}
    return new_manifest(
        study=experiment.study.name,
        experiment=experiment.name,
        command=command,
        quick=context.quick,
        settings=settings,
        **fields,
    )


def _join(labelled: Sequence[tuple[Keys, Mapping[str, pd.DataFrame]]]) -> dict[str, pd.DataFrame]:
    pieces = defaultdict(list)
    for keys, tables in labelled:
        for name, table in tables.items():
            pieces[name].append(pd.DataFrame({**keys, **table}, index=table.index))
    joined = {name: pd.concat(frames, ignore_index=True).infer_objects() for name, frames in pieces.items()}
    for table in joined.values():
        # A key that is None in some cells and a number in others is a number.
        for column in table.columns[table.dtypes == "object"]:
            if not any(isinstance(value, str) for value in table[column].unique()):
                table[column] = table[column].astype(float)
    return joined


def _key_columns_first(runs: pd.DataFrame) -> pd.DataFrame:
    first, last = ["policy", "train_seed"], ["run", "metric", "value"]
    ordered = runs.reindex(columns=[*first, *(name for name in runs if name not in first + last), *last])
    return ordered.astype({"value": float})


def _summary(runs: pd.DataFrame, baselines: Mapping[str, str | None]) -> pd.DataFrame:
    if "part" not in runs:
        return summarise(runs, baselines[""])
    parts = [summarise(rows, baselines[part]) for part, rows in runs.groupby("part", sort=False)]
    return pd.concat(parts, ignore_index=True)
