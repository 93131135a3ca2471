"""Pretrains the encoder, and exports it every epoch."""

import contextlib
import json
import time
import typing

from compiler_opt.base import files, urls
from compiler_opt.base import workers as workers_lib
from compiler_opt.cli import cluster_flags, options, shared
from compiler_opt.formats import provenance
from compiler_opt.runs import folders
from compiler_opt.training import tf_config

if typing.TYPE_CHECKING:
    from compiler_opt.formats import label_files
    from compiler_opt.training import devices as devices_lib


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
        from compiler_opt.training import devices

        with devices.connected(
            values.tpu, values.num_devices, workers, values.join_timeout
        ) as connected:
            _train(values, pool, labels, folder, connected, log, started)
    if workers.is_chief:
        print(f"The encoder is {folder.best_export / 'model.tflite'}.")
        shared.say_how_to_see_curves(folder.root)


def _train(
    values: options.Values,
    pool: workers_lib.Pool,
    labels: "label_files.LabelFiles | None",
    folder: folders.RunFolder,
    devices: "devices_lib.Devices",
    log: folders.RunLog,
    started: float,
) -> None:
    from compiler_opt.cli import exporting
    from compiler_opt.data import split, vocabulary
    from compiler_opt.export import exporter as exporter_lib
    from compiler_opt.pretraining import run as run_lib
    from compiler_opt.pretraining import setup, task
    from compiler_opt.runs import config

    donor, saved, parent, inherited = None, None, None, config.Inherited()
    validation_hash, learned = None, provenance.NOTHING
    if devices.team.is_chief:
        saved = shared.saved_config(values, folder)
        if saved and not run_lib.may_read_ranges(folder):
            saved = saved._replace(first=f"{saved.first}\ndata.ranges = False")
        if saved:
            stored = run_lib.load_description(folder)
            validation_hash = stored.split.get("validation_hash")
            learned = stored.inherited
        if values.warm_start and not saved:
            donor = exporting.donor(
                shared.trained_run(
                    values.warm_start, lambda: shared.target_of_traces(values)
                )
            )
            parent, learned = donor.vocabulary, donor.trained_on
        # A run's own vocabulary has all that it took from its warm start.
        elif saved and (own := vocabulary.load(folder.vocabulary)).first_opcodes:
            parent = own
        inherited = donor.inherited if donor else saved or inherited
    told = [
        bool(saved),
        inherited,
        parent and vocabulary.to_text(parent),
        validation_hash,
        learned.to_json(),
    ]
    resumes, parts, text, validation_hash, record = json.loads(
        devices.team.from_chief(json.dumps(told).encode())
    )
    parent = vocabulary.from_text(text) if text else None
    implied = {
        "vocabulary.directory": values.vocab_dir,
        "train.cache_dir": values.cache_dir,
        "train.static_shapes": bool(values.tpu),
    }
    bindings = [f"{name} = {value!r}" for name, value in implied.items() if value]
    shared.parse_gin(values, bindings, config.Inherited(*parts), resumes)
    traces = split.Traces(
        values.trace, values.eval_trace, values.skip_bad_records, pool
    )
    learned = provenance.Provenance.from_json(record)
    training = setup.Training(
        traces, folder, devices, parent, labels, validation_hash, learned
    )
    encoder = training.local_model.encoder
    exporter = exporter_lib.Exporter(
        encoder,
        exporting.with_all_opcodes(training.run.vocabulary, encoder),
        training.run.normalizer,
        training.run.sample,
        training.local_model.objective.labelled,
        training.run.trained_on,
    )
    has_trained = task.train(training, exporter.export, donor, log, started)
    if devices.team.is_chief and not has_trained:
        exporting.mend_best(folder, training.local_model, exporter)
