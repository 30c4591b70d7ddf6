"""One policy's search for its cheapest fleet. It simulates nothing: it yields fleets and is told which passed.

A fleet that fails is dropped after a few runs, while one that passes needs them all, so fleets are tried cheapest
first. A larger fleet nearly always serves better. That decides what is tried early, but only a floor rules a fleet out.
"""

import math
from collections.abc import Generator, Iterable, Mapping, Sequence
from itertools import compress
from typing import TypeVar

import numpy as np

from drlalloc.placement.planning.catalogue import Catalogue, Fleet, as_fleet
from drlalloc.placement.planning.floors import Floors, Sizing
from drlalloc.placement.planning.problem import LARGEST_MULTIPLE

T = TypeVar("T")
# It yields fleets and is sent whether each passed. Fleets after one that passed may be left out.
Steps = Generator[Sequence[Fleet], Mapping[Fleet, bool], T]

_BATCH = 32
_SMALLEST_MULTIPLE = 1 / 1024
_BISECTIONS = 4
_EXHAUSTIVE = 3  # every cheaper fleet is tried if they number at most this many times the effort
_LEAST_GAIN = 0.005  # of the cost, for an exchange to be worth its runs
_MOST_ROWS = 300_000
_TRIMMED = (0.8, 0.9, 0.95)


class Search:
    def __init__(self, catalogue: Catalogue, floors: Floors, sizing: Sizing, effort: int) -> None:
        self._catalogue, self._floors, self._sizing, self._effort = catalogue, floors, sizing, effort
        self.verdicts: dict[Fleet, bool] = {}
        self.best: Fleet | None = None
        self.proved = False  # every cheaper fleet failed, or is under a floor

    @property
    def cost(self) -> float:
        return math.inf if self.best is None else float(self._catalogue.cost(self.best))

    def begin(self, share: float, largest: float = LARGEST_MULTIPLE) -> Steps[None]:
        """Find a fleet for at most `largest` times the peak, and improve it with this share of the effort."""
        yield from self._scale(largest)
        yield from self._try(self._untried(self._catalogue.today[None]))
        yield from self._improve(int(share * self._effort), thorough=False)

    def offer(self, fleet: Fleet) -> Steps[None]:
        yield from self._try(self._untried(np.array([fleet])))

    def go_on(self, hints: Iterable[Fleet], share: float, multiples: Sequence[float] = ()) -> Steps[None]:
        """Improve until this share of the effort is spent in all.

        `hints` are other searches' best fleets. Each is always tried, also with one more machine and in `multiples`.
        """
        one_more = np.eye(len(self._catalogue) + 1, len(self._catalogue), dtype=np.int64)
        for hint in hints:
            yield from self._try(self._untried(np.vstack([hint + one_more, scaled(hint, multiples)])))
        yield from self._improve(int(share * self._effort), thorough=share == 1)

    def trim(self) -> Steps[None]:
        """Whatever effort is left, give up a share of all machines, or some of one kind, for as long as that passes."""
        while self.best is not None:
            fewer = self.best - _of_one_kind(self.best - self._catalogue.least)
            if not (yield from self._try(self._untried(np.vstack([scaled(self.best, _TRIMMED), fewer])))):
                return

    def _scale(self, largest: float) -> Steps[None]:
        """Bisect the multiple of the peak demand that the fleet is sized for."""
        low, high, multiple = 0.0, math.inf, 1.0
        while (low == 0 or high == math.inf) and _SMALLEST_MULTIPLE <= multiple <= largest:
            if (yield from self._passes(self._sizing.fleet(multiple))):
                high, multiple = multiple, multiple / 2
            else:
                low, multiple = multiple, multiple * 2
        for _ in range(_BISECTIONS if low and high < math.inf else 0):
            middle = math.sqrt(low * high)
            passes = yield from self._passes(self._sizing.fleet(middle))
            low, high = (low, middle) if passes else (middle, high)
        if self.best is None and largest == LARGEST_MULTIPLE:
            yield from self._try(self._untried(self._catalogue.most[None]))

    def _passes(self, fleet: Fleet) -> Steps[bool]:
        if self.best is not None and self._catalogue.cost(fleet) >= self.cost:
            return True  # a more expensive fleet is of no use either way
        yield from self.offer(fleet)
        return self.verdicts.get(fleet, False)

    def _improve(self, effort: int, thorough: bool) -> Steps[None]:
        while not self.proved and (left := effort - len(self.verdicts)) > 0:
            if self.best is not None:
                near = self._untried(_near_fleets(self._catalogue, self.best))
                if (yield from self._try(self._promising(near)[:left])):
                    continue
            every = every_cheaper(self._catalogue, self.cost)
            rest = None if every is None else self._untried(every)
            if rest is not None and len(rest) <= _EXHAUSTIVE * self._effort:
                yield from self._try(rest)
                self.proved = True
            elif self.best is None:
                return
            elif not (yield from self._look_further(self.best, effort, thorough)):
                # If none of the fullest cheaper fleets passes, a smaller one hardly will.
                full = _fullest(self._catalogue, np.array(rest), self.best) if thorough and rest else ()
                untried = [fleet for fleet in map(as_fleet, full) if fleet not in self.verdicts]
                if not (yield from self._try(untried[: max(0, effort - len(self.verdicts))])):
                    return

    def _look_further(self, best: Fleet, effort: int, thorough: bool) -> Steps[bool]:
        near, far = _near_fleets(self._catalogue, best), _far_fleets(self._catalogue, best)
        for fleets, only_promising in ((far, True), (near, False), (far, False))[: 3 if thorough else 1]:
            untried = self._untried(fleets)
            untried = self._promising(untried) if only_promising else untried
            # Where there are too many, the most expensive are the likeliest to pass.
            left = max(0, effort - len(self.verdicts))
            if (yield from self._try(untried[max(0, len(untried) - left // 2) :])):
                return True
        return False

    def _untried(self, fleets: np.ndarray) -> list[Fleet]:
        """Those that could be better than the best so far, cheapest first and then with fewest machines."""
        catalogue = self._catalogue
        fleets = fleets[catalogue.offers(fleets) & (catalogue.cost(fleets) < self.cost)]
        fleets = np.unique(fleets[self._floors.allow(fleets)], axis=0)
        ordered = map(as_fleet, fleets[np.lexsort([fleets.sum(axis=1), catalogue.cost(fleets)])])
        return [fleet for fleet in ordered if fleet not in self.verdicts]

    def _promising(self, fleets: list[Fleet]) -> list[Fleet]:
        """Without those that are part of a fleet that failed."""
        failed = np.array([fleet for fleet, passed in self.verdicts.items() if not passed])
        is_part, counts = np.zeros(len(fleets), bool), np.reshape(fleets, (-1, len(self._catalogue))).T.copy()
        for larger in failed:
            is_part |= (counts <= larger[:, None]).all(axis=0)
        return list(compress(fleets, ~is_part))

    def _try(self, fleets: list[Fleet]) -> Steps[bool]:
        """Try them in order until one passes and becomes the best, and say whether one did."""
        for at in range(0, len(fleets), _BATCH):
            batch = fleets[at : at + _BATCH]
            self.verdicts |= yield batch
            if passed := next((fleet for fleet in batch if self.verdicts.get(fleet)), None):
                self.best = passed
                return True
        return False


# The rest makes other fleets from a given one, as arrays [fleets, kinds]. Some are outside the catalogue's limits.


def scaled(fleet: Fleet, multiples: Sequence[float]) -> np.ndarray:
    return np.asarray(np.floor(np.outer(multiples, fleet) + 0.5), np.int64)


def _near_fleets(catalogue: Catalogue, fleet: Fleet) -> np.ndarray:
    """Give up some machines of one kind, or a share of all, and perhaps spend less than that on another kind."""
    spare = np.array(fleet) - catalogue.least
    shares = np.floor(np.outer([1, 1 / 2, 1 / 4, 1 / 8, 1 / 16], spare)).astype(np.int64)
    smaller = fleet - np.vstack([_of_one_kind(spare), shares])
    return np.vstack([smaller, _refilled(catalogue, smaller, fleet)])


def _far_fleets(catalogue: Catalogue, fleet: Fleet) -> np.ndarray:
    """Give up machines of two kinds, or take machines of two."""
    taken = _of_one_kind(np.array(fleet) - catalogue.least)
    twice = np.unique(fleet - _sums(taken, taken), axis=0)
    few = np.eye(len(fleet), dtype=np.int64)
    swapped = _sums(fleet - taken, np.vstack([few, 2 * few]))
    smaller = np.vstack([twice, swapped])
    return np.vstack([smaller, _refilled(catalogue, smaller[catalogue.offers(smaller)], fleet)])


def larger_fleets(catalogue: Catalogue, fleet: Fleet, share: float) -> list[Fleet]:
    """About this share more is spent: on more of one kind, or on more of the same mix."""
    price = np.where(catalogue.price > 0, catalogue.price, np.inf)
    more = np.diag(np.maximum(1, np.floor(share * catalogue.cost(fleet) / price)))
    fleets = np.minimum(np.vstack([fleet + more, np.ceil(np.multiply(fleet, 1 + share))]), catalogue.most)
    return list(map(as_fleet, fleets[catalogue.offers(fleets) & (fleets != fleet).any(axis=1)]))


def every_cheaper(catalogue: Catalogue, cost: float) -> np.ndarray | None:
    """All fleets within the limits that cost less, and a few that cost the same. None if there are too many."""
    fleets = catalogue.least[None]
    for kind in np.argsort(-catalogue.price, kind="stable"):
        if spare := catalogue.most[kind] - catalogue.least[kind]:
            affordable = (cost - catalogue.cost(fleets)) / catalogue.price[kind]
            choices = np.floor(affordable.clip(0, spare)).astype(np.int64) + 1
            if choices.sum() > _MOST_ROWS:
                return None
            fleets = np.repeat(fleets, choices, axis=0)
            fleets[:, kind] += np.arange(len(fleets)) - np.repeat(np.cumsum(choices) - choices, choices)
    return fleets


def _fullest(catalogue: Catalogue, cheaper: np.ndarray, fleet: Fleet) -> np.ndarray:
    """Those of `cheaper` that one more machine would make as expensive as `fleet`, the most like it first."""
    cheapest_more = np.where(cheaper < catalogue.most, catalogue.price, np.inf).min(axis=1)
    full = cheaper[catalogue.cost(cheaper) + cheapest_more >= catalogue.cost(fleet)]
    return np.asarray(full[np.argsort(catalogue.cost(abs(full - fleet)), kind="stable")])


def _of_one_kind(spare: np.ndarray) -> np.ndarray:
    unit = np.eye(len(spare), dtype=np.int64)
    rows = [
        count * unit[kind]
        for kind, most in enumerate(spare.tolist())
        for count in sorted({1, 2, 3, *(most >> halvings for halvings in range(6))})
        if 0 < count <= most
    ]
    return np.array(rows, np.int64).reshape(-1, len(spare))


def _sums(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    some = some[:: max(1, len(some) * len(others) // _MOST_ROWS)]
    return np.asarray((some[:, None] + others).reshape(-1, some.shape[1]))


def _refilled(catalogue: Catalogue, smaller: np.ndarray, fleet: Fleet) -> np.ndarray:
    """Each smaller fleet with as many of each kind as keep it cheaper than `fleet`."""
    smaller = smaller[:: max(1, len(smaller) * len(fleet) // _MOST_ROWS)]
    left = catalogue.cost(fleet) * (1 - _LEAST_GAIN) - catalogue.cost(smaller)
    affordable = np.floor(left[:, None] / np.where(catalogue.price > 0, catalogue.price, np.inf))
    more = np.minimum(affordable, catalogue.most - smaller).astype(np.int64)
    row, kind = np.nonzero(more > 0)
    filled = smaller[row]
    filled[np.arange(len(row)), kind] += more[row, kind]
    return np.asarray(filled)
