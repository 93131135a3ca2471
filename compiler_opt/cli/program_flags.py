"""The flags that say how to build and run the user's program."""

import pathlib

from compiler_opt.base import files
from compiler_opt.cli import corpus_flags, options
from compiler_opt.measure import timing, workspace


def define(flags: options.Options, profile_help: str) -> None:
    for name, purpose in {
        "build": "A shell command that builds your program in a new, empty folder. It "
        "must use CC, CXX, CFLAGS, CXXFLAGS and LDFLAGS, as CMake, Meson, configure "
        "and make do.",
        "run": "A shell command that runs your workload in that folder. It must print "
        "the same each time.",
    }.items():
        flags.text(name, purpose, needs="a command")
        default = getattr(workspace.Commands, f"{name}_timeout")
        flags.positive(
            f"{name}_timeout", f"The seconds that --{name} may take.", default
        )
    flags.text("profile", profile_help)
    flags.text("clang_path", f"The compiler. {corpus_flags.DEFAULT_CLANG}")
    flags.integer(
        "rounds",
        "How often each build is timed, within two minutes.",
        default=30,
        low=timing.MIN_ROUNDS,
    )
    flags.integer(
        "layouts",
        "In how many layouts of its code each build is timed. By default each round "
        "has its own. With 1, the builds are timed as they were linked.",
        high=1000,
    )


def commands(values: options.Values, strict: bool = False) -> workspace.Commands:
    return workspace.Commands(
        build=values.build,
        run=values.run,
        build_timeout=values.build_timeout,
        run_timeout=values.run_timeout,
        notes_links=strict or values.layouts != 1,
    )


def effort(values: options.Values) -> timing.Effort:
    return timing.Effort(values.rounds, values.layouts)


def profile(values: options.Values) -> pathlib.Path | None:
    return files.local_path(values.profile) if values.profile else None
