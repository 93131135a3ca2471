"""The names in the output of `probe`, and its scores as text for people."""

from collections.abc import Mapping
from typing import Any

ALL = "all"
REPRESENTATIONS = (
    "encoder",
    "fine_tuned",
    "untrained",
    "scratch",
    "histogram",
    "summary",
    "plain",
)


def heading(name: str, about: Mapping[str, Any]) -> str:
    """Returns a task's name, with its metric and what a trivial predictor scores."""
    return (
        f"{name}: {about['metric']} on {about['scored']:,} {about['level']}s of "
        f"{about['files']:,} file(s); {about['baseline']} scores {about['trivial']:.3f}"
    )


def _cell(entry: Mapping[str, Any]) -> str:
    interval = " ({:.3f} to {:.3f})" if entry["interval"] else ""
    return f"{entry['score']:.3f}" + interval.format(*entry["interval"] or ())


def rows(about: Mapping[str, Any], task: Mapping[str, Any]) -> list[list[str]]:
    """Returns the titles, each representation's scores, and the encoders' leads."""
    sizes = list(next(iter(task.values())))
    titles = [
        f"{about['labels']:,} labels" if s == ALL else f"{int(s):,} labels"
        for s in sizes
    ]
    found = [["", *(titles if about["labels"] else ["no labels"])]]
    found += [[way, *(_cell(task[way][size]) for size in sizes)] for way in task]
    return found + [
        [f"{way} - {rival}", *(_cell(own[size]["lead"][rival]) for size in sizes)]
        for way, own in task.items()
        for rival in own[ALL].get("lead", ())
    ]


def table(name: str, about: Mapping[str, Any], task: Mapping[str, Any]) -> str:
    cells = rows(about, task)
    widths = [max(map(len, column)) + 3 for column in zip(*cells, strict=True)]
    lines = ["".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    if not next(iter(task.values()))[ALL]["interval"]:
        lines.append("The scored labels are in too few files for an interval.")
    return "\n  ".join([heading(name, about), *lines])
