"""Sums up a comparison as JSON, and as text. docs/policy.md lists the fields."""

import collections
import os
from collections.abc import Mapping, Sequence
from typing import Any

from compiler_opt.driver import comparison, costs, ratios, tables
from compiler_opt.llvm import compiler
from compiler_opt.schema import figures as figures_lib

# Scores are sums of floats, whose order may differ between equal allocations.
_TIE = 1e-6
_LEAST_LOSS = 0.00005
_LOSERS_SHOWN = 5

Figures = dict[str, Any]


def function_row(
    project: str, module: str, before: compiler.Allocation, after: compiler.Allocation
) -> Figures:
    return {
        "project": project,
        "module": module,
        "function": os.fsdecode(before.name),
        "default_score": before.score,
        "policy_score": after.score,
        "score_ratio": ratios.ratio(after.score, before.score),
        "default_cost": before.cost,
        "policy_cost": after.cost,
        "cost_ratio": ratios.ratio(after.cost, before.cost),
        "entry_count": before.entry_count,
        "default_decisions": before.decisions,
        "policy_decisions": after.decisions,
    }


def scores(rows: Sequence[Figures]) -> Figures:
    """Sums up one or more of `function_row`."""
    by_source, by_name = collections.defaultdict(list), collections.defaultdict(list)
    for row in rows:
        source = row["project"], costs.source_of(row["module"])
        by_source[source].append(row["score_ratio"])
        by_name[row["function"]].append(row["score_ratio"])
    every = [row["score_ratio"] for row in rows]
    wins, losses = sum(r < 1 - _TIE for r in every), sum(r > 1 + _TIE for r in every)
    # One source would give an interval of no width.
    over_modules = len(by_source) > 1
    units = list((by_source if over_modules else by_name).values())
    return {
        "score_ratio_geomean": ratios.geomean(every),
        "score_ratio_interval": list(ratios.interval(units)),
        "interval_over": "modules" if over_modules else "functions",
        "wins": wins,
        "losses": losses,
        "ties": len(every) - wins - losses,
        **_totals(rows, "decisions"),
    }


def _totals(rows: Sequence[Figures], what: str) -> Figures:
    default, policy = (
        sum(row[f"{side}_{what}"] for row in rows) for side in ("default", "policy")
    )
    return {
        f"default_{what}": default,
        f"policy_{what}": policy,
        f"{what}_ratio": policy / default if default else None,
    }


def of(compared: Sequence[comparison.Compared], policy: int = 0) -> Figures:
    """Returns all the figures of one of the policies."""
    pairs: dict[str, list[costs.Pair]] = collections.defaultdict(list)
    modules = []
    for one in compared:
        if one.default and not one.error:
            build = one.policies[policy]
            before = dict(one.default.functions)
            pairs[one.project] += [
                costs.Pair(one.module, name, before[name], results)
                for name, results in build.functions
                if name in before
            ]
            modules.append(
                {
                    "project": one.project,
                    "module": one.module,
                    "default_code_size": one.default.size,
                    "policy_code_size": build.size,
                    "default_compile_seconds": one.default.seconds,
                    "policy_compile_seconds": build.seconds,
                }
            )

    rows = [row for name, own in pairs.items() for row in _rows_with_costs(name, own)]
    projects = dict.fromkeys(row["project"] for row in rows)

    def summary(project: str | None) -> Figures:
        own, built = (
            [row for row in table if project in (None, row["project"])]
            for table in (rows, modules)
        )
        return (
            costs.summary([pairs[name] for name in projects if project in (None, name)])
            | scores(own)
            | _totals(built, "code_size")
            | _totals(built, "compile_seconds")
        )

    return {
        "format_version": figures_lib.SCORES_VERSION,
        **summary(None),
        **costs.plans_applied(
            (p.function, p.policy) for own in pairs.values() for p in own
        ),
        "projects": {project: summary(project) for project in projects},
        "failed_modules": [
            {"project": one.project, "module": one.module, "error": one.error}
            for one in compared
            if one.error
        ],
        "modules": modules,
        "functions": rows,
    }


def _rows_with_costs(project: str, pairs: Sequence[costs.Pair]) -> list[Figures]:
    """Leaves out the functions in which a policy had nothing to decide."""
    weights = costs.weights(pairs)
    total = sum(
        w * pair.default["cost"] for w, pair in zip(weights, pairs, strict=True)
    )
    rows = []
    for weight, pair in zip(weights, pairs, strict=True):
        sides = {"default": pair.default, "policy": pair.policy}
        signs = "decisions", "planned", "corrected"
        if not any(side.get(sign) for side in sides.values() for sign in signs):
            continue
        before, after = (
            compiler.Allocation(
                name=os.fsencode(pair.function),
                score=side["score"],
                decisions=int(side["decisions"]),
                cost=side["cost"],
                entry_count=side.get("entry_count"),
            )
            for side in sides.values()
        )
        row = function_row(project, pair.module, before, after)
        for name in costs.PARTS:
            row |= {f"{side}_{name}": own[name] for side, own in sides.items()}
        row["cost_change"] = weight * (row["policy_cost"] - row["default_cost"]) / total
        rows.append(row)
    return rows


def hottest_losers(figures: Figures) -> list[Figures]:
    """Returns the functions that add the most to their project's cost."""
    losers = [row for row in figures["functions"] if row["cost_change"] > _LEAST_LOSS]
    return sorted(losers, key=lambda row: -row["cost_change"])[:_LOSERS_SHOWN]


def table(figures: Figures) -> str:
    def line(name: str, own: Figures) -> list[str]:
        others = [
            own[f"{n}_ratio"] for n in ("decisions", "code_size", "compile_seconds")
        ]
        return [
            name,
            f"{own['cost_ratio']:.4f}",
            "{:.4f} to {:.4f}".format(*own["cost_ratio_interval"]),
            f"{own['score_ratio_geomean']:.4f}",
            "{:.4f} to {:.4f}".format(*own["score_ratio_interval"]),
            *(str(own[count]) for count in ("wins", "losses", "ties")),
            *("-" if ratio is None else f"{ratio:.3f}" for ratio in others),
        ]

    head = ["", "cost_ratio", "95% interval", "score", "95% interval", "wins"]
    lines = [[*head, "losses", "ties", "decisions", "size", "time"]]
    lines += [line(name, own) for name, own in figures["projects"].items()]
    if len(lines) > 2:
        lines.append(line("all", figures))
    return tables.aligned(lines)


def text(figures: Figures, names: Mapping[str, str]) -> str:
    """Returns all that is printed. `names` has a readable name for each loser."""
    unprofiled = [n for n, own in figures["projects"].items() if not own["profiled"]]
    basis = "The cost is weighted by the profile."
    if unprofiled:
        basis = (
            f"There is no profile of {', '.join(unprofiled)}, so the cost counts every "
            "function as called once, and rests on LLVM's guesses of frequency. Add "
            "--cflags=-fprofile-use=FILE, or measure a real run with `compare`."
        )
    parts = [f"The policy over the default; lower is better.\n{table(figures)}", basis]
    if losers := hottest_losers(figures):
        rows = [["the hottest losers", "cost ratio", "of the total"]]
        for row in losers:
            name = f"{tables.shortened(names[row['function']])}, in {row['module']}"
            rows.append(
                [name, f"{row['cost_ratio']:.3f}", f"{row['cost_change']:+.2%}"]
            )
        parts.append(tables.aligned(rows))
    return "\n\n".join(filter(None, [*parts, tables.plans_remark(figures)]))
