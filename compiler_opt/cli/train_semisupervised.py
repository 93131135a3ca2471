"""Pretrains the encoder, and exports it every epoch."""

import contextlib
import time

from compiler_opt.base import files, urls
from compiler_opt.cli import cluster_flags, options, shared
from compiler_opt.runs import folders
from compiler_opt.training import tf_config


def define_flags(flags: options.Options) -> None:
    shared.define_traces(flags, "trace", "The traces to train on")
    shared.define_training(flags, "default.gin")
    flags.text(
        "warm_start",
        "Another run's folder, an export or the word pretrained, whose best weights a "
        "new run starts from.",
    )
    flags.texts(
        "labels",
        "A CSV or Parquet file of your own labels, with the keys of embed's table. "
        "Each further column gets a head. The traces need --ranges.",
    )
    flags.text(
        "vocab_dir",
        "A folder of .buckets files, from generate_vocab or ml-compiler-opt, to use "
        "instead of the training split's quantiles.",
    )
    flags.text(
        "cache_dir",
        "A folder that keeps the checked and prepared traces, for later runs.",
    )
    flags.integer(
        "num_devices",
        "How many local devices share each batch. The default is all GPUs, or a CPU.",
        high=256,
    )
    flags.text(
        "tpu", "The TPU to train on: local, grpc://host:port or a Cloud TPU's name."
    )
    cluster_flags.define(
        flags, "check, count and prepare the traces", ", or for the others in TF_CONFIG"
    )


def run(values: options.Values) -> None:
    started = time.monotonic()
    folder = folders.RunFolder(files.any_path(values.root_dir))
    workers, pool = tf_config.read(), cluster_flags.pool(values)
    if values.tpu == "local":
        tf_config.offer_local_tpu()
    if isinstance(folder.root, urls.Url):
        shared.start_tensorflow()
    with (
        folder.taken() if workers.is_chief else contextlib.nullcontext(),
        folders.recording() as log,
    ):
        labels = shared.read_labels(values, for_training=True)
        shared.start_tensorflow()
        from compiler_opt.data import split
        from compiler_opt.pretraining import pretrain, starting
        from compiler_opt.training import devices

        def warm_start() -> folders.RunFolder:
            return shared.trained_run(
                values.warm_start, lambda: shared.target_of_traces(values)
            )

        request = starting.Request(
            folder=folder,
            traces=split.Traces(
                values.trace, values.eval_trace, values.skip_bad_records, pool
            ),
            gin_files=values.gin_files if values["gin_files"].present else None,
            bindings=[*values.gin_bindings, *_implied_bindings(values)],
            labels=labels,
            warm_start=warm_start if values.warm_start else None,
            started=started,
        )
        with devices.connected(
            values.tpu, values.num_devices, workers, values.join_timeout
        ) as connected:
            pretrain.pretrain(request, connected, log)
    if workers.is_chief:
        print(f"The encoder is {folder.best_export / 'model.tflite'}.")
        shared.say_how_to_see_curves(folder.root)


def _implied_bindings(values: options.Values) -> list[str]:
    implied = {
        "vocabulary.directory": values.vocab_dir,
        "train.cache_dir": values.cache_dir,
        "train.static_shapes": bool(values.tpu),
    }
    return [f"{name} = {value!r}" for name, value in implied.items() if value]
