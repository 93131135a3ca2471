"""A progress bar on a terminal, and plain lines anywhere else."""

import sys
import time

import tqdm

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """A context manager that shows how much of `total` is done."""

    def __init__(
        self, title: str, total: int | None, unit: str, done: int = 0, delay: float = 0
    ) -> None:
        """Work that ends within `delay` seconds shows nothing."""
        self._title = title
        self._total = total
        self._unit = unit
        self._done = done
        self._next_line = time.monotonic() + delay
        self._on_terminal = sys.stderr.isatty()
        self._bar = tqdm.tqdm(
            desc=title,
            total=total,
            initial=done,
            unit=f" {unit}",
            leave=False,
            delay=delay,
            dynamic_ncols=True,
            disable=not self._on_terminal,
        )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def advance(self, amount: int, status: str) -> None:
        self._done += amount
        if self._on_terminal:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(amount)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            total = "" if self._total is None else f"/{self._total:,}"
            done = f"{self._done:,}{total} {self._unit}"
            print(f"{self._title}: {done}, {status}", file=sys.stderr, flush=True)
