"""Batch scheduling, after Zhang et al. (2024): GAACO, DeepRM and TVW-RL."""
