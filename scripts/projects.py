"""The corpus's projects, as corpus.toml lists them."""

import dataclasses
import pathlib
import shlex
import tomllib
from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.base import files
from compiler_opt.clang import compiler
from compiler_opt.corpus import compile_commands

SPLITS = ("train", "validation", "test")
LEVELS = ("O2", "O3")
AARCH64 = "aarch64"
LABELLED = "ranges/O2"
BUNDLED = ("zstd", "brotli", "lz4", "stb", "lua")


class Build(NamedTuple):
    """One way to compile the corpus."""

    flags: Sequence[str]
    kinds: compiler.Detail = "decisions"
    has_trials: bool = True
    splits: Sequence[str] = SPLITS


# Matching is measured between -Oz and -O2, so pretraining gets other pairs of levels.
BUILDS = {
    "O2": Build(["-O2"]),
    AARCH64: Build(["--target=aarch64-linux-gnu"]),
    LABELLED: Build(["-O2", "-g"], "ranges", splits=["validation", "test"]),
    "ranges/Oz": Build(["-Oz"], "ranges", has_trials=False),
    "ranges/O3": Build(["-O3"], "ranges", has_trials=False, splits=["train"]),
}


@dataclasses.dataclass(frozen=True)
class Project:
    """corpus.toml explains the fields."""

    name: str
    split: str
    about: str
    licence: str
    folder: str
    files: Sequence[str]
    pypi: str = ""
    sha256: str = ""
    debian: str = ""
    exclude: Sequence[str] = ()
    flags: str = ""
    empty_headers: Sequence[str] = ()
    x86_only: bool = False
    general_only: bool = False

    @property
    def package(self) -> str:
        return f"PyPI's {self.pypi}" if self.pypi else f"Debian's {self.debian}"

    def has(self, build: str) -> bool:
        """Tells whether the corpus has this project in that build."""
        if BUILDS[build].kinds == "decisions":
            return not (self.general_only or (self.x86_only and build == AARCH64))
        is_bundled = self.name in BUNDLED and build == LABELLED
        return is_bundled or self.split in BUILDS[build].splits

    def sources(self, root: pathlib.Path) -> pathlib.Path:
        return root / "sources" / self.name

    def trace(self, root: pathlib.Path, build: str = "O2") -> pathlib.Path:
        root = root if build == "O2" else root / build
        return root / self.split / f"{self.name}.tfrecord.gz"

    def file_names(self, folder: pathlib.Path) -> list[str]:
        """Returns what to compile, relative to the sources."""
        chosen = {path for pattern in self.files for path in folder.glob(pattern)}
        chosen -= {path for pattern in self.exclude for path in folder.glob(pattern)}
        return sorted(str(path.relative_to(folder)) for path in chosen)

    def configure(self, folder: pathlib.Path) -> None:
        """Writes a compile_commands.json, with relative paths, into the sources."""
        for header in self.empty_headers:
            files.write_text(folder / header, "")
        command = ["clang", "-O2", *shlex.split(self.flags), "-c"]
        files.write_json(
            folder / compile_commands.FILE_NAME,
            [
                {"directory": ".", "file": name, "arguments": [*command, name]}
                for name in self.file_names(folder)
            ],
        )


def profiled(sources: pathlib.Path, split: str, level: str) -> pathlib.Path:
    """Has a compilation database that uses a profile of the suite's workload."""
    return sources / "profiled" / f"{split}-{level}"


def executed(root: pathlib.Path, name: str) -> pathlib.Path:
    """Says which live ranges the suite's run of a project executes."""
    return root / "executed" / f"{name}.json"


def load() -> list[Project]:
    listed = tomllib.loads(
        files.read_text(pathlib.Path(__file__).with_name("corpus.toml"))
    )
    return [Project(name, **fields) for name, fields in listed.items()]
