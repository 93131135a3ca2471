"""Sums up the cost of many functions. docs/measuring.md defines it."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.driver import ratios

PARTS = ("instructions", "loads", "stores", "spills", "reloads", "copies")

# A function's symbol, and its results by name.
Named = tuple[str, Mapping[str, float]]


@dataclasses.dataclass(frozen=True)
class Pair:
    """A function's results by default and with a policy."""

    module: str
    function: str
    default: Mapping[str, float]
    policy: Mapping[str, float]


def source_of(module: str) -> str:
    """A file that a build compiles in several ways is the modules a.c, a.c#2, ..."""
    return re.sub(r"#\d+$", "", module)


def is_profiled(pairs: Iterable[Pair]) -> bool:
    return any(pair.default.get("entry_count") for pair in pairs)


def weights(pairs: Sequence[Pair]) -> list[float]:
    """Returns how much each of one project's functions counts."""
    copies = collections.Counter((source_of(p.module), p.function) for p in pairs)
    profiled = is_profiled(pairs)
    return [
        (pair.default.get("entry_count", 0) if profiled else 1)
        / copies[source_of(pair.module), pair.function]
        for pair in pairs
    ]


def summary(projects: Sequence[Sequence[Pair]]) -> dict[str, Any]:
    """Returns one project's ratios of totals, or the geometric mean of several."""
    own, samples = collections.defaultdict(list), []
    for pairs in projects:
        names = "cost", *PARTS
        values = np.array(weights(pairs))[:, None, None] * np.array(
            [
                [[side[n] for side in (p.default, p.policy)] for n in names]
                for p in pairs
            ]
        )
        for name, (default, policy) in zip(names, values.sum(axis=0), strict=True):
            own[name].append(policy / default if default else 0)
        sources = [source_of(pair.module) for pair in pairs]
        # One source would give an interval of no width.
        units = sources if len(set(sources)) > 1 else [p.function for p in pairs]
        sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))
        for unit, costs in zip(units, values[:, 0], strict=True):
            sums[unit] += costs
        samples.append(np.array([costs for costs in sums.values() if costs.all()]))
    return {
        **{
            f"{name}_ratio": ratios.geomean(found) if all(found) else None
            for name, found in own.items()
        },
        "cost_ratio_interval": list(ratios.interval_of_totals(samples)),
        "profiled": all(map(is_profiled, projects)),
    }


def profiled_total(functions: Iterable[Named]) -> float:
    """A function that a build compiles several times counts once."""
    largest: dict[str, float] = collections.defaultdict(float)
    for name, results in functions:
        cost = results["cost"] * results.get("entry_count", 0)
        largest[name] = max(largest[name], cost)
    return sum(largest.values())


def plans_applied(functions: Iterable[Named]) -> dict[str, list[str]]:
    """Lists the tuned functions that got their plan, and those that have changed."""
    planned: dict[str, bool] = {}
    for name, results in functions:
        if "planned" in results:
            planned[name] = planned.get(name, False) or bool(results["planned"])
    return {
        "planned_functions": sorted(name for name in planned if planned[name]),
        "changed_functions": sorted(name for name in planned if not planned[name]),
    }
