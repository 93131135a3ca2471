"""Gives a run of `tune` the profile that it searches with."""

import dataclasses
import pathlib
import shutil
import time
from collections.abc import Collection, Mapping

from compiler_opt.base import files, hashing
from compiler_opt.clang import policies
from compiler_opt.formats import tuning_files
from compiler_opt.measure import profiles, source_names, workspace
from compiler_opt.runs import folders


@dataclasses.dataclass(frozen=True)
class Profiled:
    """A profile, and the build without it.

    Attributes:
        is_fresh: Whether it is of this build and this workload.
        files: Its names for those that have static functions.
        sources: The name of each file of the build, by the ending of its path.
    """

    plain: workspace.Variant
    profile: pathlib.Path
    is_fresh: bool
    files: Collection[str]
    sources: Mapping[str, str]


def prepare(
    space: workspace.Workspace,
    plugin: pathlib.Path,
    run: folders.TuningFolder,
    done: tuning_files.SearchState,
    given: pathlib.Path | None,
) -> Profiled:
    """Makes a new one, unless it is given or a search of the same program was cut."""
    clang, path = space.clang, run.next_profile
    plain = space.build("plain", policies.HEURISTIC.install(clang, plugin))
    # A program that prints when it was built then shows it in the next build.
    next_second = time.monotonic() + 1
    code = sorted((f.name, sorted(f.results.items())) for f in plain.functions)
    origin = hashing.of_file(given) if given else space.run(plain).printed
    program = hashing.name((code, origin))
    if not path.exists() or program != done.program:
        made = given or space.folder / "new.profdata"
        if not given:
            names = source_names.choose(plain.sources, space.place, ())
            naming = dataclasses.replace(policies.HEURISTIC, sources=names)
            profiles.make(
                space, naming.install(clang, plugin, space.folder / "bundle"), made
            )
        path.unlink(missing_ok=True)
        done.program = program
        done.save(run)  # First, so that the folder is known to be ours.
        with files.replacing(path) as copy:
            shutil.copyfile(made, copy)
    profiles.check(path, clang)
    named = profiles.files_named(space, path)
    time.sleep(max(0, next_second - time.monotonic()))
    sources = source_names.choose(plain.sources, space.place, named)
    return Profiled(plain, path, not given, named, sources)
