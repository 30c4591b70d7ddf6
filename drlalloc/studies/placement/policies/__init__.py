"""Placement policies. `catalogue` names them without importing JAX."""
