"""Times streamed pretraining beside an earlier release, in one run.

    python -m benchmarks.against_release

Both train with reference.gin on three bundled projects, with a shuffle buffer smaller
than the traces, and validate on the other two. The target is the validation loss at
which the release ends. Training time includes the preparation of shards, leaves out
validation and export, and is interpolated between epochs.
The whole command's time leaves out nothing.
"""

import json
import os
import pathlib
import subprocess
import tempfile
import time
from typing import NamedTuple

import numpy as np
from absl import app, flags

from benchmarks import measuring

_RELEASE = flags.DEFINE_string("release", "fb55635", "A commit of this repository.")
_EPOCHS = flags.DEFINE_integer("epochs", 6, "Of the release's runs.")
_SEEDS = flags.DEFINE_integer("seeds", 2, "How many runs each side has.")
_ROOT = pathlib.Path(__file__).resolve().parent.parent
_BATCH_SIZE = 256
_TRACES = {"trace": ("zstd", "brotli", "lz4"), "eval_trace": ("stb", "lua")}


class _Run(NamedTuple):
    seconds: np.ndarray  # Of training, after each epoch.
    losses: np.ndarray
    speed: float  # After the first epoch, which also traces the step.
    whole: float


def _train(package: pathlib.Path, seed: int, epochs: int, preparing: float = 0) -> _Run:
    """`preparing` is in seconds a decision."""
    bindings = (
        "data.shuffle_buffer=8192",
        f"train.epochs={epochs}",
        f"train.seed={seed}",
    )
    began = time.perf_counter()
    lines, _ = measuring.train(
        "--gin_files=reference.gin",
        *(f"--gin_bindings={binding}" for binding in bindings),
        *(
            f"--{flag}={_ROOT}/traces/{name}.tfrecord.gz"
            for flag, names in _TRACES.items()
            for name in names
        ),
        package=package,
    )
    paces = np.array([1 / line["decisions_per_second"] for line in lines])
    return _Run(
        seconds=(preparing + paces.cumsum()) * lines[0]["step"] * _BATCH_SIZE,
        losses=np.array([line["eval"]["loss"] for line in lines]),
        speed=1 / paces[1:].mean(),
        whole=time.perf_counter() - began,
    )


def _mean(runs: list[_Run]) -> _Run:
    return _Run._make(np.mean(values, axis=0) for values in zip(*runs, strict=True))


def _compare_training(release: pathlib.Path, preparing: float) -> None:
    # In turns, in case the machine's pace drifts.
    pairs = [
        (
            _train(release, seed, _EPOCHS.value),
            _train(_ROOT, seed, _EPOCHS.value + 1, preparing),
        )
        for seed in range(_SEEDS.value)
    ]
    old, new = (_mean(list(side)) for side in zip(*pairs, strict=True))
    print(
        f"Streamed training: {new.speed:,.0f} decisions/s against {old.speed:,.0f}, "
        f"{new.speed / old.speed:.2f} times as fast."
    )
    target, best = old.losses[-1], np.minimum.accumulate(new.losses)
    if best[-1] > target:
        print(f"A validation loss of {target:.3f}: not reached, only {best[-1]:.3f}.")
        return
    taken = np.interp(target, best[::-1], new.seconds[::-1])
    print(
        f"A validation loss of {target:.3f}: in {taken:.0f} s against "
        f"{old.seconds[-1]:.0f}, {old.seconds[-1] / taken:.2f} times as soon."
    )
    print(f"The command, an epoch longer: {new.whole:.0f} s against {old.whole:.0f}.")


def _compare_pipelines(release: pathlib.Path) -> float:
    """Returns the seconds that it takes to prepare a decision."""

    def speeds(package: pathlib.Path, *threads: str) -> dict[str, float]:
        script = str(_ROOT / "benchmarks" / "pipeline_speed.py")
        return json.loads(measuring.python(script, *threads, package=package)[0])

    old, new = speeds(release), speeds(_ROOT)
    print(
        f"The pipeline alone: {new['later_cpu']:,.0f} decisions a CPU-second against "
        f"{old['later_cpu']:,.0f}. Shards are prepared at {new['preparing']:,.0f}/s."
    )
    cores, walls = sorted(os.sched_getaffinity(0)), []
    for threads in (1, 2):
        os.sched_setaffinity(0, cores[:threads])
        walls.append(speeds(_ROOT, str(threads))["later_wall"])
    os.sched_setaffinity(0, cores)
    print(
        f"On two threads: {walls[1]:,.0f} decisions/s against {walls[0]:,.0f} on one, "
        f"{walls[1] / walls[0]:.2f} times as many."
    )
    return 1 / new["preparing"]


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = ["git", "archive", _RELEASE.value, "compiler_opt", "gin_configs"]
        archive = subprocess.run(command, cwd=_ROOT, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
        release = pathlib.Path(folder)
        _compare_training(release, preparing=_compare_pipelines(release))


if __name__ == "__main__":
    app.run(main)
