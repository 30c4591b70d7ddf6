"""Deadline-aware scheduling on unequal, elastic clusters: RL-LSFC (Liu, Wang and Quan 2020)."""
