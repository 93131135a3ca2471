"""Builds the C++ plugins on first use, and keeps them for each compiler."""

import contextlib
import hashlib
import logging
import os
import pathlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from compiler_opt.base import errors, files, hashing, processes
from compiler_opt.clang import toolchain

SOURCES = pathlib.Path(__file__).parent.with_name("plugin")

_log = logging.getLogger(__name__)
_BUILD_SECONDS = 600
_PROBE_SECONDS = 60
# A user waits for the build, and little of a compile's time is spent in the plugin.
_FLAGS = ("-Oz", "-fno-strict-aliasing", "-fvisibility=hidden", "-fPIC", "-pthread")
# With "now", a symbol that LLVM lacks fails the load, and not some later call.
_LINK_FLAGS = ("-shared", "-Wl,-z,now")
_T = TypeVar("_T")


class ProbeError(Exception):
    """A plugin did not do its work in a small compilation that was made to check."""

    def __init__(self, result: processes.Result) -> None:
        super().__init__(result.output)
        self.result = result


def probe(
    clang: toolchain.Clang,
    flags: Sequence[str],
    environment: Mapping[str, str],
    source: str = os.devnull,
) -> processes.Result:
    """Compiles a C file, by default an empty one, with flags that load a plugin."""
    command = [clang.path, "--driver-mode=gcc", "-fno-crash-diagnostics", "-w", "-O2"]
    command += [*flags, "-S", "-x", "c", source, "-o", os.devnull]
    result = processes.run(command, _PROBE_SECONDS, environment)
    if result.status:
        raise ProbeError(result)
    return result


def folder() -> pathlib.Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return pathlib.Path(base).absolute() / "compiler-opt"


@contextlib.contextmanager
def making(path: pathlib.Path) -> Iterator[None]:
    """Waits until no other process is making this entry of the cache."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(files.locked(path.with_suffix(".lock"), wait=True))
        except OSError as error:
            raise errors.UserError(
                f"cannot keep the clang plugin in {path.parent}: {error.strerror}. Set "
                "XDG_CACHE_HOME to a folder that you may write to."
            ) from error
        files.remove_leftovers(path.parent, of=path.name)
        yield


def use(
    clang: toolchain.Clang,
    name: str,
    attempt: Callable[[pathlib.Path], _T],
    further_flags: Sequence[str] = (),
) -> _T:
    """Returns `attempt` of a built plugin. It raises ProbeError if that is faulty."""
    flags = [*clang.plugin_flags(), *_FLAGS, *_LINK_FLAGS, *further_flags]
    path = folder() / f"{name}-{_key(clang, flags)}.so"
    if path.exists():
        # Without the lock, for which all the compilers of a build would queue.
        with contextlib.suppress(ProbeError):
            return attempt(path)
    with making(path):
        cached = path.exists()
        while True:
            if not cached:
                _build(clang, name, flags, path)
            try:
                return attempt(path)
            except ProbeError as error:
                symbol = re.search(r"undefined symbol: (\w+)", error.result.output)
                if symbol or not cached:
                    raise _unsuitable(clang, symbol, error.result) from error
            cached = False  # The file may be damaged.


def checked(
    clang: toolchain.Clang,
    name: str,
    check: Callable[[pathlib.Path], None],
    further_flags: Sequence[str] = (),
) -> pathlib.Path:
    """Returns a built plugin, on which `check` has raised no ProbeError."""

    def attempt(plugin: pathlib.Path) -> pathlib.Path:
        # A build starts `cc` for every file, so these very bytes are tried only once.
        mark = plugin.with_suffix(".works")
        digest = hashlib.sha256(plugin.read_bytes()).digest()
        with contextlib.suppress(OSError):
            if mark.read_bytes() == digest:
                return plugin
        check(plugin)
        with contextlib.suppress(errors.UserError):  # The cache may be read-only.
            files.write_bytes(mark, digest)
        return plugin

    return use(clang, name, attempt, further_flags)


def _key(clang: toolchain.Clang, flags: Sequence[str]) -> str:
    sources = [source.read_bytes() for source in sorted(SOURCES.rglob("*.*"))]
    return hashing.name((clang.identity, flags, sources))[:16]


def _build(
    clang: toolchain.Clang, name: str, flags: Sequence[str], path: pathlib.Path
) -> None:
    _log.info("Building %s.cpp for %s. This is done once.", name, clang.path)
    with files.replacing(path) as built, files.scratch() as scratch:
        source = str(SOURCES / f"{name}.cpp")
        command = [clang.path, "--driver-mode=g++", *flags, source, "-o", str(built)]
        result = processes.run(command, _BUILD_SECONDS, {"TMPDIR": str(scratch)})
        if result.status or not built.exists():
            raise errors.UserError(
                f"{clang.path} cannot build {source}, which takes LLVM's headers and "
                f"a C++ library. {toolchain.INSTALL} It said:{result.excerpt()}"
            )


def _unsuitable(
    clang: toolchain.Clang, symbol: re.Match[str] | None, result: processes.Result
) -> errors.UserError:
    if symbol:
        return errors.UserError(
            f"{clang.path} is built in a way that does not export what the plugin "
            f"needs ({symbol[1]}). {toolchain.INSTALL}"
        )
    return errors.UserError(
        f"{clang.path} does not run the plugin. {toolchain.INSTALL} It said:"
        f"{result.excerpt()}"
    )
