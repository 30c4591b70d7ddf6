"""Find and read the matrix that the settings name."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from drlalloc.experiment.study import Context
from drlalloc.files import sha256_of
from drlalloc.messages import InputError, note, suggestion
from drlalloc.studies.edge.matrix import Matrix
from drlalloc.studies.edge.settings import EdgeSettings
from drlalloc.studies.edge.synthetic import synthetic_matrix
from drlalloc.studies.edge.user_files import read_matrix

WORKLOADS = {
    "pitot": "measured run times of 249 tasks on 231 edge platforms; needs `drlalloc trace fetch pitot`",
    "synthetic": "a made-up matrix of run times",
}
_FILE_SETTINGS = ("metrics", "task_features", "node_features")


def load_matrix(settings: EdgeSettings, context: Context) -> tuple[Matrix, dict[str, str]]:
    """The matrix, and the SHA-256 of each file behind it."""
    name = settings.workload or "pitot"
    if name not in WORKLOADS:
        if not Path(name).exists():
            raise InputError(
                f"The workload '{name}' is neither a file nor built in. {suggestion(name, WORKLOADS)}"
            )
        sides = [Path(side) if side else None for side in (settings.task_features, settings.node_features)]
        matrix = read_matrix(Path(name), settings.metrics, *sides)
        return matrix, {path.name: sha256_of(path) for path in (Path(name), *sides) if path}
    for key in settings.model_fields_set.intersection(_FILE_SETTINGS):
        raise InputError(f"The setting {key} describes a file of your own. Give --workload FILE, or drop it.")

    path = context.traces / "pitot" / "data.npz"
    if name == "pitot" and path.is_file():
        return read_pitot(path), {"pitot/data.npz": sha256_of(path)}
    if settings.workload == "pitot":
        raise InputError(f"{path} is missing. Run `drlalloc trace fetch pitot`, or use --workload synthetic.")
    if name == "pitot":
        note("Pitot is absent, so the matrix is synthetic. Get it with `drlalloc trace fetch pitot`.")
    return synthetic_matrix(), {}


def read_pitot(path: Path) -> Matrix:
    """Times are in microseconds, although the data set's documentation says nanoseconds."""
    try:
        with path.open("rb") as handle, np.load(handle, allow_pickle=False) as arrays:
            tasks, nodes = tuple(arrays["n_workload"].tolist()), tuple(arrays["n_platform"].tolist())
            log_time = np.full((len(tasks), len(nodes), 1), np.nan, np.float32)
            log_time[arrays["i_workload"], arrays["i_platform"], 0] = np.log(arrays["t"])
            features = arrays["d_workload"].astype(np.float32), arrays["d_platform"].astype(np.float32)
    except (ValueError, KeyError, IndexError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged ({error}). Delete it and run `drlalloc trace fetch pitot`."
        ) from None
    return Matrix("pitot", tasks, nodes, log_time, np.ones(1, np.float32), *features)
