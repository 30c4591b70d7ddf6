"""GPU pods and nodes of an Alibaba cluster (Weng et al. 2023)."""

from pathlib import Path

import numpy as np

from drlalloc.messages import InputError
from drlalloc.traces.columns import read_labels
from drlalloc.traces.importers.imported import Imported
from drlalloc.traces.jobs import Jobs
from drlalloc.traces.machines import Machines
from drlalloc.traces.table import Table, read_table
from drlalloc.traces.times import read_times, to_ticks

RESOURCES = ("cpu", "memory", "gpu")


def import_alibaba(path: Path) -> Imported:
    table = read_table(path, ["cpu_milli", "memory_mib"])
    if "num_gpu" in table.columns:
        return _pods(table)
    if "sn" not in table.columns:
        raise InputError(f"{path} has neither 'num_gpu', as a pod list does, nor 'sn', as a node list does.")
    labels = read_labels(table, ["sn", "model"])
    capacity = _amounts(table, table.numbers("gpu"))
    return Imported(Machines(RESOURCES, capacity, np.ones(len(table), np.int64), labels.pop("sn"), labels))


def _amounts(table: Table, gpus: np.ndarray) -> np.ndarray:
    return np.column_stack([table.numbers("cpu_milli") / 1000, table.numbers("memory_mib") / 1024, gpus])


def _pods(table: Table) -> Imported:
    demand = _amounts(table, table.numbers("num_gpu") * table.numbers("gpu_milli") / 1000)
    labels = {"model": table.text("gpu_spec") if "gpu_spec" in table.columns else np.full(len(table), "")}
    if not {"creation_time", "deletion_time"} & set(table.columns):
        zeros = np.zeros(len(table), np.int64)
        line = "This list has no times, so every pod arrives at 0 and stays 1 s. Use it with --fill."
        return Imported(Jobs(zeros, zeros + 1, 0, RESOURCES, demand, labels), (line,))
    (start, end), places = to_ticks(
        [read_times(table, c, dates=False) for c in ("creation_time", "deletion_time")]
    )
    table.refuse(end < start, "deletion_time", "is before the pod's creation. Correct or remove the row.")
    return Imported(Jobs(start, end - start, places, RESOURCES, demand, labels))
