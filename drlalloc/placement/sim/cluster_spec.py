"""A cluster as the simulator's arrays: what stays fixed in a run, and the free capacity that does not.

Resources are whole numbers of a unit, so that ten jobs of 0.1 fill 1.0 and an emptied DC is exactly empty.
Arrays are [rows, dcs], so that the long axis is the one that gets vectorised. The rows are the resources.
Devices add two, so that fitting stays one comparison: the most free on any one device against a job's
share, and the number of empty devices against its count.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from drlalloc.messages import note
from drlalloc.placement.sim.cluster import Cluster
from drlalloc.placement.sim.streams import SizeMix, Source

_MAX_UNITS = 2**31 - 2
_EXACT_IN_FLOAT = 2**53
_BYTES = 2**30
SHARE_ROW, COUNT_ROW = -2, -1  # the two rows that devices add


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
        # Rounding down keeps every set of jobs that truly fits; the margin allows for rounding errors.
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
    """The greatest common divisor of the values as written in decimal, or None if they have too many digits."""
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


class FreeCapacity(NamedTuple):
    free: Array  # [rows, dcs] int32
    devices: Array | None  # [devices, dcs] int32 free units; 0 where a DC has fewer


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClusterSpec:
    empty: FreeCapacity
    needs: Array  # [kinds + 1, rows] int32; the last kind asks for nothing, and stands for "no job"
    remainder: Array  # [resources, dcs] capacity below one unit
    share_of_unit: Array  # [resources, dcs] 0 where the capacity is 0
    unit: Array  # [resources] in the user's units
    capacity: Array  # [resources, dcs] in the user's units
    sizes: Array  # [sizes, resources]
    frequencies: Array  # [sizes]
    resources: tuple[str, ...] = field(metadata={"static": True})
    allowed: Array | None = None  # [rules, dcs] bool: the DCs that each distinct constraint accepts
    rule: Array | None = None  # [kinds + 1] index into `allowed`
    sizes_allowed: Array | None = None  # [sizes, dcs] bool
    span: Array | None = None  # [kinds + 1] how many machines a job takes; `needs` is for each of them
    device_resource: str | None = field(default=None, metadata={"static": True})
    device_units: int = field(default=0, metadata={"static": True})  # in one device

    @property
    def dcs(self) -> int:
        return self.capacity.shape[1]

    def with_dcs(self, columns: Callable[[Array], Array]) -> "ClusterSpec":
        """The cluster that `columns` makes of each array whose last axis is the DCs."""
        names = ("empty", "remainder", "share_of_unit", "capacity", "allowed", "sizes_allowed")
        return replace(self, **{name: jax.tree.map(columns, getattr(self, name)) for name in names})


def cpu_column(resources: tuple[str, ...], devices: str | None) -> int | None:
    """The resource with `cpu` or `core` in its name, else the first beside the devices."""
    others = [at for at, name in enumerate(resources) if name != devices]
    named = [at for at in others if "cpu" in resources[at] or "core" in resources[at]]
    return next(iter(named or others), None)


def build_cluster_spec(cluster: Cluster, source: Source, mix: SizeMix) -> ClusterSpec:
    """Its arrays are NumPy's, so that building it does not start JAX."""
    units = count_in_units(cluster, source.sizes)
    free, needs = units.capacity.T, np.pad(units.sizes, ((0, 1), (0, 0)))
    devices, device_units = None, 0
    if cluster.devices:
        at = cluster.resources.index(cluster.devices)
        device_units, counts = round(1 / units.unit[at]), cluster.capacity[:, at].astype(np.int32)
        devices = (np.arange(max(1, counts.max()))[:, None] < counts) * np.int32(device_units)
        free = np.vstack([free, devices[0], counts])
        asked = needs[:, at]
        needs = np.column_stack([needs, np.where(asked < device_units, asked, 0), asked // device_units])

    allowed = rule = sizes_allowed = None
    if source.accepts is not None and mix.accepts is not None:
        allowed, rule = cluster.allowed(source.accepts)
        rule = np.append(rule, np.int32(0))
        sizes_allowed = np.take(*cluster.allowed(mix.accepts), axis=0)

    whole = (units.capacity + units.remainder).T
    floats = {
        "remainder": units.remainder.T,
        "share_of_unit": np.divide(1, whole, out=np.zeros_like(whole), where=whole > 0),
        "unit": units.unit,
        "capacity": cluster.capacity.T,
        "sizes": mix.sizes,
        "frequencies": mix.frequencies,
    }
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in floats.items()} | {
        "empty": FreeCapacity(np.ascontiguousarray(free), devices),  # type: ignore[arg-type]
        "needs": needs,
        "allowed": allowed,
        "rule": rule,
        "span": None if source.span is None else np.append(source.span, np.int32(1)).astype(np.int32),
        "sizes_allowed": sizes_allowed,
    }
    return ClusterSpec(
        **arrays,  # type: ignore[arg-type]
        resources=cluster.resources,
        device_resource=cluster.devices,
        device_units=device_units,
    )
