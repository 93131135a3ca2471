"""Puts headers in the place of precompiled ones, which suit only their own compiler."""

import os
import pathlib
from collections.abc import Mapping, Sequence

from compiler_opt.clang import arguments as arguments_lib

SUFFIXES = (".gch", ".pch")

# The header that the build makes each precompiled file from, by normalised path.
Origins = Mapping[str, pathlib.Path]


def replaced(
    arguments: Sequence[str], directory: pathlib.Path, origins: Origins
) -> tuple[list[str], list[str]]:
    """Returns the new arguments, and the flags that are left out."""
    flags = arguments_lib.flags(arguments)
    folders = [directory, *(directory / f for f in _include_folders(flags))]
    includes = [f[-1] for f in flags if arguments_lib.bare(f)[0] == "-include"]
    # Given `-include a.h`, clang's driver itself looks for a.h.pch.
    is_found_by_driver = any(
        os.path.exists(directory / f"{name}{suffix}")
        for name in includes
        for suffix in SUFFIXES
    )
    kept: list[str] = []
    left_out = []
    for flag in flags:
        option, new = arguments_lib.bare(flag)[0], flag
        if option == "-include-pch":
            header = origins.get(os.path.normpath(directory / flag[-1]))
            beside = directory / os.path.splitext(flag[-1])[0]
            # CMake names the header too. If nothing does, clang gets to try the file.
            if includes and flag[0] == "-Xclang":
                new = ()
            elif header or os.path.isfile(beside):
                new = _including(header or beside)
            left_out += [" ".join(flag)] if new != flag else []
        elif flag[0] == "-include":
            if header := _origin(flag[-1], folders, origins):
                new = _including(header)
            elif is_found_by_driver:
                new = _including(flag[-1])
        kept += new
    return kept, left_out


def _including(header: object) -> arguments_lib.Flag:
    return "-Xclang", "-include", "-Xclang", str(header)


def _include_folders(flags: Sequence[arguments_lib.Flag]) -> list[str]:
    return [f[-1].removeprefix("-I") for f in flags if f[0].startswith("-I")]


def _origin(
    name: str, folders: Sequence[pathlib.Path], origins: Origins
) -> pathlib.Path | None:
    """Meson leaves only NAME.gch on the include path, where gcc looks for it."""
    paths = (os.path.normpath(folder / f"{name}.gch") for folder in folders)
    return next(filter(None, map(origins.get, paths)), None)
