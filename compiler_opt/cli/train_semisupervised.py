"""Pretrains the encoder, and exports it every epoch."""

import contextlib
import json
import time
import typing

from absl import flags

from compiler_opt.base import files, urls
from compiler_opt.cli import shared
from compiler_opt.runs import folders
from compiler_opt.training import tf_config

if typing.TYPE_CHECKING:
    from compiler_opt.training import devices as devices_lib


def define_flags(values: flags.FlagValues) -> None:
    shared.define_traces(values, "trace", "The traces to train on")
    shared.define_eval_trace(values)
    shared.define_folder(
        values, "root_dir", "The run's folder: a new one, or one to resume."
    )
    shared.define_gin(values)
    flags.DEFINE_string(
        "vocab_dir",
        None,
        "A folder of .buckets files, from generate_vocab or ml-compiler-opt, to use "
        "instead of the training split's quantiles.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "tpu",
        None,
        "The TPU to train on: local, grpc://host:port or a Cloud TPU's name.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "num_devices",
        None,
        "How many local devices share each batch. The default is all GPUs, or a CPU.",
        lower_bound=1,
        upper_bound=256,
        flag_values=values,
    )
    flags.DEFINE_integer(
        "join_timeout",
        60,
        "The seconds to wait for the other workers in TF_CONFIG. The default is 60.",
        lower_bound=1,
        upper_bound=10**6,
        flag_values=values,
    )
    flags.DEFINE_string(
        "warm_start",
        None,
        "Another run's folder, or the word pretrained, whose best weights a new run "
        "starts from.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "cache_dir",
        None,
        "A folder that keeps the checked and prepared traces, for later runs.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    started = time.monotonic()
    folder = folders.RunFolder(files.any_path(values.root_dir))
    workers = tf_config.read()
    if isinstance(folder.root, urls.Url):
        shared.start_tensorflow()
    with (
        folder.taken() if workers.is_chief else contextlib.nullcontext(),
        folders.recording() as log,
    ):
        shared.start_tensorflow()
        from compiler_opt.training import devices

        with devices.connected(
            values.tpu, values.num_devices, workers, values.join_timeout
        ) as connected:
            _train(values, folder, connected, log, started)
    if workers.is_chief:
        print(f"The encoder is {folder.best_export / 'model.tflite'}.")
        shared.say_how_to_see_curves(folder.root)


def _train(
    values: flags.FlagValues,
    folder: folders.RunFolder,
    devices: "devices_lib.Devices",
    log: folders.RunLog,
    started: float,
) -> None:
    from compiler_opt.cli import exporting
    from compiler_opt.data import split
    from compiler_opt.export import exporter as exporter_lib
    from compiler_opt.pretraining import setup, task, warm_start
    from compiler_opt.runs import config

    donor, saved, inherited = None, None, config.Inherited()
    if devices.team.is_chief:
        saved = shared.saved_config(values, folder)
        if values.warm_start and not saved:
            donor = warm_start.Donor.load(
                shared.trained_run(
                    values.warm_start, lambda: shared.target_of_traces(values)
                )
            )
        inherited = donor.inherited if donor else saved or inherited
    told = devices.team.from_chief(json.dumps([bool(saved), inherited]).encode())
    resumes, parts = json.loads(told)
    implied = {
        "vocabulary.directory": values.vocab_dir,
        "train.cache_dir": values.cache_dir,
        "train.static_shapes": bool(values.tpu),
    }
    bindings = [f"{name} = {value!r}" for name, value in implied.items() if value]
    shared.parse_gin(values, bindings, config.Inherited(*parts), resumes)
    traces = split.Traces(values.trace, values.eval_trace, values.skip_bad_records)
    training = setup.Training(traces, folder, devices)
    encoder = training.local_model.encoder
    exporter = exporter_lib.Exporter(
        encoder,
        exporting.with_all_opcodes(training.run.vocabulary, encoder),
        training.run.normalizer,
        training.run.sample,
    )
    has_trained = task.train(training, exporter.export, donor, log, started)
    if devices.team.is_chief and not has_trained:
        exporting.mend_best(folder, training.local_model, exporter)
