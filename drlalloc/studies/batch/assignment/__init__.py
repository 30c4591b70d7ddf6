"""Assigning a batch of independent tasks to virtual machines."""
