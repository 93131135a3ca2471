"""Reads a column of labels as truth values, numbers or text, whichever it holds."""

import pyarrow as pa
from pyarrow import compute, csv

from compiler_opt.formats import tables
from compiler_opt.schema import labels

Cell = labels.Class | None

# Among numbers or truth values these are missing too. Among words they may be classes.
DOUBTFUL = ("null", "NULL", "None")
MISSING = [*{*csv.ConvertOptions().null_values, "<NA>", "NaT"} - {*DOUBTFUL}]

_TRUE = ["true", "t", "yes", "y", "1", "1.0"]
_FALSE = ["false", "f", "no", "n", "0", "0.0"]
# A spreadsheet saves truth values in its user's language.
_TRANSLATED = """WAHR/FALSCH VRAI/FAUX VERDADERO/FALSO VERDADEIRO/FALSO VERO/FALSO
WAAR/ONWAAR PRAWDA/FAŁSZ PRAVDA/NEPRAVDA SANT/FALSKT SAND/FALSK SANN/USANN TOSI/EPÄTOSI
IGAZ/HAMIS DOĞRU/YANLIŞ ИСТИНА/ЛОЖЬ ІСТИНА/БРЕХНЯ"""
_CORRECT_IT = (
    "Correct the cell, or leave it empty. If the column holds classes, name each by a "
    "word"
)
# In any language, such as #DIV/0! and #NV. The second form is LibreOffice's.
_FAILED_FORMULA = r"^(#\p{Lu}[^\s\p{Ll}]*|Err:\d+)$"


class CellError(Exception):
    """A cell does not fit its column."""

    def __init__(
        self,
        cells: pa.ChunkedArray,
        wrong: pa.ChunkedArray,
        cause: str,
        remedy: str = _CORRECT_IT,
    ) -> None:
        self.row = compute.index(wrong, True).as_py()
        super().__init__(f"{cells[self.row].as_py()[:40]!r} {cause}. {remedy}.")


def is_text(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns text without blanks around it, or the mark that guards a formula."""
    return tables.unguarded(compute.utf8_trim_whitespace(cells))


def without(cells: pa.ChunkedArray, words: list[str]) -> pa.ChunkedArray:
    """Makes the cells that hold one of these words null."""
    return compute.if_else(compute.is_in(cells, pa.array(words)), None, cells)


def values(cells: pa.ChunkedArray, delimiter: str | None) -> list[Cell]:
    """Returns each cell's label, or None where it has none. Raises CellError.

    `delimiter` is that of a CSV file. In a Parquet file, digits that are stored as
    text stay text.
    """
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.float64())
    if is_text(cells):
        cells = _typed(without(trimmed(cells), MISSING), delimiter)
    return [None if value != value else value for value in cells.to_pylist()]


def _typed(texts: pa.ChunkedArray, delimiter: str | None) -> pa.ChunkedArray:
    failed = compute.match_substring_regex(texts, _FAILED_FORMULA)
    if compute.any(failed).as_py():
        raise CellError(texts, failed, "is a formula that failed")
    cells = without(texts, [*DOUBTFUL])
    written = set(cells.unique().drop_null().to_pylist())
    for true, false in (pair.split("/") for pair in _TRANSLATED.split()):
        if written <= {true, false}:
            return compute.equal(cells, true)
    lower = compute.utf8_lower(cells)
    spellings = set(compute.unique(lower).drop_null().to_pylist())
    # 0 and 1, or yes and no, are predicted as they were written, unless they are mixed.
    is_mixed = len(written) > 2 and any(map(str.isalpha, spellings))
    are_truths = spellings & {_TRUE[0], _FALSE[0]} or is_mixed
    if are_truths and spellings <= {*_TRUE, *_FALSE}:
        return compute.match_substring_regex(lower, f"^({'|'.join(_TRUE)})$")
    # Spreadsheets part cells by semicolons where the decimal mark is a comma.
    has_commas = compute.any(compute.match_substring(cells, ",")).as_py()
    marks = (",.", ".,") if delimiter == ";" and has_commas else (".,", ",.")
    numbers, other = sorted(
        (_numbers(cells, *m) for m in marks), key=lambda n: n.null_count
    )
    if delimiter and other.null_count == cells.null_count:
        _check_marks(cells, delimiter)
    if numbers.null_count == cells.null_count:
        return numbers if delimiter else texts
    is_truth = compute.is_in(lower, pa.array([_TRUE[0], _FALSE[0]]))
    for fits, kind in ((numbers.is_valid(), "a number"), (is_truth, "true or false")):
        stray = compute.and_not(cells.is_valid(), fits)
        ours, others = cells.filter(fits), cells.filter(stray)
        if len(ours) > len(others) or len(ours.unique()) > len(others.unique()):
            raise CellError(cells, stray, f"is not {kind} like the rest")
    return texts


def _check_marks(cells: pa.ChunkedArray, delimiter: str) -> None:
    """Fails if numbers that fit both notations have the mark that the file would not.

    The usual decimal mark is a comma between semicolons, and elsewhere a point.
    """
    doubtful = compute.match_substring(cells, "." if delimiter == ";" else ",")
    if compute.any(doubtful).as_py():
        raise CellError(
            cells,
            doubtful,
            "may have a decimal mark or a thousands separator",
            "Format the column without thousands separators, or with four decimals",
        )


def _numbers(cells: pa.ChunkedArray, point: str, group: str) -> pa.ChunkedArray:
    """Parses numbers as a spreadsheet formats them. Any other cell becomes null."""
    whole = rf"\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+"
    digits = rf"(({whole})(\{point}\d*)?|\{point}\d+)"
    number = rf"(?i)^[-+]?({digits}(e[-+]?\d+)?|inf)[\s\p{{Zs}}]?%?$"
    cells = compute.if_else(compute.match_substring_regex(cells, number), cells, None)
    bare = compute.replace_substring_regex(cells, rf"[\{group}%\s\p{{Zs}}]", "")
    parsed = compute.replace_substring(bare, point, ".").cast(pa.float64())
    return compute.divide(
        parsed, compute.if_else(compute.ends_with(cells, "%"), 100, 1)
    )
