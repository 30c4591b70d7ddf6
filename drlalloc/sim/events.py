"""A run's arrivals and departures in exact order. Without a queue no policy can change it, so it is sorted once."""

from dataclasses import dataclass

import numpy as np

from drlalloc.sim.streams import Stream


@dataclass(frozen=True)
class Events:
    """Everything up to the last arrival."""

    code: np.ndarray  # [events] int32: twice the job's index, plus one for a departure
    time: np.ndarray  # [events] int64 ticks


def order_events(stream: Stream) -> Events:
    """At equal times departures go first, then arrivals in order; a job of duration 0 leaves right after it came."""
    count = len(stream.arrival)
    end = stream.arrival + stream.duration
    # Jobs that outlast the run all leave just after it, which keeps times small enough to pack.
    times = np.concatenate([stream.arrival, np.minimum(end, stream.arrival[-1] + 1)])
    code_bits = (2 * count).bit_length()
    distinct = None
    if int(stream.arrival[-1] + 1).bit_length() + code_bits + 1 > 63:
        distinct, times = np.unique(times, return_inverse=True)

    # One sort of packed (time, phase, code) keys is several times faster than sorting by three keys.
    keys = times << (code_bits + 1)
    codes = np.arange(0, 2 * count, 2)
    keys[:count] |= codes | (1 << code_bits)
    keys[count:] |= (codes + 1) | ((stream.duration == 0).astype(np.int64) << code_bits)
    last_arrival = keys[count - 1]
    keys.sort()
    keys = keys[: np.searchsorted(keys, last_arrival) + 1]
    time = keys >> (code_bits + 1)
    return Events(
        (keys & ((1 << code_bits) - 1)).astype(np.int32), time if distinct is None else distinct[time]
    )
