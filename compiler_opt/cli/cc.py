"""Runs a clang command of your build, with a policy making its evictions."""

from collections.abc import Sequence

from absl import flags

from compiler_opt.cli import policy_flags
from compiler_opt.driver import launcher
from compiler_opt.runtime import policy_files

OPERANDS = "-- CLANG ARGUMENTS"


def define_flags(values: flags.FlagValues) -> None:
    policy_flags.define(values, "The policy to compile with", required=True)


def run(values: flags.FlagValues, command: Sequence[str]) -> None:
    if not command:
        raise flags.Error(
            "no compiler was given. Write its command after --, as in: compiler-opt cc "
            "--policy_path=P -- clang-22 -O2 -c a.c"
        )
    if values.policy_path != policy_files.RANDOM:
        # Even where it will not act, so that a wrong path shows at once.
        policy_files.named(values.policy_path)
    clang = launcher.find_clang(command)
    if not launcher.needs_policy(command):
        launcher.become(command)

    from compiler_opt.driver import advisors
    from compiler_opt.llvm import host

    command = launcher.with_plugin(command, clang)
    with host.serving(advisors.load(values.policy_path).new()) as served:
        status = launcher.run(command, served.descriptors, served.environment)
    launcher.end_as(status)
