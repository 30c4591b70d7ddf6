"""Learners and the loop that checkpoints them. Knows nothing of any study."""
