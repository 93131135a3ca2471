"""Flags and start-up that several commands share."""

import ctypes
import gc
import importlib
import logging
import os
import pathlib
import platform
import shlex
import sys
import typing
from collections.abc import Sequence

from compiler_opt.base import files, native_logs, urls
from compiler_opt.cli import options
from compiler_opt.formats import pretrained
from compiler_opt.runs import folders

if typing.TYPE_CHECKING:
    from compiler_opt.formats import label_files

_log = logging.getLogger(__name__)

# From <malloc.h>.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX, _ARENA_MAX = -1, -2, -4, -8


def define_traces(
    flags: options.Options, name: str, purpose: str, required: bool = True
) -> None:
    flags.texts(
        name, f"{purpose}: a file, a folder or a quoted glob." + " Required." * required
    )
    flags.check(name, lambda given: bool(given) or not required, "a trace is required")
    flags.switch(
        "skip_bad_records",
        "Go on past records that are damaged or invalid, and report how many.",
    )


def define_training(flags: options.Options, config: str) -> None:
    flags.texts(
        "eval_trace",
        "The traces to validate on. Without it, about a tenth of --trace is held out.",
    )
    flags.text(
        "root_dir", "The run's folder: a new one, or one to resume.", needs="a folder"
    )
    define_gin(flags, config)


def trained_run(text: str, target: pretrained.Target = str) -> folders.RunFolder:
    """Finds a run to read: a path, a URL, or the word for a bundled one."""
    return folders.RunFolder(files.any_path(pretrained.run(text, target)))


def target_of_traces(values: options.Values) -> str:
    """Returns that of the first function in --trace, if it has one."""
    from compiler_opt.trace import finding

    return target_of_files(finding.find(values.trace), values.skip_bad_records)


def target_of_files(paths: Sequence[urls.Path], skip_bad_records: bool) -> str:
    from compiler_opt.trace import reading

    _, first = next(iter(reading.Reader(paths, skip_bad_records, quiet=True)))
    return first.numbering.target


def read_labels(
    values: options.Values, for_training: bool
) -> "label_files.LabelFiles | None":
    if not values.labels:
        return None
    from compiler_opt.formats import label_files

    return label_files.read([*map(files.local_path, values.labels)], for_training)


def define_checkpoint(flags: options.Options, verb: str) -> None:
    flags.choice("checkpoint", f"Which weights to {verb}.", ["best", "last"])


def define_gin(flags: options.Options, default: str = "default.gin") -> None:
    flags.texts(
        "gin_files",
        "A gin file: a path, or the name of a bundled one. The default is "
        f"{default}, or for a run that is resumed its own config.gin.",
        [default],
    )
    flags.texts(
        "gin_bindings", "A setting that overrides the files, such as train.epochs=2."
    )


def keep_freed_memory() -> None:
    """Makes glibc keep what a step frees, unless the user set MALLOC_ variables.

    By default it hands large blocks back to the kernel, and faulting them in again
    takes up to half of a step in a virtual machine. Call it before threads start.
    """
    if platform.libc_ver()[0] != "glibc" or any(
        name.startswith("MALLOC_") for name in os.environ
    ):
        return
    # Each arena keeps its own freed memory, so there are few.
    arenas = max(len(os.sched_getaffinity(0)) // 4, 1)
    options = {
        _TRIM_THRESHOLD: 2**30,
        _TOP_PAD: 2**26,
        _MMAP_MAX: 0,
        _ARENA_MAX: arenas,
    }
    for option, value in options.items():
        ctypes.CDLL(None).mallopt(option, value)


def start_tensorflow() -> None:
    """Imports TensorFlow, which takes seconds, without its start-up messages."""
    if is_first := "tensorflow" not in sys.modules:
        _log.info("Loading TensorFlow.")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # These may be set for another library, and would give us another Keras.
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.pop("TF_USE_LEGACY_KERAS", None)
    # By default TensorFlow takes all of a GPU's memory, and leaves none for others.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # On two cores, running two ops at once is faster than sharing out each of them.
    if platform.system() == "Linux" and len(os.sched_getaffinity(0)) == 2:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    keep_freed_memory()
    with native_logs.silenced():
        if is_first:
            _import_for_good("tensorflow")
        import tensorflow as tf

        tf.config.list_physical_devices()


def _import_for_good(name: str) -> None:
    """Spares the garbage collector the many objects of a module that never goes."""
    gc.disable()
    try:
        importlib.import_module(name)
        gc.freeze()
    finally:
        gc.enable()


def parse_gin(
    values: options.Values, bindings: Sequence[str] = (), saved: str = ""
) -> None:
    """Parses the command's gin flags, after a resumed run's `saved` config."""
    from compiler_opt.pretraining import run

    named = values.gin_files if values["gin_files"].present or not saved else []
    run.parse_config(named, [*values.gin_bindings, *bindings], saved, bool(saved))


def say_how_to_see_curves(root: object) -> None:
    # Beside this Python, because its environment may not be activated.
    tensorboard = pathlib.Path(sys.executable).with_name("tensorboard")
    command = [str(tensorboard) if tensorboard.exists() else "tensorboard"]
    print(f"To see the curves: {shlex.join([*command, '--logdir', str(root)])}")
