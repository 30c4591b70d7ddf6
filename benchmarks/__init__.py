"""Speed beside other simulators, as ratios within one run. Run it with `make bench`."""
