"""Works on many items at once, and hands over the results in order.

`Local` uses this machine. cluster/client.py has the other kind of `Pool`.
"""

import abc
import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import pathlib
import queue
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeVar

from compiler_opt.base import errors, processes

DEATH = "every worker that was given it died, perhaps for a lack of memory."

# Workers go on past a slow module, but only so far: results wait for their turn.
_AHEAD_A_WORKER = 256
_LARGEST_BATCH = 256
# Chunks of a trace are large, and one command cannot feed more workers with them.
_CHUNKS_A_WORKER, _MOST_COMPUTING = 4, 16
# Fewer take less time than to start processes.
_CHUNKS_FOR_PROCESSES = 8
_IDLE_SECONDS = 20

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
Work = Callable[[Any, processes.Processes], Any]
Keep = Callable[[Any, Any], Any]


class WorkerDiedError(Exception):
    """Workers kept dying while they had this item, perhaps among others."""


class Crew(abc.ABC):
    """The workers, while they serve one call.

    Attributes:
        size: How many items they work on at once.
        room: How many they may be given before any has ended.
    """

    size: int
    room: int

    @abc.abstractmethod
    def start(self, items: Sequence[Any]) -> list[futures.Future[Any]]:
        """Returns at once."""

    def check(self) -> None:  # noqa: B027
        """Fails if no more results can come. It is called at least every second."""


def _as_it_is(item: object, result: _Result) -> _Result:
    return result


def _give_up(item: object) -> None:
    raise errors.UserError(f"a part of the work cannot be done: {DEATH} Allow more.")


class Pool(abc.ABC):
    """On a cluster, the work, its items and its results are pickled."""

    @abc.abstractmethod
    def crew(
        self, work: Work, keep: Keep, items: Iterable[Any], folder: pathlib.Path | None
    ) -> contextlib.AbstractContextManager[Crew]:
        """No work and no process of it outlives the context."""

    @contextlib.contextmanager
    def in_order(
        self,
        work: Callable[[_Item, processes.Processes], Any],
        items: Iterable[_Item],
        recall: Callable[[_Item], Any] = lambda _: None,
        keep: Keep = _as_it_is,
        lost: Callable[[_Item], Any] = _give_up,
        folder: pathlib.Path | None = None,
    ) -> Iterator[Iterator[Any]]:
        """Yields the results' iterator. Only `work` runs on a worker.

        Args:
            work: It spends its time in the processes that it starts.
            items: What it is called with.
            recall: Returns an item's result if it has one from earlier, or None.
            keep: Takes an item and what `work` returned, as soon as that ends and in
                any thread. It returns the result.
            lost: Returns the result of an item that kills its workers.
            folder: Where local work makes its temporary folders.
        """
        with self.crew(work, keep, items, folder) as crew:
            line = _Line(crew, iter(items), recall, lost)
            yield line.results(lambda: crew.size * _AHEAD_A_WORKER)

    @contextlib.contextmanager
    def computed(
        self, work: Callable[[_Item], _Result], chunks: Iterator[_Item]
    ) -> Iterator[Iterator[_Result]]:
        """Is `in_order` for work that spends its time in Python, on large items."""
        alone = functools.partial(_without_children, work)
        with self.crew(alone, _as_it_is, (), None) as crew:
            yield _computed_by(crew, chunks)


def _without_children(
    work: Callable[[_Item], _Result], item: _Item, _: object
) -> _Result:
    return work(item)


def _computed_by(crew: Crew, chunks: Iterator[Any]) -> Iterator[Any]:
    line = _Line(crew, chunks, lambda _: None, _give_up)
    return line.results(lambda: min(crew.size, _MOST_COMPUTING) * _CHUNKS_A_WORKER)


class _Line:
    """Keeps a crew busy, in memory that does not grow with the items."""

    def __init__(
        self,
        crew: Crew,
        items: Iterator[Any],
        recall: Callable[[Any], Any],
        lost: Callable[[Any], Any],
    ) -> None:
        self._crew, self._items, self._recall, self._lost = crew, items, recall, lost
        self._waiting: collections.deque[tuple[Any, futures.Future[Any]]] = (
            collections.deque()
        )
        self._ended: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._running = 0

    def results(self, most_waiting: Callable[[], int]) -> Iterator[Any]:
        while True:
            while not self._ended.empty():
                self._wait()
            has_more = self._fill(most_waiting())
            if self._waiting and self._waiting[0][1].done():
                yield self._result(*self._waiting.popleft())
            elif self._waiting or has_more:
                self._wait()
            else:
                return

    def _fill(self, most_waiting: int) -> bool:
        """Returns whether there may be more items."""
        while True:
            room = min(
                self._crew.room - self._running, most_waiting - len(self._waiting)
            )
            # A cluster takes a batch faster than as many single items.
            if room < min(self._crew.room, most_waiting, _LARGEST_BATCH) / 4:
                return True
            batch = list(itertools.islice(self._items, min(room, _LARGEST_BATCH)))
            if not batch:
                return False
            known = [(item, self._recall(item)) for item in batch]
            started = iter(self._start([item for item, kept in known if kept is None]))
            for item, kept in known:
                future = next(started) if kept is None else futures.Future()
                if kept is not None:
                    future.set_result(kept)
                self._waiting.append((item, future))

    def _start(self, items: Sequence[Any]) -> list[futures.Future[Any]]:
        started = self._crew.start(items) if items else []
        self._running += len(started)
        for future in started:
            future.add_done_callback(self._ended.put)
        return started

    def _wait(self) -> None:
        with contextlib.suppress(queue.Empty):
            self._ended.get(timeout=1)
            self._running -= 1
        self._crew.check()

    def _drain(self) -> None:
        while self._running:
            self._wait()

    def _result(self, item: Any, future: futures.Future[Any]) -> Any:
        # A death is blamed on all that the worker had. Alone, only the culprit kills.
        if isinstance(future.exception(), WorkerDiedError):
            self._drain()
            [future] = self._start([item])
            self._drain()
            if isinstance(future.exception(), WorkerDiedError):
                return self._lost(item)
        return future.result()


def default_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _LocalCrew(Crew):
    def __init__(self, size: int, submit: Callable[[Any], futures.Future[Any]]) -> None:
        self.size, self.room, self._submit = size, size * _AHEAD_A_WORKER, submit

    def start(self, items: Sequence[Any]) -> list[futures.Future[Any]]:
        return list(map(self._submit, items))


@dataclasses.dataclass(frozen=True)
class Local(Pool):
    count: int = dataclasses.field(default_factory=default_count)

    def __str__(self) -> str:
        return f"{self.count} at a time"

    @contextlib.contextmanager
    def crew(
        self, work: Work, keep: Keep, items: Iterable[Any], folder: pathlib.Path | None
    ) -> Iterator[Crew]:
        # Threads suffice, since the work is in the compilers.
        pool = futures.ThreadPoolExecutor(self.count)
        try:
            with processes.Processes(folder=folder) as children:

                def whole(item: object) -> object:
                    return keep(item, work(item, children))

                yield _LocalCrew(self.count, lambda item: pool.submit(whole, item))
        finally:
            pool.shutdown(cancel_futures=True)

    @contextlib.contextmanager
    def computed(
        self, work: Callable[[_Item], _Result], chunks: Iterator[_Item]
    ) -> Iterator[Iterator[_Result]]:
        first = collections.deque(itertools.islice(chunks, _CHUNKS_FOR_PROCESSES))
        every = itertools.chain((first.popleft() for _ in range(len(first))), chunks)
        if self.count == 1 or len(first) < _CHUNKS_FOR_PROCESSES:
            yield map(work, every)
            return
        # Unlike multiprocessing, it neither forks TensorFlow nor runs __main__ again.
        import loky

        # It warns of a process that ends for idleness just as work comes.
        warnings.filterwarnings("ignore", module="loky")
        size = min(self.count, _MOST_COMPUTING)
        pool = loky.get_reusable_executor(
            max_workers=size,
            timeout=_IDLE_SECONDS,
            initializer=_follow,
            initargs=(os.getpid(),),
            env={"OMP_NUM_THREADS": "1"},
        )
        try:
            yield _computed_by(
                _LocalCrew(size, functools.partial(pool.submit, work)), every
            )
        except loky.BrokenProcessPool as error:
            raise errors.UserError(
                "a process that reads the traces was killed, perhaps for a lack of "
                "memory. Allow more, or use fewer cores with taskset."
            ) from error


def _follow(parent: int) -> None:
    """Makes this process end with its parent, and leave Ctrl-C to it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


EVERY_CORE = Local()


def in_chunks(
    items: Iterable[_Item], size_of: Callable[[_Item], int], size: int
) -> Iterator[list[_Item]]:
    """Each chunk but the last has at least that `size`."""
    chunk, total = [], 0
    for item in items:
        chunk.append(item)
        if (total := total + size_of(item)) >= size:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk
