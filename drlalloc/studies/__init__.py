"""One package per source paper."""
