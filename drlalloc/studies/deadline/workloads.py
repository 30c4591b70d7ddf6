"""Synthetic workloads: the paper's three job categories and arrival patterns, with our constants."""

from dataclasses import dataclass

import numpy as np

from .model import BIN_WIDTH, GENERAL, REQUEST_BINS, STREAMING, Ints, Jobs

PATTERNS = {
    "uniform": "synthetic jobs, 1 to `gap` steps apart",
    "bernoulli": "synthetic jobs, equally likely to arrive at every step",
    "beta": "synthetic jobs, `gap` times Beta(2, 2) steps apart",
}
CATEGORY_SHARES = (0.4, 0.3, 0.3)
LARGEST_REQUEST = BIN_WIDTH * REQUEST_BINS


@dataclass(frozen=True)
class Synthetic:
    pattern: str
    gap: int

    def draw(self, rng: np.random.Generator, count: int) -> Jobs:
        return synthetic_jobs(rng, count, self.pattern, self.gap)


def arrival_gaps(rng: np.random.Generator, count: int, pattern: str, gap: int) -> Ints:
    """Steps between arrivals. `gap` is the paper's b; every pattern's mean is (b + 1) / 2."""
    if pattern == "uniform":
        return rng.integers(1, gap + 1, count)
    if pattern == "bernoulli":
        return rng.geometric(2 / (gap + 1), count)
    return np.ceil(gap * rng.beta(2, 2, count)).astype(np.int64)


def synthetic_jobs(rng: np.random.Generator, count: int, pattern: str, gap: int) -> Jobs:
    category = rng.choice(len(CATEGORY_SHARES), count, p=CATEGORY_SHARES)
    streaming = category == STREAMING
    time = np.where(streaming, rng.integers(10, 31, count), rng.integers(40, 161, count))
    deadline = np.ceil(time * rng.uniform(1, 1.4, count)).astype(np.int64)
    batches = np.where(streaming, rng.integers(5, 16, count), 1)
    sensitivity = rng.uniform(0.5, 1, count)
    appetite = rng.uniform(0.2, 0.8, count)
    executors = BIN_WIDTH * (1 + rng.binomial(REQUEST_BINS - 1, np.repeat(appetite, batches)))
    return Jobs(
        # Drawn last, so that scenarios differ in their arrival times alone.
        arrival=np.cumsum(arrival_gaps(rng, count, pattern, gap)),
        category=category,
        time=time.astype(np.float64),
        deadline=np.where(category == GENERAL, 0, deadline),
        batches=batches,
        sensitivity=sensitivity,
        mean_executors=BIN_WIDTH * (1 + (REQUEST_BINS - 1) * appetite),
        executors=executors,
    )
