"""Reads a column of a CSV file as truth values, numbers or text, whichever it holds."""

import re
from collections.abc import Sequence

from compiler_opt.formats import results
from compiler_opt.schema import labels

Cell = labels.Class | None

_TRUTHS = {"true": True, "false": False}
_NO_NUMBER = ("", "nan", "na", "n/a", "#n/a", "null")
_FAILED_FORMULA = re.compile(r"#[A-Z/0]+[!?]|Err:\d+")
_GUARDED = tuple(f"'{start}" for start in results.STARTS_A_FORMULA)
# With more, a column that also has a word is taken for numbers with a slip among them.
_MOST_NUMBERS_AS_CLASSES = 8


class CellError(Exception):
    """A cell does not fit its column."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index


def _style(point: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+"
    digits = rf"(({whole})(\{point}\d*)?|\{point}\d+)"
    return re.compile(
        rf"[-+]?({digits}(e[-+]?\d+)?|inf)\s?%?", re.ASCII | re.IGNORECASE
    )


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}


def text(cell: str) -> str:
    """Takes off the mark that keeps a spreadsheet from running a name."""
    cell = cell.strip(" \N{NO-BREAK SPACE}")
    return cell[1:] if cell.startswith(_GUARDED) else cell


def values(cells: Sequence[str], delimiter: str) -> list[Cell]:
    """Returns None for an empty cell. Raises CellError."""
    texts = [text(cell) for cell in cells]
    distinct = dict.fromkeys(one for one in texts if one.lower() not in _NO_NUMBER)
    if failed := next(filter(_FAILED_FORMULA.fullmatch, distinct), None):
        raise CellError(texts.index(failed), f"{failed} is a formula that failed")
    if all(one.lower() in _TRUTHS for one in distinct):
        return [_TRUTHS.get(one.lower()) for one in texts]
    # Spreadsheets part cells by semicolons where the decimal mark is a comma.
    prefers_comma = delimiter == ";" and any("," in one for one in distinct)
    for point in ",." if prefers_comma else ".,":
        if all(map(_STYLES[point].fullmatch, distinct)):
            numbers = {one: _number(one, point) for one in distinct}
            return [numbers.get(one) for one in texts]
    words = [
        one for one in distinct if not any(s.fullmatch(one) for s in _STYLES.values())
    ]
    if len(distinct) - len(words) > max(_MOST_NUMBERS_AS_CLASSES, len(words)):
        odd = next(iter(words or [one for one in distinct if "," in one]))
        raise CellError(texts.index(odd), f"{odd[:40]!r} is not a number like the rest")
    return [one or None for one in texts]


def _number(cell: str, point: str) -> float:
    plain = cell.replace("." if point == "," else ",", "").replace(",", ".")
    return float(plain.removesuffix("%")) / (100 if plain.endswith("%") else 1)
