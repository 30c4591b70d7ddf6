"""Resources as whole numbers of a unit, so that ten jobs of 0.1 fill 1.0 and an emptied DC is empty."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from drlalloc.messages import note
from drlalloc.sim.cluster import Cluster

_MAX_UNITS = 2**31 - 2
_EXACT_IN_FLOAT = 2**53
_BYTES = 2**30


@dataclass(frozen=True)
class Units:
    unit: np.ndarray  # [resources] float64, in the user's units
    sizes: np.ndarray  # [sizes, resources] int32
    capacity: np.ndarray  # [dcs, resources] int32
    # Capacity below one unit. No job can use it, but it counts as free in shares.
    remainder: np.ndarray  # [dcs, resources] float64


def count_in_units(cluster: Cluster, sizes: np.ndarray) -> Units:
    columns = [
        _one_resource(name, cluster.capacity[:, at], sizes[:, at], name == cluster.devices)
        for at, name in enumerate(cluster.resources)
    ]
    unit, *arrays = zip(*columns, strict=True)
    return Units(np.array(unit), *(np.stack(array, axis=1) for array in arrays))


def _one_resource(
    name: str, capacity: np.ndarray, sizes: np.ndarray, is_devices: bool
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    largest = _fraction(capacity.max() or 1)
    usable = np.where(sizes <= capacity.max(), sizes, 0)
    # A device, too, must be a whole number of units.
    divided = np.append(usable, 1.0) if is_devices else usable
    unit = _common_divisor(divided) if divided.any() else largest
    if unit is not None and largest / unit <= _MAX_UNITS:
        whole = np.rint(usable / float(unit))
    else:
        unit = Fraction(10) ** math.ceil(math.log10(largest / _MAX_UNITS))
        # Rounding down keeps every set of jobs that truly fits; the margin forgives float noise.
        whole = np.maximum(np.floor(usable / float(unit) + 1e-4), usable > 0)
        note(f"Demands for {name} have too many digits to count exactly, and are rounded to {float(unit):g}.")
    kinds, kind_of = np.unique(capacity, return_inverse=True)
    pairs = [divmod(_fraction(amount) / unit, 1) for amount in kinds]
    counted = np.array([int(count) for count, _ in pairs], np.int32)[kind_of]
    remainder = np.array([float(rest) for _, rest in pairs])[kind_of]
    whole = np.where(sizes > capacity.max(), int(counted.max()) + 1, whole)
    return float(unit), whole.astype(np.int32), counted, remainder


def _fraction(value: float) -> Fraction:
    return (
        Fraction(float(value)) if value * _BYTES % 1 == 0 and value < 2**22 else Fraction(repr(float(value)))
    )


def _common_divisor(values: np.ndarray) -> Fraction | None:
    """The greatest common divisor of the values as written in decimal, if it is not absurdly small."""
    for places in range(23):
        scaled = np.rint(values * 10.0**places)
        if scaled.max() >= _EXACT_IN_FLOAT:
            break
        if (scaled / 10.0**places == values).all():
            return Fraction(int(np.gcd.reduce(scaled.astype(np.int64))), 10**places)
    # Bytes given in GiB are long in decimal and exact in binary.
    scaled = values * _BYTES
    if scaled.max() < _EXACT_IN_FLOAT and (scaled % 1 == 0).all():
        return Fraction(int(np.gcd.reduce(scaled.astype(np.int64))), _BYTES)
    return None
