"""What stays fixed in a run, and the free capacity that does not.

Arrays are [rows, dcs], so that the long axis is the one that gets vectorised. The rows are the resources
in whole units. Devices add two, so that fitting stays one comparison: the most free on any one device
against a job's share, and the number of empty devices against its count.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from drlalloc.sim.accounting import count_in_units
from drlalloc.sim.cluster import Cluster
from drlalloc.sim.source import SizeMix, Source

SHARE_ROW, COUNT_ROW = -2, -1


class Room(NamedTuple):
    free: Array  # [rows, dcs] int32
    devices: Array | None  # [devices, dcs] int32 free units; 0 where a DC has fewer


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class World:
    empty: Room
    needs: Array  # [kinds + 1, rows] int32; the last kind asks for nothing, and stands for "no job"
    remainder: Array  # [resources, dcs] capacity below one unit
    share_of_unit: Array  # [resources, dcs] 0 where the capacity is 0
    unit: Array  # [resources] in the user's units
    capacity: Array  # [resources, dcs] in the user's units
    sizes: Array  # [sizes, resources]
    frequencies: Array  # [sizes]
    allowed: Array | None  # [rules, dcs] bool
    rule: Array | None  # [kinds + 1] index into `allowed`
    sizes_allowed: Array | None  # [sizes, dcs] bool
    resources: tuple[str, ...] = field(metadata={"static": True})
    device_resource: str | None = field(metadata={"static": True})
    device_units: int = field(metadata={"static": True})


def build_world(cluster: Cluster, source: Source, mix: SizeMix) -> World:
    """As NumPy arrays."""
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
        "empty": Room(np.ascontiguousarray(free), devices),  # type: ignore[arg-type]
        "needs": needs,
        "allowed": allowed,
        "rule": rule,
        "sizes_allowed": sizes_allowed,
    }
    return World(
        **arrays,  # type: ignore[arg-type]
        resources=cluster.resources,
        device_resource=cluster.devices,
        device_units=device_units,
    )
