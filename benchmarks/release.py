"""Whole commands beside release 39577ea, in this environment, on all cores and with nothing compiled before."""

import compileall
import io
import os
import signal
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.measure import show
from drlalloc.traces.fetch import traces_folder

_RELEASE = "39577ea"
_ROOT = Path(__file__).resolve().parents[1]
_PODS = ["--workload", "alibaba2023:default", "--devices", "gpu"]
_PRICES = _ROOT / "examples" / "planning" / "alibaba-assumed-prices.csv"
_DRLALLOC = ("-m", "drlalloc")
_ROUNDS = 5


class _Version:
    """A source tree, with a folder and a compilation cache of its own."""

    def __init__(self, source: Path, folder: Path) -> None:
        folder.mkdir()
        compileall.compile_dir(source / "drlalloc", quiet=1)
        paths = {"PYTHONPATH": source, "XDG_CACHE_HOME": folder, "DRLALLOC_TRACES": traces_folder().resolve()}
        self.folder, self._environment = (
            folder,
            os.environ | {name: str(path) for name, path in paths.items()},
        )
        self._environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def start(self, *words: str) -> subprocess.Popen[bytes]:
        with (self.folder / "output").open("w") as output, (self.folder / "errors").open("w") as errors:
            return subprocess.Popen(
                [sys.executable, *words],
                cwd=self.folder,
                env=self._environment,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )

    def check(self, process: subprocess.Popen[bytes]) -> None:
        if process.wait():
            raise SystemExit((self.folder / "errors").read_text())


class _Command(NamedTuple):
    version: _Version
    words: Sequence[str]
    turn: float  # seconds


def run(generations: int = 50) -> None:
    """By default `auto` trains for 200 generations, which would take the release over three minutes."""
    archive = subprocess.run(["git", "archive", _RELEASE], cwd=_ROOT, capture_output=True, check=False)
    if archive.returncode:
        return show("The release", "left out; it is not in this checkout's history")
    with tempfile.TemporaryDirectory() as name, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        folder = Path(name)
        files.extractall(folder / "source", filter="data")

        def versions(case: str) -> list[_Version]:
            return [
                _Version(folder / "source", folder / f"{case} then"),
                _Version(_ROOT, folder / f"{case} now"),
            ]

        _evaluate(versions("evaluate"))
        if not (traces_folder() / "alibaba2023").is_dir():
            return show("plan and train", "left out; run `drlalloc trace fetch alibaba2023` first")
        _train(versions("train"), generations)
        _plan(versions("plan"))


def _evaluate(versions: Sequence[_Version]) -> None:
    commands = [_Command(each, (*_DRLALLOC, "evaluate", "--policy", "tetris"), 0.05) for each in versions]
    commands.append(_Command(versions[1], ("-c", "import jax.numpy as jnp; jnp.zeros(1)"), 0.03))
    _, *rounds = (_in_turns(commands) for _ in range(1 + _ROUNDS))
    then, now, jax_alone = map(statistics.median, zip(*rounds, strict=True))
    _show("evaluate --policy tetris, compiled before", then, now)
    show("That over a bare start of JAX", f"{now / jax_alone:.2f}× {jax_alone:.2f} s")


def _train(versions: Sequence[_Version], generations: int) -> None:
    fill = [*_PODS, "--fill", "1"]
    times = _both(
        versions, "train", "--algo", "auto", *fill, "--iterations", str(generations), "--out", "auto"
    )
    _show(f"train --algo auto on the Alibaba fill, {generations} generations", *times)
    _both(versions, "evaluate", *fill, "--policy", "auto/", "--format", "csv")
    then, now = (
        pd.read_csv(each.folder / "output").set_index("metric")["mean"]["allocated"] for each in versions
    )
    show("What that policy allocates", f"{then:.2%} then, {now:.2%} now")


def _plan(versions: Sequence[_Version]) -> None:
    _show("The Alibaba plan", *_both(versions, "plan", *_PODS, "--cluster", str(_PRICES), "--out", "plan"))


def _both(versions: Sequence[_Version], *words: str) -> list[float]:
    """The release has the longer turns, so that both end at about the same time."""
    return _in_turns(
        [_Command(each, (*_DRLALLOC, *words), turn) for each, turn in zip(versions, (2, 1), strict=True)]
    )


def _in_turns(commands: Sequence[_Command]) -> list[float]:
    """Each one's seconds. The others are suspended while one runs, so that a noisy machine slows all alike."""
    running: dict[int, subprocess.Popen[bytes]] = {}
    times, waiting = [0.0] * len(commands), deque(enumerate(commands))
    try:
        while waiting:
            at, (version, words, turn) = waiting[0]
            began = time.perf_counter()
            process = running[at] = running.get(at) or version.start(*words)
            os.killpg(process.pid, signal.SIGCONT)
            while process.poll() is None and time.perf_counter() - began < turn:
                time.sleep(turn / 50)
            times[at] += time.perf_counter() - began
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGSTOP)
                waiting.rotate(-1)
            else:
                waiting.popleft()
                version.check(running.pop(at))
    finally:
        for process in running.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return times


def _show(name: str, then: float, now: float) -> None:
    show(name, f"{then:.3g} s then, {now:.3g} s now, {now / then:.2f}× the time")
