"""Searches for a leaner allocation of your program's hot functions."""

import shlex

from absl import flags

from compiler_opt.base import files
from compiler_opt.cli import corpus_flags, policy_flags, program_flags
from compiler_opt.programs import tuning, verdict


def define_flags(values: flags.FlagValues) -> None:
    program_flags.define(
        values, "A .profdata file of your own. By default one is made with --run."
    )
    flags.DEFINE_string(
        "root_dir",
        None,
        "The folder for the result, which --policy_path then takes. Required.",
        flag_values=values,
    )
    flags.register_validator("root_dir", bool, "a folder is required", values)
    policy_flags.define(values, "A policy to start from", required=False)
    flags.DEFINE_boolean(
        "guided",
        True,
        "Let the pretrained policy propose plans, unless --policy_path is a policy.",
        flag_values=values,
    )
    program_flags.define_seconds(
        values, "max_seconds", 120, "the search may take, beside the builds"
    )
    flags.DEFINE_integer(
        "num_workers",
        None,
        "How many trials run at once. The default is one for each core.",
        lower_bound=1,
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    request = tuning.Request(
        commands=program_flags.commands(values),
        root=files.local_path(values.root_dir),
        profile=program_flags.profile(values),
        start=policy_flags.load(values) if values.policy_path else None,
        guided=values.guided,
        names=policy_flags.names(values),
        max_seconds=values.max_seconds,
        workers=corpus_flags.num_workers(values),
        rounds=values.rounds,
    )
    metrics = tuning.tune(request, *program_flags.find_compiler(values))
    flag = shlex.quote(f"--policy_path={request.root}")
    if not metrics["tuned_functions"]:
        print(
            metrics["verdict"], f"`compiler-opt flags {flag}` gives the profile alone."
        )
        return
    print("The tuned build over the default; lower is better. Both have the profile.")
    print(verdict.text(metrics, "tuned"))
    print(
        f"These are of the input that was tuned on; `compare {flag}` measures another.",
        f"To build with the result, add the output of: compiler-opt flags {flag}",
        sep="\n",
    )
