"""A policy's params, any pytree of arrays, as the named arrays of a policy folder."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from drlalloc.messages import InputError
from drlalloc.sim.policy import Params


def named(params: Params) -> dict[str, jax.Array]:
    paths, _ = jax.tree_util.tree_flatten_with_path(params)
    return {jax.tree_util.keystr(path, simple=True, separator="/") or "weights": leaf for path, leaf in paths}


def restored(weights: Mapping[str, np.ndarray], like: Params, label: str) -> Params:
    """`weights` in the structure of `like`, if they fit it."""
    wanted = {name: leaf.shape for name, leaf in named(like).items()}
    found = {name: array.shape for name, array in weights.items()}
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise InputError(
                f"The weights do not fit the policy {label}: '{name}' is {found.get(name, 'missing')} in the folder "
                f"and {wanted.get(name, 'missing')} in what `init` gives here. Name the code, keywords and "
                "cluster that they were trained with, or train again."
            )
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise InputError(f"The weights of {label} are not finite. Train it again with a lower learning rate.")
    return jax.tree.unflatten(jax.tree.structure(like), [jnp.asarray(weights[name]) for name in wanted])
