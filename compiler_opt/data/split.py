"""Holds out validation data in whole projects, modules or functions.

Neighbouring decisions are near-copies, so a split of decisions would leak.
"""

import collections
import dataclasses
import logging
import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TypeVar

from compiler_opt.base import hashing, workers
from compiler_opt.formats import provenance
from compiler_opt.trace import index, reading

_log = logging.getLogger(__name__)
_T = TypeVar("_T")
_Groups = Mapping[str, Callable[[_T], Hashable]]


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
    pool: workers.Pool = workers.EVERY_CORE


def of_entries(
    entries: Sequence[index.Entry],
    validation: Sequence[index.Entry],
    fraction: float,
    labelled: Collection[reading.Place] = (),
    parent: provenance.Provenance = provenance.NOTHING,
) -> Split:
    """Holds out a part of `entries`, unless there is `validation`.

    Args:
        entries: Those of --trace.
        validation: Those of --eval_trace. A function of `entries` is left out of them.
        fraction: About how much to hold out.
        labelled: The records that have the user's labels. Validation gets some.
        parent: What the weights of a warm start were trained on.
    """
    validation = _unseen(validation, entries)
    if labelled:
        return _with_labels(entries, validation, fraction, labelled, parent)
    usual = Split(entries, validation, "from --eval_trace")
    if not validation:
        usual = hold_out(entries, fraction)
    new = [entry for entry in usual.validation if not parent.has_function(entry)]
    if len(new) == len(usual.validation):
        return usual
    description = f"{usual.description}, without what the warm start was trained on"
    if not validation and 2 * index.weigh(new) < index.weigh(usual.validation):
        unseen = [entry for entry in entries if not parent.has_function(entry)]
        share = fraction * index.weigh(entries) / max(index.weigh(unseen), 1)
        other = hold_out(unseen, min(share, 0.5))
        if index.weigh(other.validation) > index.weigh(new):
            new = list(other.validation)
            description = f"{other.description}, of those new to the warm start"
    if not new:
        _log.warning(
            "the warm start was trained on all the code that could be held out, which "
            "flatters its validation. Give an --eval_trace of other code."
        )
        return usual
    return Split(_without(entries, new), new, description)


def _without(
    entries: Sequence[index.Entry], others: Sequence[index.Entry]
) -> list[index.Entry]:
    identities = set(map(id, others))
    return [entry for entry in entries if id(entry) not in identities]


def _unseen(
    validation: Sequence[index.Entry], training: Sequence[index.Entry]
) -> list[index.Entry]:
    """Returns the records of the functions that have no record among `training`.

    A function is known by its content, since projects share the functions of headers,
    and by its name in its source file, since other flags give it other content.
    """

    def name_of(entry: index.Entry) -> Hashable:
        if entry.name and entry.module:
            return source_of(entry.project, entry.module), entry.name
        return entry.fingerprint

    contents = {entry.fingerprint for entry in training}
    seen = set(map(name_of, training))
    seen |= {name_of(entry) for entry in validation if entry.fingerprint in contents}
    unseen = [entry for entry in validation if name_of(entry) not in seen]
    if validation and not unseen:
        _log.warning(
            "every function of --eval_trace is in --trace too, so it is not used "
            "for validation. A part of --trace is held out instead."
        )
    elif len(unseen) < len(validation):
        _log.info(
            "%d of the %d records in --eval_trace are of functions that are in --trace "
            "too, so they are left out of validation.",
            len(validation) - len(unseen),
            len(validation),
        )
    return unseen


def lots(entries: Sequence[index.Entry]) -> list[float]:
    """Draws a number from 0 to 1 for each function, which all its copies share.

    Copies have the same name or the same code. The number follows from a name alone, so
    it changes neither with the labels nor with an edit of the function.
    """
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while (above := leaders.setdefault(key, key)) != key:
            leaders[key] = leaders[above]
            key = above
        return key

    # A name sorts before any code, so a family's leader is its first name.
    codes = [f"by code: {entry.code or entry.fingerprint}" for entry in entries]
    for entry, code in zip(entries, codes, strict=True):
        if entry.name:
            first, second = sorted([leader(f"a name: {entry.name}"), leader(code)])
            leaders[second] = first
    return [int.from_bytes(hashing.digest(leader(c))[:6]) / 2**48 for c in codes]


def held_out_with_labels(
    entries: Sequence[index.Entry],
    labelled: Collection[reading.Place],
    share: float,
    was_learned: Callable[[index.Entry], bool],
    share_of_others: float = 0.0,
) -> list[index.Entry]:
    """Returns the records of the functions whose lots fall below their share.

    A function that `was_learned` is never among them, and nor is any copy of it. If
    that would leave one side without a label, a single function changes sides.
    """
    drawn = list(zip(entries, lots(entries), strict=True))
    learned = {lot for entry, lot in drawn if was_learned(entry)}
    with_labels = {lot for entry, lot in drawn if entry.place in labelled}
    free = sorted(with_labels - learned)
    chosen = [lot for lot in free if lot < share] or free[:1]
    chosen = chosen[: len(with_labels) - 1]
    others = {lot for _, lot in drawn if lot < share_of_others} - with_labels - learned
    others.update(chosen)
    return [entry for entry, lot in drawn if lot in others]


def _with_labels(
    entries: Sequence[index.Entry],
    validation: Sequence[index.Entry],
    fraction: float,
    labelled: Collection[reading.Place],
    parent: provenance.Provenance,
) -> Split:
    """Validates on labels that neither this run nor its parent learns from."""
    if parent.unrecorded_labels:
        _log.warning(
            "the warm start does not say which functions' labels it was trained on, so "
            "validation may flatter it. Start from a run without labels, such as "
            "pretrained-general."
        )
    every = [*entries, *validation]
    lot_of = dict(zip(map(id, every), lots(every), strict=True))
    learned = {lot_of[id(e)] for e in entries if e.place in labelled}
    learned |= {lot_of[id(e)] for e in every if parent.has_labels_of(e)}
    given = [
        entry
        for entry in validation
        if entry.place not in labelled or lot_of[id(entry)] not in learned
    ]
    if len(given) < len(validation):
        _log.info(
            "%d function(s) of --eval_trace are left out of validation, since this run "
            "or its warm start is trained on their labels, or on those of a copy.",
            len(validation) - len(given),
        )
    if not fraction or any(entry.place in labelled for entry in given):
        why = "from --eval_trace" if given else "data.validation_fraction is 0"
        return Split(entries, given, why)
    # Labels are few, so twice the fraction of them is held out.
    held_out = held_out_with_labels(
        entries,
        labelled,
        share=min(2 * fraction, 0.5),
        was_learned=parent.has_labels_of,
        share_of_others=0 if given else fraction,
    )
    chosen, total = (
        sum(entry.place in labelled for entry in some) for some in (held_out, entries)
    )
    description = f"{chosen:,} of {total:,} functions with labels held out"
    description += "; from --eval_trace" * bool(given)
    return Split(_without(entries, held_out), [*held_out, *given], description)


def units(entries: Sequence[index.Entry]) -> _Groups[index.Entry]:
    """Returns the ways to group records, from the largest unit to the smallest."""
    # A function's decisions stay on the side of its live ranges.
    ranges = {(e.project, e.module, e.name): e.fingerprint for e in entries if e.ranges}
    return {
        "project": lambda entry: entry.project,
        "module": lambda entry: source_of(entry.project, entry.module),
        # By content, so that copies of a function stay on one side.
        "function": lambda e: ranges.get((e.project, e.module, e.name), e.fingerprint),
    }


def source_of(project: str, module: str) -> tuple[str, str]:
    """Returns a module's source file. a.c#2 is a.c under other flags."""
    return project, re.sub(r"#\d+$", "", module)


def hold_out(entries: Sequence[index.Entry], fraction: float) -> Split:
    """Holds out about `fraction` of the decisions, in the largest units that allow it.

    The result depends on neither the seed nor the order of the entries.
    """
    if not fraction:
        return Split(entries, [], "data.validation_fraction is 0")
    kept, held_out, description = divide(
        entries, fraction, lambda entry: entry.weight, units(entries)
    )
    return Split(kept, held_out, description or "the trace has a single function")


def divide(
    items: Sequence[_T],
    fraction: float,
    size_of: Callable[[_T], int],
    groups: _Groups[_T],
) -> tuple[Sequence[_T], Sequence[_T], str]:
    """Returns what is kept, what is held out, and in what units, if any will do.

    `groups` go from the largest unit to the smallest, which is taken at any size.
    """
    unit, chosen, count = division(items, fraction, size_of, groups)
    if not chosen:
        return items, [], ""
    description = f"{len(chosen)} of {count} {unit}s held out"
    if unit == "project":
        names = sorted(str(group) or "(unnamed)" for group in chosen)
        description += ": " + ", ".join(names)
    return (
        [item for item in items if groups[unit](item) not in chosen],
        [item for item in items if groups[unit](item) in chosen],
        description,
    )


def division(
    items: Sequence[_T],
    fraction: float,
    size_of: Callable[[_T], int],
    groups: _Groups[_T],
) -> tuple[str, set[Hashable], int]:
    """Returns the unit, the groups of it to hold out, and how many there are in all."""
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
            return unit, chosen, len(sizes)
    return "", set(), 0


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
