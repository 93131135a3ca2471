"""The table that `embed` writes, as Parquet or CSV. docs/embedding.md describes it."""

import contextlib
import csv
import pathlib
import re
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
from pyarrow import compute, parquet
from pyarrow import csv as arrow_csv

from compiler_opt.base import errors, files
from compiler_opt.formats import results
from compiler_opt.schema import labels as labels_lib

FORMAT_VERSION = 1
SUFFIXES = (".parquet", ".csv")
PREDICTED, PROBABILITY = "predicted_", "probability_"

_OF_A_FUNCTION = {
    "project": pa.string(),
    "module": pa.string(),
    "function": pa.string(),
}
_OF_A_RANGE = {
    "range": pa.int64(),
    "register_class": pa.string(),
    "file": pa.string(),
    "line": pa.int64(),
    "variable": pa.string(),
    "allocation": pa.string(),
}
_OF_BOTH = {
    "fingerprint": pa.string(),
    "opcodes": pa.list_(pa.string()),
    "encoding": pa.list_(pa.float32()),
}
_FORMULA = f"^([{re.escape(''.join(results.STARTS_A_FORMULA))}])"


def schema(level: str, labels: Sequence[labels_lib.Label]) -> pa.Schema:
    """The lists come last, so that a spreadsheet shows the other columns first."""
    types = _OF_A_FUNCTION | (_OF_A_RANGE if level == labels_lib.RANGE else {})
    for label in labels:
        kind = pa.array(label.classes).type if label.classes else pa.float64()
        types[PREDICTED + label.name] = kind
        if label.classes:
            types[PROBABILITY + label.name] = pa.float32()
    return pa.schema(types | _OF_BOTH, {"compiler_opt_version": str(FORMAT_VERSION)})


def is_own(column: str) -> bool:
    """Tells the columns that `embed` writes from a user's labels."""
    fixed = column in _OF_A_FUNCTION | _OF_A_RANGE | _OF_BOTH
    return fixed or column.startswith((PREDICTED, PROBABILITY))


def shown_fingerprint(fingerprint: str) -> str:
    """Without the letter, a spreadsheet would take some for numbers and round them."""
    return f"x{fingerprint}"


def check(path: pathlib.Path) -> None:
    """Fails unless the file is a table of ours, to which no column has been added."""
    try:
        if path.suffix.lower() == ".parquet":
            with path.open("rb") as file:
                names = parquet.read_schema(file).names
        else:
            with path.open(encoding="utf-8-sig", newline="") as text:
                names = next(csv.reader(text), [])
    except (csv.Error, OSError, ValueError, pa.ArrowException) as error:
        raise errors.UserError(f"{path} is not a table.") from error
    if not all(map(is_own, names)) or {*_OF_A_FUNCTION, *_OF_BOTH} - set(names):
        raise errors.UserError(f"{path} has other columns than those of embed.")


@contextlib.contextmanager
def writing(
    path: pathlib.Path, columns: pa.Schema, as_parquet: bool
) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that appends rows. The file appears when it is whole."""
    with files.replacing(path) as temporary, temporary.open("wb") as file:
        if as_parquet:
            with parquet.ParquetWriter(file, columns, compression="zstd") as writer:
                yield writer.write_table
        else:
            flat = _for_csv(columns.empty_table()).schema
            with arrow_csv.CSVWriter(file, flat) as writer:
                yield lambda rows: writer.write_table(_for_csv(rows))


def _for_csv(rows: pa.Table) -> pa.Table:
    """Writes lists as JSON, and keeps a spreadsheet from running text as a formula."""
    columns = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        if pa.types.is_list(values.type):
            is_text = pa.types.is_string(values.type.value_type)
            quote = '"' * is_text  # An opcode's name needs no escapes.
            texts = values.cast(pa.list_(pa.string()))
            joined = compute.binary_join(texts, f"{quote},{quote}")
            values = compute.binary_join_element_wise(
                f"[{quote}", joined, f"{quote}]", ""
            )
        elif pa.types.is_string(values.type):
            values = compute.replace_substring_regex(values, _FORMULA, r"'\1")
        columns[name] = values
    return pa.table(columns)
