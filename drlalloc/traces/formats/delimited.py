"""Text with a delimiter between its cells."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from drlalloc.messages import InputError
from drlalloc.traces.formats.grid import Grid, Row, column_name, grid_of
from drlalloc.traces.formats.header import Header, is_value
from drlalloc.traces.formats.regular import split_regular
from drlalloc.traces.text import lines_from

_END = "\0"  # follows the last line; an unclosed quote swallows it


def split_delimited(path: Path, text: str, header: Header) -> Grid:
    first_line = header.line + (
        1 + sum(cell.count("\n") for cell in header.cells) if header.is_in_file else 0
    )
    body = lines_from(text, first_line)
    return split_regular(body, first_line, header.cells, header.delimiter) or grid_of(
        header.cells, _fitted(path, _rows(path, body, first_line, header.delimiter), header), header.delimiter
    )


def split_unquoted(path: Path, text: str, header: Header, free_text: Collection[str]) -> Grid:
    """For writers that never quote. Spare delimiters belong to the column of free text, if there is just one."""
    delimiter, width = header.delimiter, len(header.cells)
    free = [at for at, cell in enumerate(header.cells) if column_name(cell) in free_text]

    def rows() -> Iterator[Row]:
        for number, line in enumerate(_lines(lines_from(text, header.line + 1)), header.line + 1):
            cells = line.rstrip("\n").split(delimiter)
            if not "".join(cells).strip() or cells == header.cells:
                continue
            if len(cells) > width and len(free) == 1:
                joined = slice(free[0], free[0] + len(cells) - width + 1)
                cells[joined] = [delimiter.join(cells[joined])]
            if len(cells) != width:
                raise InputError(
                    f"{path}, line {number}: {len(cells)} values under a header of {width}. "
                    "Correct the line, or export again without columns of free text."
                )
            yield Row(number, cells)

    return grid_of(header.cells, rows(), delimiter)


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\n]+\n?|\n", text))


def _rows(path: Path, body: str, first_line: int, delimiter: str) -> Iterator[Row]:
    """Without blank rows."""
    reader = csv.reader(itertools.chain(_lines(body), [_END]), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            following = first_line + reader.line_num
            if following > line + 1 and (cells[-1].endswith(_END) or _swallows_a_row(cells, delimiter)):
                raise csv.Error("a quote is not closed")
            if "".join(cells).strip() not in ("", _END):
                yield Row(line, cells)
            line = following
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check the quotes on that line.") from None


def _swallows_a_row(cells: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines is really rows between two stray quotes: they have values in the same columns."""
    first, *later = (line.split(delimiter) for line in delimiter.join(cells).split("\n"))
    columns = [at for at, cell in enumerate(first) if is_value(cell)]
    return any(
        len(line) >= len(cells) > 1
        and (not columns or any(at < len(line) and is_value(line[at]) for at in columns))
        for line in later
    )


def _fitted(path: Path, rows: Iterable[Row], header: Header) -> Iterator[Row]:
    """Rows may lack their last cells, or have spare empty ones unless that could be a shift to the right."""
    width = len(header.cells)
    may_end_empty = False
    suspect: Row | None = None
    for row in rows:
        cells = row.cells
        if len(cells) == width:
            may_end_empty = may_end_empty or not cells[-1].strip()
        elif "".join(cells[width:]).strip():
            raise _too_wide(path, row, width)
        elif len(cells) > width and suspect is None and cells[width - 1].strip():
            suspect = row
        if suspect is not None and (may_end_empty or not header.cells[-1].strip()):
            raise _too_wide(path, suspect, width)
        yield row if len(cells) == width else Row(row.line, (cells + [""] * width)[:width])


def _too_wide(path: Path, row: Row, width: int) -> InputError:
    return InputError(
        f"{path}, line {row.line}: {len(row.cells)} values under a header of {width}. "
        "Quote text that holds the delimiter, and use semicolons between numbers with decimal commas."
    )
