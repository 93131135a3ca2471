"""Builds and runs your program by default and with a policy, and measures both."""

import logging
import re

from compiler_opt.base import errors
from compiler_opt.clang import arguments
from compiler_opt.clang import plugin as plugin_lib
from compiler_opt.cli import options, outputs, policy_flags, program_flags
from compiler_opt.formats import results
from compiler_opt.measure import comparison, verdict

_log = logging.getLogger(__name__)


def define_flags(flags: options.Options) -> None:
    policy_flags.define(flags, "The policy to measure", required=True)
    program_flags.define(
        flags, "A .profdata file that guides both builds. A run of tune brings its own."
    )
    flags.text("output", "A JSON file for the measurements, with each function's.")
    outputs.define_overwrite(flags)
    policy_flags.define_strict(
        flags, "Fail if any plan was lost, or if -flto was linked without the plugin."
    )


def run(values: options.Values) -> None:
    policy, profile = policy_flags.load(values), program_flags.profile(values)
    words = re.split(r"""[\s'"<>|&;()]+""", f"{values.build} {values.run}")
    inputs = [*policy.files, profile, *arguments.named_in(words)]
    kind = results.COMPARISON
    named = outputs.Output(values, "output", kind.name, kind.read, lambda: inputs)
    output = named.file_if_given(compiles=True)
    clang, plugin = plugin_lib.find(values.clang_path)
    metrics = comparison.compare(
        commands=program_flags.commands(values, values.strict),
        clang=clang,
        plugin=plugin,
        policy=policy,
        profile=profile,
        effort=program_flags.effort(values),
    )
    if output:
        results.COMPARISON.write(output, metrics)
    guided = "Both have the profile" if metrics["profiled"] else "Neither has a profile"
    print(f"The policy's build over the default; lower is better. {guided}.")
    print(verdict.text(metrics))
    if not metrics["same_output"]:
        raise errors.UserError(
            f"--run prints something else with {values.policy_path}, so do not build "
            "with it. Check the program for undefined behaviour, such as an "
            "uninitialised variable, and that it does not print its compiler's flags."
        )
    if values.strict and metrics["shortfalls"]:
        raise errors.UserError(f"with {values.policy_path}, {metrics['shortfalls'][0]}")
    for message in metrics["shortfalls"]:
        _log.warning("%s", message)
