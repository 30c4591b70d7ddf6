"""Models that fill in a sparse task × node matrix."""
