"""What a policy sees."""

from dataclasses import dataclass, field

import jax
from jax import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observation:
    """The cluster as a job arrives. Shares are of each DC's own capacity, and 0 where that is 0."""

    free: Array  # [dcs, resources] in the user's units
    capacity: Array  # [dcs, resources] in the user's units
    demand: Array  # [resources] in the user's units
    free_share: Array  # [dcs, resources]
    demand_share: Array  # [dcs, resources]
    share_after: Array  # [dcs, resources] free_share - demand_share, exactly 0 for an exact fit
    fits: Array  # [dcs] bool
    last_dc: Array  # the DC last used; -1 before the first placement
    key: Array  # a JAX random key, fresh for each decision
    sizes: Array  # [sizes, resources] job sizes in the training split, commonest first
    frequencies: Array  # [sizes] their shares of the training jobs
    resources: tuple[str, ...] = field(metadata={"static": True})
