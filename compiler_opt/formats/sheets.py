"""Reads a user's CSV or Parquet file as columns, with the place of each row."""

import logging
import pathlib
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet

from compiler_opt.base import errors, files

_log = logging.getLogger(__name__)
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_DELIMITERS = ",\t;"
# How far down a header is looked for, below any title.
_TOP_LINES = 20


class Sheet(NamedTuple):
    """Columns of equal length. In a CSV file all of them hold text."""

    names: list[str]
    columns: list[pa.ChunkedArray]
    lines: np.ndarray  # Where each row starts. In a Parquet file, its number.
    delimiter: str | None  # None for Parquet.

    def place(self, row: int) -> str:
        return f"{'line' if self.delimiter else 'row'} {self.lines[row]}"


def read(
    path: pathlib.Path,
    is_header: Callable[[list[str]], bool],
    unread: Collection[str] = (),
) -> Sheet:
    """Reads all the columns but the `unread` ones.

    The header of a CSV file is the first line that `is_header`, or else its first.
    """
    if path.suffix.lower() == ".parquet":
        return _read_parquet(path, unread)
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        raise errors.UserError(f"{path} names no format. Save it as .csv or .parquet.")
    *top, rest = (files.read_text(path) + "\n").split("\n", _TOP_LINES)
    candidates = [(n, d) for n in range(len(top)) for d in _DELIMITERS]
    number, delimiter = next(
        ((n, d) for n, d in candidates if is_header(_cells(top[n], d))), candidates[0]
    )
    if any(line.strip(_DELIMITERS) for line in top[:number]):
        _log.info("The header of %s is on line %d.", path, number + 1)
    names = _cells(top[number], delimiter)
    body = "\n".join([*top[number + 1 :], rest])
    wanted = [i for i, name in enumerate(names) if name not in unread]
    table, lines = _read_rows(path, body, number + 2, delimiter, len(names), wanted)
    return Sheet([names[i] for i in wanted], table.columns, lines, delimiter)


def _read_parquet(path: pathlib.Path, unread: Collection[str]) -> Sheet:
    try:
        with path.open("rb") as file:
            source = parquet.ParquetFile(file)
            names = [name for name in source.schema_arrow.names if name not in unread]
            table = source.read(names)
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise errors.UserError(
            f"cannot read {path} as Parquet: {cause.rstrip('.')}. Check the path, or "
            "save it again."
        ) from error
    return Sheet(table.column_names, table.columns, np.arange(len(table)) + 1, None)


def _cells(line: str, delimiter: str) -> list[str]:
    """Splits one line, or returns one empty cell if it is no whole row."""
    try:
        names = csv.read_csv(
            pa.py_buffer(f"{line}\n".encode()),
            csv.ReadOptions(use_threads=False),
            csv.ParseOptions(delimiter=delimiter),
        ).column_names
    except pa.ArrowInvalid:
        return [""]
    return [name.strip() for name in names]


def _read_rows(
    path: pathlib.Path,
    text: str,
    first_line: int,
    delimiter: str,
    width: int,
    wanted: list[int],
) -> tuple[pa.Table, np.ndarray]:
    """Returns the `wanted` columns of the rows below a header, and each row's line."""
    ragged: list[csv.InvalidRow] = []

    def set_aside(row: csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    def parse(rows: str) -> pa.Table:
        data = pa.py_buffer(f"{rows}\n".encode())
        return csv.read_csv(
            data,
            csv.ReadOptions(
                column_names=[*map(str, range(width))],
                use_threads=False,  # Or a ragged row would not know its number.
                block_size=min(data.size + 1, 2**30),
            ),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(
                default_column_type=pa.string(), include_columns=[*map(str, wanted)]
            ),
        )

    def mistake(line: int, cause: str) -> errors.UserError:
        return errors.UserError(
            f"{path}, line {line}: {cause}. Put quotes around a cell that holds "
            f"{delimiter!r}, and double any quote within it. From R, use write.csv."
        )

    table = parse(text)
    if ragged:  # Excel leaves out the empty cells at the end of some rows.
        evened = []
        for row in ragged:
            excess = row.actual_columns - width
            if not row.text.endswith(delimiter * excess):
                cause = f"it has {row.actual_columns} cells for {width} columns"
                raise mistake(first_line + row.number - 1, cause)
            kept = row.text.removesuffix(delimiter * excess)
            evened.append(kept + delimiter * -excess)
        is_ragged = np.zeros(len(table) + len(ragged), bool)
        is_ragged[[row.number - 1 for row in ragged]] = True
        again = parse("\n".join(evened))[: len(evened)]
        if len(ragged) > len(evened):
            line = first_line + ragged[len(evened) - 1].number - 1
            raise mistake(line, "a quote is not closed")
        order = np.argsort(np.argsort(is_ragged, kind="stable"))
        table = pa.concat_tables([table, again]).take(order)
    breaks = sum(compute.count_substring(c, "\n").to_numpy() for c in table.columns)
    lines = first_line + np.arange(len(table)) + np.cumsum(breaks) - breaks
    # A stray quote makes one cell of all that follows it.
    whole_row = rf"\n([^\n]*{re.escape(delimiter)}){{{min(width - 1, 99)}}}"
    for column in table.columns:
        swallows = compute.match_substring_regex(column, whole_row)
        if (row := compute.index(swallows, True).as_py()) >= 0:
            raise mistake(lines[row], "a quote is not closed")
    return table, lines
