"""Sums up the cost of many functions. docs/measuring.md defines it."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.measure import ratios

PARTS = ("instructions", "loads", "stores", "spills", "reloads", "copies")

# A function's symbol, and its results by name.
Named = tuple[str, Mapping[str, float]]
# A function by default and with a policy, as in the `functions` of a file of scores.
Row = dict[str, Any]


def row(
    project: str,
    module: str,
    function: str,
    default: Mapping[str, Any],
    policy: Mapping[str, Any],
) -> Row:
    """Takes the function's results in each build."""
    made: Row = {"project": project, "module": module, "function": function}
    for side, own in (("default", default), ("policy", policy)):
        made |= {f"{side}_{n}": own[n] for n in ("score", "cost", *PARTS) if n in own}
        made[f"{side}_decisions"] = int(own["decisions"])
    for name in ("score", "cost"):
        made[f"{name}_ratio"] = ratios.ratio(policy[name], default[name])
    return made | {"entry_count": default.get("entry_count")}


def source_of(module: str) -> str:
    """A file that a build compiles in several ways is the modules a.c, a.c#2, ..."""
    return re.sub(r"#\d+$", "", module)


def by_project(rows: Iterable[Row]) -> dict[str, list[Row]]:
    projects = collections.defaultdict(list)
    for one in rows:
        projects[one["project"]].append(one)
    return projects


def is_profiled(rows: Iterable[Row]) -> bool:
    """Tells whether each project has a profile."""
    return all(any(r["entry_count"] for r in own) for own in by_project(rows).values())


def weighted(rows: Sequence[Row], name: str = "cost") -> np.ndarray:
    """Returns what one project's functions add to its totals, in each build.

    Each counts as often as the profile saw it called, or else once. The copies of a
    function that is compiled several times share that.
    """
    keys = [(source_of(r["module"]), r["function"]) for r in rows]
    copies, profiled = collections.Counter(keys), is_profiled(rows)
    weights = [
        ((r["entry_count"] or 0) if profiled else 1) / copies[key]
        for r, key in zip(rows, keys, strict=True)
    ]
    values = [(r[f"default_{name}"], r[f"policy_{name}"]) for r in rows]
    return np.array(weights)[:, None] * values


def ratio(rows: Iterable[Row], name: str = "cost") -> float | None:
    """Returns one project's ratio of totals, or the geometric mean of several."""
    totals = np.array([weighted(own, name).sum(0) for own in by_project(rows).values()])
    return ratios.geomean(totals[:, 1] / totals[:, 0]) if totals.all() else None


def summary(rows: Sequence[Row]) -> dict[str, Any]:
    samples = []
    for own in by_project(rows).values():
        sources = [source_of(one["module"]) for one in own]
        # One source would give an interval of no width.
        units = sources if len(set(sources)) > 1 else [one["function"] for one in own]
        sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))
        for unit, costs in zip(units, weighted(own), strict=True):
            sums[unit] += costs
        samples.append(
            np.array([costs[::-1] for costs in sums.values() if costs.all()])
        )
    return {
        **{f"{name}_ratio": ratio(rows, name) for name in ("cost", *PARTS)},
        "cost_ratio_interval": ratios.bootstrap(
            samples, lambda drawn: np.divide(*drawn.sum(axis=1).T)
        ),
        "profiled": is_profiled(rows),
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
