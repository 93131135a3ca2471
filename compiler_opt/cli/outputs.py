"""The one rule for what a command may write over.

An output replaces an empty file, or one that our own reader takes as the same kind.
Anything else needs --overwrite, which still never replaces an input or a part of a run.
"""

import contextlib
import dataclasses
import os
import pathlib
import sys
from collections.abc import Callable, Iterable, Iterator

from compiler_opt.base import errors, files
from compiler_opt.clang import arguments, module
from compiler_opt.cli import options
from compiler_opt.corpus import compile_commands, mlgo_corpus
from compiler_opt.formats import export_files
from compiler_opt.runs import folders

# The headers that a build reads cannot be listed, so they are known by their names.
_OF_A_BUILD = (
    *module.SUFFIXES,
    *(".h", ".hh", ".hpp", ".hxx", ".h++", ".inc", ".inl", ".ipp", ".tcc", ".def"),
    f"/{compile_commands.FILE_NAME}",
    f"/{mlgo_corpus.FILE_NAME}",
)


def define_overwrite(flags: options.Options) -> None:
    flags.switch(
        "overwrite",
        "Replace a file that is not an earlier output of the same kind. An input or a "
        "part of a run is never replaced.",
    )


@dataclasses.dataclass
class Output:
    """A flag that names an output.

    Attributes:
        values: The command's flags.
        flag: This one's name.
        kind: What it writes, such as "a trace".
        read: Our reader of that. It raises UserError on anything else.
        inputs: Returns the paths that the command reads.
    """

    values: options.Values
    flag: str
    kind: str
    read: Callable[[pathlib.Path], object]
    inputs: Callable[[], Iterable[object]]

    def file(self, compiles: bool = False) -> pathlib.Path:
        """Returns the file to write, or fails if that would lose something."""
        path = files.local_path(self.values[self.flag].value)
        if files.is_stream(path):
            if files.open_descriptor(path) == 1:
                sys.stdout = sys.stderr  # What the command says must stay out of it.
            return path
        path = _through_link(path)
        if path.exists() and not path.is_file():
            raise self._refusal("cannot be written: it is a folder or a named pipe")
        if compiles and str(path.absolute()).endswith(_OF_A_BUILD):
            raise self._refusal("is named like an input, which it would replace")
        files.check_writable(path.parent)
        self._check(path, [path], owned=[path])
        return path

    def file_if_given(self, compiles: bool = False) -> pathlib.Path | None:
        return self.file(compiles) if self.values[self.flag].value else None

    def folder(self) -> pathlib.Path:
        """Returns the folder to write in. Call `check_parts` before writing."""
        path = _through_link(files.local_path(self.values[self.flag].value))
        files.check_writable(path)
        if root := _owner(path):
            raise self._refusal(f"belongs to a run or a policy, {root}", "folder")
        return path

    def check_parts(self, folder: pathlib.Path, names: Iterable[str]) -> None:
        """Fails if to write these in the folder would lose something."""
        parts = [folder / name for name in names]
        self._check(folder, parts, owned=() if self._is_ours(folder) else parts)

    def _check(
        self,
        path: pathlib.Path,
        parts: list[pathlib.Path],
        owned: Iterable[pathlib.Path],
    ) -> None:
        what = "folder" if path.is_dir() else "file"
        if root := next(filter(None, map(_owner, owned)), None):
            raise self._refusal(f"would replace a file that belongs to {root}", what)
        held = [f for part in parts for f in (part, *part.rglob("*")) if f.is_file()]
        for given in self.inputs() if held else ():
            if any(_is_same(one, given) for one in held):
                raise self._refusal(f"would replace {given}, which is an input", what)
        full = next((one for one in held if one.stat().st_size), None)
        if full and not self.values.overwrite and not self._is_ours(path):
            cause = f"would replace {full}, which is not {self.kind}, or is damaged"
            raise self._refusal(cause, f"{what}, or add --overwrite")

    def _is_ours(self, path: pathlib.Path) -> bool:
        with contextlib.suppress(errors.UserError):
            self.read(path)
            return True
        return False

    def _refusal(self, cause: str, other: str = "file") -> errors.UserError:
        given = self.values[self.flag].value
        return errors.UserError(
            f"--{self.flag}={given} {cause}. Give --{self.flag} a new {other}."
        )


def read_by(corpora: Iterable[module.Corpus]) -> Iterator[pathlib.Path]:
    """Yields each path that a module's command may name."""
    for one in (one for corpus in corpora for one in corpus.modules):
        with contextlib.suppress(module.ModuleError):  # Reported when it is compiled.
            named = arguments.named_in(one.arguments())
            yield from (one.directory / path for path in named)


def _through_link(path: pathlib.Path) -> pathlib.Path:
    if not path.is_symlink():
        return path
    if (target := pathlib.Path(os.path.realpath(path))).is_symlink():
        raise errors.UserError(f"{path} is a link that leads to itself. Remove it.")
    return target


def _owner(path: pathlib.Path) -> pathlib.Path | None:
    """Returns the run, the policy or the export that has this path as its own."""
    path = pathlib.Path(os.path.realpath(path))
    kinds = folders.RunFolder, folders.PolicyFolder, folders.TuningFolder
    for part in (path, *path.parents):
        if export_files.owns(part) or any(
            kind(part.parent).owns(part) for kind in kinds
        ):
            return part.parent
    return None


def _is_same(path: pathlib.Path, other: object) -> bool:
    try:
        return path.samefile(os.path.expanduser(str(other)))
    except (OSError, ValueError):
        return False
