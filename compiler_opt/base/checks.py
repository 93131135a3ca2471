"""Checks of settings. Each error names the setting and its value."""

import contextlib
import inspect
import math
from collections.abc import Collection, Iterator
from typing import Any

from compiler_opt.base import errors


def require(condition: bool, name: str, value: object, expected: str) -> None:
    if not condition:
        raise errors.UserError(f"{name} is {value!r}; set it to {expected}.")


def integer(name: str, value: Any, minimum: int = 1) -> None:
    valid = type(value) is int and minimum <= value < 2**63
    require(valid, name, value, f"a whole number of at least {minimum}")


def size(name: str, value: Any, minimum: int = 1, maximum: int = 2**14) -> None:
    """Is `integer` for one that memory or time grows with, whatever the data."""
    integer(name, value, minimum)
    require(value <= maximum, name, value, f"at most {maximum:,}")


def number(name: str, value: Any, low: float = 0, high: float = math.inf) -> None:
    valid = type(value) in (int, float) and math.isfinite(value)
    bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    require(valid and low <= value <= high, name, value, f"a number {bounds}")


def positive(name: str, value: Any) -> None:
    valid = type(value) in (int, float) and 0 < value < math.inf
    require(valid, name, value, "a number above 0")


def boolean(name: str, value: Any) -> None:
    require(isinstance(value, bool), name, value, "True or False")


def names(name: str, value: Any) -> None:
    valid = isinstance(value, list | tuple) and all(isinstance(v, str) for v in value)
    require(valid, name, value, "a list of quoted names")


def choices(name: str, value: Any, allowed: Collection[str]) -> None:
    names(name, value)
    valid = bool(value) and set(value) <= set(allowed)
    require(valid, name, value, f"a list of one or more of {list(allowed)}")


def one_of(name: str, value: Any, allowed: Collection[str]) -> None:
    valid = isinstance(value, str) and value in allowed
    require(valid, name, value, f"one of {list(allowed)}")


@contextlib.contextmanager
def trying(name: str, value: Any, expected: str) -> Iterator[None]:
    """Blames a setting for whatever goes wrong in trying the code that it names."""
    try:
        yield
    except errors.UserError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise errors.UserError(
            f"{name} is {getattr(value, '__name__', value)!r}, which fails when tried "
            f"({type(error).__name__}: {cause}). Correct its settings, or set it to "
            f"{expected}."
        ) from error


def function(name: str, value: Any, arguments: int, example: str) -> None:
    valid = callable(value) and arguments == sum(
        p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        for p in inspect.signature(value).parameters.values()
    )
    expected = f"a function such as {example}, without quotes or parentheses"
    require(valid, name, getattr(value, "__name__", value), expected)
