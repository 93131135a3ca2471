"""Holds out validation data in whole projects, modules or functions.

Neighbouring decisions are near-copies, so a split of decisions would leak.
"""

import collections
import dataclasses
import logging
import pathlib
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from compiler_opt.base import hashing
from compiler_opt.trace import index, index_cache

_log = logging.getLogger(__name__)
_T = TypeVar("_T")
_GROUPS: dict[str, Callable[[index.Entry], Hashable]] = {
    "project": lambda entry: entry.project,
    "module": lambda entry: source_of(entry.project, entry.module),
    # By content, so that copies of a function stay on one side.
    "function": lambda entry: entry.fingerprint,
}


@dataclasses.dataclass(frozen=True)
class Split:
    training: Sequence[index.Entry]
    validation: Sequence[index.Entry]
    description: str


@dataclasses.dataclass(frozen=True)
class Traces:
    """Files, folders or globs. Without `validation`, part of `training` is held out."""

    training: Sequence[str]
    validation: Sequence[str] = ()
    skip_bad_records: bool = False


def of_traces(
    entries: Sequence[index.Entry],
    traces: Traces,
    fraction: float,
    cache_dir: pathlib.Path | None = None,
) -> Split:
    if not traces.validation:
        return hold_out(entries, fraction)
    validation = index_cache.build(
        traces.validation, traces.skip_bad_records, cache_dir
    )
    trained_on = {entry.fingerprint for entry in entries}
    if shared := [entry for entry in validation if entry.fingerprint in trained_on]:
        _log.warning(
            "%d of the %d functions in --eval_trace are in --trace too (see %s), which "
            "flatters the validation metrics.",
            len(shared),
            len(validation),
            shared[0].place,
        )
    return Split(entries, validation, "from --eval_trace")


def source_of(project: str, module: str) -> tuple[str, str]:
    """a.c#2 is a.c under other flags, so they stay on one side."""
    return project, re.sub(r"#\d+$", "", module)


def hold_out(entries: Sequence[index.Entry], fraction: float) -> Split:
    """Holds out about `fraction` of the decisions, in the largest units that allow it.

    The result depends on neither the seed nor the order of the entries.
    """
    if not fraction:
        return Split(entries, [], "data.validation_fraction is 0")
    kept, held_out, description = divide(
        entries, fraction, lambda entry: entry.decisions, _GROUPS
    )
    return Split(kept, held_out, description or "the trace has a single function")


def divide(
    items: Sequence[_T],
    fraction: float,
    size_of: Callable[[_T], int],
    groups: Mapping[str, Callable[[_T], Hashable]],
) -> tuple[Sequence[_T], Sequence[_T], str]:
    """Returns what is kept, what is held out, and in what units, if any will do.

    `groups` go from the largest unit to the smallest, which is taken at any size.
    """
    target = fraction * sum(map(size_of, items))
    for unit, group_of in groups.items() if fraction else ():
        sizes: collections.Counter[Hashable] = collections.Counter()
        for item in items:
            sizes[group_of(item)] += size_of(item)
        if len(sizes) < 2:
            continue
        chosen = _choose(sizes, target)
        size = sum(sizes[group] for group in chosen)
        if unit == list(groups)[-1] or target / 2 <= size <= target * 2:
            description = f"{len(chosen)} of {len(sizes)} {unit}s held out"
            if unit == "project":
                names = sorted(str(group) or "(unnamed)" for group in chosen)
                description += ": " + ", ".join(names)
            return (
                [item for item in items if group_of(item) not in chosen],
                [item for item in items if group_of(item) in chosen],
                description,
            )
    return items, [], ""


def _choose(sizes: dict[Hashable, int], target: float) -> set[Hashable]:
    """Returns one or more groups, never all, whose sizes add up to near `target`."""
    order = sorted(sizes, key=hashing.digest)
    chosen, total = set(), 0
    for group in order:
        if abs(total + sizes[group] - target) < abs(total - target):
            chosen.add(group)
            total += sizes[group]
    closest = {min(order, key=lambda group: abs(sizes[group] - target))}
    return min(
        chosen or closest,
        closest,
        key=lambda c: abs(sum(map(sizes.__getitem__, c)) - target),
    )
