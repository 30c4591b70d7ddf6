"""The commands train, evaluate, sweep, plot and reproduce."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from drlalloc.cli import options
from drlalloc.messages import InputError, note, suggestion

if TYPE_CHECKING:
    from drlalloc.experiment.definition import Experiment
    from drlalloc.experiment.study import Context
    from drlalloc.experiment.workers import Compute
    from drlalloc.report.page import Report

experiment_argument = click.argument("experiment", required=False)


def prepare(command: str, name: str | None, flags: dict[str, Any]) -> tuple[Experiment, Context, Compute]:
    """Turn a command's flags into the experiment, and where to run it."""
    from drlalloc.experiment.definition import load_experiment
    from drlalloc.experiment.study import Context
    from drlalloc.experiment.workers import Compute
    from drlalloc.runtime.batching import note_one_by_one
    from drlalloc.runtime.cores import use_platform
    from drlalloc.traces.fetch import traces_folder

    given = {key: value for key, value in flags.items() if value not in (None, (), False)}
    workers, scheduler, platform = (given.pop(key, None) for key in ("workers", "scheduler", "platform"))
    if workers and scheduler:
        raise InputError("Give --workers or --scheduler, not both.")
    if platform and not scheduler:
        use_platform(platform)
    context = Context(command, traces_folder(given.pop("traces", None)), given.pop("quick", False))
    parts, assignments = given.pop("parts", ()), given.pop("assignments", ())
    layers = [command, "quick"] if context.quick else [command]
    experiment = load_experiment(name, layers, given, parts, assignments)
    if platform == "gpu" and (command == "plan" or not experiment.study.has_batches):
        subject = "a plan" if command == "plan" else f"the study {experiment.study.name}"
        note_one_by_one(f"{subject} has no code for a GPU")
        platform = None
    # Each process would hold some of the GPU's memory, so one is the default there.
    return experiment, context, Compute(workers, scheduler, platform, platform == "gpu" and not workers)


def command_line() -> str:
    return shlex.join(["drlalloc", *sys.argv[1:]])


def draw_report(folder: Path, **choices: Any) -> Report:
    from drlalloc.experiment.store import load_results
    from drlalloc.experiment.study import find_study
    from drlalloc.report.page import write_report

    results = load_results(folder)
    return write_report(find_study(str(results.manifest.get("study"))).report, results, folder, **choices)


def print_findings(report: Report) -> None:
    for warning in report.warnings:
        note(warning)
    for finding in report.findings:
        click.echo(finding)


@click.command(cls=options.Command)
@experiment_argument
@options.out
@options.option(
    "--algo",
    metavar="NAME",
    help="For placement: nes, a2c, headroom, auto, kubernetes or evosax:NAME.  [default: nes]",
)
@options.option("--policy", metavar="P", help="Train your own: file.py:Class.")
@options.option(
    "--objective", metavar="METRIC", help="What training improves, such as blocking, or file.py:function."
)
@options.option(
    "--network",
    metavar="shared|dense",
    help="Score each DC with the same small network, or all with one large one.  [default: shared]",
)
@options.option("--iterations", metavar="N", help="A larger number continues an earlier run.")
@options.scenario
@options.workers
@options.settings
def train(experiment: str | None, out: Path, **flags: Any) -> None:
    """Train a policy into a folder that --policy accepts."""
    from drlalloc.experiment import commands

    chosen, context, compute = prepare("train", experiment, flags)
    trained = commands.train(chosen, context, out, compute, command_line())
    seconds = trained.curve["seconds"].sum()
    # A bare name such as headroom would mean the built-in policy.
    folder = f"./{out}" if str(out) in (*chosen.study.policies, *chosen.study.orders) else str(out)
    name = shlex.quote(chosen.study.policy_text(trained, folder))
    option = chosen.study.policy_option(trained)
    click.echo(f"Trained for {len(trained.curve)} iterations in {seconds:.0f} s. Use it with {option} {name}")
    if remark := chosen.study.closing_remark(trained, out):
        click.echo(remark)


@click.command(cls=options.Command)
@experiment_argument
@options.option(
    "--format",
    "form",
    group=options.OUTPUT,
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    help="csv and json hold every metric.  [default: table]",
)
@options.option(
    "--placements",
    group=options.OUTPUT,
    type=click.Path(path_type=Path, dir_okay=False),
    help="Write the first run's decisions.",
)
@options.option(
    "--show",
    group=options.OUTPUT,
    metavar="TABLE",
    help="Print this table, such as runs, in place of the summary.",
)
@options.option("--all-metrics", group=options.OUTPUT, is_flag=True, help="Show every metric in the table.")
@options.runs
@options.scenario
@options.workers
@options.settings
def evaluate(
    experiment: str | None,
    form: str,
    placements: Path | None,
    show: str | None,
    all_metrics: bool,
    **flags: Any,
) -> None:
    """Compare policies in one scenario, with 95% intervals."""
    from drlalloc.cli.output import format_summary, format_table
    from drlalloc.experiment import commands
    from drlalloc.files import csv_text, refuse_overwriting, write_atomic

    chosen, context, compute = prepare("evaluate", experiment, flags | {"placements": placements is not None})
    if placements:
        refuse_overwriting(placements, chosen.inputs(context.traces), "--placements")
    results = commands.run(chosen, context, None, compute, command_line())
    tables = {"summary": results.summary, "runs": results.runs, **results.tables}
    for wanted in filter(None, [show, "placements" if placements else None]):
        if wanted not in tables:
            raise InputError(f"This evaluation gives no table '{wanted}'. {suggestion(wanted, tables)}")
    if placements:
        table = tables["placements"]
        # Keys that are the same in every row say nothing about a decision.
        keys = [name for name in results.runs if name in table and name != "policy"]
        constant = [name for name in keys if table[name].nunique() <= 1]
        write_atomic(placements, csv_text(table.drop(columns=constant)))
    if show:
        click.echo(format_table(tables[show], form))
    else:
        click.echo(format_summary(results.summary, form, all_metrics, chosen.study.headline(results)))


@click.command(cls=options.Command)
@experiment_argument
@options.out
@options.runs
@options.scenario
@options.workers
@options.scheduler
@options.settings
def sweep(experiment: str | None, out: Path, **flags: Any) -> None:
    """Evaluate policies over a range of scenarios into a folder. Run it again to resume."""
    from drlalloc.experiment import commands

    chosen, context, compute = prepare("sweep", experiment, flags)
    commands.run(chosen, context, out, compute, command_line())
    click.echo(f"Wrote {out / 'summary.csv'}. Draw the figures with: drlalloc plot {shlex.quote(str(out))}")


@click.command(cls=options.Command)
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@options.option("--only", multiple=True, metavar="A,B", help="Draw only these policies.")
@options.option(
    "--rename", multiple=True, metavar="A=NAME", help="Another name for a policy. Repeat it for several."
)
@options.option(
    "--width", type=float, metavar="INCHES", help="Size the figures for print, such as 3.5 for one column."
)
def plot(folder: Path, only: tuple[str, ...], rename: tuple[str, ...], width: float | None) -> None:
    """Draw the figures and report.html of a result folder."""
    from drlalloc.report.selection import parse_renames

    print_findings(draw_report(folder, only=only, rename=parse_renames(rename), width=width))
    click.echo(f"Wrote {folder / 'report.html'}")


@click.command(cls=options.Command)
@click.argument("studies", metavar="[STUDY]...", nargs=-1)
@options.option("--quick", is_flag=True, help="Shipped policies and fewer runs.")
@options.option("--out", type=click.Path(path_type=Path), help="[default: out/STUDY, or out/STUDY-quick]")
@options.workers
@options.scheduler
@options.settings
def reproduce(studies: tuple[str, ...], out: Path | None, **flags: Any) -> None:
    """Train, evaluate and report on a paper. STUDY is any experiment; the default is placement."""
    from drlalloc.cli.output import aligned
    from drlalloc.experiment import commands
    from drlalloc.report.claims import claims_table

    prepared = [prepare("reproduce", name, flags) for name in studies or [None]]
    for chosen, context, compute in prepared:
        name = f"{chosen.name}-quick" if context.quick else chosen.name
        folder = out if out and len(prepared) == 1 else (out or Path("out")) / name
        commands.run(chosen, context, folder, compute, command_line())
        report = draw_report(folder)
        if report.claims:
            click.echo(aligned(claims_table(report.claims)[["number", "scope", "verdict", "claim"]]))
        print_findings(report)
        click.echo(f"Wrote {folder / 'report.html'}" + (" (quick run)" if context.quick else ""))


COMMANDS = (train, evaluate, sweep, plot, reproduce)
