"""drlalloc trace: fetch, import and inspect job traces."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from drlalloc.cli import options
from drlalloc.messages import InputError

if TYPE_CHECKING:
    from drlalloc.traces.importers.imported import Imported

_FILE = click.Path(path_type=Path, dir_okay=False)
_out_option = click.option(
    "--out", required=True, type=_FILE, help="The job file to write; .gz compresses it."
)


@click.group()
def trace() -> None:
    """Fetch, import and inspect job traces."""


@trace.command()
@click.argument("name", type=click.Choice(["google2011", "pitot"]))
@click.option("--parts", default="0:1,235:239", show_default=True, help="Which Google parts, of 0 to 499.")
@click.option("--url", help="The base address of a mirror.")
@options.traces
def fetch(name: str, parts: str, url: str | None, traces: str | None) -> None:
    """Download a public data set and verify its checksums."""
    from drlalloc.experiment.settings import expand_numbers
    from drlalloc.traces import fetch as sources

    folder = sources.traces_folder(traces)
    if name == "pitot":
        paths = sources.fetch_pitot(folder, url or sources.PITOT_URL)
    else:
        try:
            numbers = [int(number) for number in expand_numbers(parts)]
        except ValueError:
            raise InputError(
                f"--parts {parts}: write part numbers and ranges, such as 0:1,235:239."
            ) from None
        paths = sources.fetch_google(folder, numbers, url or sources.GOOGLE_URL)
    click.echo(f"{len(paths)} files verified under {folder / name}")


@trace.group("import")
def import_trace() -> None:
    """Turn a trace into a job file."""


def _refuse_overwriting(out: Path, *sources: Path) -> None:
    if any(out.resolve() == source.resolve() for source in sources):
        raise InputError(f"--out {out} is the file being imported. Choose another name.")


@import_trace.command("google2011")
@click.argument("parts", metavar="PART...", nargs=-1, required=True, type=_FILE)
@_out_option
def import_google(parts: tuple[Path, ...], out: Path) -> None:
    """Import finished runs from task_events parts. Times are seconds and requests stay raw."""
    from tqdm import tqdm

    from drlalloc.traces.google import KEPT, finished_runs
    from drlalloc.traces.writing import write_jobs

    _refuse_overwriting(out, *parts)
    counts: Counter[str] = Counter()
    pieces = tqdm(finished_runs(parts, counts), total=len(parts), unit="part", disable=None, leave=False)
    write_jobs(out, (replace(jobs, labels={"segment": segments}) for jobs, segments in pieces))
    click.echo(f"Wrote {counts.pop(KEPT):,} jobs to {out}")
    for reason, count in (+counts).most_common():
        click.echo(f"dropped, {reason}: {count:,}")


@import_trace.command("csv")
@click.argument("file", type=_FILE)
@click.option("--map", "mapping", required=True, multiple=True, metavar="NAME=COLUMN,...",
              help="For example arrival=start,end=stop,cpu=cpu_milli*0.001")  # fmt: skip
@click.option(
    "--open-ended", type=click.Choice(["clip", "drop"]), help="For jobs without an arrival or an end."
)
@_out_option
def import_csv(file: Path, mapping: tuple[str, ...], open_ended: str | None, out: Path) -> None:
    """Import any table of jobs."""
    from drlalloc.traces.convert import convert_table
    from drlalloc.traces.writing import write_jobs

    _refuse_overwriting(out, file)
    jobs, account = convert_table(file, mapping, open_ended)
    write_jobs(out, [jobs])
    click.echo("\n".join([f"Wrote {len(jobs):,} jobs to {out}", *account]))


def _write(out: Path, imported: "Imported") -> None:
    from drlalloc.traces.jobs import Jobs
    from drlalloc.traces.writing import write_jobs, write_machines

    if isinstance(imported.content, Jobs):
        write_jobs(out, [imported.content])
        written = f"{len(imported.content):,} jobs"
    else:
        write_machines(out, imported.content)
        written = f"{imported.content.count.sum():,} nodes"
    click.echo("\n".join([f"Wrote {written} to {out}", *imported.account]))


@import_trace.command("alibaba2023")
@click.argument("file", type=_FILE)
@_out_option
def alibaba(file: Path, out: Path) -> None:
    """Import a pod list as a job file, or the node list as a cluster file."""
    from drlalloc.traces.importers.alibaba import import_alibaba

    _refuse_overwriting(out, file)
    _write(out, import_alibaba(file))


@import_trace.command("azure2017")
@click.argument("file", type=_FILE)
@_out_option
def azure(file: Path, out: Path) -> None:
    """Import a period's VMs from its file of flavours, such as v1.dev.txt."""
    from drlalloc.traces.importers.azure import import_azure

    _refuse_overwriting(out, file)
    _write(out, import_azure(file))


@trace.command()
@click.argument("file", type=_FILE)
@options.cluster
def info(file: Path, **flags: Any) -> None:
    """Describe a job file: sizes, durations, offered load, and the bottleneck on a cluster."""
    from drlalloc.experiment.definition import load_experiment
    from drlalloc.experiment.study import resolve

    given = {key: value for key, value in flags.items() if value is not None}
    (settings,) = load_experiment(None, [], given).parts.values()
    click.echo(resolve("drlalloc.studies.placement.trace_info:describe_trace")(file, settings))
