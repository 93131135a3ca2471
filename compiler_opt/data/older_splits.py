"""The splits of release 0.4, which a run that began with one keeps to its end."""

from collections.abc import Mapping, Sequence

from compiler_opt.data import split
from compiler_opt.trace import index, reading


def of_entries(
    entries: Sequence[index.Entry],
    validation: Sequence[index.Entry],
    fraction: float,
    labels: Mapping[reading.Place, int] = {},
) -> split.Split:
    """Is `split.of_entries` as it was. `labels` counts those of each record."""
    if fraction and labels and not any(entry.place in labels for entry in validation):
        return _with_labels(entries, validation, fraction, labels)
    if not validation:
        return split.hold_out(entries, fraction)
    return split.Split(entries, validation, "from --eval_trace")


def _with_labels(
    entries: Sequence[index.Entry],
    validation: Sequence[index.Entry],
    fraction: float,
    labels: Mapping[reading.Place, int],
) -> split.Split:
    labelled, groups = [e for e in entries if e.place in labels], split.units(entries)
    unit, chosen, count = split.division(
        labelled, min(2 * fraction, 0.5), lambda entry: labels[entry.place], groups
    )
    group_of = groups[unit or "function"]
    touched = set(map(group_of, labelled))
    rest = [entry for entry in entries if group_of(entry) not in touched]
    # Where most of the code has labels, what is held out with them is enough.
    if not validation and 2 * index.weigh(rest) > index.weigh(entries):
        others = split.hold_out(rest, fraction)
    else:
        others = of_entries(rest, validation, fraction=0)
    held_out = {id(entry) for entry in others.validation}
    held_out |= {id(entry) for entry in entries if group_of(entry) in chosen}
    parts = [f"{len(chosen)} of {count} {unit}s with labels held out"] * bool(chosen)
    parts += [others.description] * bool(others.validation)
    return split.Split(
        [entry for entry in entries if id(entry) not in held_out],
        [*(entry for entry in entries if id(entry) in held_out), *validation],
        "; ".join(parts) or "a single function has labels",
    )
