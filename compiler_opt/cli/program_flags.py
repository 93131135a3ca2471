"""The flags that say how to build and run the user's program."""

import math
import pathlib

from absl import flags

from compiler_opt.base import errors, files
from compiler_opt.llvm import plugin, toolchain
from compiler_opt.programs import timing, workspace


def define(values: flags.FlagValues, profile_help: str) -> None:
    for name, purpose in {
        "build": "A shell command that builds your program in a new, empty folder. It "
        "must use CC, CXX, CFLAGS, CXXFLAGS and LDFLAGS, as CMake, Meson, configure "
        "and make do.",
        "run": "A shell command that runs your workload in that folder. It must print "
        "the same each time.",
    }.items():
        flags.DEFINE_string(name, None, f"{purpose} Required.", flag_values=values)
        flags.register_validator(
            name, lambda text: bool(text and text.strip()), "give a command", values
        )
        default = getattr(workspace.Commands, f"{name}_timeout")
        define_seconds(values, f"{name}_timeout", default, f"--{name} may take")
    flags.DEFINE_string("profile", None, profile_help, flag_values=values)
    flags.DEFINE_string(
        "clang_path",
        None,
        "The compiler. The default is the newest suitable one on PATH.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "rounds",
        30,
        "How often each build is timed, within two minutes. The default is 30.",
        lower_bound=timing.MIN_ROUNDS,
        flag_values=values,
    )


def define_seconds(
    values: flags.FlagValues, name: str, default: float, purpose: str
) -> None:
    text = f"The seconds that {purpose}. The default is {default:g}."
    flags.DEFINE_float(name, default, text, flag_values=values)
    flags.register_validator(
        name, lambda seconds: 0 < seconds < math.inf, "it must be above 0", values
    )


def commands(values: flags.FlagValues) -> workspace.Commands:
    return workspace.Commands(
        build=values.build,
        run=values.run,
        build_timeout=values.build_timeout,
        run_timeout=values.run_timeout,
    )


def profile(values: flags.FlagValues) -> pathlib.Path | None:
    return files.local_path(values.profile) if values.profile else None


def find_compiler(values: flags.FlagValues) -> tuple[toolchain.Clang, pathlib.Path]:
    """Returns the compiler and its plugin."""

    def prepare(clang: toolchain.Clang) -> tuple[toolchain.Clang, pathlib.Path]:
        if clang.is_cl:
            raise errors.UserError(
                f"{clang.path} is clang-cl, which only `flags` and `cc` take. Give "
                "--clang_path the clang beside it."
            )
        return clang, plugin.for_clang(clang)

    return toolchain.choose(values.clang_path, prepare)
