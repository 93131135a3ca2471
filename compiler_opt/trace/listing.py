"""Lists one decision for people: its columns, their state and their instructions."""

import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from compiler_opt.base import errors, urls
from compiler_opt.schema import features, function
from compiler_opt.trace import reading

_FLAGS = {
    name.removeprefix("use_def_")
    for name in (*features.STATE_FLAGS, *features.OPERAND_FLAGS)
}


def show_decision(
    paths: Sequence[urls.Path], skip_bad_records: bool, number: int
) -> str:
    """Returns the decision with that number, counting from 0 over all the files."""
    earlier = 0
    for place, parsed in reading.Reader(paths, skip_bad_records):
        if number < earlier + parsed.decisions:
            return _decision(place, parsed, number - earlier)
        earlier += parsed.decisions
    raise errors.UserError(
        f"there is no decision {number}. Give --decision from 0 to {earlier - 1}."
    )


def _decision(place: reading.Place, parsed: function.Function, step: int) -> str:
    action, last = parsed.actions[step], parsed.columns - 1
    label = {features.NO_LABEL: "none", last: f"column {last}, evict nothing"}
    sections = [
        [
            f"{place}, step {step} of {parsed.decisions}",
            f"Function: {parsed.name or '(unnamed)'} in {parsed.module or '(unnamed)'}",
            f"Label: {label.get(action, f'evict column {action}')}",
        ]
    ]
    owners = parsed.owners()
    for column in np.flatnonzero(parsed.legal[step]):
        title = f"Column {column}"
        title += ", the range that wants a register" * bool(column == last)
        title += " (chosen)" * bool(column == action)
        own = {name: values[step, column] for name, values in parsed.state.items()}
        if np.isfinite(outcome := own.pop(features.OUTCOME, np.nan)):
            title += "" if column == action else f", tried: cost {outcome:+.2%}"
        state = _nonzero(own.items())
        lines = [
            title,
            *textwrap.wrap(state, 88, initial_indent="  ", subsequent_indent="  "),
        ]
        for i in np.flatnonzero(owners == step * parsed.columns + column):
            values = {name: v[i] for name, v in parsed.instructions.items()}
            opcode = parsed.numbering.name(int(values.pop(features.OPCODE)))
            rest = _nonzero((n.removeprefix("use_def_"), v) for n, v in values.items())
            lines.append(f"    {opcode:20} {rest}")
        sections.append(lines)
    return "\n\n".join("\n".join(lines) for lines in sections)


def _nonzero(values: Iterable[tuple[str, np.number]]) -> str:
    """Lists the values that are not 0; a flag that is set shows as its name."""
    return " ".join(
        name if value == 1 and name in _FLAGS else f"{name}={value:.3g}"
        for name, value in values
        if value != 0
    )
