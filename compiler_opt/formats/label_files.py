"""Reads --labels: CSV or Parquet files of keys and labels. See docs/labels.md."""

import collections
import dataclasses
import logging
import pathlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from compiler_opt.base import errors
from compiler_opt.formats import label_cells, label_columns, sheets
from compiler_opt.schema import labels as labels_lib

_log = logging.getLogger(__name__)


class LabelRow(NamedTuple):
    """A row that has a label. What the file does not say is None."""

    path: pathlib.Path
    place: str  # Such as "line 12".
    project: str | None
    module: str
    function: str
    range: float | None
    fingerprint: str | None
    opcodes: list[str] | None
    # The ranges of its function that have a row in the file, with a label or without.
    listed: set[float | None]
    values: Mapping[str, labels_lib.Class]  # By the label's name.

    def __str__(self) -> str:
        number = "" if self.range is None else f", range {self.range:g}"
        project = f" of {self.project}" if self.project else ""
        return f"{self.place} ({self.function} in {self.module}{project}{number})"


@dataclasses.dataclass(frozen=True)
class LabelFiles:
    """The labels of all the files, with the classes that any row has, and the rows."""

    paths: Sequence[pathlib.Path]
    labels: tuple[labels_lib.Label, ...]
    rows: Sequence[LabelRow]

    def __str__(self) -> str:
        return " and ".join(map(str, self.paths))


def read(paths: Sequence[pathlib.Path], for_training: bool = True) -> LabelFiles:
    """Reads the files as one, in which columns of one name are one label.

    For training, it leaves out a label that is the same in every row.
    """
    paths = list(dict.fromkeys(paths))
    rows: list[LabelRow] = []
    first: dict[str, tuple[pathlib.Path, str, bool]] = {}
    for path in paths:
        names, own = _read_file(path)
        has_ranges = any(row.range is not None for row in own)
        level = labels_lib.RANGE if has_ranges else labels_lib.FUNCTION
        for name in names:
            is_text = any(isinstance(row.values.get(name), str) for row in own)
            other, *kind = first.setdefault(name, (path, level, is_text))
            if kind != [level, is_text]:
                raise errors.UserError(
                    f"{name!r} is one label in {other} and another in {path}: of "
                    "ranges and of functions, or of words and of numbers. Rename one."
                )
        rows += own
    labels, constant = [], []
    for name, (path, level, _) in first.items():
        distinct = [*dict.fromkeys(r.values[name] for r in rows if name in r.values)]
        if for_training and len(distinct) == 1:
            constant.append(f"in {path}, {name!r} is always {distinct[0]!r}")
        else:
            labels.append(labels_lib.Label(name, "", level, _classes(distinct)))
    if not labels:
        raise errors.UserError(
            f"{'; '.join(constant)}, which leaves no column of labels. Also label rows "
            "that have another answer. An empty cell is no answer."
        )
    for cause in constant:
        _log.warning("%s, so it is not a label.", cause)
    names = [label.name for label in labels]
    rows = [row for row in rows if not row.values.keys().isdisjoint(names)]
    return LabelFiles(paths, tuple(labels), rows)


def _read_file(path: pathlib.Path) -> tuple[list[str], list[LabelRow]]:
    """Returns the names of a file's labels, and the rows that have any."""
    sheet = sheets.read(path, label_columns.has_keys, unread=["encoding"])
    positions = label_columns.keys(path, sheet)
    columns = label_columns.labels(path, sheet, [*positions.values()])
    keys = [
        _key(name, sheet.columns[positions[name]])
        if name in positions
        else [None] * len(sheet.lines)
        for name in label_columns.KEYS
    ]
    listed: dict[object, set[float | None]] = collections.defaultdict(set)
    rows = []
    for index, fields in enumerate(zip(*keys, strict=True)):
        project, module, function, number, fingerprint, opcodes = fields
        values = {n: v for n, c in columns.items() if (v := c[index]) is not None}
        is_number = re.fullmatch(r"\d{1,9}([.,]0+)?", str(number))
        if values and number is not None and not is_number:
            raise errors.UserError(
                f"{path}, {sheet.place(index)}: its range is {str(number)[:40]!r}. "
                "Give the number that embed's table has."
            )
        number = float(str(number).replace(",", ".")) if is_number else None
        (siblings := listed[project, module, function]).add(number)
        if not values:
            continue
        if isinstance(opcodes, str):  # As JSON, or as pandas prints a list.
            opcodes = re.findall(r"[\w#.]+", opcodes)
        row = LabelRow(
            path=path,
            place=sheet.place(index),
            project=str(project) if project else None,
            module=str(module or ""),
            function=str(function or ""),
            range=number,
            fingerprint=str(fingerprint) if fingerprint else None,
            opcodes=opcodes if isinstance(opcodes, list) and opcodes else None,
            listed=siblings,
            values=values,
        )
        rows.append(row)
    return list(columns), rows


def _key(name: str, cells: pa.ChunkedArray) -> list[Any]:
    """Returns a key's values. A module or a function may well be called nan or NA."""
    if label_cells.is_text(cells):
        cells = label_cells.trimmed(cells)
        if name not in ("module", "function"):
            cells = label_cells.without(cells, label_cells.MISSING)
    return [None if value != value else value for value in cells.to_pylist()]


def _classes(distinct: Sequence[labels_lib.Class]) -> tuple[labels_lib.Class, ...]:
    """Returns a label's classes. Numbers are classes only if there are just two."""
    if all(isinstance(value, str | bool) for value in distinct):
        return tuple(distinct)
    if len(distinct) > 2:
        return ()
    are_whole = all(float(v).is_integer() and abs(float(v)) < 2**53 for v in distinct)
    return tuple(map(int if are_whole else float, distinct))
