"""Runs a clang command of your build, with a policy in it."""

from collections.abc import Sequence

from compiler_opt.clang import launcher
from compiler_opt.cli import options, policy_flags

OPERANDS = "-- CLANG ARGUMENTS"


def define_flags(flags: options.Options) -> None:
    policy_flags.define(flags, "The policy to compile with", required=True)
    policy_flags.define_strict(flags)


def run(values: options.Values, command: Sequence[str]) -> None:
    if not command:
        raise options.UsageError(
            "no compiler was given. Write its command after --, as in: compiler-opt cc "
            "--policy_path=P -- clang-22 -O2 -c a.c"
        )
    # Even where it will not act, so that a wrong path shows at once.
    policy = policy_flags.load(values, values.strict)
    launcher.become(launcher.with_policy(command, policy))
