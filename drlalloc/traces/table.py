"""The one reader for users' tables: it finds the delimiter and header, and converts columns on request."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from drlalloc.messages import InputError, note, suggestion
from drlalloc.traces import numerals
from drlalloc.traces.text import read_text

MAX_ROWS = 20_000_000
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_CHARACTERS = 65_536
_HEADER_SEARCH_ROWS = 100
_BATCH_ROWS = 20_000
_TOTALS = ("total", "totals", "grand total", "sum")
_TEXT = np.dtypes.StringDType()


def column_name(text: str) -> str:
    """Case, spacing and hyphens do not matter in a header."""
    return re.sub(r"[\s_-]+", "_", text.strip().strip("\"'#").strip().casefold())


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, np.ndarray]  # the cells as text, by `column_name`
    lines: np.ndarray  # the line of the file that each row is on
    delimiter: str
    repeated: frozenset[str]  # names that head more than one column

    def __len__(self) -> int:
        return len(self.lines)

    def fault(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}, column '{column}': {problem}")

    def refuse(self, bad: np.ndarray, column: str, problem: str) -> None:
        """Raise for the first row marked bad, quoting its cell."""
        if bad.any():
            row = int(bad.argmax())
            raise self.fault(row, column, f"'{self.columns[column][row][:60]}' {problem}")

    def text(self, column: str) -> np.ndarray:
        if column not in self.columns:
            raise InputError(f"{self.path} has no column '{column}'. {suggestion(column, self.columns)}")
        if column in self.repeated:
            raise InputError(f"{self.path} has more than one column '{column}'. Rename or remove one.")
        return self.columns[column]

    def sample(self, column: str) -> list[str]:
        return [cell for cell in self.columns[column][:1000].tolist() if cell]

    def is_plain(self, column: str) -> bool:
        return re.search(r"[^0-9.]", "".join(self.text(column).tolist())) is None

    def with_cells(self, column: str, cells: np.ndarray) -> "Table":
        return replace(self, columns={**self.columns, column: cells})

    def has_numbers(self, column: str) -> bool:
        """Whether most filled cells look like numbers, so that any other cell is a fault in the file."""
        cells = [cell for cell in self.columns[column][:1000].tolist() if cell]
        return bool(cells) and 2 * sum(map(numerals.looks_numeric, cells)) >= len(cells)

    def decimal_text(self, column: str) -> np.ndarray:
        """The cells with a decimal point and no grouping, whichever way they were written."""
        cells = self.text(column)
        if self.delimiter == "," and not any(
            (np.strings.find(cells, sign) >= 0).any() for sign in numerals.SIGNS
        ):
            return cells
        spelled = {}
        for cell in set(cells.tolist()):
            try:
                spelled[cell] = numerals.plain(cell, self._decimal_mark)
            except ValueError as error:
                self.refuse(cells == cell, column, str(error))
        return np.array([spelled[cell] for cell in cells.tolist()], _TEXT)

    def numbers(self, column: str, *, negative: bool = False, empty: bool = False) -> np.ndarray:
        """Finite float64 values. With `empty`, an empty cell is NaN and no fault."""
        cells = self.decimal_text(column)
        blank = cells == ""
        if blank.any() and not empty:
            raise self.fault(int(blank.argmax()), column, "the value is empty. Fill it in or remove the row.")
        try:
            values = np.where(blank, "nan", cells).astype(np.float64)
        except ValueError:
            values = np.array([numerals.float_or_nan(cell) for cell in cells.tolist()])
        bad = (~np.isfinite(values) & ~blank) | (np.strings.find(cells, "_") >= 0)
        self.refuse(bad, column, "is not a finite number. Write a plain number, without a unit.")
        if not negative:
            self.refuse(values < 0, column, "is negative. Correct it or remove the row.")
        return values

    def note_unused(self, used: Iterable[str]) -> None:
        taken = set(used)
        unused = [name for name in self.columns if name not in taken]
        if unused:
            note(f"{self.path.name}: ignoring the column{'s' * (len(unused) > 1)} {', '.join(unused)}.")

    @cached_property
    def _decimal_mark(self) -> str | None:
        numeric = (cells for name, cells in self.columns.items() if self.has_numbers(name))
        return numerals.decimal_mark((cell for cells in numeric for cell in cells.tolist()), self.delimiter)


def read_table(path: Path, required: Sequence[str] = ()) -> Table:
    """Read a table whose header has the `required` columns, given as by `column_name`."""
    text = read_text(path)
    if text.count("\n") > MAX_ROWS + _HEADER_SEARCH_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, the limit. Split it.")
    delimiter, header_line, header = _find_header(path, text, required)
    names = [column_name(cell) for cell in header]
    rows = (row for row in _rows(path, text, delimiter) if row[0] > header_line)
    pieces: list[np.ndarray] = []
    lines: list[np.ndarray] = []
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        cells = [row if len(row) == len(names) else _fit(path, line, row, len(names)) for line, row in batch]
        pieces.append(np.strings.strip(np.array(cells, _TEXT)))
        lines.append(np.array([line for line, _ in batch]))
    if not pieces:
        raise InputError(f"{path} has a header but no rows. Add at least one.")
    columns = {
        name: np.concatenate([piece[:, at] for piece in pieces]) for at, name in enumerate(names) if name
    }
    repeated = frozenset(name for name in names if names.count(name) > 1)
    table = Table(path, columns, np.concatenate(lines), delimiter, repeated)
    for name in required:
        table.text(name)
    _refuse_totals(table)
    return table


def _refuse_totals(table: Table) -> None:
    """A row may well be called "sum", so one of its numbers has to agree too."""
    if not any(cells[-1].casefold().rstrip(":") in _TOTALS for cells in table.columns.values()):
        return
    for name in table.columns:
        with suppress(InputError):
            values = table.numbers(name, negative=True, empty=True)
            if values[-1] and np.isclose(values[-1], np.nansum(values[:-1]), rtol=1e-3, atol=0):
                break
    else:
        return
    raise table.fault(-1, name, "this is the total of the rows above. Remove the row.")


def _rows(path: Path, text: str, delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without blank rows."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            # An unclosed quote swallows every later row without a word from the csv module.
            swallowed = reader.line_num > line and any(part.count(delimiter) >= len(row) - 1 > 0
                                                       for cell in row for part in cell.split("\n")[1:])  # fmt: skip
            if strict and swallowed:
                raise csv.Error("a quote is not closed")
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}, line {line}: {error}. Check the quotes on that line.") from None


def _fit(path: Path, line: int, row: list[str], width: int) -> list[str]:
    if "".join(row[width:]).strip():
        raise InputError(
            f"{path}, line {line}: {len(row)} values under a header of {width}. "
            "Quote text that holds the delimiter, and use semicolons between numbers with decimal commas."
        )
    return (row + [""] * width)[:width]


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """The row that names most required columns, else the widest row of words that stands above numbers."""
    best: tuple[str, int, list[str]] | None = None
    best_rank = (0, False, 0)
    for delimiter in _DELIMITERS:
        start = _rows(path, text[:_HEADER_SEARCH_CHARACTERS], delimiter, strict=False)
        rows = list(itertools.islice(start, _HEADER_SEARCH_ROWS))
        for (line, row), (_, below) in itertools.zip_longest(rows, rows[1:], fillvalue=(0, [""])):
            names = {column_name(cell) for cell in row} - {""}
            found = len(names.intersection(required))
            if found or not any(map(numerals.looks_numeric, row)):
                rank = (found, any(map(numerals.looks_numeric, below)), len(names))
                if rank > best_rank:
                    best, best_rank = (delimiter, line, row), rank
    if best is None:
        wanted = f" with {', '.join(required)}" if required else ""
        raise InputError(f"{path} is empty or has no header. Start it with a row of column names{wanted}.")
    return best
