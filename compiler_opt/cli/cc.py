"""Runs a clang command of your build, with a policy making its evictions."""

from collections.abc import Sequence
from concurrent import futures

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
    # Waiting for clang's answers and importing NumPy take about as long as each other.
    with futures.ThreadPoolExecutor(1) as pool:
        asked = pool.submit(launcher.ask, command)
        launcher.import_numpy()
        from compiler_opt.runtime import policy_files

        # Even where it will not act, so that a wrong path shows at once.
        is_random = values.policy_path == policy_files.RANDOM
        saved = None if is_random else policy_files.named(values.policy_path)
    clang, needs_policy = asked.result()
    if not needs_policy:
        launcher.become(command)

    from compiler_opt.driver import advisors
    from compiler_opt.llvm import host

    command = launcher.with_plugin(command, clang)
    advisor = advisors.of_policy(saved).new() if saved else advisors.Random()
    with host.serving(advisor) as served:
        status = launcher.run(command, served.descriptors, served.environment)
    launcher.end_as(status)
