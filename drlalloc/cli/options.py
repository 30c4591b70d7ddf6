"""Options that several commands share. Each one only becomes an override of a setting."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]


def _group(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


traces = click.option(
    "--traces", metavar="DIR", help="Real data.  [default: $DRLALLOC_TRACES, else ./traces]"
)
out = click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="The folder to write or resume."
)
workers = click.option("--workers", type=click.IntRange(1, 1024), help="Local cores to use.  [default: all]")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")

settings = _group(
    click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any other setting."),
    click.option("--part", "parts", multiple=True, metavar="NAME", help="Only this part of the experiment."),
    traces,
)
cluster = _group(
    click.option("--dcs", metavar="N", help="Number of data centers.  [default: 15]"),
    click.option("--capacity", metavar="cpu=64,...", help="Capacity of each data center."),
    click.option(
        "--total-capacity", metavar="cpu=960,...", help="Capacity to divide among the data centers."
    ),
    click.option("--cluster", metavar="FILE", help="A cluster file."),
    click.option("--resources", metavar="A,B", help="Use only these resources."),
)
rules = _group(
    click.option("--devices", metavar="RESOURCE", help="This resource is whole devices, such as gpu."),
    click.option(
        "--match",
        metavar="COLUMN",
        multiple=True,
        help="Jobs list the values of this column that they accept.",
    ),
    click.option("--labels", metavar="A,B", help="Columns of the job file that help to predict lifetimes."),
    click.option("--queue", metavar="retry|fifo", help="Jobs wait instead of being lost."),
    click.option("--patience", metavar="T", help="The longest that a job waits."),
    click.option("--growth", metavar="G", help="G times the work at every moment."),
)
scenario = _group(
    click.option(
        "--workload", metavar="NAME|FILE", help="A built-in workload or a job file.  [default: ec2]"
    ),
    click.option("--load", metavar="L", help="Offered load in Erlangs. Sweeps take 50,75 or 50:350:50."),
    click.option("--scale", metavar="X", help="Replay a job file with arrivals X times as fast."),
    click.option("--seed", metavar="S", help="[default: 0]"),
    cluster,
    rules,
    click.option(
        "--fill", metavar="X", help="Shuffle the jobs and ask for X times the capacity; none departs."
    ),
)
runs = _group(
    click.option(
        "--policy", "policies", multiple=True, metavar="P", help="A name, a train folder or file.py:name."
    ),
    click.option("--runs", metavar="N", help="Independent runs.  [default: 20]"),
    click.option("--resamples", metavar="N", help="Give a replayed file intervals, from N resamples of it."),
    click.option("--jobs", metavar="N", help="Counted arrivals a run.  [default: 10000]"),
    click.option("--warmup", metavar="N", help="Arrivals before counting starts."),
    click.option("--split", metavar="train|validation|test|all", help="Which jobs or streams to use."),
    click.option("--baseline", metavar="P", help="Add paired differences from this policy."),
    click.option("--target-blocking", metavar="F", help="The planner's limit, a fraction.  [default: 0.01]"),
)
