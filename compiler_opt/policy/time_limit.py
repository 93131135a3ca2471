"""Holds improvement to improvement.max_seconds, whatever it is doing."""

import contextlib
import logging
import math
import signal
import time
from collections.abc import Iterator

_log = logging.getLogger(__name__)


class _OutOfTime(BaseException):
    """Like Ctrl-C, it passes by the handlers of errors, and leaves files whole."""


class TimeLimit:
    """Counts only the time that is spent within `running`."""

    def __init__(self, seconds: float | None, spent: float) -> None:
        self._left = (seconds or math.inf) - spent
        self.deadline = math.inf

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Leaves its body when the time is up. Only the main thread may call it."""
        if self._left == math.inf:
            yield
            return

        def stop(*_: object) -> None:
            raise _OutOfTime

        self.deadline = time.monotonic() + self._left
        previous = signal.signal(signal.SIGALRM, stop)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, min(max(self._left, 1e-3), 1e8))
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _OutOfTime:
            _log.info("Stopping at improvement.max_seconds.")
        finally:
            signal.signal(signal.SIGALRM, previous)
            self._left = self.deadline - time.monotonic()
