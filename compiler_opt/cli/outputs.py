"""Decides where a command may write: over nothing but an earlier output of its kind.

The sources that a build reads cannot be listed, so a file is judged by what it holds.
"""

import dataclasses
import json
import os
import pathlib
import re
from collections.abc import Callable, Iterable

from compiler_opt.base import errors, files
from compiler_opt.llvm import compile_commands, mlgo_corpus, sources
from compiler_opt.runs import folders
from compiler_opt.runtime import export_files, tuning_files
from compiler_opt.schema import figures
from compiler_opt.trace import records

_START_BYTES = 1024
_INPUT_NAMES = (compile_commands.FILE_NAME, mlgo_corpus.FILE_NAME)
_INPUT_SUFFIXES = (*sources.SUFFIXES, ".h", ".hh", ".hpp", ".hxx", ".inc", ".gin")
# By the file that marks a folder as ours, the others that belong to it.
_COMPANIONS = {
    export_files.MODEL: (export_files.METADATA, export_files.OUTPUT_SPEC, "encoder"),
    tuning_files.FILE_NAME: (figures.TUNING_RESULT, tuning_files.PROFILE),
    tuning_files.CHECKPOINT: (figures.TUNING_RESULT, tuning_files.PROFILE),
}


@dataclasses.dataclass(frozen=True)
class Kind:
    """`holds_one` is given a file that is not empty, and its first bytes."""

    name: str
    example: str
    suffixes: tuple[str, ...]
    holds_one: Callable[[pathlib.Path, bytes], bool]


def _json_with(*keys: str) -> Callable[[pathlib.Path, bytes], bool]:
    def holds_one(path: pathlib.Path, start: bytes) -> bool:
        if not start.lstrip().startswith(b"{"):
            return False
        try:
            stored = json.loads(files.read_text(path))
        except (errors.UserError, RecursionError, ValueError):
            return b'"format_version"' in start  # It was cut short.
        return not stored or {"format_version", *keys} <= stored.keys()

    return holds_one


def _starting(pattern: bytes) -> Callable[[pathlib.Path, bytes], bool]:
    return lambda _, start: bool(re.search(pattern, start))


_JSON = (".json",)
TRACE = Kind(
    "a trace",
    "my.tfrecord.gz",
    (".gz", ".tfrecord"),
    lambda path, _: records.starts_as_one(path),
)
METRICS = Kind(
    "evaluate's metrics", "metrics.json", _JSON, _json_with("decisions", "loss")
)
PREDICTIONS = Kind(
    "evaluate's predictions",
    "predictions.csv",
    (".csv",),
    _starting(rb"\A\W*module\W+function\W+step\W+label\W+prediction"),
)
SCORES = Kind(
    "evaluate_policy's scores", "scores.json", _JSON, _json_with("failed_modules")
)
COMPARISON = Kind("a comparison", "comparison.json", _JSON, _json_with("same_output"))
REPORT = Kind(
    "a report", "report.html", (".html",), _starting(b"<title>compiler-opt report")
)
VOCABULARY = Kind("a vocabulary", "vocab", _JSON, _json_with("opcodes"))


def file(
    flag: str, text: str, kind: Kind, inputs: Iterable[object] = ()
) -> pathlib.Path:
    """Returns the file to write, or fails if that would lose something."""
    path = through_link(files.local_path(text))
    files.check_output_file(path)
    is_json = path.suffix.lower() == ".json" and kind is TRACE
    if (
        is_json
        or path.name in _INPUT_NAMES
        or path.name.lower().endswith(_INPUT_SUFFIXES)
    ):
        problem = "is named like an input, which it would replace"
    elif same := next((one for one in inputs if _is_same(path, one)), None):
        problem = f"would replace {same}, which is an input"
    elif root := owner(path):
        problem = f"would replace a file that belongs to {root}"
    elif not may_replace(path, kind):
        problem = f"would replace a file that is not {kind.name}"
    else:
        return path
    raise errors.UserError(
        f"--{flag}={text} {problem}. Name another file, such as {kind.example}."
    )


def folder(flag: str, text: str) -> pathlib.Path:
    """Returns the folder to write, unless it is a part of a run or a policy."""
    path = through_link(files.local_path(text))
    files.check_writable(path)
    if root := owner(path):
        raise errors.UserError(
            f"{text} belongs to a run or a policy, {root}, which depends on it. Give "
            f"--{flag} a new folder."
        )
    return path


def through_link(path: pathlib.Path) -> pathlib.Path:
    if not path.is_symlink():
        return path
    if (target := pathlib.Path(os.path.realpath(path))).is_symlink():
        raise errors.UserError(f"{path} is a link that leads to itself. Remove it.")
    return target


def may_replace(path: pathlib.Path, kind: Kind) -> bool:
    if not path.exists():
        return True
    with path.open("rb") as stream:
        start = stream.read(_START_BYTES)
    # A few plain words under an output's name are a placeholder that no program reads.
    if path.name.endswith(kind.suffixes) and re.fullmatch(rb"[\w .'-]+\n?", start):
        return True
    return not start or kind.holds_one(path, start)


def owner(path: pathlib.Path) -> pathlib.Path | None:
    """Returns the run, the policy or the export that has this path as its own."""
    path = pathlib.Path(os.path.realpath(path))
    for part in (path, *path.parents):
        root = part.parent
        runs = folders.RunFolder(root), folders.PolicyFolder(root)
        if any(run.owns(part) for run in runs) or any(
            part.name in (mark, *names) and os.path.isfile(root / mark)
            for mark, names in _COMPANIONS.items()
        ):
            return root
    return None


def _is_same(path: pathlib.Path, other: object) -> bool:
    try:
        return path.samefile(os.path.expanduser(str(other)))
    except (OSError, ValueError):
        return False
