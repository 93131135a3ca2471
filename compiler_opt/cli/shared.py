"""Flags and start-up that several commands share."""

import os
import pathlib
import shlex
import sys
from collections.abc import Sequence

from absl import flags

from compiler_opt import __version__
from compiler_opt.base import allocator, files, native_logs, pretrained, run_folder


def define_traces(values: flags.FlagValues, name: str, purpose: str) -> None:
    flags.DEFINE_multi_string(
        name,
        None,
        f"{purpose}: a file, a folder or a quoted glob. Required; may be repeated.",
        flag_values=values,
        required=True,
    )
    flags.DEFINE_boolean(
        "skip_bad_records",
        False,
        "Go on past records that are damaged or invalid, and report how many.",
        flag_values=values,
    )


def define_eval_trace(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "eval_trace",
        [],
        "The traces to validate on. Without it, about a tenth of --trace is held out.",
        flag_values=values,
    )


def define_folder(values: flags.FlagValues, name: str, purpose: str) -> None:
    flags.DEFINE_string(name, None, f"{purpose} Required.", flag_values=values)
    flags.register_validator(name, bool, "a folder is required", flag_values=values)


def trained_run(text: str) -> run_folder.RunFolder:
    """Finds a run to read: a path, a URL, or the word for the bundled one."""
    return run_folder.RunFolder(
        files.any_path(pretrained.instead_of(text, pretrained.RUN))
    )


def define_checkpoint(values: flags.FlagValues, verb: str) -> None:
    flags.DEFINE_enum(
        "checkpoint",
        "best",
        ["best", "last"],
        f"Which weights to {verb}; the default is best.",
        flag_values=values,
    )


def define_gin(values: flags.FlagValues, default: str = "default.gin") -> None:
    flags.DEFINE_multi_string(
        "gin_files",
        [default],
        "A gin file: a path, or the name of a bundled one. May be repeated. The "
        f"default is {default}.",
        flag_values=values,
    )
    flags.DEFINE_multi_string(
        "gin_bindings",
        [],
        "A setting that overrides the files, such as train.epochs=2. May be repeated.",
        flag_values=values,
    )


def start_tensorflow() -> None:
    """Imports TensorFlow, which takes seconds, without its start-up messages."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    allocator.keep_freed_memory()
    with native_logs.silenced():
        import tensorflow as tf

        tf.config.list_physical_devices()


def parse_gin(
    values: flags.FlagValues, bindings: Sequence[str] = (), recipes: str = __version__
) -> None:
    from compiler_opt.training import configuration

    configuration.parse(values.gin_files, [*values.gin_bindings, *bindings], recipes)


def say_how_to_see_curves(root: object) -> None:
    # Beside this Python, because its environment may not be activated.
    tensorboard = pathlib.Path(sys.executable).with_name("tensorboard")
    command = [str(tensorboard) if tensorboard.exists() else "tensorboard"]
    print(f"To see the curves: {shlex.join([*command, '--logdir', str(root)])}")
