"""Keeps a profile's static functions with their files, wherever those are compiled.

A profile names a static function by its file's path, as the compiler was given it. A
build is told each file's name in the profile by the ending of its path, which holds in
any checkout and build folder. Sources.h is the other end.
"""

import collections
import itertools
import os
import pathlib
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple


class SourceFile(NamedTuple):
    given: str
    path: str


def read(listing: pathlib.Path) -> list[SourceFile]:
    """Returns the files that a build compiled."""
    words = os.fsdecode(listing.read_bytes()).split("\0")[:-1]
    return sorted(set(map(SourceFile, words[::2], words[1::2])))


def choose(
    compiled: Collection[SourceFile], build_folder: pathlib.Path, known: Collection[str]
) -> dict[str, str]:
    """Returns a name for each file, by its ending. `known` are those of a profile."""
    sharing = collections.Counter(file.given for file in compiled)
    names: dict[str, str] = {}
    for file in sorted(compiled, key=lambda file: file.given in known):
        # Under a recursive make, a/util.c and b/util.c are both just util.c.
        is_apart = sharing[file.given] == 1 or file.given in known
        names[file.path] = file.given if is_apart else file.path
    sources: dict[str, str] = {}
    others = _by_file_name(set(known) - set(names.values()))
    for file_name, paths in _by_file_name(names).items():
        unnamed = [path for path in paths if names[path] not in known]
        names |= _matched(unnamed, others.get(file_name, []))
        sources |= {e: names[p] for p, e in _endings(paths, build_folder).items()}
    return sources


def needed(sources: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Keeps the files with these names, and any that could be taken for them."""
    wanted = _by_file_name(names)
    return {e: name for e, name in sources.items() if os.path.basename(e) in wanted}


def _by_file_name(paths: Iterable[str]) -> dict[str, list[str]]:
    groups = collections.defaultdict(list)
    for path in sorted(paths):
        groups[os.path.basename(path)].append(path)
    return dict(groups)


def _matched(paths: Collection[str], names: Collection[str]) -> dict[str, str]:
    """Pairs them off, those with the longest common ending first."""

    def rank(pair: tuple[str, str]) -> tuple[int, int]:
        backwards = [text.split("/")[::-1] for text in pair]
        common = itertools.takewhile(bool, map(str.__eq__, *backwards))
        return -sum(common), sum(map(len, backwards))

    found: dict[str, str] = {}
    for path, name in sorted(itertools.product(paths, names), key=rank):
        if path not in found and name not in found.values():
            found[path] = name
    return found


def _endings(paths: Collection[str], build_folder: pathlib.Path) -> dict[str, str]:
    """Drops the folders that they have in common, which is where a checkout lies."""

    def shortened(some: Collection[str]) -> dict[str, str]:
        common = os.path.commonpath([*map(os.path.dirname, some)]) if some else ""
        return {path: os.path.relpath(path, common) for path in some}

    # What a build generates moves with its folder, and not with the checkout.
    made = {path for path in paths if pathlib.Path(path).is_relative_to(build_folder)}
    within = {path: os.path.relpath(path, build_folder) for path in made}
    tried = [own | shortened(set(paths) - made) for own in (shortened(made), within)]
    apart = (endings for endings in tried if len({*endings.values()}) == len(paths))
    return next(apart, shortened(paths))
