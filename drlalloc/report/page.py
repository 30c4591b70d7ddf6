"""A report's content, and its files: report.html, figures as PNG and PDF, tables as CSV and LaTeX."""

import base64
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from drlalloc.files import csv_text, write_atomic
from drlalloc.report.claims import NOT_REPRODUCED, REPRODUCED, RULED_OUT, Claim, claims_table
from drlalloc.report.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CSS = """
body{font:15px/1.5 system-ui,sans-serif;color:#1c1c1c;background:#fff;max-width:1150px;margin:2em auto;padding:0 1em}
h2{margin-top:1.8em;border-bottom:1px solid #ddd}img{max-width:100%}p{max-width:85ch}
.table{overflow-x:auto;margin:1em 0}table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}
th,td{padding:.3em .7em;border-bottom:1px solid #e3e3e3;text-align:left;vertical-align:top}th{background:#f4f4f4}
.notice{background:#fff6dd;padding:.5em 1em}.good{background:#dcf2e9}.bad{background:#fde6d8}.void{background:#e6e6f5}
pre{overflow-x:auto;font-size:12px}
"""
_VERDICT_CLASS = {REPRODUCED: "good", NOT_REPRODUCED: "bad", RULED_OUT: "void"}
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "×": r"$\times$",
    "±": r"$\pm$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "−": "$-$",
    "µ": r"$\mu$",
    "\n": " ",
}


@dataclass(frozen=True)
class Section:
    """Figures and tables are keyed by file name. All text is plain, and is escaped when written."""

    title: str
    text: str = ""
    figures: Mapping[str, "Figure"] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    title: str
    text: str
    sections: Sequence[Section]
    claims: Sequence[Claim] = ()


def write_report(make: Callable[[Results], Report], results: Results, folder: Path) -> Report:
    from drlalloc.report.figures import plot_style

    with plot_style():
        report = make(results)
        body = [f"<h1>{escape(report.title)}</h1>", _paragraphs(report.text)]
        if results.manifest.get("quick"):
            body.append("<p class=notice>Quick run: fewer runs and no full training. Do not cite it.</p>")
        claims = [Section("The paper's claims", tables={"claims": claims_table(report.claims)})]
        for section in [*(claims if report.claims else []), *report.sections]:
            body += [f"<h2>{escape(section.title)}</h2>", _paragraphs(section.text)]
            body += [_figure(figure, name, folder, section.title) for name, figure in section.figures.items()]
            body += [_table(table, name, folder) for name, table in section.tables.items()]
    if results.manifest.get("notes"):
        items = "".join(f"<li>{escape(text)}</li>" for text in results.manifest["notes"])
        body.append(f"<h2>Notes from the run</h2><ul>{items}</ul>")
    provenance = {key: results.manifest.get(key) for key in ("command", "versions", "data", "settings")}
    body.append(
        f"<details><summary>Settings</summary><pre>{escape(json.dumps(provenance, indent=1))}</pre></details>"
    )
    head = f"<meta charset=utf-8><title>{escape(report.title)}</title><style>{_CSS}</style>"
    write_atomic(
        folder / "report.html", f"<!doctype html>\n<html lang=en>{head}\n" + "\n".join(body) + "</html>\n"
    )
    return report


def cell_text(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def latex_table(table: pd.DataFrame) -> str:
    def line(cells: Any) -> str:
        return (
            " & ".join("".join(_LATEX.get(char, char) for char in cell_text(cell)) for cell in cells) + r" \\"
        )

    rows = [line(row) for row in table.itertuples(index=False)]
    start = rf"\begin{{tabular}}{{{'l' * table.shape[1]}}}"
    return "\n".join(
        [start, r"\hline", line(table.columns), r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
    )


def _paragraphs(text: str) -> str:
    return "".join(f"<p>{escape(paragraph)}</p>" for paragraph in text.split("\n\n") if paragraph)


def _figure(figure: "Figure", name: str, folder: Path, description: str) -> str:
    from PIL import Image

    drawn, png, pdf = io.BytesIO(), io.BytesIO(), io.BytesIO()
    figure.savefig(drawn, format="png", dpi=110)
    # 256 colours are plenty for a plot, and make the page a third of the size.
    Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MEDIANCUT).save(png, "png", optimize=True)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_atomic(folder / "figures" / f"{name}.png", png.getvalue())
    write_atomic(folder / "figures" / f"{name}.pdf", pdf.getvalue())
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'


def _table(table: pd.DataFrame, name: str, folder: Path) -> str:
    write_atomic(folder / "tables" / f"{name}.csv", csv_text(table))
    write_atomic(folder / "tables" / f"{name}.tex", latex_table(table))

    def cell(value: Any) -> str:
        text = cell_text(value)
        style = f" class={_VERDICT_CLASS[text]}" if text in _VERDICT_CLASS else ""
        return f"<td{style}>{escape(text)}</td>"

    head = "".join(f"<th>{escape(cell_text(column))}</th>" for column in table.columns)
    rows = "\n".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in table.itertuples(index=False))
    return f"<div class=table><table><tr>{head}</tr>\n{rows}</table></div>"
