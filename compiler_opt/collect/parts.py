"""Keeps each module's part of a trace, so that a collection that was stopped resumes.

A part is two files: its records, and JSON that says what they were made from. That
is the command, and the size and time of each file that the compiler read.
"""

import contextlib
import dataclasses
import json
import logging
import os
import pathlib
import shutil
from collections.abc import Iterable, Iterator

import xxhash

from compiler_opt.base import files, hashing, processes
from compiler_opt.clang import arguments
from compiler_opt.clang import module as module_lib
from compiler_opt.collect import recording

_log = logging.getLogger(__name__)
_CHUNK_BYTES = 2**20
_MARK = "README"


@contextlib.contextmanager
def folder_for(trace: pathlib.Path) -> Iterator[pathlib.Path]:
    """Yields a folder beside the trace. It outlasts only an error or an interrupt."""
    if files.is_stream(trace):
        with files.lasting_scratch() as scratch:
            yield scratch
        return
    for other in trace.parent.glob(".*.parts"):  # Of those killed before any module.
        if not files.is_being_written(other.parent / other.stem[1:]):
            _remove_unless_useful(other)
    folder = trace.with_name(f".{trace.name}.parts").absolute()
    folder.mkdir(exist_ok=True)
    (folder / _MARK).write_text("The same generate_default_trace goes on from these.\n")
    try:
        yield folder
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


class Parts:
    """Records modules into a folder, unless it has them as they would be now."""

    def __init__(self, folder: pathlib.Path, recorder: recording.Recorder) -> None:
        self._folder, self._recorder = folder, recorder
        self._settings = recorder.identity()

    def record(
        self, module: module_lib.Module, children: processes.Processes
    ) -> tuple[recording.Outcome, pathlib.Path]:
        """Returns the outcome, and the file of records if there are any."""
        part = self._folder / hashing.name(module.name)
        notes = part.with_suffix(".json")
        try:
            words = [*module.arguments(), *self._recorder.compiler.cflags]
        except module_lib.ModuleError as error:
            return recording.Outcome(module.name, error), part
        command = hashing.name((self._settings, str(module.directory), words))

        def state(read: Iterable[str]) -> str:
            stamps = [_stamp(module.directory / name) for name in read]
            return hashing.name((command, stamps, _checksum(part)))

        with contextlib.suppress(KeyError, OSError, TypeError, ValueError):
            stored = json.loads(notes.read_bytes())
            if stored["state"] == state(stored["read"]):
                return recording.Outcome(**stored["outcome"] | {"is_kept": True}), part
        outcome, headers = self._recorder.record(module, part, children)
        if not outcome.error:  # One that failed is tried again.
            read = [*arguments.named_in(words), *headers]
            stored = {"outcome": dataclasses.asdict(outcome), "read": read}
            notes.write_text(json.dumps(stored | {"state": state(read)}))
        return outcome, part


def _stamp(path: pathlib.Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError, ValueError):  # Most words of a command are flags.
        if path.is_file():
            return (found := os.stat(path)).st_size, found.st_mtime_ns
    return None


def _checksum(path: pathlib.Path) -> str:
    digest = xxhash.xxh3_64()
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
