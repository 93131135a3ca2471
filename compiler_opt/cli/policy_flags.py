"""The flag that names a policy."""

from absl import flags


def define(values: flags.FlagValues, purpose: str, required: bool) -> None:
    flags.DEFINE_string(
        "policy_path",
        None,
        f"{purpose}: train_policy's saved_policy folder, a TFLite policy of "
        "ml-compiler-opt, the word pretrained, or random for any legal choice."
        + " Required."
        * required,
        flag_values=values,
    )
    flags.register_validator(
        "policy_path",
        lambda path: bool(path) or (path is None and not required),
        "a folder is required",
        flag_values=values,
    )
