"""Named arrays as safetensors bytes, with a checksum so that damage is noticed."""

import hashlib
from collections.abc import Mapping

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

_CHECKSUM = "sha256"


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    plain = {name: np.array(array, order="C") for name, array in arrays.items()}
    return save({**plain, _CHECKSUM: _checksum(plain)})


def unpack(content: bytes) -> dict[str, np.ndarray]:
    """Raises ValueError for anything but what `pack` wrote."""
    try:
        arrays = load(content)
    except SafetensorError as error:
        raise ValueError(f"unreadable safetensors: {error}") from None
    stored = arrays.pop(_CHECKSUM, None)
    if stored is None or not np.array_equal(stored, _checksum(arrays)):
        raise ValueError("its checksum does not match")
    return dict(sorted(arrays.items()))


def _checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
