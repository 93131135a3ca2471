"""The corpus's projects, as corpus.toml lists them."""

import dataclasses
import pathlib
import shlex
import tomllib
from collections.abc import Sequence

from compiler_opt.base import files
from compiler_opt.corpus import compile_commands

SPLITS = ("train", "validation", "test")
LEVELS = ("O2", "O3")
AARCH64 = "aarch64"
# The flags of each way to compile the corpus.
BUILDS = {"O2": ["-O2"], "O3": ["-O3"], AARCH64: ["--target=aarch64-linux-gnu"]}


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

    @property
    def package(self) -> str:
        return f"PyPI's {self.pypi}" if self.pypi else f"Debian's {self.debian}"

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


def load() -> list[Project]:
    listed = tomllib.loads(
        files.read_text(pathlib.Path(__file__).with_name("corpus.toml"))
    )
    return [Project(name, **fields) for name, fields in listed.items()]
