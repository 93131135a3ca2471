"""Describes traces for people: a summary with their oddities, or one decision."""

import collections
import dataclasses
import math
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from compiler_opt.base import errors, urls
from compiler_opt.schema import features, function
from compiler_opt.trace import reading, records

_COMMONEST_OPCODES = 5
_FLAGS = {
    name.removeprefix("use_def_")
    for name in (*features.STATE_FLAGS, *features.OPERAND_FLAGS)
}


@dataclasses.dataclass
class _Feature:
    kind: str
    functions: int = 0
    values: int = 0
    zeros: int = 0
    low: float = math.inf
    high: float = -math.inf

    def add(self, values: np.ndarray) -> None:
        self.functions += 1
        self.values += values.size
        self.zeros += int((values == 0).sum())
        if (finite := values[np.isfinite(values)]).size:
            self.low = min(self.low, float(finite.min()))
            self.high = max(self.high, float(finite.max()))


@dataclasses.dataclass
class _TraceFile:
    functions: int = 0
    decisions: int = 0
    ranges: int = 0
    layouts: set[str] = dataclasses.field(default_factory=set)


class _Counts:
    def __init__(self, paths: Sequence[urls.Path]) -> None:
        self.files = {path: _TraceFile() for path in paths}
        self.features: dict[str, _Feature] = {}
        self.counts: collections.Counter[str] = collections.Counter()
        self.opcodes: collections.Counter[str] = collections.Counter()
        self.oddities: collections.Counter[str] = collections.Counter()
        self.seen: dict[str, set[object]] = collections.defaultdict(set)

    def add(self, place: reading.Place, parsed: function.Function) -> None:
        self.seen["compilers"].add(str(parsed.numbering))
        self.seen["projects"].add(parsed.project or "(unnamed)")
        self.seen["modules"].add((parsed.project, parsed.module))
        if parsed.ranges:
            self._add_ranges(self.files[place.path], parsed, parsed.ranges)
        else:
            self._add_decisions(self.files[place.path], parsed)
            self._add_oddities(parsed)
        for name, values in parsed.state.items():
            kind = "column" if name in features.OF_COLUMNS else "state"
            self.features.setdefault(name, _Feature(kind)).add(values[parsed.legal])
        for name, values in parsed.instructions.items():
            self.features.setdefault(name, _Feature("instruction")).add(values)
        numbers, counts = np.unique(
            parsed.instructions[features.OPCODE], return_counts=True
        )
        for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
            self.opcodes[parsed.numbering.name(number)] += count

    def _add_ranges(
        self, file: _TraceFile, parsed: function.Function, ranges: function.LiveRanges
    ) -> None:
        file.ranges += parsed.columns
        self.counts.update(
            range_functions=1,
            ranges=parsed.columns,
            range_instructions=int(parsed.counts.sum()),
            spilled=int(np.sum(parsed.state.get(features.SPILLED, 0))),
            variables=sum(map(bool, ranges.variables)),
        )

    def _add_decisions(self, file: _TraceFile, parsed: function.Function) -> None:
        file.functions += 1
        file.decisions += parsed.decisions
        file.layouts.add(parsed.layout)
        self.seen["columns"].add(parsed.columns)
        self.counts.update(
            functions=1,
            decisions=parsed.decisions,
            legal=int(parsed.legal.sum()),
            instructions=int(parsed.counts.sum()),
            labelled=int((parsed.actions != features.NO_LABEL).sum()),
            keeps=int((parsed.actions == parsed.columns - 1).sum()),
        )
        if (outcomes := parsed.state.get(features.OUTCOME)) is not None:
            self.counts["tried"] += int(np.isfinite(outcomes).any(axis=1).sum())

    def _add_oddities(self, parsed: function.Function) -> None:
        limit = features.MAX_INSTRUCTIONS
        found = {
            "decisions have no label": parsed.actions == features.NO_LABEL,
            "decisions have no legal column": ~parsed.legal.any(axis=1),
            "decisions must evict: the last column is illegal": ~parsed.legal[:, -1],
            "legal columns have no instructions": parsed.legal & (parsed.counts == 0),
            f"columns have {limit} instructions or more": parsed.counts >= limit,
            "instructions are in illegal columns": parsed.stray_instructions,
            "functions have no opcode names": not parsed.numbering.names,
        }
        for name in parsed.unread:
            found[f"functions have {name}, which is of no shape that can be read"] = 1
        for label, test in (("NaN", np.isnan), ("infinity", np.isinf)):
            for name, values in parsed.state.items():
                affected = (test(values) & parsed.legal).any(axis=1)
                found[f"decisions have {label} in {name}"] = affected
            for name, values in parsed.instructions.items():
                found[f"instructions have {label} in {name}"] = test(values)
        # That only marks the columns which were not tried.
        found.pop(f"decisions have NaN in {features.OUTCOME}", None)
        self.oddities.update({text: int(np.sum(n)) for text, n in found.items()})

    def file_lines(self) -> list[str]:
        lines = [f"{'functions':>10}{'decisions':>11}  {'layout':9}{'stored':7}file"]
        for path, file in self.files.items():
            layout = "mixed" if len(file.layouts) > 1 else "".join(file.layouts) or "-"
            lines.append(
                f"{file.functions:>10,}{file.decisions:>11,}  {layout:9}"
                f"{records.compression(path):7}{path}"
                + f", with {file.ranges:,} live ranges"
                * bool(file.ranges)
            )
        functions, decisions = self.counts["functions"], self.counts["decisions"]
        return [*lines, f"{functions:>10,}{decisions:>11,}  in all"]

    def overview_lines(self) -> list[str]:
        counts = self.counts
        listed = {name: ", ".join(sorted(map(str, v))) for name, v in self.seen.items()}
        commonest = ", ".join(
            f"{name} {count / self.opcodes.total():.0%}"
            for name, count in self.opcodes.most_common(_COMMONEST_OPCODES)
        )
        labels = f"{counts['labelled']:,} decisions"
        if counts["labelled"]:
            labels += (
                f", of which {counts['keeps'] / counts['labelled']:.1%} evict nothing"
            )
        if counts["tried"]:
            labels += f"; {counts['tried']:,} have outcomes"
        lines = [
            f"Projects:   {listed['projects']}",
            f"Modules:    {len(self.seen['modules']):,}",
            f"Compilers:  {listed['compilers']}",
        ]
        if decisions := counts["decisions"]:
            lines += [
                f"A decision: {listed['columns']} columns, of which "
                f"{counts['legal'] / decisions:.1f} are legal, with "
                f"{counts['instructions'] / decisions:.1f} instructions in all",
                f"Labelled:   {labels}",
            ]
        if ranges := counts["ranges"]:
            lines.append(
                f"Ranges:     {ranges:,} in {counts['range_functions']:,} functions, "
                f"with {counts['range_instructions'] / ranges:.1f} instructions each; "
                f"{counts['spilled'] / ranges:.1%} are spilled, and "
                f"{counts['variables'] / ranges:.1%} have a variable"
            )
        return [*lines, f"Opcodes:    {len(self.opcodes):,} distinct; {commonest}"]

    def feature_lines(self) -> list[str]:
        lines = [f"{'feature':30}{'of':12}{'least':>11}{'most':>11}{'zeros':>8}"]
        for name, feature in sorted(
            self.features.items(), key=lambda f: (f[1].kind, f[0])
        ):
            line = (
                f"{name:29} {feature.kind:12}{feature.low:>11.5g}{feature.high:>11.5g}"
            )
            line += f"{feature.zeros / max(feature.values, 1):>8.0%}"
            if feature.low == feature.high:
                line += "  constant"
            if feature.functions < self.counts["functions"]:
                line += f"  only in {feature.functions:,} functions"
            lines.append(line)
        return lines


def summarize(paths: Sequence[urls.Path], skip_bad_records: bool) -> str:
    summary = _Counts(paths)
    reader = reading.Reader(paths, skip_bad_records)
    for place, parsed in reader:
        summary.add(place, parsed)
    summary.oddities["records have no decisions"] = reader.empty_records
    summary.oddities["records are bad, and were skipped"] = reader.skipped
    oddities = [f"{n:>10,} {text}" for text, n in summary.oddities.items() if n]
    sections = (
        summary.file_lines(),
        summary.overview_lines(),
        summary.feature_lines(),
        ["Oddities:", *oddities] if oddities else ["No oddities."],
    )
    return "\n\n".join("\n".join(lines) for lines in sections)


def show_decision(
    paths: Sequence[urls.Path], skip_bad_records: bool, number: int
) -> str:
    """Returns the decision with that number, counting from 0 over all the files."""
    earlier = 0
    for place, parsed in reading.Reader(paths, skip_bad_records):
        if parsed.ranges:
            continue
        if number < earlier + parsed.decisions:
            return _decision(place, parsed, number - earlier)
        earlier += parsed.decisions
    if not earlier:
        raise reading.lack_of("decisions", paths[0])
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
