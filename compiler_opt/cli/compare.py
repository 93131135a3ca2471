"""Builds and runs your program by default and with a policy, and measures both."""

from absl import flags

from compiler_opt.base import errors, files
from compiler_opt.cli import outputs, policy_flags, program_flags
from compiler_opt.programs import comparing, verdict


def define_flags(values: flags.FlagValues) -> None:
    policy_flags.define(values, "The policy to measure", required=True)
    program_flags.define(
        values,
        "A .profdata file that guides both builds. A run of tune brings its own.",
    )
    flags.DEFINE_string(
        "output",
        None,
        "A JSON file for the measurements, with those of each function.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    policy, profile = policy_flags.load(values), program_flags.profile(values)
    output = None
    if values.output:
        inputs = [*policy.files, profile]
        output = outputs.file("output", values.output, outputs.COMPARISON, inputs)
    clang, plugin = program_flags.find_compiler(values)
    metrics = comparing.compare(
        commands=program_flags.commands(values),
        clang=clang,
        plugin=plugin,
        policy=policy,
        profile=profile,
        rounds=values.rounds,
    )
    if output:
        files.write_json(output, metrics)
    guided = "Both have the profile" if metrics["profiled"] else "Neither has a profile"
    print(f"The policy's build over the default; lower is better. {guided}.")
    print(verdict.text(metrics))
    if not metrics["same_output"]:
        raise errors.UserError(
            f"--run prints something else with {values.policy_path}, so do not build "
            "with it. Check the program for undefined behaviour, such as an "
            "uninitialised variable, and that it does not print its compiler's flags."
        )
