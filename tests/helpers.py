"""Reads, changes and writes traces with TensorFlow's tools, not the product's."""

import json
import pathlib
import subprocess
import sys

import numpy as np
import tensorflow as tf
from tensorboard.backend.event_processing import plugin_event_accumulator

from benchmarks import parts
from compiler_opt.cli import main
from compiler_opt.data import pipeline, split
from compiler_opt.pretraining import starting
from compiler_opt.runs import folders
from compiler_opt.schema import features
from compiler_opt.training import devices
from tests import resume_soak

ROOT = pathlib.Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
COMPACT = FIXTURES / "trace_v1" / "compact.tfrecord.gz"
DENSE = FIXTURES / "trace_v1" / "dense.tfrecord.gz"
STOCK = FIXTURES / "trace_v1" / "stock.tfrecord.gz"
COLLECTED = FIXTURES / "trace_v1" / "collected.tfrecord.gz"
TRIALS = FIXTURES / "trace_v1" / "trials.tfrecord.gz"
RANGES = FIXTURES / "trace_v2" / "ranges.tfrecord.gz"
LEVELS = FIXTURES / "trace_v2" / "levels.tfrecord.gz"
LABELLED_RUN = FIXTURES / "run_v3"
ENCODER = FIXTURES / "run_v1" / "encoder" / "best"
POLICY_RUN = FIXTURES / "policy_run_v1"
POLICY = POLICY_RUN / "saved_policy"
# It makes every decision, where a range policy leaves most functions alone.
EVICTING = str(POLICY)
# Those that need no outcomes.
FIVE_HEADS = ("cur_state", "action", "next_state", "next_action", "mlm")
NO_COLUMN_HEADS = tuple(f"loss_weights.{head}=0" for head in FIVE_HEADS[:-1])
# A third of the graph, for a test of something other than the model.
LEAN = ("Encoder.layers=0", *NO_COLUMN_HEADS)
# How the `trained` fixture differs from tiny.gin. An epoch has three steps.
TRAINED = ("train.epochs=3", "train.checkpoint_every_steps=2")


def read(path):
    records = tf.data.TFRecordDataset(str(path), compression_type="GZIP")
    return [tf.train.SequenceExample.FromString(r) for r in records.as_numpy_iterator()]


def write(path, records, compression=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(
                record if isinstance(record, bytes) else record.SerializeToString()
            )
    return path


def lists(example):
    return example.feature_lists.feature_list


def get(example, name):
    """Returns a feature list as an array a step."""
    return [
        np.array(f.float_list.value, np.float32)
        if f.HasField("float_list")
        else np.array(f.int64_list.value, np.int64)
        for f in lists(example)[name].feature
    ]


def put(example, name, steps):
    target = lists(example)[name]
    target.ClearField("feature")
    for values in map(np.asarray, steps):
        feature = target.feature.add()
        kind = feature.float_list if values.dtype.kind == "f" else feature.int64_list
        kind.SetInParent()
        kind.value.extend(values.tolist())


def count_decisions(examples):
    return sum(len(lists(example)["mask"].feature) for example in examples)


def instruction_features(example):
    return [
        n for n in lists(example) if n.startswith("use_def_") and n != "use_def_density"
    ]


def opcode_names(example):
    context = example.context.feature
    names = [name.decode() for name in context["opcode_names"].bytes_list.value]
    return dict(zip(context["opcode_ids"].int64_list.value, names, strict=True))


def make_dense(example, width):
    """Pads to `width`; a column that was cut at 64 goes on to fill it."""
    counts = get(example, "instruction_count")
    for name in instruction_features(example):
        steps = []
        for values, lengths in zip(get(example, name), counts, strict=True):
            rows = np.zeros((len(lengths), width), values.dtype)
            for row, column in zip(
                rows, np.split(values, lengths.cumsum()), strict=False
            ):
                length = width if len(column) == 64 else len(column)
                row[:length] = np.resize(column, length)
            steps.append(rows.ravel())
        put(example, name, steps)
    del lists(example)["instruction_count"]


def renumber(example, shift, version):
    """Makes the record look like another LLVM's. `shift` may be a function."""
    move = np.vectorize(shift if callable(shift) else lambda n: n + shift, [np.int64])
    put(example, "use_def_opcode", map(move, get(example, "use_def_opcode")))
    context = example.context.feature
    ids = context["opcode_ids"].int64_list.value
    ids[:] = move(list(ids)).tolist()
    context["llvm_version"].bytes_list.value[:] = [version.encode()]


def prepare(trace, *bindings, on=None, gin_file="tiny.gin", warm_start=None):
    """Returns a tiny run, with nothing held out, that is ready to train."""
    traces = trace if isinstance(trace, list) else [trace]
    request = starting.Request(
        folder=folders.RunFolder(pathlib.Path("unused")),
        traces=split.Traces([str(path) for path in traces]),
        gin_files=[str(gin_file)],
        bindings=["data.validation_fraction = 0", *bindings],
        warm_start=warm_start and (lambda: folders.RunFolder(warm_start)),
    )
    return parts.of(request, on or devices.local())


def in_order(entries, batcher, settings):
    """Returns one batch of all the decisions, as evaluation would have them."""
    own = pipeline.on_disk(features.DECISIONS, entries, batcher, 999, settings, False)
    [batch] = pipeline.Pipeline({features.DECISIONS: own}).batches(seed=0)
    return batch


def step(training, batches, rate):
    """Takes a step on each replica's decisions, and waits for its result."""
    by_kind = [{features.DECISIONS: batch} for batch in batches]
    return training.step.read([training.step(by_kind, rate)])[0]


def assert_same(first, second):
    for a, b in zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True):
        np.testing.assert_array_equal(a, b)


def command(*arguments):
    """Runs a command in this process, and returns its exit status."""
    return main.main([str(argument) for argument in arguments])


def replacing(*flags):
    """Keeps the last flag of each name."""
    return {flag.partition("=")[0]: flag for flag in flags}.values()


def train(trace, root, *arguments):
    return command(
        "train_semisupervised",
        "--gin_files=tiny.gin",
        f"--trace={trace}",
        f"--root_dir={root}",
        *arguments,
    )


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        **({"cwd": ROOT} | options),
    )


def metrics(root):
    return [
        json.loads(line) for line in (root / "metrics.jsonl").read_text().splitlines()
    ]


def bind(*bindings):
    return [f"--gin_bindings={binding}" for binding in bindings]


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def events(folder):
    """Returns each tag's values by step, as TensorBoard reads them."""
    loader = plugin_event_accumulator.EventAccumulator(
        str(folder), {"tensors": 0}
    ).Reload()
    found = {}
    for tag in loader.Tags()["tensors"]:
        points = loader.Tensors(tag)
        found[tag] = {p.step: tf.make_ndarray(p.tensor_proto).tolist() for p in points}
        assert len(found[tag]) == len(points), f"{tag} has a step twice"
    return found


def weights(root, name=None):
    """Returns the arrays of a checkpoint, by default the last."""
    path = root / "policy" / name if name else max(root.glob("policy/step*.npz"))
    with np.load(path) as archive:
        return {key: archive[key] for key in archive if key != "state"}


def assert_same_run(root, expected):
    assert resume_soak.differences(root, expected) == []
