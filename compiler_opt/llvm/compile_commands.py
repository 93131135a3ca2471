"""A corpus from a compile_commands.json, whichever compiler it was written for."""

import collections
import dataclasses
import functools
import logging
import os
import pathlib
import re
import shlex
from collections.abc import Sequence

from compiler_opt.base import errors, files
from compiler_opt.llvm import arguments as arguments_lib
from compiler_opt.llvm import module, sources

FILE_NAME = "compile_commands.json"

_log = logging.getLogger(__name__)
_LAUNCHERS = (*arguments_lib.LAUNCHERS, "env")
_COMPILER = re.compile(
    r"(?:(?P<triple>\w+-[\w.-]+)-)?(?P<name>gcc|cc|clang|g\+\+|c\+\+|clang\+\+)"
    r"(?:-[\d.]+)?"
)
_LINKED = (".o", ".a", ".so")
# Their values may look like further inputs.
_TAKE_FILES = ("-include", "-imacros", "-Xclang", "-D", "-I", "-isystem", "-iquote")
_REMEDY = "Make it again; with CMake, configure with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON"


@dataclasses.dataclass(frozen=True, slots=True)
class _Entry:
    directory: pathlib.Path
    source: pathlib.Path
    command: str | Sequence[str]


def load(path: pathlib.Path) -> module.Corpus:
    entries = _read(path)
    others = [entry for entry in entries if not _is_c_or_cpp(entry)]
    if len(others) == len(entries):
        raise errors.UserError(f"{path} has no entry for C or C++. {_REMEDY}.")
    if others:
        _log.info(
            "Passing over %d entries that are not C or C++, such as %s.",
            len(others),
            others[0].source,
        )
    by_source: dict[pathlib.Path, list[_Entry]] = collections.defaultdict(list)
    for entry in filter(_is_c_or_cpp, entries):
        by_source[entry.source].append(entry)

    root = sources.common_folder(by_source)
    modules = [
        module.Module(
            str(source.relative_to(root)) + (f"#{number}" if number > 1 else ""),
            entry.directory,
            functools.partial(_arguments, entry),
        )
        for source in sorted(by_source)
        for number, entry in enumerate(_distinct(by_source[source]), start=1)
    ]
    if repeats := len(entries) - len(others) - len(modules):
        _log.info("Passing over %d entries that repeat another's command.", repeats)
    # Sources in src/ and the database in build/ meet in the project's own folder.
    top = sources.common_folder([*by_source, pathlib.Path(os.path.abspath(path))])
    return module.Corpus(top.name or root.name, modules)


def _read(path: pathlib.Path) -> list[_Entry]:
    stored = files.read_json(path, _REMEDY)
    if not isinstance(stored, list):
        raise errors.UserError(f"{path} is not a list of commands. {_REMEDY}.")
    entries = []
    for number, item in enumerate(stored):
        fields = item if isinstance(item, dict) else {}
        command = fields.get("arguments") or fields.get("command")
        texts = [fields.get("directory"), fields.get("file")]
        texts += command if isinstance(command, list) else [command]
        if not command or not all(isinstance(t, str) and "\0" not in t for t in texts):
            raise errors.UserError(
                f'{path}, entry {number}: it needs "directory", "file", and "command" '
                f'or "arguments", all as text. {_REMEDY}.'
            )
        directory = path.absolute().parent / fields["directory"]
        source = pathlib.Path(os.path.normpath(directory / fields["file"]))
        entries.append(_Entry(directory, source, command))
    return entries


def _is_c_or_cpp(entry: _Entry) -> bool:
    words = entry.command if isinstance(entry.command, str) else " ".join(entry.command)
    named = re.search(r"\s-x ?c(\+\+)?\s", words)
    return entry.source.name.endswith(sources.SUFFIXES) or bool(named)


def _distinct(entries: list[_Entry]) -> list[_Entry]:
    """Keeps one of the entries that differ only in their outputs."""
    if len(entries) == 1:
        return entries
    kept: dict[object, _Entry] = {}
    for entry in entries:
        try:
            kept.setdefault((entry.directory, *_arguments(entry)), entry)
        except module.ModuleError:  # It is reported when its turn comes.
            kept[len(kept)] = entry
    return list(kept.values())


def _arguments(entry: _Entry) -> list[str]:
    try:
        command = entry.command
        words = shlex.split(command) if isinstance(command, str) else list(command)
    except ValueError as error:
        raise module.ModuleError(f"its command is malformed: {error}.") from error
    while words and (
        os.path.basename(words[0]) in _LAUNCHERS or re.match(r"\w+=", words[0])
    ):
        del words[0]
    # Behind distcc and icecc, the compiler may go unnamed.
    compiler = words.pop(0) if words and not words[0].startswith("-") else "cc"
    expanded = list(arguments_lib.expand_response_files(words, entry.directory))
    kept = _only_own_input(arguments_lib.without_outputs(expanded), entry)
    return _for_clang(os.path.basename(compiler), _without_pch(kept))


def _only_own_input(arguments: list[str], entry: _Entry) -> list[str]:
    """A command that also links may have other sources, and objects."""
    inputs = {
        place: os.path.normpath(entry.directory / argument) == str(entry.source)
        for place, argument in enumerate(arguments)
        if argument.endswith((*sources.SUFFIXES, *_LINKED))
        and not argument.startswith("-")
        and not (place and arguments[place - 1] in _TAKE_FILES)
    }
    if not any(inputs.values()):
        return arguments
    return [word for place, word in enumerate(arguments) if inputs.get(place, True)]


def _without_pch(arguments: list[str]) -> list[str]:
    """CMake names a header beside its precompiled form, which suits one clang only."""
    for place in range(len(arguments)):
        pattern = ["-Xclang", "-include-pch", "-Xclang"]
        if arguments[place : place + 3] == pattern and "-include" in arguments:
            return arguments[:place] + arguments[place + 4 :]
    return arguments


def _for_clang(compiler: str, arguments: list[str]) -> list[str]:
    """Says in flags what the compiler's name says: its language, and its target."""
    match = _COMPILER.fullmatch(compiler)
    if arguments_lib.is_cc1(arguments) or not match:
        return arguments
    implied = ["--driver-mode=g++"] if match["name"].endswith("++") else []
    implied += [f"--target={match['triple']}"] if match["triple"] else []
    if not match["name"].startswith("clang"):  # gcc's plugins do not load in clang.
        arguments = [word for word in arguments if not word.startswith("-fplugin")]
    return implied + arguments
