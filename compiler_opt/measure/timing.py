"""Times a workload under several builds, in turns."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from compiler_opt.base import progress
from compiler_opt.measure import ratios

MIN_ROUNDS = 6
# No further round starts after this long, unless there are too few.
_MAX_SECONDS = 120
# Of the layouts at each end. Another process may have disturbed those.
_TRIMMED = 0.1

# Runs a build once in the layout with that number, and returns the CPU seconds.
Timer = Callable[[int], float]


class Effort(NamedTuple):
    """Without a number of `layouts`, each round has its own."""

    rounds: int
    layouts: int | None = None


def measure(timers: Mapping[str, Timer], effort: Effort) -> dict[str, Any]:
    """Takes those of the `default`, the `policy`, the `control` and perhaps `plain`."""
    layouts, seconds = _take(timers, effort)
    found: dict[str, Any] = {"rounds": layouts.size, "layouts": int(layouts.max()) + 1}
    found |= {f"{n}_seconds": float(np.median(s)) for n, s in seconds.items()}
    pairs = {
        "time": ("policy", "default"),
        "control": ("control", "default"),
        "plain_time": ("policy", "plain"),
    }
    for name, (ours, theirs) in pairs.items():
        if theirs in seconds:
            own = _estimate(seconds[ours] / seconds[theirs], layouts)
            found |= {f"{name}_ratio{ending}": value for ending, value in own.items()}
    return found


def _take(
    timers: Mapping[str, Timer], effort: Effort
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns each round's layout, and each build's seconds."""
    count = effort.layouts or effort.rounds
    rounds = max(effort.rounds, count)
    order, started = random.Random(0), time.monotonic()
    layouts: list[int] = []
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    with progress.Progress("timing", rounds, "rounds") as bar:
        for number in range(rounds):
            layout = number * count // rounds
            is_owed = number < MIN_ROUNDS or (effort.layouts and layout != layouts[-1])
            if not is_owed and time.monotonic() - started > _MAX_SECONDS:
                continue
            # Shuffled, so that neither a drift nor a warm cache favours one build.
            for name in order.sample([*timers], len(timers)):
                seconds[name].append(max(timers[name](layout), 1e-6))
            layouts.append(layout)
            bar.advance(1, f"{seconds['default'][-1]:.3f} s a run")
    return np.array(layouts), {name: np.array(own) for name, own in seconds.items()}


def _estimate(values: np.ndarray, layouts: np.ndarray) -> dict[str, Any]:
    """Returns a ratio and its intervals, over the layouts or else over the rounds."""
    if not layouts.any():
        bounds = ratios.bootstrap([values], lambda drawn: np.median(drawn, axis=1))
        return {"": float(np.median(values)), "_interval": bounds}
    from scipy.stats import mstats  # It is slow to import.

    logs = [np.median(np.log(values[layouts == one])) for one in np.unique(layouts)]
    limits = _TRIMMED, _TRIMMED
    found = {"": float(np.exp(mstats.trimmed_mean(np.array(logs), limits)))}
    for ending, alpha in (("_interval", 0.05), ("_interval_99", 0.01)):
        logarithms = mstats.trimmed_mean_ci(logs, limits, alpha=alpha)
        found[ending] = np.exp(logarithms).tolist()
    return found


def direction(metrics: Mapping[str, Any], name: str = "time") -> int:
    """Returns -1 for faster, 1 for slower, and 0 for no measurable difference."""
    # At 95%, one comparison in twenty would be a false alarm.
    bounds: Sequence[float] = metrics.get(f"{name}_ratio_interval_99", ())
    control: Sequence[float] = 1, 1
    if not bounds:
        bounds = metrics[f"{name}_ratio_interval"]
        control = metrics["control_ratio_interval"]
    if bounds[1] < min(1, control[0]):
        return -1
    return int(bounds[0] > max(1, control[1]))
