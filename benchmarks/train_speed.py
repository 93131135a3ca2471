"""Times training at the reference model size, against two plain implementations.

    python -m benchmarks.train_speed

dense    Logits over 18,000 tokens at every position, at batch 16: 256 needs 39 GB.
padded   Every position is encoded, with logits only where masked, at batch 256.
product  train_semisupervised itself at batch 256, as its metrics.jsonl reports it:
         with reading, shuffling, masking, packing and TensorBoard.
streamed The product with a shuffle buffer of 8,192 decisions, so that like a run on
         large traces it interleaves several shards.
apart    The product with data.streak = 1, so that no column is merged with another.

Every decision counts in the losses, a repeated column as often as it occurs.

The baselines are given their batches ready-made. Each has a process of its own,
whose peak memory is reported, and none is charged for tracing.
"""

import itertools
import pathlib
import statistics
import time
import typing

from absl import flags

from benchmarks import measuring
from compiler_opt.cli import shared
from compiler_opt.runs import folders
from scripts import launching

if typing.TYPE_CHECKING:
    from compiler_opt.pretraining import setup

_BASELINES = ("dense", "padded")

_TRACE = flags.DEFINE_multi_string("trace", ["traces/*.tfrecord.gz"], "The traces.")
_SECONDS = flags.DEFINE_float("seconds", 15, "How long to time each baseline.")
_BASELINE = flags.DEFINE_enum(
    "baseline", None, _BASELINES, "Time only this, and print its speed."
)

_BATCH_SIZES = {
    "dense": 16,
    "padded": 256,
    "product": 256,
    "streamed": 256,
    "apart": 256,
}
_DENSE_VOCABULARY = 18_000
_COUNTED = 10


def _prepare(name: str) -> "setup.Training":
    shared.start_tensorflow()
    from compiler_opt.data import split
    from compiler_opt.pretraining import run, setup
    from compiler_opt.training import devices

    size = f"train.batch_size = {_BATCH_SIZES[name]}"
    run.parse_config(["reference.gin"], [size, measuring.ONLY_DECISIONS])
    unused_folder = folders.RunFolder(pathlib.Path())
    return setup.Training(split.Traces(_TRACE.value), unused_folder, devices.local())


def _say_efficiency(speed: float) -> None:
    training = _prepare("product")
    from benchmarks import arithmetic

    batches = list(itertools.islice(training.pipeline.batches(seed=1), _COUNTED))
    flops = sum(arithmetic.flops(training.local_model, batch) for batch in batches)
    rate = speed * flops / sum(int(batch.decisions) for batch in batches)
    best = arithmetic.best_rate()
    print(
        f"The product multiplies at {rate / 1e9:.1f} GFLOP/s: {rate / best:.0%} of the "
        f"{best / 1e9:.0f} that this machine reaches on large matrices."
    )


def _time_baseline(name: str) -> float:
    training = _prepare(name)
    import keras
    import tensorflow as tf

    from benchmarks import plain_model

    # Any one batch will do: the work of a padded step does not depend on its content.
    arrays = plain_model.padded(next(training.pipeline.batches(seed=1)))
    model = plain_model.PlainModel(
        training.local_model, _DENSE_VOCABULARY if name == "dense" else None
    )
    model.losses({key: values[:1] for key, values in arrays.items()})
    weights = [weight for weight, _ in model.paired_weights()]
    optimizer = keras.optimizers.Adam(global_clipnorm=1.0)

    @tf.function(autograph=False)
    def step(batch: plain_model.Arrays) -> tf.Tensor:
        with tf.GradientTape() as tape:
            means = model.losses(batch)
            loss = sum(training.step.terms[n].weight * v for n, v in means.items())
        optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    batch = tf.nest.map_structure(tf.constant, arrays)
    step(batch)
    steps, started = 0, time.perf_counter()
    while time.perf_counter() - started < _SECONDS.value:
        step(batch).numpy()
        steps += 1
    return steps * len(arrays["action"]) / (time.perf_counter() - started)


def _traces() -> list[str]:
    return [f"--trace={trace}" for trace in _TRACE.value]


def _time_apart(name: str) -> tuple[float, float]:
    arguments = f"--baseline={name}", f"--seconds={_SECONDS.value}", *_traces()
    output, memory = measuring.python("-m", "benchmarks.train_speed", *arguments)
    return float(output), memory


def _time_product(name: str) -> tuple[float, float]:
    arguments = ["--gin_files=reference.gin", "--gin_bindings=train.epochs=3"]
    if name == "apart":
        arguments.append("--gin_bindings=data.streak=1")
    if name == "streamed":
        arguments.append("--gin_bindings=data.shuffle_buffer=8192")
    lines, memory = measuring.train(*arguments, *_traces())
    speeds = [line["decisions_per_second"] for line in lines[1:]]
    return len(speeds) / sum(1 / speed for speed in speeds), memory


def main(_: list[str]) -> None:
    if _BASELINE.value:
        print(_time_baseline(_BASELINE.value))
        return
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in _BATCH_SIZES}
    # The baselines run before and after, in case the machine's pace drifts.
    for name in (*_BATCH_SIZES, *reversed(_BASELINES)):
        runs[name].append(
            _time_apart(name) if name in _BASELINES else _time_product(name)
        )
    speeds = {name: statistics.mean(s for s, _ in runs[name]) for name in runs}
    print(f"{'':9}batch  decisions/s  peak memory  times dense  times padded")
    for name, speed in speeds.items():
        print(
            f"{name:9}{_BATCH_SIZES[name]:>5}{speed:>13.1f}"
            f"{max(memory for _, memory in runs[name]):>10.2f} GB"
            f"{speed / speeds['dense']:>13.1f}{speed / speeds['padded']:>14.1f}"
        )
    _say_efficiency(speeds["product"])


if __name__ == "__main__":
    launching.run(main)
