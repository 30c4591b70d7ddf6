import threading
from contextvars import copy_context

import pytest

from drlalloc.learn.cores import THREADS, map_on_cores


def on_two_cores(function, items):
    return copy_context().run(lambda: THREADS.set(2) and map_on_cores(function, items))


def test_work_runs_side_by_side_and_comes_back_in_order():
    both_busy = threading.Barrier(2, timeout=60)
    assert on_two_cores(lambda item: (both_busy.wait(), item)[1], range(6)) == list(range(6))


@pytest.mark.parametrize("bad", range(4))
def test_an_error_on_either_thread_reaches_the_caller(bad):
    with pytest.raises(ZeroDivisionError):
        on_two_cores(lambda item: 1 / (item - bad), range(4))
