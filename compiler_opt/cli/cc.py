"""Runs a clang command of your build, with a policy making its evictions."""

from collections.abc import Sequence

from absl import flags

from compiler_opt.cli import policy_flags
from compiler_opt.driver import launcher

OPERANDS = "-- CLANG ARGUMENTS"


def define_flags(values: flags.FlagValues) -> None:
    policy_flags.define(values, "The policy to compile with", required=True)


def run(values: flags.FlagValues, command: Sequence[str]) -> None:
    if not command:
        raise flags.Error(
            "no compiler was given. Write its command after --, as in: compiler-opt cc "
            "--policy_path=P -- clang-22 -O2 -c a.c"
        )
    # Even where it will not act, so that a wrong path shows at once.
    policy = policy_flags.load(values)
    launcher.become(launcher.with_policy(command, policy))
