"""Whether a folder that holds work may be used. It may if the command asks for all that work again."""

from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from drlalloc.experiment.cell_file import StoredCell
from drlalloc.experiment.definition import Experiment
from drlalloc.experiment.identity import Digests
from drlalloc.experiment.migration import OldFolder, old_training_digest
from drlalloc.experiment.store import Contents, Manifest, read_contents
from drlalloc.experiment.stored_settings import as_stored, difference
from drlalloc.experiment.study import Context, Fit, Keys
from drlalloc.experiment.work import Work, plan_work
from drlalloc.messages import InputError, collect_notes, note

_UNSEEN = "the data, or a policy's code or weights, differs"


class Visit:
    """A command that finds a manifest in its output folder. Nothing here writes."""

    def __init__(
        self, path: Path, stored: Manifest, experiment: Experiment, context: Context, digests: Digests
    ) -> None:
        self._path, self._stored = path, stored
        self._experiment, self._context, self._digests = experiment, context, digests
        kind = "policy" if context.command == "train" else "results"
        for field, wanted in (("kind", kind), ("study", experiment.study.name)):
            if stored.get(field) != wanted:
                self._refuse(f"its {field} is {stored.get(field)}, not {wanted}")

    def check_training(self, fit: Fit) -> None:
        if self._stored["format"] == 1:
            wanted = old_training_digest(fit, self._experiment.study.format1)
        else:
            wanted = self._digests.of_training(fit)
        if wanted is None or self._stored.get("identity") != wanted:
            self._refuse(self._difference() or "the data, the policy's code or the learner's version differs")

    def contents(self, work: Work) -> Contents:
        """What the folder holds, if `work` leaves none of it out."""
        stored = self._stored
        if stored["format"] == 1:
            contents = self._old_contents()
        else:
            contents = read_contents(self._path, stored)
            only_tables = "tables" in stored and not (self._path / "cells").is_dir()
            if only_tables and stored.get("identity") != work.identity:
                self._refuse(self._difference() or "it has no cells/ folder to add to")
        for part, settings in self._experiment.parts.items():
            baseline = stored["settings"].get(part, {}).get("baseline")
            if baseline not in (None, settings.baseline):
                self._refuse(f"its baseline is {baseline}")
        left_out = _left_out(list(contents.cells.values()), work)
        for runs in {cell.runs_setting for cell in left_out}:
            # A cell that is not extended by runs has their number among its inputs.
            if fewer := self._with_fewer_runs(runs):
                left_out = _left_out(left_out, fewer)
        if left_out:
            keys = left_out[0].keys
            asked_for = any(planned.cell.keys == keys for planned in work.cells)
            self._refuse(self._difference() or (_UNSEEN if asked_for else f"it also holds {_label(keys)}"))
        if {fit.inputs for fit in contents.fits.values()} - {fit.inputs for fit in work.fits}:
            self._refuse(self._difference() or _UNSEEN)
        self._note_outdated(contents, work)
        return contents

    def _old_contents(self) -> Contents:
        work = self._replan(as_stored(self._experiment, self._stored, self._path))
        folder = OldFolder(self._path, self._stored, work, self._experiment.study.format1, self._digests)
        hashes = self._stored.get("data", {})
        if (
            any(work.data.get(name, old) != old for name, old in hashes.items())
            or folder.used_other_weights()
        ):
            self._refuse(_UNSEEN)
        return folder.contents()

    def _with_fewer_runs(self, runs: int) -> Work | None:
        parts = self._experiment.parts
        fewer = {
            part: old.model_copy(update={"runs": runs}) for part, old in parts.items() if old.runs > runs
        }
        return self._replan(replace(self._experiment, parts=fewer)) if fewer else None

    def _replan(self, experiment: Experiment) -> Work:
        try:
            with collect_notes():
                return plan_work(experiment, self._context, self._digests)
        except InputError as error:
            self._refuse(self._difference() or str(error).removesuffix("."))

    def _note_outdated(self, contents: Contents, work: Work) -> None:
        current = {planned.identity.inputs: planned.identity for planned in work.cells}
        on_disk = {file.stem for file in self._path.glob("cells/*.json")}
        outdated = sum(
            not cell.blocks or current.get(cell.identity.inputs, cell.identity) != cell.identity
            for name, cell in contents.cells.items()
            if name in on_disk
        )
        if self._stored["format"] == 1:
            outdated += len(on_disk - contents.cells.keys())
        if outdated:
            note(
                f"{outdated} finished cells of {self._path} are run again: this release may compute them "
                "differently, ships other weights, or cannot tell what the user's code in them read."
            )

    def _difference(self) -> str | None:
        return difference(self._experiment, self._stored)

    def _refuse(self, reason: str) -> NoReturn:
        raise other_settings(self._path, reason) from None


def other_settings(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} was made with other settings ({reason}). It is left as it is: choose another --out, or delete it."
    )


def _left_out(cells: list[StoredCell], work: Work) -> list[StoredCell]:
    runs: dict[str, int] = {}
    tasks: dict[frozenset[object], set[str]] = {}
    for planned in work.cells:
        inputs = planned.identity.inputs
        runs[inputs] = max(runs.get(inputs, 0), planned.cell.runs or 0)
        tasks.setdefault(frozenset(planned.cell.keys.items()), set()).add(planned.cell.function.id)

    def is_kept(cell: StoredCell) -> bool:
        if cell.identity.inputs in runs:
            return cell.runs <= runs[cell.identity.inputs]
        # A side measurement, such as a timing at the first point, moves when points are added.
        return cell.task not in tasks.get(frozenset(cell.keys.items()), {cell.task})

    return [cell for cell in cells if not is_kept(cell)]


def _label(keys: Keys) -> str:
    return ", ".join(f"{name} {value}" for name, value in keys.items() if value is not None)
