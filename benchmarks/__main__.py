"""`python -m benchmarks [NAME]...`. The long study `planning`, and `gpu`, run only when they are named."""

import importlib
import sys

from drlalloc.runtime.cores import configure_backend, run_jax_inline

ALL = (
    "sweeps",
    "training",
    "environments",
    "queues",
    "fleets",
    "reader",
    "validation",
    "scaling",
    "commands",
    "versions",
)

if __name__ == "__main__":
    configure_backend()
    run_jax_inline()
    for name in sys.argv[1:] or ALL:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        print(benchmark.__doc__, flush=True)
        benchmark.run()
