"""Table cells as text, and tables as LaTeX."""

from collections.abc import Iterable

import pandas as pd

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
    "∞": r"$\infty$",
    "µ": r"$\mu$",
    "\n": " ",
}


def cell_text(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def latex_table(table: pd.DataFrame) -> str:
    def line(cells: Iterable[object]) -> str:
        return (
            " & ".join("".join(_LATEX.get(char, char) for char in cell_text(cell)) for cell in cells) + r" \\"
        )

    rows = [line(row) for row in table.itertuples(index=False)]
    start = rf"\begin{{tabular}}{{{'l' * table.shape[1]}}}"
    return "\n".join(
        [start, r"\hline", line(table.columns), r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
    )
