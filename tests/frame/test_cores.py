import os
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from contextvars import copy_context

import pytest

from drlalloc.experiment.workers import Compute, open_workers
from drlalloc.messages import collect_notes, note
from drlalloc.runtime.cores import THREADS, map_on_cores


def on_two_cores(function, items):
    return copy_context().run(lambda: THREADS.set(2) and map_on_cores(function, items))


def test_work_runs_side_by_side_and_comes_back_in_order():
    both_busy = threading.Barrier(2, timeout=60)
    assert on_two_cores(lambda item: (both_busy.wait(), item)[1], range(6)) == list(range(6))


@pytest.mark.parametrize("bad", range(4))
def test_an_error_on_either_thread_reaches_the_caller(bad):
    with pytest.raises(ZeroDivisionError):
        on_two_cores(lambda item: 1 / (item - bad), range(4))


def test_a_note_from_either_thread_reaches_the_listener():
    both_busy = threading.Barrier(2, timeout=60)
    with collect_notes() as notes:
        on_two_cores(lambda item: (both_busy.wait(), note(item)), ["a", "b"])
    assert sorted(notes) == ["a", "b"]


_DAMAGE_THE_CACHE = """
import os, pathlib
from drlalloc.runtime.cores import configure_backend, run_jax_inline

configure_backend()
run_jax_inline()
import jax, numpy

hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))


def is_read_from_disk():
    jax.clear_caches()
    hits.clear()
    assert jax.jit(lambda value: 2 * value)(numpy.float32(4)).item() == 8
    return any(hits)


assert not is_read_from_disk() and is_read_from_disk()
(entry,) = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*-cache")
whole = entry.read_bytes()
changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(300, 900, 100)]
is_zlib = whole[0] == 0x78  # where JAX finds Zstandard, it writes no checksum
for damaged in [b"", whole[: len(whole) // 2], bytes(len(whole)), *(changed if is_zlib else ())]:
    entry.write_bytes(damaged)
    assert not is_read_from_disk() and is_read_from_disk()
"""


def test_a_damaged_cache_entry_is_quietly_replaced(tmp_path):
    unset = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment = unset | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", _DAMAGE_THE_CACHE], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("set_by_user", "flags", "platforms"),
    [(None, [], "cpu"), ("cuda,cpu", [], "cuda,cpu"), ("cuda,cpu", ["--platform=cpu"], "cpu")],
)
def test_commands_choose_the_cpu_unless_told_otherwise(toy, monkeypatch, set_by_user, flags, platforms):
    import jax

    jax.default_backend()  # started, so that this process does not obey the variable
    monkeypatch.setenv("JAX_PLATFORMS", set_by_user or "")
    if set_by_user is None:
        monkeypatch.delenv("JAX_PLATFORMS")
    toy("evaluate", "toy.toml", "--policy=zero", *flags)
    assert os.environ["JAX_PLATFORMS"] == platforms


def test_a_missing_gpu_is_an_error_and_a_study_without_batches_gets_a_note(toy, monkeypatch, tmp_path, gpu):
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    words = ["sweep", "toy.toml", "--platform=gpu", "--out=s"]
    assert "leave out --platform" in toy(*words, status=2).stderr
    assert not (tmp_path / "s").exists()

    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    assert "on the CPU, and not side by side, because the study toy" in toy(*words, "--workers=1").stderr


def test_leaving_threaded_workers_ends_a_long_task_at_its_next_run():
    started = threading.Event()

    def run(_):
        started.set()
        time.sleep(0.01)

    with open_workers(Compute(2), 2, threaded=True) as workers:
        future = workers.executor.submit(map_on_cores, run, range(3000))
        started.wait()
    assert isinstance(future.exception(), CancelledError)
    assert map_on_cores(abs, [-1]) == [1]
