"""Notes all that a compile read, so that its result can be checked later or elsewhere.

That is each file's content, and also each header that the search passed over, since
one that appears or goes may change which file an #include means.
"""

import contextlib
import contextvars
import dataclasses
import functools
import os
import pathlib
import re
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

import xxhash

from compiler_opt.base import files
from compiler_opt.clang import arguments

# What clang reads from its environment, and changes the code.
VARIABLES = (
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "CCC_OVERRIDE_OPTIONS",
    "SDKROOT",
    "SOURCE_DATE_EPOCH",
)

# In place of the checksum of a file that changed while the compiler ran.
_UNSETTLED = "unsettled"
_LIST = "dependencies"
_SEARCH = re.compile(
    r"^clang -cc1 version .*\n(?:(?:ignoring|  as it is) .*\n)*"
    r"(?:#include .*\n(?:[ #].*\n)*?End of search list.\n)?",
    re.MULTILINE,
)
_FOLDER = re.compile(r'^(?:ignoring nonexistent directory "(.*)"| ([^ ].*))$', re.M)
_NOT_FOUND = re.compile(r"error: '(.*)' file not found")
_QUERIED = re.compile(rb'__has_(?:include|include_next|embed)\s*\(\s*[<"]([^>"\0\n]+)')
_SECOND = 10**9
_LARGEST_HEADER = 2**24

_witness: contextvars.ContextVar[list["Inputs"]] = contextvars.ContextVar("witness")


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What one compile depended on. Every path is absolute.

    Attributes:
        checksums: Of each file that it read. It is None for a word of the command that
            named no file.
        folders: Where it may have looked for a header.
        names: What it may have looked for there.
        candidates: The files of those names in those folders.
        is_whole: False if clang read headers and did not list them. That happens when
            it crashes, or embeds a file whose path has a backslash.
    """

    checksums: Mapping[str, str | None]
    folders: Sequence[str]
    names: Sequence[str]
    candidates: Sequence[str]
    is_whole: bool = True

    def are_current(self) -> bool:
        """Tells whether the compile would read the same now."""
        appeared = (p for p, own in self.checksums.items() if not own and checksum(p))
        return self.is_whole and not self.difference() and not any(appeared)

    def difference(self) -> str | None:
        """Says how what the compile found differs from what this machine has."""
        for path, theirs in self.checksums.items():
            if theirs == _UNSETTLED:
                return f"{path} changed while it was being compiled"
            if theirs and theirs != (ours := checksum(path)):
                if ours:
                    return f"its {path} differs from ours"
                return f"it has {path}, which this machine lacks"
        here = _candidates(self.folders, self.names)
        if extra := set(self.candidates) - set(here):
            return f"it has {min(extra)}, which this machine lacks"
        if missing := set(here) - set(self.candidates):
            return f"it lacks {min(missing)}"
        return None


class Watch:
    """Follows one run of the compiler. Make it just before that starts."""

    def __init__(self, directory: pathlib.Path, scratch: pathlib.Path) -> None:
        self._directory, self._list = os.fspath(directory), scratch / _LIST
        self._list.unlink(missing_ok=True)
        # A file's stamp may be a tick early, but clang takes longer than that to start.
        self._started = time.time_ns()

    def flags(self, is_cc1: bool) -> list[str]:
        """Returns those that make clang list its files and its search path."""
        words = ["-v", "-dependency-file", str(self._list), "-MT", "-"]
        words += ["-sys-header-deps", "-module-file-deps"]
        return words if is_cc1 else [f"-Xclang={word}" for word in words]

    def finish(
        self, words: Sequence[str], output: str, origins: Mapping[str, str]
    ) -> Inputs:
        """Returns what the compile read.

        Args:
            words: Its command.
            output: What it printed.
            origins: On a worker, the command's own path for each file or folder that
                the worker has elsewhere.
        """
        named = [*map(self._absolute, arguments.named_in(words))]
        searched = [
            self._absolute(absent or present)
            for block in _SEARCH.findall(output)
            for absent, present in _FOLDER.findall(block)
        ]
        # In its list, clang turns each backslash of a path into a slash.
        odd = [path for path in (*named, *searched) if "\\" in path]
        odd += [os.path.dirname(path) for path in odd]
        respelled = {path.replace("\\", "/"): path for path in odd}
        read = dict.fromkeys(
            _moved(self._absolute(path), respelled) for path in self._listed()
        )
        checksums = {
            # A copy that was sent along is new, and nobody else writes to it.
            path: checksum(path) if path in origins else self._as_read(path)
            for path in dict.fromkeys([*read, *named])
        }
        # A file that was read and is gone must not pass for one that never was there.
        checksums |= {path: _UNSETTLED for path in read if not checksums[path]}
        names = set(_NOT_FOUND.findall(output))
        is_whole = bool(read or names or not searched)
        for path in read:
            names.update(_contents(path)[1])
        for prefix in {os.path.join(folder, "") for folder in searched}:
            names.update(p[len(prefix) :] for p in read if p.startswith(prefix))
        # A name in quotes is first looked for beside the file that has it.
        beside = (os.path.dirname(p) for p, own in checksums.items() if own)
        folders = sorted({*searched, *beside} if searched else ())
        at_origin = functools.partial(_moved, places=origins)
        made = Inputs(
            checksums={at_origin(path): own for path, own in checksums.items()},
            folders=[*map(at_origin, folders)],
            names=sorted(names),
            candidates=[*map(at_origin, _candidates(folders, names))],
            is_whole=is_whole,
        )
        _witness.get([]).append(made)
        return made

    def _absolute(self, path: str) -> str:
        return os.path.join(self._directory, path.removeprefix("./"))

    def _listed(self) -> Iterator[str]:
        """Reads clang's rule for make. There is none if a header was not found."""
        rule = os.fsdecode(self._list.read_bytes()) if self._list.exists() else ""
        for word in re.findall(r"(?:\\[ #]|\\(?!\n)|[^ \n\\])+", rule)[1:]:
            yield (
                re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)
                if "\\" in word or "$" in word
                else word
            )

    def _as_read(self, path: str) -> str | None:
        """Returns a file's checksum, if it cannot have changed since clang started."""
        if not (found := checksum(path)):
            return None
        with contextlib.suppress(OSError):
            changed = max(os.stat(path).st_ctime_ns, os.lstat(path).st_ctime_ns)
            # Some file systems round a time down by up to two seconds. One that is far
            # ahead comes from a wrong clock, and says nothing.
            earliest = self._started - 2 * _SECOND * (changed % _SECOND == 0)
            if not earliest <= changed <= time.time_ns() + 60 * _SECOND:
                return found
        return _UNSETTLED


def without_search_path(output: str) -> str:
    """Takes what a `Watch` asked for out of the compiler's output."""
    return _SEARCH.sub("", output)


@contextlib.contextmanager
def witnessed() -> Iterator[list[Inputs]]:
    """Yields a list that gets the inputs of each compile that this thread watches."""
    before = _witness.set(seen := list[Inputs]())
    try:
        yield seen
    finally:
        _witness.reset(before)


def _moved(path: str, places: Mapping[str, str]) -> str:
    """Returns a path under the new name of the file or the folder that it is in."""
    for old, new in places.items():
        if f"{path}/".startswith(f"{old}/"):
            return new + path[len(old) :]
    return path


def checksum(path: str) -> str | None:
    """Returns that of a file's content, or None if it is no file."""
    return _contents(path)[0]


def _contents(path: str) -> tuple[str | None, Sequence[str]]:
    """Returns a file's checksum, and the headers whose presence it asks about."""
    try:
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            return None, ()
        if not stat.S_ISREG(found.st_mode):  # A pipe cannot be read again.
            return (_UNSETTLED if stat.S_ISFIFO(found.st_mode) else "device"), ()
        # Within a tick of its last change, a file may change again under one stamp.
        is_settled = abs(time.time_ns() - found.st_ctime_ns) > 2 * _SECOND
        scan = _remembered_scan if is_settled else _scan
        return scan(path, found.st_size, found.st_ino, found.st_ctime_ns)
    except (OSError, ValueError):  # Most words of a command are flags.
        return None, ()


def _scan(path: str, size: int, *stamp: int) -> tuple[str, Sequence[str]]:
    if size > _LARGEST_HEADER:
        return files.quick_checksum(path), ()
    content = pathlib.Path(path).read_bytes()
    queried = [*map(os.fsdecode, _QUERIED.findall(content))]
    return xxhash.xxh3_64_hexdigest(content), queried


# Every module of a build reads much the same headers, and perhaps one large profile.
_remembered_scan = functools.lru_cache(maxsize=2**16)(_scan)


def _candidates(folders: Iterable[str], names: Iterable[str]) -> list[str]:
    by_start: dict[str, list[str]] = {}
    for name in names:
        by_start.setdefault(name.partition("/")[0], []).append(name)
    paths = []
    for folder in folders:
        with contextlib.suppress(OSError):  # Listing is quicker than trying each name.
            for start in by_start.keys() & {*os.listdir(folder), os.pardir}:
                paths += [f"{folder.rstrip('/')}/{name}" for name in by_start[start]]
    return sorted(filter(os.path.isfile, paths))
