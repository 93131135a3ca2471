"""Sums up a comparison as JSON, and as text. docs/policy.md lists the fields."""

import collections
import logging
import os
from collections.abc import Sequence
from typing import Any

from compiler_opt.driver import comparison, ratios
from compiler_opt.llvm import compiler
from compiler_opt.schema import figures as figures_lib

_log = logging.getLogger(__name__)
# Scores are sums of floats, whose order may differ between equal allocations.
_TIE = 1e-6

Figures = dict[str, Any]


def functions(
    project: str,
    module: str,
    default: Sequence[compiler.Allocation],
    policy: Sequence[compiler.Allocation],
) -> list[Figures]:
    """Pairs the allocations. A function's first decision arises whoever decides."""
    if [one.name for one in default] != [one.name for one in policy]:
        # Unless one function's registers sway another's, as with -enable-ipra.
        both = {one.name for one in default} & {one.name for one in policy}
        _log.warning(
            "%s: %d function(s) make decisions in only one of the builds, and are left "
            "out.",
            module,
            len(default) + len(policy) - 2 * len(both),
        )
        default = [one for one in default if one.name in both]
        policy = [one for one in policy if one.name in both]
    return [
        {
            "project": project,
            "module": module,
            "function": os.fsdecode(before.name),
            "default_score": before.score,
            "policy_score": after.score,
            "score_ratio": ratios.ratio(after.score, before.score),
            "default_decisions": before.decisions,
            "policy_decisions": after.decisions,
        }
        for before, after in zip(default, policy, strict=True)
    ]


def scores(rows: Sequence[Figures]) -> Figures:
    """Sums up one or more of `functions`."""
    by_module = collections.defaultdict(list)
    for row in rows:
        by_module[row["project"], row["module"]].append(row["score_ratio"])
    every = [row["score_ratio"] for row in rows]
    wins, losses = sum(r < 1 - _TIE for r in every), sum(r > 1 + _TIE for r in every)
    # One module would give an interval of no width.
    over_modules = len(by_module) > 1
    units = list(by_module.values()) if over_modules else [[r] for r in every]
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
    rows, modules = [], []
    for one in compared:
        if one.default and not one.error:
            build = one.policies[policy]
            rows += functions(
                one.project, one.module, one.default.allocations, build.allocations
            )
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

    def summary(project: str | None) -> Figures:
        own, built = (
            [row for row in table if project in (None, row["project"])]
            for table in (rows, modules)
        )
        return (
            scores(own)
            | _totals(built, "code_size")
            | _totals(built, "compile_seconds")
        )

    projects = dict.fromkeys(row["project"] for row in rows)
    return {
        "format_version": figures_lib.SCORES_VERSION,
        **summary(None),
        "projects": {project: summary(project) for project in projects},
        "failed_modules": [
            {"project": one.project, "module": one.module, "error": one.error}
            for one in compared
            if one.error
        ],
        "modules": modules,
        "functions": rows,
    }


def table(figures: Figures) -> str:
    def line(name: str, own: Figures) -> list[str]:
        others = [
            own[f"{n}_ratio"] for n in ("decisions", "code_size", "compile_seconds")
        ]
        return [
            name,
            f"{own['score_ratio_geomean']:.4f}",
            "{:.4f} to {:.4f}".format(*own["score_ratio_interval"]),
            *(str(own[count]) for count in ("wins", "losses", "ties")),
            *("-" if ratio is None else f"{ratio:.3f}" for ratio in others),
        ]

    lines = [
        [
            "",
            "score",
            "95% interval",
            "wins",
            "losses",
            "ties",
            "decisions",
            "size",
            "time",
        ],
        *(line(name, own) for name, own in figures["projects"].items()),
    ]
    if len(lines) > 2:
        lines.append(line("all", figures))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in lines
    )
