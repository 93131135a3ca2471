"""Atomic writes, locks, and JSON files that carry a format version."""

import contextlib
import errno
import hashlib
import json
import os
import pathlib
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import webencodings
import xxhash

from compiler_opt.base import errors, urls

# The errors of a write that found no space.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_TEMPORARY = re.compile(r"\..*\.[0-9a-f]{8}\.(tmp|old)", re.DOTALL)
_WRITING = ".writing"


def local_path(text: str) -> pathlib.Path:
    """Returns the path that a user typed, refusing URLs."""
    if "://" in text:
        raise errors.UserError(f"{text} is a URL; give a path on this machine.")
    path = pathlib.Path(text)
    with contextlib.suppress(RuntimeError):  # "~name" may be a plain file name.
        path = path.expanduser()
    return path


def any_path(text: str) -> urls.Path:
    """Returns the path or the URL that a user typed."""
    return urls.Url(text.rstrip("/")) if "://" in text else local_path(text)


def check_writable(folder: urls.Path) -> None:
    """Fails unless files can be made in `folder`. Leaves no file behind."""
    try:
        if isinstance(folder, urls.Url):
            folder.mkdir(parents=True, exist_ok=True)
            return
        existing = next(p for p in (folder, *folder.absolute().parents) if p.exists())
        with tempfile.TemporaryFile(dir=existing):
            pass
    except OSError as error:
        raise errors.UserError(
            f"cannot write to {folder}: {error.strerror}. "
            "Choose a folder that you may write to."
        ) from error


def open_descriptor(path: pathlib.Path) -> int | None:
    """Returns the one that a path such as /dev/stdout or /dev/fd/63 stands for."""
    numbered = path.parent.name == "fd" and path.name.isdecimal()
    for descriptor in [int(path.name)] if numbered else [1, 2]:
        with contextlib.suppress(OSError, OverflowError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return None if path.samefile(os.devnull) else descriptor
    return None


def is_stream(path: pathlib.Path) -> bool:
    """Tells what is written to as it is, and cannot be replaced."""
    return path.is_char_device() or open_descriptor(path) is not None


@contextlib.contextmanager
def scratch(parent: pathlib.Path | None = None) -> Iterator[pathlib.Path]:
    """Yields a temporary folder, by a path that holds in any working directory."""
    with tempfile.TemporaryDirectory(prefix="compiler-opt-", dir=parent) as name:
        yield pathlib.Path(name).absolute()


@contextlib.contextmanager
def lasting_scratch() -> Iterator[pathlib.Path]:
    """Is `scratch` for large files. It removes those of processes that were killed."""
    for mark in pathlib.Path(tempfile.gettempdir()).glob("compiler-opt-*/.in_use"):
        with contextlib.suppress(OSError), locked(mark.with_name(".lock"), wait=False):
            _remove(mark.parent)
    with scratch() as folder, locked(folder / ".lock", wait=True):
        (folder / ".in_use").touch()
        yield folder
        (folder / ".in_use").unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: pathlib.Path, wait: bool, seconds: float = -1) -> Iterator[None]:
    """Locks a file that is made for the purpose, and removed afterwards.

    Raises:
        BlockingIOError: Another process holds it, and `wait` is false or the
            `seconds` have passed.
    """
    import filelock  # Slow to import, and a build starts `cc` for every file.

    try:
        held = filelock.FileLock(path, seconds, blocking=wait).acquire()
    except filelock.Timeout:
        raise BlockingIOError from None
    with held:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(path: urls.Path) -> Iterator[None]:
    """Makes the path's folder, and turns a failure to write into a message."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BrokenPipeError:  # Such as `| head`, which needs no message.
        raise
    except OSError as error:
        raise errors.UserError(
            f"cannot write {path}: {error.strerror or error}. "
            "Check the path, its permissions and the free space."
        ) from error


@contextlib.contextmanager
def replacing(path: urls.Path) -> Iterator[pathlib.Path]:
    """Yields a temporary local name; the file or folder made there becomes `path`.

    That is atomic for a local file. A URL or a stream is sent the whole at the end.
    """
    if isinstance(path, urls.Url) or is_stream(path):
        with writing(path), scratch() as folder:
            yield folder / "whole"
            _send(folder / "whole", path)
        return
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    previous = temporary.with_suffix(".old")
    try:
        with writing(path):
            yield temporary
            _sync(temporary)
            if temporary.is_dir() and path.is_dir():
                path.rename(previous)  # A folder cannot be renamed over a full one.
            temporary.replace(path)
            _remove(previous)
    finally:
        _remove(temporary)


@contextlib.contextmanager
def claimed(path: pathlib.Path) -> Iterator[None]:
    """Is for long work on a file. It removes what killed ones left in the folder."""
    if is_stream(path):
        yield
        return
    for mark in path.parent.glob(f".*{_WRITING}"):
        with contextlib.suppress(OSError), locked(mark, wait=False):
            remove_leftovers(path.parent, of=f"{mark.name[1 : -len(_WRITING)]}.")
    with contextlib.ExitStack() as stack:
        with writing(path):
            try:
                mark = path.with_name(f".{path.name}{_WRITING}")
                # One that tidies up as above holds it for a moment.
                stack.enter_context(locked(mark, wait=True, seconds=3))
            except BlockingIOError:
                raise errors.UserError(
                    f"another process is writing {path}. Wait for it to end, stop it, "
                    "or name another file."
                ) from None
        yield


def is_being_written(path: pathlib.Path) -> bool:
    """Call it within `claimed` in that folder, which clears stale marks."""
    return (path.parent / f".{path.name}{_WRITING}").exists()


def _send(source: pathlib.Path, path: urls.Path) -> None:
    if isinstance(path, urls.Url):
        path.upload(source)
        return
    descriptor = open_descriptor(path)
    with (
        source.open("rb") as whole,
        open(os.dup(descriptor) if descriptor is not None else path, "wb") as stream,
    ):
        shutil.copyfileobj(whole, stream)


def _sync(path: pathlib.Path) -> None:
    """Without this, a machine that loses power may keep the name but not the data."""
    for part in filter(pathlib.Path.is_file, (path, *path.rglob("*"))):
        with part.open("rb") as file:
            os.fsync(file.fileno())


def remove_leftovers(folder: pathlib.Path, of: str = "") -> None:
    """Removes what a killed `replacing` left of the names that start with `of`."""
    for path in folder.iterdir() if folder.is_dir() else ():
        if _TEMPORARY.fullmatch(path.name) and path.name.startswith(f".{of}"):
            _remove(path)


def _remove(path: pathlib.Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def copy_folder(source: pathlib.Path, target: urls.Path) -> None:
    """Replaces `target`. Copytree would report a full disk as a list of every file."""

    def copy(folder: pathlib.Path, new: pathlib.Path) -> None:
        new.mkdir()
        for path in folder.iterdir():
            (copy if path.is_dir() else shutil.copyfile)(path, new / path.name)

    with replacing(target) as temporary:
        copy(source, temporary)


def copy_into(source: pathlib.Path, target: pathlib.Path) -> None:
    """Replaces what `source` has in `target`, at once if `target` has nothing else."""
    names = {path.name for path in source.iterdir()}
    others = target.exists() and {path.name for path in target.iterdir()} - names
    # A shell that is in the folder would be left in the one that is removed.
    if not others and target.resolve() != pathlib.Path.cwd():
        copy_folder(source, target)
        return
    for name in sorted(names):
        if (source / name).is_dir():
            copy_folder(source / name, target / name)
        else:
            write_bytes(target / name, (source / name).read_bytes())


def append(path: urls.Path, data: bytes) -> None:
    with writing(path), path.open("ab") as file:
        file.write(data)


def write_bytes(path: urls.Path, data: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def write_text(path: urls.Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: urls.Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_json_rows(
    path: urls.Path, header: Mapping[str, object], name: str, rows: Iterable[object]
) -> None:
    """Writes an object that ends with a list, an item a line, so that it diffs well."""
    start = json.dumps({**header, name: []}, indent=2).removesuffix("]\n}")
    lines = ",".join(f"\n    {json.dumps(row, allow_nan=False)}" for row in rows)
    write_text(path, f"{start}{lines}\n  ]\n}}\n")


def quick_checksum(path: str | urls.Path) -> str:
    with open(path, "rb") if isinstance(path, str) else path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def read_text(path: urls.Path) -> str:
    """Reads UTF-8, or UTF-16 with its byte-order mark, as Windows tools save it."""
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
    except OSError as error:
        raise errors.UserError(
            f"cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from error
    except UnicodeDecodeError as error:
        raise errors.UserError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: urls.Path, remedy: str) -> Any:
    """Reads JSON that another program wrote."""
    try:
        return json.loads(read_text(path))
    except (RecursionError, ValueError) as error:
        raise errors.UserError(f"{path} is not JSON: {error}. {remedy}.") from error


def check_version(path: urls.Path, found: object, supported: int) -> None:
    if not isinstance(found, int):
        raise ValueError(f"its format_version is {found!r}, not a whole number")
    if found > supported:
        raise errors.UserError(
            f"{path} has format version {found}, and this release reads up to "
            f"{supported}. Upgrade compiler-opt."
        )


@contextlib.contextmanager
def reading_json(
    path: urls.Path, version: int, upgrade: Callable[[Any], Any] = dict
) -> Iterator[dict[str, Any]]:
    """Yields a file's JSON object, after its `upgrade` to the newest `version`.

    A field that the body finds missing or wrong is reported as damage.
    """
    try:
        content = json.loads(read_text(path))
        check_version(path, content["format_version"], version)
        yield upgrade(content)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise errors.UserError(
            f"{path} is damaged ({type(error).__name__}: {error}). "
            "Restore it from a copy, or make it again."
        ) from error
