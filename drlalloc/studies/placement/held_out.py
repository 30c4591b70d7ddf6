"""Whether a run counts jobs that a policy was trained on. A run knows, and tells its report through a note."""

from collections.abc import Collection

from drlalloc.sim.scenario import Scenario

TEST_FROM = 0.8  # the share of a job file that comes before its test split


def counts_training_jobs(scenario: Scenario) -> bool:
    """A replay of the whole file does not, if its warm-up covers all but the test jobs."""
    source = scenario.source
    before_test = round(TEST_FROM * len(source.kind), 6)
    warmed_up = source.split == "all" and not scenario.erlangs and scenario.warmup >= before_test
    return source.split in ("train", "all") and not warmed_up


def short_warmup(jobs: int) -> str:
    return f"A warm-up of {jobs:,} jobs does not keep the training jobs from being counted."


def counted_training_jobs(split: str, warmup: int | None, notes: Collection[str]) -> bool:
    """The same, from what a result folder holds."""
    return split == "train" or (split == "all" and (not warmup or short_warmup(warmup) in notes))
