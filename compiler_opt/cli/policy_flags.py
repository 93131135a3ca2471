"""The flags that name a policy, and the functions that it is for."""

from absl import flags

from compiler_opt.driver import policies


def define(values: flags.FlagValues, purpose: str, required: bool) -> None:
    flags.DEFINE_string(
        "policy_path",
        None,
        f"{purpose}: a run of tune or of train_policy, a saved_policy folder, a TFLite "
        "policy of ml-compiler-opt, the word pretrained, or random for any legal "
        "choice." + " Required." * required,
        flag_values=values,
    )
    flags.register_validator(
        "policy_path",
        lambda path: bool(path) or (path is None and not required),
        "a folder is required",
        flag_values=values,
    )
    for name, purpose in {
        "only_functions": "Only functions with this name depart from the heuristic",
        "skip_functions": "Functions with this name keep the heuristic",
    }.items():
        flags.DEFINE_multi_string(
            name,
            [],
            f"{purpose}. It is a symbol or a C++ name, and may have * and ?. May be "
            "repeated.",
            flag_values=values,
        )


def names(values: flags.FlagValues) -> policies.Names:
    return policies.Names(tuple(values.only_functions), tuple(values.skip_functions))


def load(values: flags.FlagValues) -> policies.Policy:
    return policies.load(values.policy_path, names(values))
