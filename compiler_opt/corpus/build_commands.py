"""Finds the compiler in a command of a build, behind whatever launches it."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.clang import arguments as arguments_lib
from compiler_opt.clang import module, toolchain

# As in arm-none-eabi-g++-12 or x86_64-w64-mingw32-gcc-posix.
NAME = re.compile(
    r"(?:(?P<prefix>\w[\w.-]*?)-)??(?P<driver>clang\+\+|clang|gcc|g\+\+|c\+\+|cc)"
    r"(?:-?[\d.]+)?(?:-[\w.-]+)?"
)
_SETTING = re.compile(r"\w+=")
_COMPILER_FLAG = re.compile(r"-[cDIOWfgmox]|-std=|-cc1|@")
_QUERY = re.compile(
    r"-###|--version|--help(=.*)?|--?print-.*|-dump(machine|(full)?version|specs)"
)


class Command(NamedTuple):
    compiler: str
    arguments: list[str]

    @property
    def name(self) -> re.Match[str] | None:
        """Its parts, if it is named as gcc and clang are."""
        return NAME.fullmatch(_program(self.compiler))

    @property
    def is_query(self) -> bool:
        """Whether the driver only answers a question, and compiles nothing."""
        return any(
            _QUERY.fullmatch(flag[0]) for flag in arguments_lib.flags(self.arguments)
        )

    @property
    def is_cl(self) -> bool:
        is_named = toolchain.is_named_cl(_program(self.compiler))
        return is_named or "--driver-mode=cl" in self.arguments


def _program(word: str) -> str:
    return os.path.basename(word).removesuffix(".exe")


def split(words: Sequence[str]) -> Command:
    """Launchers are not listed, as there is no end to them: the compiler is sought."""
    named = [place for place in range(len(words)) if _names_compiler(words, place)]
    # In `compiler-opt cc -- clang`, the first such word is the launcher's own.
    ends = [place for place in range(max(named, default=0)) if words[place] == "--"]
    if found := [place for place in named if place > max(ends, default=-1)]:
        place = found[0]
        # A launcher may itself be named like a compiler, as ccache-clang is.
        while place + 1 in named:
            place += 1
    else:
        place = _last_before_flags(words)
    # Behind distcc and icecc, the compiler may go unnamed.
    is_unnamed = place < 0 or _program(words[place]) in arguments_lib.LAUNCHERS
    return Command("cc" if is_unnamed else words[place], list(words[place + 1 :]))


def _is_program(word: str) -> bool:
    return not (
        word.startswith("-") or _SETTING.match(word) or word.endswith(module.SUFFIXES)
    )


def _names_compiler(words: Sequence[str], place: int) -> bool:
    is_value = place and words[place - 1] in arguments_lib.TAKE_VALUES
    word = words[place]
    return bool(
        not is_value
        and _is_program(word)
        and NAME.fullmatch(_program(word))
        and not word.endswith((".o", ".h"))
    )


def _last_before_flags(words: Sequence[str]) -> int:
    found = -1
    for place, word in enumerate(words):
        if _COMPILER_FLAG.match(word) or word.endswith(module.SUFFIXES):
            break
        if (
            _is_program(word)
            and words[max(place - 1, 0)] not in arguments_lib.TAKE_VALUES
        ):
            found = place
    return found
