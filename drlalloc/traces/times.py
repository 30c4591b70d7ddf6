"""Times as exact integer ticks, so that 0.1 + 0.2 is 0.3 and microseconds near 10^12 keep their order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context, Decimal

import numpy as np
import pandas as pd

from drlalloc.traces.table import Table

# An arrival plus a duration stays below 2^63.
_MAX_TICKS = 4 * 10**18
_MAX_PLACES = 18
_EXACT = Context(prec=400)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OTHER_DATE = re.compile(r"\d{1,4}[/.-]\w{1,3}[/.-]\d{1,4}\b.*|\d+:\d\d(:\d\d)?.*")
_ZONE = re.compile(r"[T ]\d.*(Z|[+-]\d\d(:?\d\d)?)$")


@dataclass(frozen=True)
class TimeColumn:
    text: np.ndarray  # plain decimals; "0" where the cell is empty
    empty: np.ndarray
    is_date: bool


def read_times(table: Table, column: str, *, dates: bool, empty: bool = False) -> TimeColumn:
    """A column of numbers or, with `dates`, of ISO 8601 times, which become seconds since 1970."""
    cells = table.text(column)
    blank = cells == ""
    first = str(cells[blank.argmin()])
    if dates and _DATE.match(first) and (empty or not blank.any()):
        return TimeColumn(_seconds(table, column, blank), blank, True)
    if _OTHER_DATE.fullmatch(first) and not table.has_numbers(column):
        advice = "ISO 8601 (2024-01-31T14:05:00) or plain numbers" if dates else "a plain number of seconds"
        raise table.fault(
            int(blank.argmin()), column, f"'{first}' is not a form of time I can read. Use {advice}."
        )
    if dates and _DATE.match(first):
        raise table.fault(int(blank.argmax()), column, "the value is empty. Fill it in or remove the row.")
    values = table.numbers(column, empty=empty)
    table.refuse(values > _MAX_TICKS, column, "is too large. Use a coarser unit of time.")
    return TimeColumn(np.where(blank, "0", table.decimal_text(column)), blank, False)


def to_ticks(columns: Sequence[TimeColumn]) -> tuple[list[np.ndarray], int]:
    """The columns as int64 ticks of 10^-places, and places. Digits that do not fit are rounded."""
    floats = [column.text.astype(np.float64) for column in columns]
    largest = max(1.0, *(float(np.abs(values).max()) for values in floats))
    finest = min(_MAX_PLACES, int(np.log10(_MAX_TICKS / largest)))
    # Fifteen digits survive a float exactly, which spares most files the slow way.
    if all(np.strings.str_len(column.text).max() <= 15 for column in columns):
        for places in range(finest + 1):
            scaled = [np.rint(values * 10.0**places) for values in floats]
            if largest * 10.0**places >= 1e15:
                break
            if all(
                (ticks / 10.0**places == values).all() for ticks, values in zip(scaled, floats, strict=True)
            ):
                return [ticks.astype(np.int64) for ticks in scaled], places
    exact = [
        np.array([round(Decimal(cell).scaleb(finest, _EXACT)) for cell in column.text.tolist()], np.int64)
        for column in columns
    ]
    while finest and not any((ticks % 10).any() for ticks in exact):
        exact, finest = [ticks // 10 for ticks in exact], finest - 1
    return exact, finest


def ticks_text(ticks: np.ndarray, places: int) -> list[str]:
    if not places:
        return [str(tick) for tick in ticks.tolist()]
    pairs = (divmod(tick, 10**places) for tick in ticks.tolist())
    return [f"{whole}.{fraction:0{places}d}".rstrip("0").rstrip(".") for whole, fraction in pairs]


def _seconds(table: Table, column: str, blank: np.ndarray) -> np.ndarray:
    cells = [cell.removesuffix(" UTC").replace(",", ".") for cell in table.text(column).tolist()]
    zoned = np.array([_ZONE.search(cell) is not None for cell in cells])
    mixed = (zoned != zoned[blank.argmin()]) & ~blank
    times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    table.refuse(
        np.asarray(times.isna()) & ~blank, column, "is not an ISO 8601 time such as 2024-01-31T14:05:00."
    )
    table.refuse(
        mixed, column, "differs from the first row in having a time zone. Give all rows one, or none."
    )
    table.refuse(np.asarray(times.year < 1970), column, "is before 1970. Correct it or remove the row.")
    places = {"s": 0, "ms": 3, "us": 6, "ns": 9}[times.unit]
    return np.array(ticks_text(np.where(blank, 0, times.asi8), places), np.dtypes.StringDType())
