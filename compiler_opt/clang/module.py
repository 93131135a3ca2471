"""A module: one compilation, whichever kind of corpus it came from."""

import dataclasses
import pathlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

# Of the files that clang compiles.
MODULE_SUFFIXES = (".cppm", ".ccm", ".cxxm", ".c++m", ".ixx", ".mpp")
CPP_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C", ".CPP", ".ii", *MODULE_SUFFIXES)
SUFFIXES = (".c", ".i", ".ll", ".bc", *CPP_SUFFIXES)


class ModuleError(Exception):
    """Why one module gave no trace. The others go on."""


class CrashError(ModuleError):
    """The compiler crashed."""


class TimeLimitError(ModuleError):
    """The compiler ran out of time."""


class Translated(NamedTuple):
    """A build's command as clang takes it.

    Attributes:
        arguments: Without its compiler, and without the flags that name outputs.
        left_out: The build's flags that are for another compiler.
    """

    arguments: list[str]
    left_out: Sequence[str] = ()


@dataclasses.dataclass(frozen=True, slots=True)
class Module:
    """A compilation.

    Attributes:
        name: Unique in its corpus, and the same on any machine.
        directory: Where the compiler runs.
        command: Works out its command. It reads files, and may raise ModuleError.
    """

    name: str
    directory: pathlib.Path
    command: Callable[[], Translated]

    def arguments(self) -> list[str]:
        return self.command().arguments

    def with_arguments(self, arguments: list[str]) -> "Module":
        return dataclasses.replace(self, command=lambda: Translated(arguments))


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Modules in a fixed order, and a name for their project.

    `folder` is the name of the folder that they are in, even if that is such as src.
    """

    project: str
    modules: list[Module]
    folder: str = ""
