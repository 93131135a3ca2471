"""Fills in the report's template."""

import pathlib
import re
from collections.abc import Sequence

import jinja2

from compiler_opt import __version__
from compiler_opt.base import errors, files, symbols
from compiler_opt.report import charts, opcode_map, reading
from compiler_opt.schema import metric_tables, probe_tables

_EXTREMES = 6
_PAGE = (
    r"<!doctype html>.{,999}<title>compiler-opt report<.*>Made by [^<]*</p>\n</html>\n?"
)


def render(
    runs: Sequence[reading.Pretraining],
    policies: Sequence[reading.Scored],
    programs: Sequence[reading.Measured],
    probes: Sequence[reading.Probed],
) -> bytes:
    try:
        return _render(runs, policies, programs, probes)
    except (
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
        jinja2.UndefinedError,
    ) as error:
        shown = runs, policies, programs, probes
        names = ", ".join(one.name for kind in shown for one in kind)
        raise errors.UserError(
            f"a metric of {names} is missing or damaged ({error}). Restore any JSON "
            "file that was edited."
        ) from error


def _render(
    runs: Sequence[reading.Pretraining],
    policies: Sequence[reading.Scored],
    programs: Sequence[reading.Measured],
    probes: Sequence[reading.Probed],
) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with charts.style():
        text = environment.get_template("page.html").render(
            release=__version__,
            runs=runs,
            policies=policies,
            programs=programs,
            probes=probes,
            probe_tables=probe_tables,
            metric_tables=metric_tables,
            charts=charts,
            opcode_map=opcode_map,
            extremes=_extremes,
        )
    return text.encode(errors="backslashreplace")  # A name need not be UTF-8.


def _extremes(functions: Sequence[reading.Json], sign: int) -> list[reading.Json]:
    """Returns the best functions for a `sign` of -1, and the worst for 1."""
    changed = [row for row in functions if sign * (row["score_ratio"] - 1) > 0]
    rows = sorted(changed, key=lambda row: -sign * row["score_ratio"])[:_EXTREMES]
    names = symbols.demangled(row["function"] for row in rows)
    return [row | {"function": names[row["function"]]} for row in rows]


def check(path: pathlib.Path) -> None:
    """Fails unless the file is a whole report, of any release."""
    if not re.fullmatch(_PAGE, files.read_text(path), re.DOTALL):
        raise errors.UserError(f"{path} is not a report.")
