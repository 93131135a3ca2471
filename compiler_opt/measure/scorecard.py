"""Sums up a comparison as JSON, and as text. docs/policy.md lists the fields."""

import collections
from collections.abc import Collection, Mapping, Sequence

from compiler_opt.formats import results
from compiler_opt.measure import costs, estimates, ratios, tables

# Scores are sums of floats, whose order may differ between equal allocations.
_TIE = 1e-6
_LEAST_LOSS = 0.00005
_LOSERS_SHOWN = 5
_SIGNS = ("decisions", "planned", "corrected")


def scores(rows: Sequence[costs.Row]) -> results.Metrics:
    """Sums up one or more of `costs.row`."""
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
        "score_ratio_interval": ratios.interval(units),
        "interval_over": "modules" if over_modules else "functions",
        "wins": wins,
        "losses": losses,
        "ties": len(every) - wins - losses,
        **_totals(rows, "decisions"),
    }


def _totals(rows: Sequence[costs.Row], what: str) -> results.Metrics:
    default, policy = (
        sum(row[f"{side}_{what}"] for row in rows) for side in ("default", "policy")
    )
    return {
        f"default_{what}": default,
        f"policy_{what}": policy,
        f"{what}_ratio": policy / default if default else None,
    }


def of(compared: Sequence[estimates.Compared]) -> results.Metrics:
    every, listed, modules, functions = [], [], [], []
    for one in compared:
        if not (one.default and one.policy):
            continue
        before = dict(one.default.functions)
        for name, after in one.policy.functions:
            if name in before:
                functions.append((name, after))
                every.append(
                    costs.row(one.project, one.module, name, before[name], after)
                )
                # The others are functions in which a policy had nothing to decide.
                if any(side.get(s) for side in (before[name], after) for s in _SIGNS):
                    listed.append(every[-1])
        modules.append(
            {
                "project": one.project,
                "module": one.module,
                "default_code_size": one.default.size,
                "policy_code_size": one.policy.size,
                "default_compile_seconds": one.default.seconds,
                "policy_compile_seconds": one.policy.seconds,
            }
        )
    for own in costs.by_project(every).values():
        default, policy = costs.weighted(own).T
        for row, change in zip(own, (policy - default) / default.sum(), strict=True):
            row["cost_change"] = float(change)

    def summary(
        projects: Collection[str], built: Sequence[costs.Row]
    ) -> results.Metrics:
        own, deciding = (
            [row for row in table if row["project"] in projects]
            for table in (every, listed)
        )
        return (
            costs.summary(own)
            | scores(deciding)
            | _totals(built, "code_size")
            | _totals(built, "compile_seconds")
        )

    projects, built = costs.by_project(listed), costs.by_project(modules)
    return {
        **summary(projects, modules),
        **costs.plans_applied(functions),
        "projects": {name: summary([name], built[name]) for name in projects},
        "failed_modules": [
            {"project": one.project, "module": one.module, "error": one.error}
            for one in compared
            if one.error
        ],
        "modules": modules,
        "functions": listed,
    }


def hottest_losers(metrics: results.Metrics) -> list[costs.Row]:
    """Returns the functions that add the most to their project's cost."""
    losers = [row for row in metrics["functions"] if row["cost_change"] > _LEAST_LOSS]
    return sorted(losers, key=lambda row: -row["cost_change"])[:_LOSERS_SHOWN]


def table(metrics: results.Metrics) -> str:
    def line(name: str, own: results.Metrics) -> list[str]:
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
    lines += [line(name, own) for name, own in metrics["projects"].items()]
    if len(lines) > 2:
        lines.append(line("all", metrics))
    return tables.aligned(lines)


def text(metrics: results.Metrics, names: Mapping[str, str]) -> str:
    """Returns all that is printed. `names` has a readable name for each loser."""
    unprofiled = [n for n, own in metrics["projects"].items() if not own["profiled"]]
    basis = "The cost is weighted by the profile."
    if unprofiled:
        basis = (
            f"There is no profile of {', '.join(unprofiled)}, so the cost counts every "
            "function as called once, and rests on LLVM's guesses of frequency. Add "
            "--cflags=-fprofile-use=FILE, or measure a real run with `compare`."
        )
    parts = [f"The policy over the default; lower is better.\n{table(metrics)}", basis]
    if losers := hottest_losers(metrics):
        rows = [["the hottest losers", "cost ratio", "of the total"]]
        for row in losers:
            name = f"{tables.shortened(names[row['function']])}, in {row['module']}"
            rows.append(
                [name, f"{row['cost_ratio']:.3f}", f"{row['cost_change']:+.2%}"]
            )
        parts.append(tables.aligned(rows))
    return "\n\n".join(filter(None, [*parts, tables.plans_remark(metrics)]))
