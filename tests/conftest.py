import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from drlalloc.cli.main import main
from drlalloc.runtime.cores import collect_garbage_seldom, configure_backend, run_jax_inline

# Most of a test's time is compiling, which these flags more than halve. `XLA_FLAGS= make test` tests the
# optimised code that users run, as `make test-newest` does. XLA aborts on a flag that it does not know.
QUICK_COMPILING = "--xla_backend_optimization_level=0"
if metadata.version("jaxlib").startswith("0.10."):
    QUICK_COMPILING += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILING)
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
configure_backend()
collect_garbage_seldom()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

TRACES = Path(os.environ.get("DRLALLOC_TRACES") or "traces").resolve()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in an empty folder that has no real data, and check its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DRLALLOC_TRACES", raising=False)
    # A new worker process imports JAX and compiles afresh, so only tests that ask for --workers start any.
    monkeypatch.setattr("drlalloc.experiment.workers.available_cores", lambda: 1)
    # A PDF takes as long again as its PNG. tests/report draws real ones, and so does a command in a new process.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **keywords: None)

    def run(*words, status=0):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def optimised(monkeypatch):
    """Call a function in a process that compiles as a user's does. It pays for many millions of decisions."""
    monkeypatch.setenv("XLA_FLAGS", "")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), run_jax_inline) as process:
        yield lambda function, *args, **keywords: process.submit(function, *args, **keywords).result()


@pytest.fixture
def gpu(monkeypatch):
    """JAX says that it has a GPU, and its CPU stands in. Whatever `--platform gpu` sets is put back."""
    import jax

    jax.devices()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for name in ("JAX_PLATFORMS", "JAX_DEFAULT_DEVICE"):
        monkeypatch.setenv(name, "cpu")
    yield
    jax.config.update("jax_default_device", None)


@pytest.fixture(scope="session")
def google_traces():
    from drlalloc.traces import google

    if not google.available(TRACES):
        pytest.skip("the Google trace is not under $DRLALLOC_TRACES")
    return TRACES


@pytest.fixture(scope="session")
def pitot_traces():
    if not (TRACES / "pitot" / "data.npz").is_file():
        pytest.skip("the Pitot measurements are not under $DRLALLOC_TRACES")
    return TRACES


@pytest.fixture
def toy(cli, monkeypatch):
    """The command line, with toy.toml in its folder."""
    from drlalloc.experiment.study import STUDIES

    monkeypatch.setitem(STUDIES, "toy", "tests.frame.toy_study:STUDY")
    Path("toy.toml").write_text('format = 1\nstudy = "toy"\ntrain_seeds = 2\nnoise = [1, 2]\n')
    return cli
