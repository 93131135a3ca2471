"""Prints the flags that make clang, or lld, apply a policy by itself."""

import logging
import os
import shlex
import sys

from compiler_opt.base import errors
from compiler_opt.clang import bundle, plugin, toolchain
from compiler_opt.cli import options, policy_flags

_log = logging.getLogger(__name__)


def define_flags(flags: options.Options) -> None:
    policy_flags.define(flags, "The policy to compile with", required=True)
    policy_flags.define_strict(flags)
    flags.text(
        "clang_path",
        "The compiler that the build uses. The default is the newest suitable one on "
        "PATH.",
    )
    flags.switch(
        "link",
        "Print the flags for the link of a build with -flto, which is where its "
        "registers are allocated. They select lld.",
    )


def run(values: options.Values) -> None:
    policy = policy_flags.load(values, values.strict)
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
