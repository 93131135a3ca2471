"""Tells which columns of a user's sheet are keys, and which are labels."""

import collections
import logging
import math
import pathlib
import re
import unicodedata
from collections.abc import Sequence

import pyarrow as pa
from pyarrow import compute

from compiler_opt.base import errors
from compiler_opt.formats import label_cells, sheets, tables

MOST_LABELS = 64
MOST_CLASSES = 256
# The last two tell whether the code is still what was labelled.
KEYS = ("project", "module", "function", "range", "fingerprint", "opcodes")

Column = list[label_cells.Cell]

_log = logging.getLogger(__name__)
# R adds a dot to `function`, and spells out a byte order mark. Joins add a suffix.
_RENAMED = re.compile(r"(?:ï\.\.|X\.U\.FEFF\.|X\.\.\.)?(\w+?)(?:[._][xy]|\.+\d*)?")
# What pandas, R and spreadsheets call a column that has no name, or the rows' numbers.
_NAMELESS = re.compile(r"|Unnamed\W+\d+(\.\d+)*|__index_level_\d+__|\.\.\.\d+")
_INDEX = re.compile(r"X[.\d]*|V1|(?i:index|level_\d+|Column\d+|row\W?(id|names?)?|id)")
# With this many labels, of which no two are alike, a column holds notes or row numbers.
_FEWEST_UNIQUE = 10


def _as_in_table(name: str) -> str | None:
    """Returns the column of embed's table that another program may have named so."""
    match = _RENAMED.fullmatch(name.strip())
    return match[1].lower() if match and match[1].lower() in tables.COLUMNS else None


def has_keys(names: Sequence[str]) -> bool:
    return {"module", "function"} <= set(map(_as_in_table, names))


def keys(path: pathlib.Path, sheet: sheets.Sheet) -> dict[str, int]:
    """Returns the position of each key that the sheet has."""
    for name, count in collections.Counter(filter(None, sheet.names)).items():
        if count > 1:
            raise errors.UserError(f"{path} has two columns named {name}. Rename one.")
    found: dict[str, int] = {}
    for position, name in enumerate(sheet.names):
        if (key := _as_in_table(name)) in KEYS and (key not in found or name == key):
            found[key] = position
    if missing := [name for name in ("module", "function") if name not in found]:
        named = ", ".join(repr(name[:40]) for name in sheet.names[:12])
        raise errors.UserError(
            f"{path} has no column named {missing[0]}, but {named}. A row at its top "
            "must name the columns: module, function, range and fingerprint as in "
            "embed's table, and your labels. Part them by commas, semicolons or tabs."
        )
    return found


def labels(
    path: pathlib.Path, sheet: sheets.Sheet, key_positions: Sequence[int]
) -> dict[str, Column]:
    """Returns the columns of labels by name, and says which others it passes over."""
    others = [i for i in range(len(sheet.names)) if i not in key_positions]
    copied = [i for i in others if _is_from_embed(sheet, i)]
    if len(others) - len(copied) > MOST_LABELS:
        raise errors.UserError(
            f"{path} has over {MOST_LABELS} columns of labels. Remove some."
        )
    if copied:
        _log.info(
            "In %s, these are embed's columns and no labels: %s. To learn one, rename "
            "it.",
            path,
            ", ".join(sheet.names[i] for i in copied),
        )
    columns, passed_over = {}, []
    for position in sorted(set(others) - set(copied)):
        name = sheet.names[position].strip()
        if _NAMELESS.fullmatch(name):
            if any(sheet.columns[position].to_pylist()):
                heading = f" but {name!r}" * bool(name)
                passed_over.append(f"column {position + 1} has no name{heading}")
            continue
        values = _values(path, sheet, position)
        if cause := _why_no_label(name, values, sheet.names):
            passed_over.append(f"{name!r} {cause}")
        else:
            columns[name] = values
            _warn_of_doubts(path, name, sheet.columns[position], values)
    if not columns:
        raise errors.UserError(
            f"{path} has no column of labels{''.join(f'; {p}' for p in passed_over)}. "
            "Add one with numbers or classes, under a name of your own."
        )
    for cause in passed_over:
        _log.warning("in %s, %s, so it is not a label.", path, cause)
    return columns


def _is_from_embed(sheet: sheets.Sheet, position: int) -> bool:
    """Tells whether a column has a name of embed's, and values that embed writes."""
    name = sheet.names[position].strip()
    # If the keys have capitals, so may embed's other columns. Else Line is a label.
    if not (own := _as_in_table(name)) or ("module" in sheet.names and own not in name):
        return False
    try:
        values = label_cells.values(sheet.columns[position], sheet.delimiter)
    except label_cells.CellError:  # Such as a variable that Excel took for a formula.
        return True
    return own in (*KEYS, "encoding") or tables.may_hold(own, set(values) - {None})


def _values(path: pathlib.Path, sheet: sheets.Sheet, position: int) -> Column:
    name = sheet.names[position]
    try:
        values = label_cells.values(sheet.columns[position], sheet.delimiter)
    except label_cells.CellError as error:
        raise errors.UserError(
            f"{path}, {sheet.place(error.row)}, column {name}: {error}"
        ) from error
    for row, value in enumerate(values):
        if value in (math.inf, -math.inf):
            raise errors.UserError(
                f"{path}, {sheet.place(row)}: {name} is infinite. Give a finite "
                "number, or leave the cell empty."
            )
    return values


def _why_no_label(name: str, values: Column, names: Sequence[str]) -> str | None:
    given = [value for value in values if value is not None]
    if not given:
        return "is empty"
    if not isinstance(given[0], str | int | float):
        return "holds neither numbers nor text"
    predicted = tables.PREDICTED + name.removeprefix(tables.PROBABILITY)
    if name.startswith(tables.PREDICTED) or (
        name.startswith(tables.PROBABILITY) and predicted in names
    ):
        return "is named as embed names an encoder's predictions"
    distinct = set(given)
    if _INDEX.fullmatch(name) and len(distinct) > 2 and _are_whole(given):
        return "is named as the rows' numbers are in pandas or R"
    is_notes = len(distinct) == len(given) >= _FEWEST_UNIQUE
    if isinstance(given[0], str) and (is_notes or len(distinct) > MOST_CLASSES):
        most = min(MOST_CLASSES, len(given) - 1)
        return f"has {len(distinct):,} different texts, where classes can be {most}"
    return None


def _are_whole(values: Sequence[label_cells.Cell]) -> bool:
    return all(str(v).removesuffix(".0").isdigit() for v in values)


def _warn_of_doubts(
    path: pathlib.Path, name: str, cells: pa.ChunkedArray, values: Column
) -> None:
    """Says where a column is learned in a way that its author may not have meant."""
    given = [value for value in values if value is not None]
    if not isinstance(given[0], str):
        numbers = sorted(map(float, given))
        counts = numbers == [numbers[0] + i for i in range(len(numbers))]
        if counts and len(numbers) >= _FEWEST_UNIQUE:
            _log.warning(
                "in %s, %r counts the rows. Remove it, unless it is a label.",
                path,
                name,
            )
        return
    written = compute.unique(cells.cast(pa.string())).drop_null().to_pylist()
    if missing := sorted({*map(str.strip, written)} & {*label_cells.MISSING} - {""}):
        _log.info("In %s, %s in %r is no label.", path, " or ".join(missing), name)
    first: dict[str, str] = {}
    for value in map(str, dict.fromkeys(given)):
        if value in (*label_cells.DOUBTFUL, "-", "?"):
            _log.warning(
                "in %s, %r has the class %r. If that means no label, leave its cells "
                "empty.",
                *(path, name, value),
            )
        # A spreadsheet may give a typed word a capital, and so make a class of it.
        plain = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if (other := first.setdefault(plain, value)) != value:
            _log.warning(
                "in %s, %r has both %a and %a, which are two classes. If they are one, "
                "spell them alike.",
                *(path, name, other, value),
            )
