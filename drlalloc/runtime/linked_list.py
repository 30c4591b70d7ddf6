"""A circular doubly linked list of indices, for compiled code. The last index is no item, and closes the circle."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from drlalloc.runtime.arrays import materialize, pick, put


class Links(NamedTuple):
    later: Array  # [indices] so `later[-1]` is the first item
    earlier: Array  # [indices]


def empty(indices: int) -> Links:
    links = jnp.full(indices, indices - 1, jnp.int32)
    return Links(links, links)


def of_all(indices: int) -> Links:
    each = jnp.arange(indices, dtype=jnp.int32)
    return Links((each + 1) % indices, (each - 1) % indices)


def insert_before(links: Links, item: Array, later: Array) -> Links:
    earlier, later = materialize((pick(links.earlier, later), later))
    return Links(
        put(put(links.later, earlier, item), item, later), put(put(links.earlier, later, item), item, earlier)
    )


def remove(links: Links, item: Array) -> Links:
    earlier, later = materialize((pick(links.earlier, item), pick(links.later, item)))
    return Links(put(links.later, earlier, later), put(links.earlier, later, earlier))
