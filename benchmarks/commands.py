"""Whole commands in fresh processes: wall time and peak memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.fleets import write_synthetic_files
from benchmarks.measure import REPEATS, show

# A child's peak memory starts from its parent's, so a small process stands between us and the command.
_LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def _cost(folder: str, line: str) -> tuple[float, float]:
    """Seconds and megabytes."""
    words = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, "-m", "drlalloc", *line.split()]
    began = time.perf_counter()
    peak = subprocess.check_output(words, cwd=folder, env=os.environ | {"XDG_CACHE_HOME": folder})
    return time.perf_counter() - began, int(peak) / (2**20 if sys.platform == "darwin" else 2**10)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for line in ("--help", "evaluate --policy tetris"):
            first, *later = (_cost(folder, line)[0] for _ in range(REPEATS + 1))
            show(f"drlalloc {line}", f"{statistics.median(later):.2f} s; the first time {first:.2f} s")
        for loads in (10, 100):
            line = f"sweep --policy tetris --load 101:{100 + loads} --runs 5 --workers 1 --out {loads}"
            show(f"a sweep of {loads} cells", f"{_cost(folder, line)[1]:.0f} MB")
        write_synthetic_files(Path(folder))
        elapsed, peak = _cost(folder, "evaluate --workload jobs.csv --cluster cluster.csv --policy tetris")
        show("replay of a million jobs, 100 DCs, 4 resources, tetris", f"{elapsed:.1f} s, {peak:.0f} MB")
