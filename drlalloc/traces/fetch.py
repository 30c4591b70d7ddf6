"""Checked downloads of the public data sets. Nothing else in the package touches the network."""

import os
import re
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from drlalloc.files import PARTIAL_SUFFIX
from drlalloc.messages import InputError
from drlalloc.traces.sources import GOOGLE_URL, SOURCES

RETRY_SECONDS = (1, 3)
_GOOGLE_PARTS = range(500)
_LISTING = "SHA256SUM"
_LISTED = re.compile(r"^([0-9a-fA-F]{64}) [ *]?(\S+)\s*$", re.MULTILINE)
_MIRROR = "or give a mirror with --url."


class _NotThere(InputError):
    pass


def traces_folder(option: str | os.PathLike[str] | None = None) -> Path:
    return Path(option or os.environ.get("DRLALLOC_TRACES") or "traces")


def fetch_google(traces: Path, parts: Iterable[int], url: str | None = None) -> list[Path]:
    from drlalloc.traces.google import part_name

    numbers, folder, url = list(parts), traces / "google2011", url or GOOGLE_URL
    if not all(number in _GOOGLE_PARTS for number in numbers):
        raise InputError("--parts: parts run from 0 to 499.")
    names = [part_name(number) for number in numbers]
    checksums = _listed(folder / _LISTING)
    if not set(names) <= set(checksums):
        checksums = _fetch_listing(url, folder, names)
    for name in names:
        _download(url, name, checksums[name], folder / name)
    return [folder / name for name in names]


def fetch_listed(name: str, traces: Path, url: str | None = None) -> list[Path]:
    """The files go side by side in one folder. A mirror may have them that way too."""
    source, paths, missing = SOURCES[name], [], []
    for listed, checksum in source.checksums.items():
        paths.append(traces / name / PurePosixPath(listed).name)
        for place in dict.fromkeys([listed, paths[-1].name]):
            try:
                _download(url or source.url, place, checksum, paths[-1])
                break
            except _NotThere as error:
                failure = error
        else:
            missing.append(failure)
    if missing:
        raise InputError(
            f"{len(missing)} of {len(paths)} files are missing; the others are kept. {missing[0]}"
        )
    return paths


def _listed(listing: Path) -> Mapping[str, str]:
    text = listing.read_text(errors="replace") if listing.is_file() else ""
    return {name: checksum for checksum, name in _LISTED.findall(text)}


def _fetch_listing(url: str, folder: Path, names: Iterable[str]) -> Mapping[str, str]:
    """The list has no checksum of its own, so it is kept only if it lists what is wanted."""
    fresh = folder / (_LISTING + PARTIAL_SUFFIX)
    try:
        if fresh.is_file():
            fresh.unlink()
        _download(url, _LISTING, None, fresh)
        checksums = _listed(fresh)
        for name in names:
            if name not in checksums:
                cause = (
                    f"does not list {name}"
                    if checksums
                    else "is no list of checksums; it may be an error page"
                )
                raise InputError(
                    f"{url.rstrip('/')}/{_LISTING} {cause}, and was not kept. Try again, {_MIRROR}"
                )
        fresh.replace(folder / _LISTING)
        return checksums
    finally:
        if fresh.is_file():
            fresh.unlink()


def _download(url: str, name: str, checksum: str | None, target: Path) -> None:
    """A file that is already there and whole is kept; a failed download leaves nothing behind."""
    import pooch
    import requests

    pooch.get_logger().setLevel("ERROR")
    source = f"{url.rstrip('/')}/{name}"
    for pause in (*RETRY_SECONDS, None):
        try:
            pooch.retrieve(
                source, checksum, target.name, target.parent, _share, progressbar=sys.stderr.isatty()
            )
            return
        except ValueError as error:
            may_pass = "hash" in str(error)
            cause = "it does not match its checksum" if may_pass else str(error)
            failure = InputError(f"{source} was not kept: {cause}. Try again, {_MIRROR}")
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", 500)
            may_pass = isinstance(error, requests.RequestException) and (
                status >= 500 or status in (408, 429)
            )
            failure = (_NotThere if status == 404 else InputError)(
                f"Could not download {source} to {target.parent}: {error}. Check the connection and --traces, {_MIRROR}"
            )
        if pause is None or not may_pass:
            raise failure
        time.sleep(pause)


def _share(path: str, action: str, _: object) -> str:
    """pooch downloads to a temporary file, which only its owner may read."""
    if action != "fetch":
        mask = os.umask(0o077)
        os.umask(mask)
        os.chmod(path, 0o666 & ~mask)
    return path
