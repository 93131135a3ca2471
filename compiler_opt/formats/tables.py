"""The table that `embed` writes, as Parquet or CSV. docs/embedding.md describes it."""

import collections
import contextlib
import logging
import pathlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa
from pyarrow import compute, parquet
from pyarrow import csv as arrow_csv

from compiler_opt.base import errors, files, hashing
from compiler_opt.formats import results
from compiler_opt.schema import labels as labels_lib

# Version 2 added the columns of `_ADDED`.
FORMAT_VERSION = 2
SUFFIXES = (".parquet", ".csv")
PREDICTED, PROBABILITY = "predicted_", "probability_"
# The last item of a list that is too long for a CSV cell.
CUT = "..."

_log = logging.getLogger(__name__)
_OF_A_FUNCTION = {
    "project": pa.string(),
    "module": pa.string(),
    "function": pa.string(),
    "demangled": pa.string(),
}
_OF_A_RANGE = {
    "range": pa.int64(),
    "register_class": pa.string(),
    "file": pa.string(),
    "line": pa.int64(),
    "inlined_at": pa.string(),
    "variable": pa.string(),
    "allocation": pa.string(),
}
_OF_BOTH = {
    "fingerprint": pa.string(),
    "opcodes": pa.list_(pa.string()),
    "encoding": pa.list_(pa.float32()),
}
COLUMNS = _OF_A_FUNCTION | _OF_A_RANGE | _OF_BOTH
ALLOCATIONS = ("spilled", "rematerialized", "split", "kept", "removed")
# These tell which range or function a row is, and whether its code has changed.
KEYS = ("project", "module", "function", "range", "fingerprint")
_ADDED = ("demangled", "inlined_at")
# Excel's limit, which is lower than that of Python's csv. One is for a leading quote.
_LONGEST_CELL = 32_767 - 1
_FORMULA = f"^([{re.escape(''.join(results.STARTS_A_FORMULA))}])"


def schema(
    level: str, labels: Sequence[labels_lib.Label], only: Collection[str] = ()
) -> pa.Schema:
    """Returns the columns of a table: all of them, or `only` these beside the keys.

    The lists come last, so that a spreadsheet shows the other columns first.
    """
    types = _OF_A_FUNCTION | (_OF_A_RANGE if level == labels_lib.RANGE else {})
    for label in labels:
        kind = pa.array(label.classes).type if label.classes else pa.float64()
        types[PREDICTED + label.name] = kind
        if label.classes:
            types[PROBABILITY + label.name] = pa.float32()
    types |= _OF_BOTH
    if only:
        if unknown := [name for name in only if name not in types]:
            raise errors.UserError(
                f"a table of {level}s has no column {unknown[0]!r}. Choose --columns "
                f"from {', '.join(name for name in types if name not in KEYS)}."
            )
        types = {n: kind for n, kind in types.items() if n in KEYS or n in only}
    return pa.schema(types, {"compiler_opt_version": str(FORMAT_VERSION)})


def may_hold(column: str, values: Collection[object]) -> bool:
    """Tells whether `embed` could have written these values in one of its columns."""
    if column == "allocation":
        return all(value in ALLOCATIONS for value in values)
    kinds = (int, float) if column == "line" else (str,)
    return all(type(value) in kinds for value in values)


def unguarded(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Takes off the mark that keeps a spreadsheet from running a text as a formula."""
    return compute.replace_substring_regex(texts, f"^'{_FORMULA[1:]}", r"\1")


def shown_fingerprint(fingerprint: str) -> str:
    """Without the letter, a spreadsheet would take some for numbers and round them."""
    return f"x{fingerprint}"


def shown_in_csv(text: str) -> str:
    """Cuts a text to fit a cell. A hash then ends it, so that it can still be a key."""
    if len(data := text.encode()) <= _LONGEST_CELL:
        return text
    ending = f"{CUT}{hashing.name(text)}"
    return data[: _LONGEST_CELL - len(ending)].decode(errors="ignore") + ending


def check(
    path: pathlib.Path,
    labels: Sequence[labels_lib.Label] = (),
    only: Collection[str] = (),
) -> None:
    """Fails unless the file has exactly our columns: all, or the keys and `only`.

    Only the predictions of `labels` count as ours. Nothing else would tell an earlier
    encoder's from a column that the user named alike.
    """
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".parquet":
                names = parquet.read_schema(file).names
            else:
                names = _columns_of_csv(file)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise errors.UserError(f"{path} is not a table.") from error
    ours = [
        schema(level, some).names
        for level in labels_lib.LEVELS
        for some in (labels, ())
    ]
    ours += [[name for name in own if name not in _ADDED] for own in ours]
    ours += [[name for name in own if name in (*KEYS, *only)] for own in ours if only]
    if names not in ours:
        raise errors.UserError(f"{path} has other columns than those of embed.")


def _columns_of_csv(file: BinaryIO) -> list[str]:
    """Returns the header. It reads all rows, and fails on one with a further cell."""
    rows = arrow_csv.open_csv(
        file,
        arrow_csv.ReadOptions(block_size=2**24, use_threads=False),
        arrow_csv.ParseOptions(newlines_in_values=True),
        arrow_csv.ConvertOptions(default_column_type=pa.binary()),
    )
    collections.deque(rows, maxlen=0)
    return rows.schema.names


@contextlib.contextmanager
def writing(
    path: pathlib.Path, columns: pa.Schema, as_parquet: bool
) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that appends rows. The file appears when it is whole."""
    cut: collections.Counter[str] = collections.Counter()
    with files.replacing(path) as temporary, temporary.open("wb") as file:
        if as_parquet:
            with parquet.ParquetWriter(file, columns, compression="zstd") as writer:
                yield writer.write_table
        else:
            flat = _for_csv(columns.empty_table(), cut).schema
            with arrow_csv.CSVWriter(file, flat) as writer:
                yield lambda rows: writer.write_table(_for_csv(rows, cut))
    for name, count in cut.items():
        _log.warning(
            "%d cell(s) of %s are cut short, since a spreadsheet could not hold them. "
            "A .parquet file has them whole.",
            count,
            name,
        )


def _for_csv(rows: pa.Table, cut: collections.Counter[str]) -> pa.Table:
    """Writes lists as JSON, and keeps a spreadsheet from running text as a formula.

    It counts the cells of each column that it has to shorten in `cut`.
    """
    columns = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        is_list = pa.types.is_list(values.type)
        values = _as_json(values) if is_list else values
        if pa.types.is_string(values.type):
            is_long = compute.greater(compute.binary_length(values), _LONGEST_CELL)
            if count := compute.sum(is_long).as_py():
                if name == "encoding":
                    raise errors.UserError(
                        "this encoder's encodings are too long for a CSV cell. Write a "
                        ".parquet file instead."
                    )
                cut[name] += count
                shorten = _cut_list if is_list else shown_in_csv
                values = pa.array([v and shorten(v) for v in values.to_pylist()])
            if not is_list:
                values = compute.replace_substring_regex(values, _FORMULA, r"'\1")
        columns[name] = values
    return pa.table(columns)


def _as_json(lists: pa.ChunkedArray) -> pa.ChunkedArray:
    quote = '"' * pa.types.is_string(lists.type.value_type)  # Opcodes need no escapes.
    joined = compute.binary_join(lists.cast(pa.list_(pa.string())), f"{quote},{quote}")
    return compute.binary_join_element_wise(f"[{quote}", joined, f"{quote}]", "")


def _cut_list(text: str) -> str:
    """Keeps the items of a JSON list that fit a cell."""
    if len(text) <= _LONGEST_CELL:
        return text
    ending = f',"{CUT}"]'
    return text[: _LONGEST_CELL - len(ending)].rpartition(",")[0] + ending
