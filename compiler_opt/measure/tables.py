"""The text that the commands which measure a policy have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

_NAME_WIDTH = 60
_NAMED = 5


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column is flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    )


def shortened(name: str) -> str:
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 3]}..."


def some(names: Sequence[str]) -> str:
    return ", ".join(map(shortened, names[:_NAMED])) + ", ..." * (len(names) > _NAMED)


def plans_remark(metrics: Mapping[str, Any]) -> str:
    """Takes what `costs.plans_applied` returns. It is empty but for a tuned build."""
    applied, changed = metrics["planned_functions"], metrics["changed_functions"]
    if not applied and not changed:
        return ""
    remark = f"{len(applied)} function(s) were allocated as they were tuned"
    if not applied:
        remark = "No plan applied"
    if not changed:
        return f"{remark}, and none has changed since."
    return (
        f"{remark}. {len(changed)} changed since, and got the heuristic: "
        f"{some(changed)}."
    )
