"""`python -m benchmarks [NAME]...`. With no name it runs those of `make bench`."""

import importlib
import sys

from drlalloc.runtime.cores import configure_backend, run_jax_inline

MAIN = ("sweeps", "training", "fleets", "backfilling", "release")

if __name__ == "__main__":
    configure_backend()
    run_jax_inline()
    for name in sys.argv[1:] or MAIN:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        print(benchmark.__doc__, flush=True)
        benchmark.run()
