"""Reads --labels: a CSV or Parquet file of keys and labels. See docs/labels.md."""

import collections
import csv
import dataclasses
import io
import logging
import math
import pathlib
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import parquet

from compiler_opt.base import errors, files
from compiler_opt.formats import label_cells, tables
from compiler_opt.schema import labels as labels_lib

MOST_LABELS = 64
MOST_CLASSES = 256

_log = logging.getLogger(__name__)
_KEYS = ("project", "module", "function", "range")
# Either tells whether the code is still what was labelled.
_OF_THE_CODE = ("fingerprint", "opcodes")
# What pandas calls the index that it saves.
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
# With this many labels, of which no two are alike, a column holds notes.
_FEWEST_NOTES = 10


class LabelRow(NamedTuple):
    """A row that has a label. What the file does not say is None."""

    place: str  # Such as "line 12".
    project: str | None
    module: str
    function: str
    range: float | None
    fingerprint: str | None
    opcodes: list[str] | None
    values: tuple[label_cells.Cell, ...]

    def __str__(self) -> str:
        number = "" if self.range is None else f", range {self.range:g}"
        project = f" of {self.project}" if self.project else ""
        return f"{self.place} ({self.function} in {self.module}{project}{number})"


@dataclasses.dataclass(frozen=True)
class LabelFile:
    """`labels` describes each value of a row, with the classes of the whole file."""

    path: pathlib.Path
    level: str
    labels: tuple[labels_lib.Label, ...]
    rows: Sequence[LabelRow]


class _Sheet(NamedTuple):
    names: list[str]
    places: list[str]
    # Each takes a column's position. The second gives values of their own types.
    texts: Callable[[int], list[Any]]
    values: Callable[[int], list[Any]]


def read(path: pathlib.Path, for_training: bool = True) -> LabelFile:
    """For training, it leaves out any column that nothing can be learned from."""
    if path.suffix.lower() not in (".parquet", *_TEXT_SUFFIXES):
        raise errors.UserError(
            f"--labels={path} names no format. Save the labels as .csv or .parquet."
        )
    sheet = _parquet(path) if path.suffix.lower() == ".parquet" else _csv(path)
    names = [name.strip() for name in sheet.names]
    # If the keys have capitals, so may embed's other columns. Else Line is a label.
    is_ours = _KEYS.__contains__ if "module" in names else tables.is_own
    names = [name.lower() if is_ours(name.lower()) else name for name in names]
    _check_names(path, names)
    columns = _label_columns(path, sheet, names, for_training)
    absent = [None] * len(sheet.places)
    own = {
        name: (sheet.values if name == "range" else sheet.texts)(names.index(name))
        if name in names
        else absent
        for name in (*_KEYS, *_OF_THE_CODE)
    }
    rows = [
        _row(path, *fields)
        for fields in zip(
            sheet.places,
            *own.values(),
            zip(*columns.values(), strict=True),
            strict=True,
        )
        if any(value is not None for value in fields[-1])
    ]
    has_ranges = any(row.range is not None for row in rows)
    level = labels_lib.RANGE if has_ranges else labels_lib.FUNCTION
    described = [
        labels_lib.Label(n, "", level, _classes(v)) for n, v in columns.items()
    ]
    return LabelFile(path, level, tuple(described), rows)


def _row(
    path: pathlib.Path,
    place: str,
    project: Any,
    module: Any,
    function: Any,
    number: Any,
    fingerprint: Any,
    opcodes: Any,
    values: tuple[label_cells.Cell, ...],
) -> LabelRow:
    if number is not None and type(number) not in (int, float):
        if not re.fullmatch(r"\d{1,9}", str(number)):
            raise errors.UserError(
                f"{path}, {place}: its range is {str(number)[:40]!r}. Give the number "
                "that embed's table has."
            )
        number = int(number)
    if isinstance(opcodes, str):  # As JSON, or as pandas prints a list.
        opcodes = re.findall(r"[\w#.]+", opcodes)
    return LabelRow(
        place=place,
        project=str(project) if project else None,
        module=str(module or ""),
        function=str(function or ""),
        range=number,
        fingerprint=str(fingerprint) if fingerprint else None,
        opcodes=opcodes if isinstance(opcodes, list) and opcodes else None,
        values=values,
    )


def _check_names(path: pathlib.Path, names: Sequence[str]) -> None:
    if missing := [name for name in ("module", "function") if name not in names]:
        raise errors.UserError(
            f"{path} has no column named {missing[0]}. Its first row must name the "
            "columns: module, function, range for labels of ranges, and your labels."
        )
    for name, count in collections.Counter(filter(None, names)).items():
        if count > 1:
            raise errors.UserError(f"{path} has two columns named {name}. Rename one.")
    if (
        sum(not (tables.is_own(n) or _UNNAMED.fullmatch(n)) for n in names)
        > MOST_LABELS
    ):
        raise errors.UserError(
            f"{path} has over {MOST_LABELS} columns of labels. Remove some."
        )


def _label_columns(
    path: pathlib.Path, sheet: _Sheet, names: Sequence[str], for_training: bool
) -> dict[str, list[label_cells.Cell]]:
    columns, useless = {}, []
    for position, name in enumerate(names):
        if _UNNAMED.fullmatch(name):
            if any(sheet.texts(position)):
                useless.append(f"column {position + 1} has no name")
        elif not tables.is_own(name):
            values = sheet.values(position)
            if infinite := [
                i for i, v in enumerate(values) if v in (math.inf, -math.inf)
            ]:
                raise errors.UserError(
                    f"{path}, {sheet.places[infinite[0]]}: {name} is infinite. Give a "
                    "finite number, or leave the cell empty."
                )
            if cause := _why_useless(values, for_training):
                useless.append(f"{name!r} {cause}")
            else:
                columns[name] = values
                _warn_of_twins(path, name, values)
    if not columns:
        raise errors.UserError(
            f"{path} has no column of labels{''.join(f'; {u}' for u in useless)}. Add "
            "one with numbers or classes, under a name that embed's table does not use."
        )
    for cause in useless:
        _log.warning("in %s, %s, so it is not a label.", path, cause)
    return columns


def _warn_of_twins(path: pathlib.Path, name: str, values: Sequence[object]) -> None:
    """A spreadsheet may give a typed word a capital, and so make a class of it."""
    first: dict[str, str] = {}
    for value in dict.fromkeys(v for v in values if isinstance(v, str)):
        plain = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if (other := first.setdefault(plain, value)) != value:
            _log.warning(
                "in %s, %r has both %a and %a, which are two classes. If they are one, "
                "spell them alike.",
                *(path, name, other, value),
            )


def _why_useless(values: Sequence[object], for_training: bool) -> str | None:
    given = [value for value in values if value is not None]
    if not given:
        return "is empty"
    if not isinstance(given[0], str | int | float):
        return "holds neither numbers nor text"
    if not for_training:
        return None
    if (distinct := len(set(given))) == 1:
        return f"is always {given[0]!r}"
    is_notes = distinct == len(given) >= _FEWEST_NOTES
    if isinstance(given[0], str) and (is_notes or distinct > MOST_CLASSES):
        most = min(MOST_CLASSES, len(given) - 1)
        return f"has {distinct:,} different texts, where classes can be at most {most}"
    return None


def _classes(values: Sequence[label_cells.Cell]) -> tuple[labels_lib.Class, ...]:
    """Numbers are classes only if there are just two of them, such as 0 and 1."""
    distinct = [value for value in dict.fromkeys(values) if value is not None]
    if isinstance(distinct[0], str | bool):
        return tuple(distinct)
    if len(distinct) > 2:
        return ()
    are_whole = all(float(v).is_integer() and abs(float(v)) < 2**53 for v in distinct)
    return tuple(map(int if are_whole else float, distinct))


def _parquet(path: pathlib.Path) -> _Sheet:
    try:
        with path.open("rb") as file:
            source = parquet.ParquetFile(file)
            wanted = [name for name in source.schema_arrow.names if name != "encoding"]
            table = source.read(wanted)
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise errors.UserError(
            f"cannot read {path} as Parquet: {cause.rstrip('.')}. Check the path, or "
            "save the labels again."
        ) from error

    def values(position: int) -> list[Any]:
        column = table.column(position)
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        return [None if v != v or v == "" else v for v in column.to_pylist()]

    places = [f"row {number}" for number in range(1, len(table) + 1)]
    return _Sheet(table.column_names, places, values, values)


def _csv(path: pathlib.Path) -> _Sheet:
    content = files.read_text(path)
    # Excel's own way to name the delimiter.
    content = re.sub(r"\Asep=.\n", "\n", content)
    header = re.sub(r'"[^"]*"', "", content.lstrip("\n").partition("\n")[0])
    delimiter = next((d for d in "\t;" if d in header and "," not in header), None)
    delimiter = delimiter or max(",\t;", key=header.count)
    csv.field_size_limit(max(len(content), csv.field_size_limit()))
    reader = csv.reader(
        io.StringIO(content), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    names: list[str] = []
    rows, places, line = [], [], 1
    try:
        for cells in reader:
            if not names:
                names = cells if any(cells) else []
            elif any(cell.strip() for cell in cells[len(names) :]):
                raise csv.Error(f"it has {len(cells)} cells for {len(names)} columns")
            elif any(cells):
                cells += [""] * (len(names) - len(cells))
                if "encoding" in names:  # It is most of the file.
                    cells[names.index("encoding")] = ""
                rows.append(cells)
                places.append(f"line {line}")
            line = reader.line_num + 1
    except csv.Error as error:
        raise errors.UserError(
            f"{path}, line {line}: {error}. Put quotes around a cell that holds "
            f"{delimiter!r}, and double any quote within it."
        ) from error

    def values(position: int) -> list[label_cells.Cell]:
        try:
            return label_cells.values([row[position] for row in rows], delimiter)
        except label_cells.CellError as error:
            raise errors.UserError(
                f"{path}, {places[error.index]}, column {names[position]}: {error}. "
                "Correct the cell, or leave it empty."
            ) from error

    return _Sheet(
        names, places, lambda i: [label_cells.text(row[i]) for row in rows], values
    )
