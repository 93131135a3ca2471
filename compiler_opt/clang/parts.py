"""Keeps what each module gave, so that a command that was stopped resumes.

A part is two files: its data, and JSON with its outcome and what it was made from.
That is the command, and the size and time of each file that the compiler read.
"""

import contextlib
import json
import logging
import os
import pathlib
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from compiler_opt.base import errors, files, hashing
from compiler_opt.clang import arguments
from compiler_opt.clang import module as module_lib

_log = logging.getLogger(__name__)
_MARK = "README"
_HEADERS = "headers"


class NothingFoundError(errors.UserError):
    """Every module has been compiled, to no use, so there is nothing to resume."""


@contextlib.contextmanager
def folder_for(output: pathlib.Path | None) -> Iterator[pathlib.Path]:
    """Yields a folder beside the output. It outlasts only an error or an interrupt."""
    if not output or files.is_stream(output):
        with files.lasting_scratch() as scratch:
            yield scratch
        return
    with files.claimed(output):
        # Of those that were killed before any module.
        for other in output.parent.glob(".*.parts"):
            if not files.is_being_written(other.parent / other.stem[1:]):
                _remove_unless_useful(other)
        folder = output.with_name(f".{output.name}.parts").absolute()
        with files.writing(output):
            folder.mkdir(exist_ok=True)
            (folder / _MARK).write_text(
                "The command that was stopped goes on from these.\n"
            )
        try:
            yield folder
        except NothingFoundError:
            shutil.rmtree(folder)
            raise
        except BaseException:
            _remove_unless_useful(folder)
            if folder.exists():
                _log.info("The same command goes on from what is kept in %s.", folder)
            raise
        shutil.rmtree(folder)


def _remove_unless_useful(folder: pathlib.Path) -> None:
    """Keeps the finished modules, and leaves a folder that is not ours as it is."""
    if (folder / _MARK).exists() and not any(folder.glob("*.json")):
        shutil.rmtree(folder, ignore_errors=True)


def listing_headers(folder: pathlib.Path) -> dict[str, str]:
    """Returns the variables that make a compile leave its headers' names there."""
    (folder / _HEADERS).touch()
    return {"CC_PRINT_HEADERS": "1", "CC_PRINT_HEADERS_FILE": str(folder / _HEADERS)}


def headers_listed(folder: pathlib.Path) -> list[str]:
    """In clang's list, a backslash escapes the next character."""
    lines = set(os.fsdecode((folder / _HEADERS).read_bytes()).splitlines())
    return sorted(re.sub(r"\\(.)", r"\1", line) for line in lines)


class Parts:
    """Those in one folder. `settings` is all else that they depend on."""

    def __init__(
        self, folder: pathlib.Path, settings: str, cflags: Sequence[str]
    ) -> None:
        self._folder, self._settings, self._cflags = folder, settings, cflags

    def data(self, name: str) -> pathlib.Path:
        return self._folder / hashing.name(name)

    def recall(self, name: str, module: module_lib.Module) -> Any:
        """Returns the outcome, if the part is as it would be now, or else None."""
        with contextlib.suppress(
            KeyError, OSError, TypeError, ValueError, module_lib.ModuleError
        ):
            stored = json.loads(self.data(name).with_suffix(".json").read_bytes())
            if stored["state"] == self._state(
                name, module, module.arguments(), stored["read"]
            ):
                return stored["outcome"]
        return None

    def keep(
        self,
        name: str,
        module: module_lib.Module,
        outcome: object,
        headers: Sequence[str],
        data: bytes = b"",
    ) -> None:
        """A part that is cut short does no harm, since `recall` passes over it."""
        words = module.arguments()
        read = [
            *dict.fromkeys([*arguments.named_in([*words, *self._cflags]), *headers])
        ]
        with files.writing(path := self.data(name)):
            if data or path.exists():
                path.write_bytes(data)
            state = self._state(name, module, words, read)
            stored = {"outcome": outcome, "read": read, "state": state}
            path.with_suffix(".json").write_text(json.dumps(stored))

    def _state(
        self,
        name: str,
        module: module_lib.Module,
        words: Sequence[str],
        read: Iterable[str],
    ) -> str:
        command = self._settings, str(module.directory), words, self._cflags
        stamps = [_stamp(os.path.join(module.directory, one)) for one in read]
        data = self.data(name)
        checksum = files.quick_checksum(data) if data.exists() else None
        return hashing.name((command, stamps, checksum))


def _stamp(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError, ValueError):  # Most words of a command are flags.
        if os.path.isfile(path):
            return (found := os.stat(path)).st_size, found.st_mtime_ns
    return None
