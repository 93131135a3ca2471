"""Prints the flags that make clang, or lld, apply a policy by itself."""

import logging
import os
import shlex
import sys

from absl import flags

from compiler_opt.base import errors
from compiler_opt.cli import policy_flags
from compiler_opt.llvm import bundle, plugin, toolchain

_log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    policy_flags.define(values, "The policy to compile with", required=True)
    flags.DEFINE_string(
        "clang_path",
        None,
        "The compiler that the build uses. The default is the newest suitable one on "
        "PATH.",
        flag_values=values,
    )
    flags.DEFINE_bool(
        "link",
        False,
        "Print the flags for the link of a build with -flto, which is where its "
        "registers are allocated. They select lld.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    policy = policy_flags.load(values)
    clang, built = toolchain.choose(
        values.clang_path, lambda clang: (clang, plugin.for_clang(clang))
    )
    if values.link and clang.is_cl:
        raise errors.UserError(
            f"{clang.path} is clang-cl, and --link is only for lld's ELF linker. "
            "Compile without -flto, so that the compiler applies the policy."
        )
    made = policy.install(clang, built)
    if values.link:
        bundle.check_linker(made, clang)
        words = made.linker_flags()
    else:
        words = plugin.flags(clang, made.loader, "cl" if clang.is_cl else "driver")
        words += policy.profile_flags()
    # As bytes, since a path need not be UTF-8.
    sys.stdout.buffer.write(os.fsencode(shlex.join(words)) + b"\n")
    sys.stdout.flush()
    if not values.link and sys.stdout.isatty():
        _log.info("With -flto, give the link the output of `flags --link` too.")
