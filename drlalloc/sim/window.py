"""The span of a run over which levels are averaged."""

from dataclasses import dataclass

import numpy as np

from drlalloc.sim.streams import Stream


@dataclass(frozen=True)
class Window:
    """From the first counted arrival to the last arrival. If that is an instant, its end state counts."""

    start: int
    end: int

    @classmethod
    def of(cls, stream: Stream) -> "Window":
        return cls(int(stream.arrival[stream.warmup]), int(stream.arrival[-1]))

    def share_after(self, time: np.ndarray) -> np.ndarray:
        if self.start == self.end:
            return (time <= self.end).astype(float)
        share: np.ndarray = (self.end - time) * (1 / (self.end - self.start))
        return share.clip(0, 1, out=share)

    def share_held(self, start: np.ndarray, duration: np.ndarray) -> np.ndarray:
        """For how much of the window each job runs."""
        if self.start == self.end:
            return np.asarray(self.share_after(start) - self.share_after(start + duration))
        ticks = np.minimum(start + duration, self.end)
        ticks -= np.maximum(start, self.start)
        return np.asarray(np.maximum(ticks, 0, out=ticks) * (1 / (self.end - self.start)))
