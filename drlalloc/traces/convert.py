"""`trace import csv`: any table to a job file, with an account of what was clipped or dropped."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from drlalloc.messages import InputError
from drlalloc.traces.jobs import Jobs
from drlalloc.traces.numerals import float_or_nan
from drlalloc.traces.table import Table, column_name, read_table
from drlalloc.traces.times import read_times, to_ticks

_TIMES = ("arrival", "duration", "end")

Product = tuple[list[str], float]  # columns, and a constant factor


def convert_table(path: Path, mapping: Sequence[str], open_ended: str | None) -> tuple[Jobs, list[str]]:
    """The jobs, and a line for each reason that rows were changed."""
    products = _parse_map(mapping)
    table = read_table(path, [column for columns, _ in products.values() for column in columns])
    resources = tuple(name for name in products if name not in _TIMES)
    demand = np.stack([_multiply(table, products[name]) for name in resources], axis=1)

    last = "end" if "end" in products else "duration"
    (start_column,), (last_column,) = products["arrival"][0], products[last][0]
    starts = read_times(table, start_column, dates=True, empty=True)
    lasts = read_times(table, last_column, dates=last == "end", empty=True)
    if starts.empty.all() or lasts.empty.all():
        raise InputError(
            f"{path}: the column '{start_column if starts.empty.all() else last_column}' is empty."
        )
    if last == "end" and starts.is_date != lasts.is_date:
        raise InputError(
            f"{path}: '{start_column}' and '{last_column}' must both be dates or both be numbers."
        )
    (arrival, other), places = to_ticks([starts, lasts])
    (arrival, other), places = _rescale([arrival, other], [products["arrival"][1], products[last][1]], places)

    for column, empty in ((start_column, starts.empty), (last_column, lasts.empty)):
        if empty.any() and open_ended is None:
            raise table.fault(
                int(empty.argmax()),
                column,
                f"empty, as in {empty.sum():,} rows in all. Such jobs run across the edge of the trace and may hold "
                "most of its load. Choose --open-ended clip (keep the part inside) or --open-ended drop.",
            )
    closed = ~starts.empty & ~lasts.empty
    if last == "end":
        table.refuse(
            closed & (other < arrival), last_column, "is before the job's arrival. Correct or remove the row."
        )
    known = np.concatenate(
        [arrival[~starts.empty], other[~lasts.empty] if last == "end" else (arrival + other)[closed]]
    )
    arrival = np.where(starts.empty, known.min(), arrival)
    end = np.where(lasts.empty, known.max(), other if last == "end" else arrival + other)
    jobs = Jobs(
        arrival,
        np.maximum(end - arrival, 0),
        places,
        resources,
        demand,
        censored=lasts.empty if open_ended == "clip" and lasts.empty.any() else None,
    )

    verb = "clipped" if open_ended == "clip" else "dropped"
    reasons = {
        "no arrival": starts.empty & ~lasts.empty,
        f"no {last}": ~starts.empty & lasts.empty,
        f"neither arrival nor {last}": starts.empty & lasts.empty,
    }
    account = [f"{verb}, {reason}: {_share(jobs, rows)}" for reason, rows in reasons.items() if rows.any()]
    if open_ended == "drop" and not closed.any():
        raise InputError(f"{path}: every job is open-ended, so none is left. Use --open-ended clip.")
    return (jobs.take(closed) if open_ended == "drop" else jobs), account


def _parse_map(mapping: Sequence[str]) -> dict[str, Product]:
    products: dict[str, Product] = {}
    for entry in ",".join(mapping).split(","):
        target, _, formula = entry.partition("=")
        name, factors = column_name(target), [factor.strip() for factor in formula.split("*")]
        columns = [column_name(factor) for factor in factors if math.isnan(float_or_nan(factor))]
        constant = math.prod(number for number in map(float_or_nan, factors) if not math.isnan(number))
        if not name or not all(factors) or name in products or not 0 <= constant < math.inf:
            raise InputError(
                f"--map '{entry}': give each name once, as name=column or name=column*column*0.001."
            )
        if name in _TIMES and (len(columns) != 1 or not constant):
            raise InputError(f"--map '{entry}': a time is one column, perhaps times a positive number.")
        products[name] = columns, constant
    if "arrival" not in products or ("duration" in products) == ("end" in products) or len(products) < 3:
        raise InputError("--map needs arrival, one of duration and end, and at least one resource.")
    return products


def _multiply(table: Table, product: Product) -> np.ndarray:
    columns, constant = product
    values = np.full(len(table), constant, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        for column in columns:
            values *= table.numbers(column)
            table.refuse(~np.isfinite(values), column, "makes the product too large. Check --map.")
    return values


def _rescale(columns: list[np.ndarray], factors: list[float], places: int) -> tuple[list[np.ndarray], int]:
    """Multiply ticks by decimal factors exactly."""
    for shift in range(19):
        whole = [round(factor * 10**shift) for factor in factors]
        if all(math.isclose(a, b * 10**shift, rel_tol=1e-14) for a, b in zip(whole, factors, strict=True)):
            if all(
                max(1, int(ticks.max())) * factor < 2**62
                for ticks, factor in zip(columns, whole, strict=True)
            ):
                return [ticks * factor for ticks, factor in zip(columns, whole, strict=True)], places + shift
            break
    raise InputError("--map: times multiplied by that factor have too many digits. Use a rounder factor.")


def _share(jobs: Jobs, rows: np.ndarray) -> str:
    held = jobs.demand * jobs.duration[:, None]
    totals = held.sum(axis=0)
    shares = np.divide(held[rows].sum(axis=0), totals, out=np.zeros_like(totals), where=totals > 0)
    listed = ", ".join(f"{share:.1%} of {name}" for name, share in zip(jobs.resources, shares, strict=True))
    return f"{rows.sum():,} of {len(jobs):,} rows, holding {listed} time"
