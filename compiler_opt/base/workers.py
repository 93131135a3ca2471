"""Works on many modules at once, and hands over the results in order."""

import collections
import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TypeVar

from compiler_opt.base import processes

# Workers go on past a slow module, but only so far: results wait for their turn.
_AHEAD_A_WORKER = 256

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def default_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextlib.contextmanager
def in_order(
    work: Callable[[_Item, processes.Processes], _Result],
    items: Iterable[_Item],
    workers: int,
) -> Iterator[Iterator[_Result]]:
    """Yields the results' iterator. No thread or process outlives the context."""
    remaining = iter(items)

    def results() -> Iterator[_Result]:
        waiting: collections.deque[futures.Future[_Result]] = collections.deque()
        while True:
            room = workers * _AHEAD_A_WORKER - len(waiting)
            for item in itertools.islice(remaining, room):
                waiting.append(pool.submit(work, item, children))
            if not waiting:
                return
            yield waiting.popleft().result()

    # Threads suffice, since the work is in the compilers.
    pool = futures.ThreadPoolExecutor(workers)
    try:
        with processes.Processes() as children:
            yield results()
    finally:
        pool.shutdown(cancel_futures=True)
