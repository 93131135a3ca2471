"""A module: one compilation, whichever kind of corpus it came from."""

import dataclasses
import pathlib
from collections.abc import Callable


class ModuleError(Exception):
    """Why one module gave no trace. The others go on."""


class CrashError(ModuleError):
    """The compiler crashed."""


class TimeLimitError(ModuleError):
    """The compiler ran out of time."""


@dataclasses.dataclass(frozen=True, slots=True)
class Module:
    """A compilation.

    Attributes:
        name: Unique in its corpus, and the same on any machine.
        directory: Where the compiler runs.
        arguments: Returns the command without its compiler, and without the flags
            that name outputs. It reads files, and may raise ModuleError.
        left_out: Likewise returns the flags of the build that `arguments` lacks
            because they are for another compiler.
    """

    name: str
    directory: pathlib.Path
    arguments: Callable[[], list[str]]
    left_out: Callable[[], list[str]] = list


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Modules in a fixed order, and a name for their project."""

    project: str
    modules: list[Module]
