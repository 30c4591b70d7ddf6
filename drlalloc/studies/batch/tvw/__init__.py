"""TVW-RL (Mondal et al. 2021): placing workloads whose resource use varies over time."""
