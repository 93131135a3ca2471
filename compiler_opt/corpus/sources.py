"""A corpus of loose files: C, C++, or LLVM's IR."""

import functools
import glob
import os
import pathlib
from collections.abc import Iterable, Iterator

from compiler_opt.base import errors
from compiler_opt.clang import module

_SOURCE_FOLDERS = ("src", "source", "sources", "lib")


def is_source_folder(folder: pathlib.Path) -> bool:
    return folder.name.lower() in _SOURCE_FOLDERS


def project_name(folder: pathlib.Path) -> str:
    """Passes over a folder such as src, which is in the project's own."""
    own = next(f for f in (folder, *folder.parents) if not is_source_folder(f))
    return own.name or folder.name


def common_folder(paths: Iterable[pathlib.Path]) -> pathlib.Path:
    """Returns the deepest folder that holds all these absolute paths."""
    return pathlib.Path(os.path.commonpath([path.parent for path in paths]))


def load(path: pathlib.Path) -> module.Corpus:
    """Takes a file, a folder or a glob."""
    # A real name wins: it may hold "[" or "*".
    matches = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)
    found = sorted(
        {
            pathlib.Path(os.path.abspath(name))
            for match in matches
            for name in _files_in(match)
            if name.endswith(module.SUFFIXES)
        }
    )
    if not found:
        problem = (
            f"there is no .c, .cc, .cpp, .ll or .bc file in {path}"
            if matches
            else f"no file matches {path}"
        )
        raise errors.UserError(
            f"{problem}. Give --data_path a compile_commands.json or its folder, an "
            "ml-compiler-opt corpus, or a file, folder or quoted glob of sources."
        )
    root = (
        pathlib.Path(os.path.abspath(path)) if path.is_dir() else common_folder(found)
    )
    # Here, so that relative paths in --cflags mean what they do in the shell.
    directory = pathlib.Path.cwd()
    return module.Corpus(
        project_name(root),
        [
            module.Module(
                str(source.relative_to(root)),
                directory,
                functools.partial(_arguments, source),
            )
            for source in found
        ],
        root.name,
    )


def _arguments(source: pathlib.Path) -> module.Translated:
    is_unit = source.name.endswith(module.MODULE_SUFFIXES)
    language = ["-std=c++20", "-xc++-module"] * is_unit
    return module.Translated(["-O2", *language, str(source)])


def _files_in(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return

    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        again = os.path.realpath(folder) in seen
        seen.add(os.path.realpath(folder))
        # Hidden folders are such as .git and .venv.
        folders[:] = [] if again else sorted(n for n in folders if n[0] != ".")
        yield from (os.path.join(folder, name) for name in names if not again)
