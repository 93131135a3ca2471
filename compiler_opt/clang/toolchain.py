"""Finds a clang, and the LLVM headers that belong to it."""

import contextlib
import dataclasses
import logging
import os
import pathlib
import re
import shutil
from collections.abc import Callable, Iterator
from typing import TypeVar

from compiler_opt.base import errors, files, processes

INSTALL = (
    "Install clang 22 and its headers (on Debian: sudo apt-get install clang-22 "
    "llvm-22-dev; without root: clangxx and llvmdev from conda-forge), or name one: "
    "with --clang_path, or for cc after --."
)

_log = logging.getLogger(__name__)
_SECONDS = 30
_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class Clang:
    """A compiler.

    Attributes:
        path: What to run. It may be a link or a wrapper.
        version: Such as (22, 1, 8).
        target: Its default triple.
        folder: Where the real program is.
        identity: Text that changes when the compiler does.
    """

    path: str
    version: tuple[int, ...]
    target: str
    folder: pathlib.Path
    identity: str

    @property
    def is_cl(self) -> bool:
        return is_named_cl(self.path)

    @property
    def release(self) -> str:
        return ".".join(map(str, self.version))

    @property
    def description(self) -> str:
        """Is the same for the same compiler on any machine."""
        return f"{self.identity.splitlines()[0]} for {self.target}"

    def path_for_cxx(self) -> str:
        """Returns its clang++: the one that is named like it, if there is one."""
        folder, name = os.path.split(self.path)
        beside = os.path.join(folder, re.sub(r"clang(\+\+)?", "clang++", name, count=1))
        if "++" in os.path.basename(beside) and os.path.exists(beside):
            return beside
        return str(self.folder / "clang++")

    def plugin_flags(self) -> list[str]:
        """Returns the flags that compile C++ against this clang's own LLVM."""
        config = str(self.folder / "llvm-config")
        with contextlib.suppress(OSError, ValueError):
            answer = processes.run(
                [config, "--version", "--includedir", "--cxxflags"], _SECONDS
            )
            version, headers, flags = answer.output.splitlines()
            if (
                numbers(version) == self.version
                and pathlib.Path(headers, "llvm/MC/TargetRegistry.h").exists()
            ):
                # llvm-config does not quote, and the folder may hold a space.
                return [f"-I{headers}", *flags.replace(f"-I{headers}", "").split()]
        raise errors.UserError(
            f"{self.path} lacks its LLVM headers, or {config} to find them with. On "
            f"Debian: sudo apt-get install llvm-{self.version[0]}-dev; with "
            f"conda-forge, install llvmdev={self.version[0]}"
        )

    def tool(self, name: str) -> str:
        """Returns the path of another program of this LLVM, such as llvm-size."""
        if not (self.folder / name).exists():
            raise errors.UserError(
                f"there is no {name} in {self.folder}, beside {self.path}. On Debian: "
                f"sudo apt-get install llvm-{self.version[0]}"
            )
        return str(self.folder / name)


def is_named_cl(path: str) -> bool:
    """A compiler's name decides whether it takes the flags of Microsoft's."""
    return bool(re.search(r"\bcl(-[\d.]+)?$", os.path.basename(path)))


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def inspect(name: str) -> Clang:
    """Describes the clang with this path, or with this name on PATH."""
    # Absolute, or ./clang would lose its folder and be looked for on PATH.
    path = shutil.which(files.local_path(name).absolute() if os.sep in name else name)
    if not path:
        raise errors.UserError(f"there is no program {name}. {INSTALL}")
    # Absolute, since compilers run in other folders. A link's own name matters.
    path = os.path.abspath(path)
    try:
        output = processes.run([path, "--version"], _SECONDS).output
    except OSError as error:
        raise errors.UserError(
            f"cannot run {path}: {error.strerror}. {INSTALL}"
        ) from error
    version = re.search(r"clang version (\d+\.\d+\.\d+)", output)
    if not version:
        raise errors.UserError(f"{path} is not a working clang. {INSTALL}")
    fields = dict(re.findall(r"^(\w+): (.*)$", output, re.MULTILINE))
    folder = pathlib.Path(
        fields.get("InstalledDir") or pathlib.Path(path).resolve().parent
    )
    program = folder / "clang" if (folder / "clang").exists() else pathlib.Path(path)
    status = program.stat()
    return Clang(
        path=path,
        version=numbers(version[1]),
        target=fields.get("Target", ""),
        folder=folder,
        identity=f"{output}{status.st_size} {status.st_mtime_ns}",
    )


def on_path() -> Iterator[Clang]:
    seen = set()
    for folder in os.get_exec_path():
        for path in sorted(pathlib.Path(folder).absolute().glob("clang*")):
            if re.fullmatch(r"clang(-\d+)?", path.name) and path.resolve() not in seen:
                # All of ccache's links lead to one program, so they are told by name.
                seen.add(path.resolve() if "clang" in path.resolve().name else path)
                try:
                    yield inspect(str(path))
                except errors.UserError:
                    _log.info("Passing over %s, which does not run as clang.", path)


def choose(clang_path: str | None, prepare: Callable[[Clang], _T]) -> _T:
    """Returns `prepare` of the given clang, or of the newest one that it accepts."""
    if clang_path:
        return prepare(inspect(clang_path))
    refusals: list[tuple[Clang, errors.UserError]] = []
    for clang in sorted(on_path(), key=lambda clang: clang.version, reverse=True):
        try:
            prepared = prepare(clang)
        except errors.UserError as error:
            refusals.append((clang, error))
            continue
        for other, _ in refusals:
            _log.info(
                "Using %s: %s is unsuitable, and --clang_path=%s says why.",
                clang.path,
                other.path,
                other.path,
            )
        return prepared
    if refusals:
        raise refusals[0][1]
    raise errors.UserError(f"there is no clang on PATH. {INSTALL}")
