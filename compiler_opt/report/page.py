"""Fills in the report's template."""

import contextlib
import shutil
import subprocess
from collections.abc import Sequence

import jinja2

from compiler_opt import __version__
from compiler_opt.base import errors
from compiler_opt.report import charts, opcode_map, reading
from compiler_opt.schema import figures

_EXTREMES = 6


def render(
    runs: Sequence[reading.Pretraining],
    policies: Sequence[reading.Policy],
    programs: Sequence[reading.Measured],
) -> bytes:
    try:
        return _render(runs, policies, programs)
    except (KeyError, TypeError, ValueError, jinja2.UndefinedError) as error:
        shown = runs, policies, programs
        names = ", ".join(one.name for kind in shown for one in kind)
        raise errors.UserError(
            f"a figure of {names} is missing or damaged ({error}). Restore any JSON "
            "file that was edited."
        ) from error


def _render(
    runs: Sequence[reading.Pretraining],
    policies: Sequence[reading.Policy],
    programs: Sequence[reading.Measured],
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
            figures=figures,
            charts=charts,
            opcode_map=opcode_map,
            extremes=_extremes,
        )
    return text.encode(errors="backslashreplace")  # A name need not be UTF-8.


def _extremes(functions: Sequence[reading.Json], sign: int) -> list[reading.Json]:
    """Returns the best functions for a `sign` of -1, and the worst for 1."""
    changed = [row for row in functions if sign * (row["score_ratio"] - 1) > 0]
    rows = sorted(changed, key=lambda row: -sign * row["score_ratio"])[:_EXTREMES]
    return [row | {"function": _demangle(row["function"])} for row in rows]


def _demangle(name: str) -> str:
    if name.startswith("_Z") and (program := shutil.which("c++filt")):
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            return subprocess.check_output(
                [program, name], text=True, timeout=10
            ).strip()
    return name
