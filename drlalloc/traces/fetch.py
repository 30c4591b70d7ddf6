"""Checked downloads of the public data sets. Nothing else in the package touches the network."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from drlalloc.messages import InputError

GOOGLE_URL = "https://commondatastorage.googleapis.com/clusterdata-2011-2/"
PITOT_URL = (
    "https://raw.githubusercontent.com/WiseLabCMU/pitot/b94541c2bee815be183b4bb3dda9685afb41e2e7/data/"
)
PITOT_FILES = {
    "data.npz": "4361e9380bc6f04f6691fe468f60f735da92d4180cd5a8749d14deb4f4767e2d",
    "if2.npz": "64f353e020a4272247caca0c6dca4b7c738997f0fc0632288c0362e0f7b04b08",
}


def traces_folder(option: str | os.PathLike[str] | None = None) -> Path:
    return Path(option or os.environ.get("DRLALLOC_TRACES") or "traces")


def fetch_google(traces: Path, parts: Iterable[int], url: str = GOOGLE_URL) -> list[Path]:
    from drlalloc.traces.google import part_name

    folder = traces / "google2011"
    (listing,) = _download(url, folder, {"SHA256SUM": None})
    rows = (line.split() for line in listing.read_text(errors="replace").splitlines())
    checksums = {row[1].lstrip("*"): row[0] for row in rows if len(row) == 2}
    names = [part_name(number) for number in parts]
    for name in names:
        if name not in checksums:
            raise InputError(
                f"{listing} does not list {name}. Parts run from 0 to 499; delete the list if damaged."
            )
    return _download(url, folder, {name: checksums[name] for name in names})


def fetch_pitot(traces: Path, url: str = PITOT_URL) -> list[Path]:
    return _download(url, traces / "pitot", PITOT_FILES)


def _download(url: str, folder: Path, checksums: Mapping[str, str | None]) -> list[Path]:
    """Files that are already there and whole are kept; a failed download leaves nothing behind."""
    import pooch

    pooch.get_logger().setLevel("ERROR")
    paths = []
    for name, checksum in checksums.items():
        source, target = f"{url.rstrip('/')}/{name}", folder / name
        try:
            pooch.retrieve(source, checksum, target.name, target.parent, progressbar=sys.stderr.isatty())
        except ValueError as error:
            cause = "it does not match its checksum" if "hash" in str(error) else str(error)
            raise InputError(
                f"{source} was not kept: {cause}. Try again, or give a mirror with --url."
            ) from None
        except OSError as error:
            raise InputError(
                f"Could not download {source} to {folder}: {error}. Check the connection and --traces, "
                "or give a mirror with --url."
            ) from None
        paths.append(target)
    return paths
