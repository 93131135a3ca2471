"""Times a workload under two builds, beside a copy of the first as the control."""

import random
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_opt.base import progress
from compiler_opt.measure import ratios

MIN_ROUNDS = 6
# No further round starts after this long, unless there are too few.
_MAX_SECONDS = 120


def measure(
    default: Callable[[], float],
    policy: Callable[[], float],
    control: Callable[[], float],
    rounds: int,
) -> dict[str, Any]:
    """Each argument runs its build once, and returns the CPU seconds."""
    runs = default, policy, control
    order, started, seconds = random.Random(0), time.monotonic(), []
    with progress.Progress("timing", rounds, "rounds") as bar:
        for number in range(rounds):
            if number >= MIN_ROUNDS and time.monotonic() - started > _MAX_SECONDS:
                break
            # Shuffled, so that neither a drift nor a warm cache favours one build.
            taken = {place: runs[place]() for place in order.sample(range(3), 3)}
            seconds.append([max(taken[place], 1e-6) for place in range(3)])
            bar.advance(1, f"{taken[0]:.3f} s a run")
    before, after, again = np.array(seconds).T
    return {
        "rounds": len(seconds),
        "default_seconds": float(np.median(before)),
        "policy_seconds": float(np.median(after)),
        "time_ratio": float(np.median(after / before)),
        "time_ratio_interval": interval(after / before),
        "control_ratio": float(np.median(again / before)),
        "control_ratio_interval": interval(again / before),
    }


def interval(values: np.ndarray) -> list[float]:
    """Returns that of the median."""
    return ratios.bootstrap([values], lambda drawn: np.median(drawn, axis=1))


def direction(bounds: Sequence[float], control: Sequence[float]) -> int:
    """Returns -1 for faster, 1 for slower, and 0 for no measurable difference."""
    if bounds[1] < min(1, control[0]):
        return -1
    return int(bounds[0] > max(1, control[1]))
