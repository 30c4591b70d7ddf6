from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

# Made-up rows, in the forms of real exports.
CASES = Path(__file__).parent / "cases"


@dataclass
class Import:
    rows: pd.DataFrame | None
    said: str

    @property
    def work(self):
        return round((self.rows.duration * self.rows.cpu).sum(), 6)


@pytest.fixture
def imported(cli):
    """Import a case by its name, any file by its path, or some text."""

    def run(kind, source, *words, status=0):
        if isinstance(source, str) and "\n" in source:
            Path("export.txt").write_text(source, encoding="utf-8")
            source = Path("export.txt")
        path = source if isinstance(source, Path) else CASES / source
        Path("out.csv").unlink(missing_ok=True)
        result = cli("trace", "import", kind, path, *words, "--out", "out.csv", status=status)
        assert Path("out.csv").exists() == (status == 0)
        rows = None if status else pd.read_csv("out.csv", keep_default_na=False)
        return Import(rows, result.output)

    return run
